"""Reads any range of one shard's rows, and knows at which rows that is cheap."""

import collections
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardflow._native import Spans
from shardflow._rows.chunks import Unparsed, is_batch, to_items
from shardflow._rows.operations import select_columns
from shardflow._rows.readers.entered import ARRAYS, TEXT_FRAMINGS, VORTEX, can_enter
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import LONG_READ_BYTES, ReadRequest
from shardflow._rows.readers.shard import PARQUET
from shardflow._scan.megatron import TOKENS_MEDIA_TYPE
from shardflow._seek.entry import Framing
from shardflow._seek.views import StoredView, decoded_view
from shardflow._threads import unlocked_cached_property

# The numbers here are estimates, but the order of rows follows from them. See `_mixed/state.py`.
_KIB, _MIB = 1 << 10, 1 << 20
# How much larger a compressed file is taken to be, if it has no seek points to say so.
_ASSUMED_RATIO = 4
# What a reader holds beside any decoder: one that has entered a shard, and one that counts it.
_ENTERED_BYTES, _COUNTING_BYTES = 192 * _KIB, _MIB
# The most that each decoder holds. zstd's is in its frame's header.
_DECODER_BYTES = {"gzip": 256 * _KIB, "bzip2": 4 * _MIB, "lz4": 8 * _MIB, "xz": 64 * _MIB}
# The distance between the starts in an array, and in a Vortex file.
_ARRAY_STEP_BYTES, _VORTEX_STEP_BYTES = 16 * _KIB, 8 * _MIB
# The rows in a batch of Arrow's, if no seek points say so.
_ASSUMED_BATCH_ROWS = 1 << 16
# Readers of columns take too long for each batch if their batches are smaller.
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 32 * _KIB, _MIB


class Records(NamedTuple):
    """Consecutive rows: a list, an array or `Spans`. Any `parse` makes each into a row."""

    items: Any
    parse: Callable[[Any], Any] | None = None
    # As in `Unparsed`.
    quick: Callable[[Any], Any] | None = None

    def take(self, indices: Any) -> "Records":
        """Return those at the indices in an array."""
        if isinstance(self.items, Spans):
            return self._replace(
                items=self.items.take(indices.astype(np.int64, copy=False).tobytes())
            )
        if isinstance(self.items, list):
            return self._replace(items=[self.items[n] for n in indices.tolist()])
        return self._replace(items=self.items[indices])

    def rows(self) -> Iterator[Any]:
        """Each is parsed only as it is iterated."""
        return map(self.parse, self.items) if self.parse else iter(self.items)


class Layout(NamedTuple):
    # The rows at which reading can begin without passing others. The first is 0.
    starts: Any
    decoded_bytes: int
    # The memory of one open cursor, without the rows that it has returned.
    cursor_bytes: int


