"""One value as compact UTF-8 JSON: bytes as base64, dates as ISO text, NaN as null."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from shardflow.errors import InputError

# For the native writer: the kind, the validity bits, the offset, the buffers, and named children.
Column = tuple[str, bytes, int, list[bytes], list[tuple[str, Any]]]

# msgspec refuses their subclasses.
_BASES: tuple[type, ...] = (str, bytes, int, float)


def _simpler(value: Any) -> Any:
    if hasattr(value, "isoformat"):  # pandas' types, which Arrow gives for nanoseconds
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy and PyTorch
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if kind := next((kind for kind in _BASES if isinstance(value, kind)), None):
        return kind(value)
    raise InputError(f"JSON cannot hold a {type(value).__name__}: {value!r:.80}")


_encode_usual = msgspec.json.Encoder(enc_hook=_simpler).encode


def encode(value: object) -> bytes:
    try:
        return _encode_usual(value)
    except UnicodeEncodeError:
        # UTF-8 has no lone surrogates, but JSON has escapes for them.
        plain = _without_nan(msgspec.to_builtins(value, enc_hook=_simpler))
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")
    except TypeError as error:
        raise InputError(f"JSON cannot hold {value!r:.80}: {error}") from None


def written_numbers(values: list[Any]) -> Column:
    """Return a column of numbers, booleans and nulls, none of whose texts has a comma."""
    return ("written", b"", 0, _encode_usual(values)[1:-1].split(b","), [])


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
