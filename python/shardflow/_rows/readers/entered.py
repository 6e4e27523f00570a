"""Opens a shard in the middle, by its seek points or by its format's own tables.

Such a shard is not counted again. Its format comes from the manifest, and any seek points show
that its bytes are those that were counted.
"""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, cast

from shardflow._native import BlockSplitter, DamageError, Spans
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import PARQUET, OpenShard
from shardflow._seek.entry import Framing
from shardflow._seek.views import View, decoded_view

VORTEX = "application/x-vortex"
# The formats in which a row's offset follows from the header.
ARRAYS = ("application/x-npy", "application/x-tokens", "application/x-mds")
TEXT_FRAMINGS = (Framing.JSON_LINES, Framing.TEXT, Framing.JSON_ARRAY, Framing.TABLE)
_STREAM_BUFFER_BYTES = 8 << 10


def can_enter(request: ReadRequest) -> bool:
    source = request.source
    if source is None or request.on_error != "raise":
        return False
    record, entry = source.record, source.entry
    if record.media_type in (PARQUET, VORTEX):
        return not record.compression
    if record.media_type in ARRAYS:
        return bool(entry) or not record.compression
    return bool(entry and entry.framing)


class EnteredShard(OpenShard):
    """Here `file` has the decompressed bytes, and `stream` begins at the row `position`."""

    def __init__(self, request: ReadRequest) -> None:
        assert request.source
        self._source, self._entry = request.source, request.source.entry
        self._view = decoded_view(request.source, request.buffer_bytes)
        super().__init__(request, cast(BinaryIO, self._view))
        self._mark = 0
        if (entry := self._entry) and entry.framing:
            request.check_total(int(entry.rows[-1]))
            self._mark = self.first_batch = entry.mark_before(request.start)
            self.position = int(entry.rows[self._mark])

    @property
    def media_type(self) -> str | None:
        return self._source.record.media_type

    @property
    def compression(self) -> str | None:
        return None

    @functools.cached_property
    def stream(self) -> io.BufferedReader:
        view, entry = self._view, self._entry
        raw: io.RawIOBase = view
        if entry and entry.framing:
            # Arrow's batches need what comes before the first: the schema, or a file's signature.
            is_arrow = entry.framing is Framing.ARROW_BATCHES
            raw = _Joined(view.read(int(entry.offsets[0])), view) if is_arrow else view
            self._go_to_mark()
        return io.BufferedReader(raw, _STREAM_BUFFER_BYTES)

    def _go_to_mark(self) -> None:
        assert self._entry
        self._view.seek(int(self._entry.offsets[self._mark]))
        self._view.expect(self._entry.offset_after(self.request.stop))

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        self._view.seek(0)
        yield self.file

    def skip(self, size: int) -> None:
        self.stream.seek(size, io.SEEK_CUR)

    def expect(self, size: int) -> None:
        self._view.expect(self.stream.tell() + size)

    def finish(self, rows: int) -> None:
        self.request.check_total(rows)

    @functools.cached_property
    def _splitter(self) -> BlockSplitter:
        assert self._entry
        return BlockSplitter(self._entry.framing, self._entry.settings)

    @property
    def column_names(self) -> list[bytes]:
        return self._splitter.column_names

    def text_blocks(self) -> Iterator[list[Any] | Spans] | None:
        return self._text_blocks() if self._entry and self._entry.framing in TEXT_FRAMINGS else None

    def _text_blocks(self) -> Iterator[list[Any] | Spans]:
        assert self._entry
        request, rows, offsets = self.request, self._entry.rows, self._entry.offsets
        total, mark, row = int(rows[-1]), self._mark, self.position
        stop = total if request.stop is None else min(total, request.stop)
        last = int(rows.searchsorted(stop))
        step = self._entry.marks_in(request.chunk_bytes)
        self._go_to_mark()
        read, split, offset = self._view.read, self._splitter.split, self._view.tell()
        while mark < last:
            end = min(mark + step, last)
            end_row, end_offset = rows.item(end), offsets.item(end)
            records = split(read(end_offset - offset), mark == 0)
            if len(records) != end_row - row:
                raise request.fault(
                    f"{len(records):,} records lie where its seek points have {end_row - row:,}; "
                    "index it again with --seek"
                )
            if row < request.start or end_row > stop:
                records = records[max(0, request.start - row) : stop - row]
            mark, row, offset = end, end_row, end_offset
            yield records


class _Joined(io.RawIOBase):
    """Some bytes, and then the rest of a view."""

    def __init__(self, head: bytes, view: View) -> None:
        self._head, self._view = io.BytesIO(head), view

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._view.readinto(buffer)


@contextlib.contextmanager
def enter_shard(request: ReadRequest) -> Iterator[OpenShard]:
    try:
        yield EnteredShard(request)
    except DamageError as damage:
        raise request.fault(damage) from None
