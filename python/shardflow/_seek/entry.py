"""One shard's entry of the seek file, as a reader uses it."""

import enum
import struct

import numpy as np

from shardflow._seek.file import ENTRY_HEADER, REMEDY, EntryRef
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError

POINT = np.dtype(
    [("stored", "<i8"), ("decoded", "<i8"), ("bits", "<u4"), ("length", "<u4"), ("check", "V4")]
)


class Framing(enum.IntEnum):
    """How the bytes between two marks are cut into rows."""

    NONE = 0
    JSON_LINES = 1
    TEXT = 2
    JSON_ARRAY = 3
    TABLE = 4
    TAR = 5
    TFRECORD = 6
    WARC = 7
    ARROW_BATCHES = 8


class SeekEntry:
    """The tables of an entry. A point's window is read only when it is needed.

    Attributes:
        checksums: Four bytes for each page.
        rows, offsets: For each mark, the rows before it and its offset in the decompressed bytes.
            The last mark is the shard's end. Both are empty if the shard has no marks.
        points: Empty if the shard is not compressed.
    """

    def __init__(self, stored: EntryRef, *, in_memory: bool = False) -> None:
        """With `in_memory`, the windows are read now too, so that the file may be removed."""
        self._windows: list[bytes] = []
        self._stored, tables = stored, stored.read_tables()
        try:
            self.size, self.decoded_size, self.page_bytes, framing, marks, points, _ = (
                ENTRY_HEADER.unpack_from(tables)
            )
            self.framing = Framing(framing)
            at = ENTRY_HEADER.size + 4 * -(-self.size // self.page_bytes)
            self.checksums = tables[ENTRY_HEADER.size : at]
            steps = np.frombuffer(tables, "<u4", 2 * marks, at)
            self.rows, self.offsets = (steps[n::2].cumsum(dtype=np.int64) for n in (0, 1))
            self.points = np.frombuffer(tables, POINT, points, at := at + 8 * marks).copy()
            self.settings = tables[at + self.points.nbytes :].decode()
        except (ValueError, ZeroDivisionError, struct.error):
            name = redact_url(stored.path)
            raise FormatError(f"{name}: the seek file is damaged; {REMEDY}") from None
        if in_memory:
            self._windows = [self.window(number) for number in range(len(self.points))]

    @property
    def memory(self) -> int:
        tables = len(self.checksums) + 2 * self.rows.nbytes + self.points.nbytes
        return int(tables + sum(map(len, self._windows)))

    def marks_in(self, size: int) -> int:
        """Return how many marks lie in about this many bytes, but at least one."""
        return max(1, (size * (len(self.rows) - 1) * 2 // max(1, self.decoded_size) + 1) // 2)

    def mark_before(self, row: int) -> int:
        """Return the number of the last mark that is not after this row, nor the end."""
        return max(0, int(self.rows[:-1].searchsorted(row, "right")) - 1)

    def offset_after(self, row: int | None) -> int:
        """Return the offset of the first mark that is not before this row."""
        is_end = row is None or row >= self.rows[-1]
        return int(self.offsets[-1 if is_end else self.rows.searchsorted(row)])

    def window(self, number: int) -> bytes:
        if self._windows:
            return self._windows[number]
        length, check = self.points[["length", "check"]][number].item()
        start = self._stored.location.tables_length + int(self.points["length"][:number].sum())
        return self._stored.read(start, length, check) if length else b""
