"""Where a file's rows lie in its stored bytes, as they need not be of one size."""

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

_START_BYTES = 2 << 20
_LONGEST_START = 8 << 20
_SIP = 8 << 10
_TOLERANCE = 0.05
_TAR = "application/x-tar"
_TEXTS = ("text/", "application/json", "application/x-ndjson")


class Mark(NamedTuple):
    """This many rows take this many bytes."""

    rows: int
    size: float


class Landmarks:
    def __init__(self, record: ShardRecord) -> None:
        self._record, self._end = record, Mark(record.row_count or 0, record.size_bytes)

    def start(self) -> Mark:
        """Return enough of the first rows for a sample."""
        with contextlib.closing(self._marks()) as marks:
            mark = next((mark for mark in marks if mark.size >= _START_BYTES), self._end)
        if mark.size <= _LONGEST_START:
            return mark
        rows = max(1, int(mark.rows * _START_BYTES / mark.size))
        return Mark(rows, mark.size * rows / mark.rows)

    def row_at(self, share: float) -> int:
        """Return how many rows lie in this share of the bytes."""
        marks, size = self._all, share * self._end.size
        place = min(bisect.bisect_right(marks, size, key=lambda mark: mark.size), len(marks) - 1)
        low, high = marks[place - 1], marks[place]
        return low.rows + round((high.rows - low.rows) * (size - low.size) / (high.size - low.size))

    @functools.cached_property
    def _all(self) -> list[Mark]:
        """A file is gone through only if the rows at its start are not of its average size."""
        found, end = [Mark(0, 0)], self._end
        with contextlib.closing(self._marks()) as marks:
            for mark in marks:
                is_start = found[-1].size < _START_BYTES <= mark.size
                found.append(mark)
                if is_start and abs(mark.rows / mark.size * end.size / end.rows - 1) < _TOLERANCE:
                    break
        return [*found, end]

    def _marks(self) -> Generator[Mark, None, None]:
        """Yield marks that lie strictly between the file's ends, in order."""
        last = Mark(0, 0)
        with open_shard(ReadRequest(path=self._record.path)) as shard:
            for mark in _found(shard, self._end.size):
                if (
                    last.rows < mark.rows < self._end.rows
                    and last.size < mark.size < self._end.size
                ):
                    yield (last := mark)


class _Sips(NamedTuple):
    """Short reads keep a decoder from reading far ahead of its rows."""

    file: BinaryIO

    def read(self, most: int) -> bytes:
        return self.file.read(min(most, _SIP))


def _found(shard: OpenShard, size: float) -> Iterator[Mark]:
    media_type = shard.native.media_type or ""
    if media_type == PARQUET and not shard.native.compression:
        from shardflow._rows.readers.parquet_arrow import group_ends

        ends = group_ends(shard)
        yield from (Mark(rows, end * size / max(1, ends[-1][1])) for rows, end in ends)
        return
    shard.file.seek(0)
    sips = cast(BinaryIO, _Sips(shard.file))
    shard = replace(shard, native=RecordReader(sips, redact_url(shard.request.path), "auto", True))
    rows, read = 0, shard.file.tell()
    for count in _counts(shard, media_type):
        # A reader asks for more once it has used up what it had.
        if shard.file.tell() != read:
            yield Mark(rows, read)
        rows, read = rows + count, shard.file.tell()


def _counts(shard: OpenShard, media_type: str) -> Iterator[int]:
    """Go through the rows at the least cost, for the formats that are read from start to end."""
    if media_type.startswith(_TEXTS):
        # Unlike `skip`, this stops where the bytes in hand do.
        while (taken := shard.native.take(4096)) and taken[0]:
            yield len(taken[0])
    elif media_type == _TAR:
        from shardflow._rows.readers.tar import read_samples

        yield from map(len, read_samples(shard))
    elif ".arrow." in media_type:
        from shardflow._rows.readers.arrow import read_ipc

        yield from map(len, read_ipc(shard))
