"""Reads files of tokens: Megatron's `.bin` with its `.idx`, and files that have no header.

A row is a NumPy array.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from shardflow._native import TOKENS_PER_ROW
from shardflow._rows.chunks import Rows
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import OpenShard, open_shard, open_stored

# The magic number, the version, the code of the tokens' type, and the numbers of sequences and of
# documents. Each sequence's length follows, and then each one's offset in the `.bin`.
HEADER = struct.Struct("<9sQBQQ")
TYPE_BY_CODE = dict(enumerate(("u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"), 1))
# The entries of the index that are held at one time take about half as much as a chunk.
_CHUNK_BYTES_PER_ENTRY = 16
_MAX_READ_BYTES = 64 << 20


def read_headerless(shard: OpenShard) -> Iterator[Rows]:
    request, position = shard.request, 0
    dtype = np.dtype(request.options.tokens).newbyteorder("<")
    row_bytes = TOKENS_PER_ROW * dtype.itemsize
    if request.source and request.start < (request.expected_rows or 0):
        position = request.start
        shard.skip(position * row_bytes)
    # A row is held back until the next has been read, so that damage at the end is found first.
    data = shard.stream.read(row_bytes)
    while data and not request.is_done(position):
        following = shard.stream.read(row_bytes)
        if not following:
            shard.finish(position + 1)
        if request.overlap(position, 1):
            yield _as_rows([np.frombuffer(bytearray(data), dtype)], request)
        position, data = position + 1, following
    if not (position or data):
        shard.finish(0)


def read_megatron(request: ReadRequest, index_path: str) -> Iterator[Rows]:
    """Read only the wanted sequences, and check their entries against each other."""
    source = request.source
    with (
        open_stored(index_path, source and source.index) as index,
        open_stored(request.path, source) as tokens,
    ):
        try:
            yield from _read_sequences(request, index, tokens)
        except _Inconsistent:
            # If `index` sees the damage too, this raises its clearer description.
            with open_shard(ReadRequest(path=index_path)) as shard:
                shard.native.finish()
            raise request.fault(
                "it does not hold the tokens that its .idx lists; copy both again"
            ) from None


class _Inconsistent(Exception):
    """The index contradicts itself, or the size of the `.bin`."""


def _read_sequences(request: ReadRequest, index: IO[bytes], tokens: IO[bytes]) -> Iterator[Rows]:
    _, version, code, count, documents = HEADER.unpack(_read_at(index, 0, HEADER.size))
    extra = index.seek(0, 2) - HEADER.size - 12 * count - 8 * documents
    if version != 1 or code not in TYPE_BY_CODE or extra not in (0, count):
        raise _Inconsistent
    dtype, size = np.dtype(TYPE_BY_CODE[code]), tokens.seek(0, 2)

    def edges(start: int, stop: int) -> Any:
        """Return the offset of each of these sequences, and of the end of the last."""
        lengths = np.frombuffer(_read_at(index, HEADER.size + 4 * start, 4 * (stop - start)), "<i4")
        # The next sequence's offset is read too, to check the last one's length.
        at, wanted = HEADER.size + 4 * count + 8 * start, min(stop + 1, count) - start
        offsets = np.frombuffer(_read_at(index, at, 8 * wanted), "<i8")
        offsets = np.append(offsets, size) if stop == count else offsets
        sizes = lengths.astype(np.int64) * dtype.itemsize
        if sizes.min() < 0 or offsets[0] < 0 or not np.array_equal(np.diff(offsets), sizes):
            raise _Inconsistent
        return offsets

    if count:
        edges(count - 1, count)  # finds a `.bin` of the wrong size before any row is given
    elif size:
        raise _Inconsistent
    request.check_total(count)
    wanted = request.overlap(0, count)
    entries = max(1, request.chunk_bytes // _CHUNK_BYTES_PER_ENTRY)
    for start in wanted[::entries]:
        offsets, first = edges(start, min(start + entries, wanted.stop)), 0
        while first < len(offsets) - 1:
            stop = max(
                first + 1,
                np.searchsorted(offsets, offsets[first] + request.chunk_bytes, "right") - 1,
            )
            cuts = ((offsets[first : stop + 1] - offsets[first]) // dtype.itemsize).tolist()
            block = np.frombuffer(
                _read_at(tokens, int(offsets[first]), cuts[-1] * dtype.itemsize), dtype
            )
            # Each row is a copy, so that keeping one does not keep the whole block.
            yield _as_rows([block[a:b].copy() for a, b in itertools.pairwise(cuts)], request)
            first = stop


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    pieces = []
    while size:
        if not (piece := file.read(min(size, _MAX_READ_BYTES))):
            raise _Inconsistent
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _as_rows(arrays: list[Any], request: ReadRequest) -> Rows:
    column = request.token_column
    return arrays if column is None else [{column: array} for array in arrays]
