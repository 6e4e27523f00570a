"""One value as compact UTF-8 JSON: bytes as base64, dates as ISO text, NaN as null."""

import datetime as dt
import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from shardflow._rows.values.nanoseconds import split
from shardflow._rows.values.python import plain
from shardflow._rows.writers.errors import UnwritableError


# For the native writer: the kind, the validity bits, the offset, the buffers, and named children.
class Column(NamedTuple):
    layout: Any
    validity: bytes
    offset: int
    buffers: list[bytes]
    children: list[tuple[str, Any]]


# msgspec refuses their subclasses.
_BASES: tuple[type, ...] = (str, bytes, int, float)


def _simpler(value: Any) -> Any:
    if type(simple := plain(value)) is not type(value):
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
    if kind := next((kind for kind in _BASES if isinstance(value, kind)), None):
        return kind(value)
    raise UnwritableError(f"JSON cannot hold a {type(value).__name__}: {value!r:.80}")


def _duration_text(value: dt.timedelta) -> str:
    coarse, nanos = split(value)
    total = coarse // dt.timedelta(microseconds=1) * 1000 + nanos
    seconds, fraction = divmod(abs(total), 10**9)
    days, seconds = divmod(seconds, 86400)
    return f"{'-' * (total < 0)}P{f'{days}D' if days else ''}T{seconds}.{fraction:09}S"


_encode_usual = msgspec.json.Encoder(enc_hook=_simpler).encode


def encode(value: object) -> bytes:
    try:
        return _encode_usual(value)
    except UnicodeEncodeError:
        # UTF-8 has no lone surrogates, but JSON has escapes for them.
        simple = _without_nan(msgspec.to_builtins(value, enc_hook=_simpler))
        text = json.dumps(simple, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")
    except UnwritableError:
        raise
    except RecursionError:
        raise UnwritableError("a record holds itself, or is nested too deeply for JSON") from None
    except (TypeError, ValueError) as error:
        raise UnwritableError(f"JSON cannot hold {value!r:.80}: {error}") from None


def written_numbers(values: list[Any]) -> Column:
    """Return a column of numbers, booleans and nulls, none of whose texts has a comma."""
    return Column("written", b"", 0, _encode_usual(values)[1:-1].split(b","), [])


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
