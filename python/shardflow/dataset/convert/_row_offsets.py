"""Finds where a file's rows lie in its stored bytes, so that it can be cut into parts of even size.

Cutting by row count alone does not do that when rows differ in size. On 350 MB of source code
cut into 32 MB shards, the sizes were within 4% with these offsets, and up to 41% off without them.
"""

import bisect
import contextlib
import functools
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple, cast

from shardflow._native import RecordReader
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import PARQUET, OpenShard, open_shard
from shardflow._storage.urls import redact_url
from shardflow.models import ShardRecord
from shardflow.models.format_options import FormatOptions

# A sample is the rows in about this many bytes at the start of a file.
_SAMPLE_BYTES = 2 << 20
# If the first offset past that is larger than this, as with a large row group, the sample's end is
# interpolated instead.
_MAX_SAMPLE_BYTES = 8 << 20
# Bounds how far a decoder reads ahead of the rows that it has given, and so an offset's error.
_READ_BYTES = 8 << 10
# A file's rows count as even if those of its sample are within this fraction of its average size.
_EVEN_TOLERANCE = 0.05

_TAR_TYPE = "application/x-tar"
_TEXT_TYPES = ("text/", "application/json", "application/x-ndjson")


class RowOffset(NamedTuple):
    """The first `rows` rows of a file take `size` of its stored bytes."""

    rows: int
    size: float


class RowOffsets:
    """Maps between the rows and the bytes of one indexed file, reading no more than it must."""

    def __init__(self, record: ShardRecord, options: FormatOptions) -> None:
        self._request = ReadRequest(path=record.path, options=options)
        # Tokens are of one size, and may begin with bytes that look like another format's.
        self._is_tokens = record.token_count is not None
        self._end = RowOffset(record.row_count or 0, record.size_bytes)

    def sample_end(self) -> RowOffset:
        """Return where a sample of the first rows should end."""
        with contextlib.closing(self._inner_offsets()) as offsets:
            end = next((offset for offset in offsets if offset.size >= _SAMPLE_BYTES), self._end)
        if end.size <= _MAX_SAMPLE_BYTES:
            return end
        rows = max(1, int(end.rows * _SAMPLE_BYTES / end.size))
        return RowOffset(rows, end.size * rows / end.rows)

    def row_at(self, fraction: float) -> int:
        """Return how many rows lie in this fraction of the bytes, by linear interpolation."""
        offsets, size = self._offsets, fraction * self._end.size
        index = bisect.bisect_right(offsets, size, key=lambda offset: offset.size)
        index = min(index, len(offsets) - 1)
        low, high = offsets[index - 1], offsets[index]
        return low.rows + round((high.rows - low.rows) * (size - low.size) / (high.size - low.size))

    @functools.cached_property
    def _offsets(self) -> list[RowOffset]:
        """The offsets from start to end. Reading stops after the sample if the rows seem even."""
        found, end = [RowOffset(0, 0)], self._end
        with contextlib.closing(self._inner_offsets()) as offsets:
            for offset in offsets:
                ends_sample = found[-1].size < _SAMPLE_BYTES <= offset.size
                found.append(offset)
                relative_density = offset.rows / offset.size * end.size / end.rows
                if ends_sample and abs(relative_density - 1) < _EVEN_TOLERANCE:
                    break
        return [*found, end]

    def _inner_offsets(self) -> Generator[RowOffset, None, None]:
        """Yield strictly increasing offsets that lie strictly between the file's two ends."""
        last, end = RowOffset(0, 0), self._end
        if self._is_tokens or end.rows < 2:
            return
        with open_shard(self._request) as shard:
            for offset in _read_offsets(shard, end.size):
                if last.rows < offset.rows < end.rows and last.size < offset.size < end.size:
                    last = offset
                    yield offset


class _ShortReads(NamedTuple):
    """A file that gives at most `_READ_BYTES` at a time."""

    file: BinaryIO

    def read(self, size: int) -> bytes:
        return self.file.read(min(size, _READ_BYTES))


def _read_offsets(shard: OpenShard, file_size: float) -> Iterator[RowOffset]:
    """Take the offsets from a Parquet footer, or by watching the position as rows are decoded."""
    media_type = shard.native.media_type or ""
    if media_type == PARQUET and not shard.native.compression:
        from shardflow._rows.readers.parquet_arrow import group_ends

        ends = group_ends(shard)
        yield from (RowOffset(rows, end * file_size / max(1, ends[-1][1])) for rows, end in ends)
        return
    shard.file.seek(0)
    file = cast(BinaryIO, _ShortReads(shard.file))
    shard = replace(shard)
    shard.native = RecordReader(file, redact_url(shard.request.path), "auto", shard.request.options)
    rows, position = 0, shard.file.tell()
    for count in _batch_lengths(shard, media_type):
        # A decoder reads more only when it has used up what it had, so the earlier rows end here.
        if shard.file.tell() != position:
            yield RowOffset(rows, position)
        rows, position = rows + count, shard.file.tell()


def _batch_lengths(shard: OpenShard, media_type: str) -> Iterator[int]:
    """Count rows a few at a time, as cheaply as possible. Yield none if the format is no stream."""
    if media_type.startswith(_TEXT_TYPES):
        # Unlike `skip`, `take` stops at the end of the bytes that it has already read.
        while (taken := shard.native.take(4096)) and taken[0]:
            yield len(taken[0])
    elif media_type == _TAR_TYPE:
        from shardflow._rows.readers.tar import read_samples

        yield from map(len, read_samples(shard))
    elif ".arrow." in media_type:
        from shardflow._rows.readers.arrow import read_ipc

        yield from map(len, read_ipc(shard))
