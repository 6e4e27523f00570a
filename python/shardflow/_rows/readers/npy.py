"""NumPy's `.npy`. A record is one index of the first axis."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.opening import OpenShard
from shardflow._rows.values.python import from_numpy

_BLOCK = 256 << 10
_LONGEST_HEADER = 4 << 20


def read_array(shard: OpenShard) -> Iterator[Rows]:
    request, stream = shard.request, shard.stream
    with shard.blaming(ValueError):
        major, _ = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream, max_header_size=_LONGEST_HEADER)
        if dtype.hasobject:
            raise request.fault("it holds pickled objects, and loading them could run any code")
        if not shape:
            raise request.fault("it holds one value, not rows")
        # Version 3 differs from 2 only in that its names are UTF-8.
        names = [
            name.encode("latin-1").decode() if major == 3 else name for name in dtype.names or ()
        ]
        total, row_bytes = shape[0], dtype.itemsize * math.prod(shape[1:])
        # In Fortran's order, each row is spread over the whole file.
        step = max(1, total if is_fortran else _BLOCK // max(1, row_bytes))
        for first in range(0, total, step):
            if request.is_done(first):
                return
            count = min(step, total - first)
            data = b"".join(_pieces(shard, count * row_bytes))
            if wanted := request.overlap(first, count):
                block = np.frombuffer(data, dtype).reshape(
                    count, *shape[1:], order="CF"[is_fortran]
                )
                yield from _records(block[wanted.start : wanted.stop], names)
    shard.finish(total)


def _pieces(shard: OpenShard, size: int) -> Iterator[bytes]:
    """A damaged header may claim more than there is memory for."""
    while size and (piece := shard.stream.read(min(size, 64 * _BLOCK))):
        size -= len(piece)
        yield piece


def _records(block: Any, names: list[str]) -> Iterator[Rows]:
    step = max(1, _BLOCK * len(block) // max(1, block.nbytes))
    for part in (block[start : start + step] for start in range(0, len(block), step)):
        columns = [part[name] for name in block.dtype.names] if names else [part]
        rows = zip(*map(from_numpy, columns), strict=True)
        yield (dict(zip(names or ["value"], row, strict=True)) for row in rows)