class ShardAccess:
    """One shard of a stream. `request` is for all its rows, and has a source."""

    def __init__(self, request: ReadRequest, rows: int, columns: tuple[str, ...] | None) -> None:
        assert request.source
        self.request, self.source, self.rows, self.columns = request, request.source, rows, columns

    def cursor(self, chunk_bytes: int, buffer_bytes: int) -> "Cursor":
        if not self._is_marked_text:
            chunk_bytes = min(max(chunk_bytes, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)
            buffer_bytes = max(buffer_bytes, min(chunk_bytes, _ARRAY_STEP_BYTES))
        return Cursor(self, chunk_bytes, buffer_bytes)

    @property
    def _is_marked_text(self) -> bool:
        return bool(self.source.entry and self.source.entry.framing in TEXT_FRAMINGS)

    def window_starts(self, start: int, stop: int, window_bytes: int) -> list[int]:
        """Cut a range that begins at a start into windows, along any blocks that it is read in."""
        if self._is_marked_text and (entry := self.source.entry):
            first, end = entry.rows.searchsorted((start, stop))
            marks: list[int] = entry.rows[first : end : entry.marks_in(window_bytes)].tolist()
            return marks
        return [*range(start, stop, self.rows_in(window_bytes))]

    def rows_in(self, size: int) -> int:
        return max(1, size * self.rows // max(1, self.layout.decoded_bytes))

    def start_before(self, row: int) -> int:
        starts = self.layout.starts
        return int(starts.item(starts.searchsorted(row, "right") - 1))

    @unlocked_cached_property
    def layout(self) -> Layout:
        source, entry, kind = self.source, self.source.entry, self.source.record.media_type
        decoded, held = self.decoded_bytes(), (entry.memory if entry else 0) + _ENTERED_BYTES
        row_bytes = decoded // max(1, self.rows)
        if kind == TOKENS_MEDIA_TYPE:
            starts = self.starts_in_array(0, decoded)
        elif not can_enter(self.request):
            starts, held = np.zeros(1, np.int64), held + _COUNTING_BYTES
            if "apache" in kind:
                held += min(decoded, _ASSUMED_BATCH_ROWS * row_bytes)
        elif kind == PARQUET:
            from shardflow._rows.readers.parquet_layout import parquet_layout

            group_starts, decoded, pages = parquet_layout(self.request)
            starts, held = np.unique(group_starts), held + pages
        elif kind == VORTEX:
            starts = np.arange(0, self.rows, max(1, _VORTEX_STEP_BYTES // max(1, row_bytes)))
            held += _ASSUMED_RATIO * min(decoded, _VORTEX_STEP_BYTES)
        elif kind in ARRAYS and not self._is_column_major():
            starts = self.starts_in_array(0, decoded)
        elif entry and entry.framing:
            starts = entry.rows[:-1]
            if source.record.compression:
                starts = entry.rows[entry.offsets[:-1].searchsorted(entry.points["decoded"])]
            if entry.framing is Framing.ARROW_BATCHES:
                held += int(np.diff(entry.offsets).max())
            starts = np.unique(np.append(starts[starts < self.rows], 0))
        else:
            starts, held = np.zeros(1, np.int64), held + decoded
        return Layout(starts, decoded, held + self.decoder_bytes() + 2 * row_bytes)

    def decoded_bytes(self) -> int:
        source = self.source
        if not source.record.compression:
            return source.size
        return source.entry.decoded_size if source.entry else _ASSUMED_RATIO * source.size

    def starts_in_array(self, offset: int, size: int) -> Any:
        """Return the starts for rows that are spread evenly over these decompressed bytes."""
        entry, rows = self.source.entry, self.rows
        if not self.source.record.compression:
            return np.arange(0, max(1, rows), max(1, _ARRAY_STEP_BYTES * rows // max(1, size)))
        points = entry.points["decoded"].tolist() if entry else []
        found = [0, *(-((offset - point) * rows // max(1, size)) for point in points)]
        return np.unique([row for row in found if 0 <= row < max(1, rows)])

    def decoder_bytes(self) -> int:
        """A decoder's history takes memory only as output fills it."""
        codec, entry = self.source.record.compression, self.source.entry
        if codec is None:
            return 0
        longest = self.decoded_bytes()
        if entry:
            longest = int(np.diff(entry.points["decoded"], append=longest).max())
        most = _DECODER_BYTES.get(codec) or _zstd_window(StoredView(self.source).read(18))
        return min(most, longest) + _DECODER_BYTES["gzip"]

    def _is_column_major(self) -> bool:
        """Each row of such an array is spread over the whole file."""
        from shardflow._rows.readers.npy import read_header

        if self.source.record.media_type != "application/x-npy":
            return False
        try:
            return read_header(decoded_view(self.source)).is_fortran  # type: ignore[arg-type]
        except ValueError:
            return True  # its reader will say what is wrong


def _zstd_window(header: bytes) -> int:
    """Return the history that a frame needs, as RFC 8878 gives it, or else that of level 19."""
    if len(header) < 6 or not header.startswith(b"\x28\xb5\x2f\xfd"):
        return 8 * _MIB
    if header[4] & 0x20:  # a single segment, whose window is its content
        return 1 << 62
    base = 1 << (10 + (header[5] >> 3))
    return base + base // 8 * (header[5] & 7)


class Cursor:
    """Reads one range after another. That is cheapest if each begins where the last one ended."""

    def __init__(self, access: ShardAccess, chunk_bytes: int, buffer_bytes: int) -> None:
        self._access, self._chunk_bytes, self._buffer_bytes = access, chunk_bytes, buffer_bytes
        self._chunks: Iterator[Any] = iter(())
        # The chunk in hand, the rows at which it begins and ends, and where `_chunks` ends.
        self._chunk: Any = None
        self._first = self._end = self._until = 0
        # No row before this can be given again. The caller may have changed a list's rows.
        self._earliest = 0

    def read(self, start: int, stop: int, until: int) -> Records:
        """Return the rows from `start` to `stop`. Reading is likely to go on up to `until`."""
        access = self._access
        if not (self._earliest <= start and stop <= self._until) or (
            start > self._end and access.start_before(start) > self._end
        ):
            self._chunks = read_chunks(self._request(start, until))
            self._first, self._end, self._until = start, start, until
        parts = []
        while start < stop:
            while start >= self._end:
                self._take_chunk()
            end = min(stop, self._end)
            parts.append(self._slice(start - self._first, end - self._first))
            start = end
        if stop == self._until:
            # The checks at a file's end must run before its last rows are used.
            collections.deque(self._chunks, 0)
        if stop == self._end:
            self._chunk, self._first = None, stop
        self._earliest = stop if isinstance(self._chunk, list) else self._first
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _request(self, start: int, stop: int) -> ReadRequest:
        source = self._access.source
        # A long read uses its rows at once, and the store's own file reads further ahead for it.
        is_long = self._buffer_bytes >= LONG_READ_BYTES
        is_plain = is_long and not (source.is_checked or source.cache)
        return replace(
            self._access.request,
            start=start,
            stop=stop,
            source=None if is_plain else source,
            chunk_bytes=self._chunk_bytes,
            buffer_bytes=self._buffer_bytes,
            defers_parsing=not is_long,
        )

    def _take_chunk(self) -> None:
        if (chunk := next(self._chunks, None)) is None:
            self._until = 0
            cause = f"row {self._end:,} is not where the manifest has it; index it again"
            raise self._access.request.fault(cause)
        if not (isinstance(chunk, Unparsed | list) or is_batch(chunk)):
            chunk = list(chunk)
        size = len(chunk.records if isinstance(chunk, Unparsed) else chunk)
        self._chunk, self._first, self._end = chunk, self._end, self._end + size

    def _slice(self, start: int, stop: int) -> Records:
        chunk, request, columns = self._chunk, self._access.request, self._access.columns
        select = None if columns is None else _selector(columns, request)
        if isinstance(chunk, Unparsed):
            chunk = chunk.then(select) if select else chunk
            return Records(chunk.records[start:stop], chunk.parse, chunk.quick)
        if isinstance(chunk, list):
            return Records(chunk[start:stop], select)
        batch = chunk[start:stop] if columns is None else select_columns(chunk[start:stop], columns)
        return Records(list(to_items(batch, request.path)))


def _selector(columns: tuple[str, ...], request: ReadRequest) -> Callable[[Any], Any]:
    def select(row: Any) -> dict[str, Any]:
        if not isinstance(row, dict):
            raise request.fault(f"columns needs records that are objects, not {row!r:.80}")
        return {name: row[name] for name in columns if name in row}

    return select


def _joined(parts: list[Records]) -> Records:
    """Chunks of one kind from one read have parsers that do the same."""
    items: list[Any] = []
    is_alike = len({getattr(part.parse, "__code__", None) for part in parts}) == 1
    for part in parts:
        items += part.items if is_alike or not part.parse else map(part.parse, part.items)
    return Records(items, parts[0].parse if is_alike else None)
