"""Reads NumPy's `.npy` files. Each index along the first axis is one record."""

import math
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.shard import OpenShard
from shardflow._rows.values.python import from_numpy

# Bounds how much of the array becomes Python objects at one time.
_BLOCK_BYTES = 256 << 10
# NumPy's default of 10,000 bytes would refuse a structured type with many fields.
_MAX_HEADER_BYTES = 4 << 20


class Header(NamedTuple):
    major_version: int
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: Any


def read_header(stream: IO[bytes]) -> Header:
    """Leave the stream at the array's first byte. Raise `ValueError` if the header is damaged."""
    major, _ = npy.read_magic(stream)
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    return Header(major, *read(stream, max_header_size=_MAX_HEADER_BYTES))


def read_npy(shard: OpenShard) -> Iterator[Rows]:
    request, stream = shard.request, shard.stream
    if not stream.peek(len(npy.MAGIC_PREFIX)).startswith(npy.MAGIC_PREFIX):
        shard.raise_known_damage()  # it says how to read raw tokens
    with shard.translating_errors(ValueError):
        major, shape, is_fortran, dtype = read_header(stream)
        if dtype.hasobject:
            raise request.fault("it holds pickled objects, and loading them could run any code")
        if not shape:
            raise request.fault("it holds one value, not rows")
        # Version 3 differs from 2 only in that its names are UTF-8.
        names = [
            name.encode("latin-1").decode() if major == 3 else name for name in dtype.names or ()
        ]
        total, row_bytes = shape[0], dtype.itemsize * math.prod(shape[1:])
        # In Fortran order each row is spread over the whole file, so it is read all at once.
        step = max(1, min(_BLOCK_BYTES, request.chunk_bytes) // max(1, row_bytes))
        rows = range(total) if is_fortran else request.overlap(0, total)
        shard.skip(min(total, rows.start) * row_bytes)
        shard.expect(len(rows) * row_bytes)
        for first in rows[:: max(1, total) if is_fortran else step]:
            count = total if is_fortran else min(step, rows.stop - first)
            data = shard.read_exactly(count * row_bytes)
            if wanted := request.overlap(first, count):
                flat = np.frombuffer(data, dtype)
                block = flat.reshape(count, *shape[1:], order="F" if is_fortran else "C")
                yield from _to_records(block[wanted.start : wanted.stop], names)
    if rows.stop == total or not request.is_done(rows.stop):
        shard.finish(total)


def _to_records(block: Any, names: list[str]) -> Iterator[Rows]:
    step = max(1, _BLOCK_BYTES * len(block) // max(1, block.nbytes))
    for part in (block[start : start + step] for start in range(0, len(block), step)):
        columns = [part[name] for name in block.dtype.names] if names else [part]
        rows = zip(*map(from_numpy, columns), strict=True)
        yield (dict(zip(names or ["value"], row, strict=True)) for row in rows)
