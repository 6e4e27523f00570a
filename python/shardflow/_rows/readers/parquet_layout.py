"""Finds where a Parquet file's row groups begin, and how much memory it takes to read one."""

import itertools
from typing import IO, Any, NamedTuple

from shardflow._rows.readers.arrow import ARROW_ERRORS
from shardflow._rows.readers.entered import enter_shard
from shardflow._rows.readers.parquet_arrow import MIN_BUFFER_BYTES, open_with_groups
from shardflow._rows.readers.request import ReadRequest

# A column chunk up to this size is taken to be held whole. A larger one's pages are looked at.
_SMALL_CHUNK_BYTES = 1 << 20
# pyarrow was measured to hold a page, or a dictionary, about this many times over.
_COPIES = 3


class ParquetLayout(NamedTuple):
    starts: list[int]
    decoded_bytes: int
    reader_bytes: int


def parquet_layout(request: ReadRequest) -> ParquetLayout:
    with enter_shard(request) as shard, shard.translating_errors(*ARROW_ERRORS):
        groups = open_with_groups(shard, shard.file)[1]
        starts = itertools.accumulate((group.num_rows for group in groups[:-1]), initial=0)
        memory = 0
        if largest := max(groups, key=lambda group: group.total_byte_size, default=None):
            columns = map(largest.column, range(largest.num_columns))
            memory = sum(_column_memory(shard.file, column) for column in columns)
        sizes = (
            group.column(n).total_uncompressed_size
            for group in groups
            for n in range(group.num_columns)
        )
        total = request.expected_rows or 0
        return ParquetLayout([0, *(row for row in starts if row < total)], sum(sizes), memory)


def _column_memory(file: IO[bytes], column: Any) -> int:
    size: int = column.total_uncompressed_size
    if size <= _SMALL_CHUNK_BYTES:
        return 2 * size
    dictionary = column.has_dictionary_page and _page_bytes(file, column.dictionary_page_offset)
    # Once a dictionary is full, the later pages hold values, and are about as large as it is.
    page = max(_page_bytes(file, column.data_page_offset) or size, dictionary or 0)
    return _COPIES * min(size, page + (dictionary or 0)) + MIN_BUFFER_BYTES


def _page_bytes(file: IO[bytes], offset: int) -> int | None:
    """A page's header begins with two of Thrift's integer fields: its type, and then its size."""
    file.seek(offset)
    header, size = file.read(8), 0
    if header[:1] + header[2:3] == b"\x15\x15":
        for index, byte in enumerate(header[3:]):
            size |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return size >> 1
    return None
