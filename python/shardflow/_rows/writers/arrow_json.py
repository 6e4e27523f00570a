"""Encodes an Arrow batch as JSON Lines.

Text, integers, booleans, lists and structs go to the native encoder as Arrow's own buffers, without
becoming Python objects. Other types are encoded a value at a time.
"""

import contextlib
from typing import Any

import pyarrow as pa

from shardflow._native import encode_json_lines
from shardflow._rows.chunks import to_dicts
from shardflow._rows.errors import NoPythonValueError
from shardflow._rows.values.arrow import array_to_list
from shardflow._rows.writers.encoding import JsonColumn, encode_json, number_column
from shardflow._rows.writers.schemas import require_distinct_names

# The indices of an Arrow array's buffers.
_VALIDITY, _VALUES_OR_OFFSETS, _TEXT = range(3)


def batch_to_json_lines(batch: Any, path: str | None) -> bytes:
    """Return a line for each row. `path` is the file that the batch came from, for errors."""
    require_distinct_names(batch.schema)
    with contextlib.suppress(NoPythonValueError):
        members = list(zip(batch.schema.names, map(_to_json_column, batch.columns), strict=True))
        text = encode_json_lines(JsonColumn("objects", children=members), batch.num_rows)
        if text is not None:
            return text
    # Some buffer holds an impossible date, or text that is not UTF-8. That is allowed in the child
    # of a null struct or list, which going row by row skips. Otherwise this raises for its column.
    return b"".join(encode_json(row) + b"\n" for row in to_dicts(batch, path))


def _to_json_column(array: Any) -> JsonColumn:
    dtype = array.type
    if not len(array):
        return JsonColumn("written")
    if pa.types.is_dictionary(dtype):
        return _to_json_column(array.dictionary_decode())
    if pa.types.is_boolean(dtype):
        return _from_buffers("bools", array, 1)
    if pa.types.is_integer(dtype) and dtype != pa.uint64():
        return _from_buffers("integers", array.cast(pa.int64()), 64)
    if pa.types.is_string(dtype) or pa.types.is_large_string(dtype):
        array = array.cast(pa.large_string())
        text = array.buffers()[_TEXT]
        used = text[_used_values(array)].to_pybytes() if text else b""
        return _from_buffers("texts", array, 64, used)
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        array = array.cast(pa.large_list(dtype.value_field))
        items = _to_json_column(array.values[_used_values(array)])
        return _from_buffers("lists", array, 64)._replace(children=[("", items)])
    if pa.types.is_struct(dtype):
        members = [(field.name, _to_json_column(array.field(n))) for n, field in enumerate(dtype)]
        validity = _copy_buffer(array, _VALIDITY, 1)
        return JsonColumn("objects", validity, array.offset % 8, children=members)
    if pa.types.is_floating(dtype):
        return number_column(array.to_pylist())
    return JsonColumn("written", buffers=list(map(encode_json, array_to_list(array, ""))))


def _from_buffers(layout: Any, array: Any, bits_per_row: int, *more_buffers: bytes) -> JsonColumn:
    buffers = [_copy_buffer(array, _VALUES_OR_OFFSETS, bits_per_row), *more_buffers]
    return JsonColumn(layout, _copy_buffer(array, _VALIDITY, 1), array.offset % 8, buffers)


def _copy_buffer(array: Any, index: int, bits_per_row: int) -> bytes:
    """Copy the part of a buffer that a slice uses.

    The copy starts at a multiple of 8 rows, so that the validity bits start at a whole byte. It
    includes one row more than the slice, since a buffer of offsets has one more.
    """
    buffer = array.buffers()[index]
    if buffer is None:
        return b""
    stop = min(buffer.size, ((array.offset + len(array) + 1) * bits_per_row + 7) // 8)
    part: bytes = buffer[array.offset // 8 * bits_per_row : stop].to_pybytes()
    return part


def _used_values(array: Any) -> slice:
    """Return the part of its text or items that an array with 64-bit offsets refers to."""
    buffer = memoryview(array.buffers()[_VALUES_OR_OFFSETS])
    offsets = buffer[: 8 * (array.offset + len(array) + 1)].cast("B").cast("q")
    return slice(offsets[array.offset], offsets[-1])
