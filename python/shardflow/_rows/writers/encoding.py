"""Encodes Python values as compact UTF-8 JSON: bytes as base64, dates as ISO text, NaN as null."""

import datetime as dt
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from shardflow._rows.errors import UnwritableError
from shardflow._rows.values.python import to_python
from shardflow._rows.values.types import split_nanos

# msgspec refuses subclasses of these, so those are converted.
_BUILTIN_BASES: tuple[type, ...] = (str, bytes, int, float)


class JsonColumn(NamedTuple):
    """A column for the native JSON encoder, laid out as in Arrow."""

    # A "written" column has one buffer for each row, which holds its JSON text.
    layout: Literal["written", "bools", "integers", "texts", "lists", "objects"]
    # A bit for each row, which is 0 for a null. It is empty if there are no nulls.
    validity: bytes = b""
    # The index of the first row in `validity` and in the buffers.
    offset: int = 0
    buffers: Sequence[bytes] = ()
    # The name and the column of each member of an object, or the one unnamed column of a list.
    children: Sequence[tuple[str, Any]] = ()


def _to_encodable(value: Any) -> Any:
    """Convert a value that msgspec does not know into one that is a step closer to JSON."""
    if type(simple := to_python(value)) is not type(value):
        return simple
    if isinstance(value, dt.timedelta):
        return _duration_text(value)
    if hasattr(value, "isoformat"):
        return value.isoformat().replace("+00:00", "Z")  # as msgspec spells it
    if type(value).__name__ == "longdouble":  # a float would round it
        return msgspec.Raw(str(value).encode()) if abs(value) < math.inf else None
    if hasattr(value, "tolist") and type(simple := value.tolist()) is not type(value):  # PyTorch
        return simple
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if cls := next((cls for cls in _BUILTIN_BASES if isinstance(value, cls)), None):
        return cls(value)
    raise UnwritableError(f"JSON cannot hold a {type(value).__name__}: {value!r:.80}")


def _duration_text(value: dt.timedelta) -> str:
    """Return an ISO 8601 duration with nanoseconds."""
    base, nanos = split_nanos(value)
    total = base // dt.timedelta(microseconds=1) * 1000 + nanos
    seconds, fraction = divmod(abs(total), 10**9)
    days, seconds = divmod(seconds, 86400)
    return f"{'-' * (total < 0)}P{f'{days}D' if days else ''}T{seconds}.{fraction:09}S"


_encode = msgspec.json.Encoder(enc_hook=_to_encodable).encode


def encode_json(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        # UTF-8 has no lone surrogates, but JSON has escapes for them.
        simple = _without_nan(msgspec.to_builtins(value, enc_hook=_to_encodable))
        text = json.dumps(simple, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")
    except UnwritableError:
        raise
    except RecursionError:
        raise UnwritableError("a record holds itself, or is nested too deeply for JSON") from None
    except (TypeError, ValueError) as error:
        raise UnwritableError(f"JSON cannot hold {value!r:.80}: {error}") from None


def number_column(values: list[Any]) -> JsonColumn:
    """Encode numbers, booleans and nulls as one JSON array, and split that at its commas."""
    return JsonColumn("written", buffers=_encode(values)[1:-1].split(b","))


def value_column(values: list[Any]) -> JsonColumn:
    """Encode a column whose values are all numbers, all booleans or all text, but for nulls."""
    if values and isinstance(values[0], str):  # only a partition's, which has no nulls among them
        return JsonColumn("written", buffers=list(map(_encode, values)))
    return number_column(values)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
