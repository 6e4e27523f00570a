"""An Arrow batch as JSON Lines, with no Python object for a text, integer, list or struct."""

import contextlib
from typing import Any

import pyarrow as pa

from shardflow._native import encode_json_lines
from shardflow._rows.chunks import to_dicts
from shardflow._rows.values.arrow import NoPythonValue, values_of
from shardflow._rows.writers.batching import require_distinct_names
from shardflow._rows.writers.encoding import Column, encode, written_numbers


def json_lines(batch: Any, path: str | None) -> bytes:
    """`path` is the file that it came from."""
    require_distinct_names(batch.schema)
    with contextlib.suppress(NoPythonValue):
        members = list(zip(batch.schema.names, map(_column, batch.columns), strict=True))
        text = encode_json_lines(Column("objects", b"", 0, [], members), batch.num_rows)
        if text is not None:
            return text
    # This names the column at fault, if the value is not just one that a null hides.
    return b"".join(encode(row) + b"\n" for row in to_dicts(batch, path))


def _column(array: Any) -> Column:
    kind, is_a = array.type, pa.types
    if not len(array):
        return Column("written", b"", 0, [], [])
    if is_a.is_dictionary(kind):
        return _column(array.dictionary_decode())
    if is_a.is_boolean(kind):
        return _laid_out("bools", array, 1)
    if is_a.is_integer(kind) and kind != pa.uint64():
        return _laid_out("integers", array.cast(pa.int64()), 64)
    if is_a.is_string(kind) or is_a.is_large_string(kind):
        array = array.cast(pa.large_string())
        start, stop = _extent(array)
        data = array.buffers()[2]
        return _laid_out("texts", array, 64, data[start:stop].to_pybytes() if data else b"")
    if is_a.is_list(kind) or is_a.is_large_list(kind):
        array = array.cast(pa.large_list(kind.value_field))
        start, stop = _extent(array)
        return Column(*_laid_out("lists", array, 64)[:4], [("", _column(array.values[start:stop]))])
    if is_a.is_struct(kind):
        members = [(field.name, _column(array.field(n))) for n, field in enumerate(kind)]
        return Column("objects", _part(array, 0, 1), array.offset % 8, [], members)
    if is_a.is_floating(kind):
        return written_numbers(array.to_pylist())
    return Column("written", b"", 0, list(map(encode, values_of(array, ""))), [])


def _laid_out(kind: str, array: Any, bits: int, *more: bytes) -> Column:
    return Column(kind, _part(array, 0, 1), array.offset % 8, [_part(array, 1, bits), *more], [])


def _part(array: Any, index: int, bits: int) -> bytes:
    """Copy what a slice uses of a buffer, from a whole byte of its validity bits on."""
    buffer = array.buffers()[index]
    if buffer is None:
        return b""
    stop = min(buffer.size, ((array.offset + len(array) + 1) * bits + 7) // 8)
    part: bytes = buffer[array.offset // 8 * bits : stop].to_pybytes()
    return part


def _extent(array: Any) -> tuple[int, int]:
    offsets = (
        memoryview(array.buffers()[1])[: 8 * (array.offset + len(array) + 1)].cast("B").cast("q")
    )
    return offsets[array.offset], offsets[-1]
