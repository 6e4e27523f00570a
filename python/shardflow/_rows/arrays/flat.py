"""Builds arrays of numbers, text and bytes straight from buffers.

`pyarrow.array` imports pandas if that is installed, which took a tenth of the time of converting
512 MiB of JSON Lines to Parquet.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_MAX_OFFSET = (1 << 31) - 1


def from_numpy(values: Any, validity: Any = None) -> Any:
    """Wrap a flat NumPy array of numbers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: Any) -> Any:
    """View an array of integers that has no nulls, as signed ones."""
    dtype = np.dtype(f"i{array.type.byte_width}")
    return np.frombuffer(
        array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize
    )


def build_numbers(values: Sequence[Any], dtype: str) -> Any:
    """Build an array of one of NumPy's types. An integer out of range raises `OverflowError`."""
    values, validity = _without_nulls(values, 0)
    return from_numpy(np.array(values, dtype), validity)


def build_text(values: Sequence[str | None]) -> Any:
    texts, validity = _without_nulls(values, "")
    if all(map(str.isascii, texts)):  # Each one's length is then also its size.
        return _from_pieces(texts, "".join(texts).encode(), validity, pa.string())
    encoded = list(map(str.encode, texts))
    return _from_pieces(encoded, b"".join(encoded), validity, pa.string())


def build_bytes(values: Sequence[bytes | None], dtype: Any) -> Any:
    pieces, validity = _without_nulls(values, b"")
    return _from_pieces(pieces, b"".join(pieces), validity, dtype)


def build_offsets(sizes: Sequence[int], dtype: str = "int32") -> Any:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    if dtype == "int32" and offsets[-1] > _MAX_OFFSET:
        raise ValueError("a few of its values together pass 2 GiB")
    return from_numpy(offsets.astype(dtype))


def _from_pieces(pieces: Sequence[Any], data: bytes, validity: Any, dtype: Any) -> Any:
    width = "int64" if dtype == pa.large_binary() else "int32"
    offsets = build_offsets(list(map(len, pieces)), width).buffers()[1]
    return pa.Array.from_buffers(dtype, len(pieces), [validity, offsets, pa.py_buffer(data)])


def _without_nulls(values: Sequence[Any], filler: Any) -> tuple[Sequence[Any], Any]:
    """Return the values with a filler for each None, and Arrow's bitmap of the others, if any."""
    if None not in values:
        return values, None
    validity = from_numpy(np.array([value is not None for value in values])).buffers()[1]
    return [filler if value is None else value for value in values], validity
