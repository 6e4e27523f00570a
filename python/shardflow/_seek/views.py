"""A `ShardSource` as a seekable file: its stored bytes, or those bytes decompressed."""

import io
import os
from typing import Any

import numpy as np

from shardflow._native import DamageError, Unpacker
from shardflow._seek.entry import POINT
from shardflow._seek.source import ShardSource
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError

# The compressed bytes that a decoder is given at a time.
_INPUT_BYTES = 32 << 10
# The bytes that are decoded at a time, on the way to a later offset.
_SKIP_BYTES = 64 << 10
# A larger read from a disk gains nothing, and leaves the CPU's cache.
_LOCAL_BYTES = 512 << 10
_SHORT_READ_BYTES, _KEPT_BYTES = 8 << 10, 80 << 10
_ENDLESS = 1 << 62
_EMPTY = memoryview(b"")


class View(io.RawIOBase):
    """A read returns all that was asked for, unless the file ends."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        # The last error of a read. Callers check it when a library reports that as a corrupt file.
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def expect(self, stop: int) -> None:
        """Say that reading will go on to this offset, so that bytes up to it may be read ahead."""
        raise NotImplementedError

    def _read(self, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(self._size, start + size)
        try:
            data = self._read(start, stop) if start < stop else b""
        except BaseException as error:
            self.failure = error
            raise
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        with memoryview(buffer) as whole, whole.cast("B") as view:
            data = self.read(len(view))
            view[: len(data)] = data
        return len(data)


class StoredView(View):
    """Fetches at least `buffer_bytes` at a time, as far as reading is expected to go."""

    def __init__(self, source: ShardSource, buffer_bytes: int = 0) -> None:
        super().__init__(source.size)
        self._source, self._expected = source, 0
        self._buffer_bytes = buffer_bytes if source.is_remote else min(buffer_bytes, _LOCAL_BYTES)
        self._start, self._buffer = 0, _EMPTY

    def expect(self, stop: int) -> None:
        self._expected = stop

    def _read(self, start: int, stop: int) -> bytes:
        head = (
            self._buffer[start - self._start : stop - self._start]
            if start >= self._start
            else _EMPTY
        )
        if (start := start + len(head)) == stop:
            return bytes(head)
        end = max(stop, min(self._expected, start + self._buffer_bytes))
        later = max(0, min(self._expected - end, end - start))
        first, data = self._source.fetch(start, end, later)
        if (first, len(data)) == (start, stop - start) and not head:
            return data
        wanted = memoryview(data)[start - first : stop - first]
        if len(wanted) > _SHORT_READ_BYTES and 2 * len(wanted) > len(data):
            # The rest is copied, so that it does not keep all the bytes in memory.
            self._start, self._buffer = stop, memoryview(data[stop - first :])
        elif len(head) + len(data) <= _KEPT_BYTES and first == start:
            # A reader that peeks at a header comes back for what follows it.
            self._start, self._buffer = start - len(head), memoryview(b"".join((head, data)))
        else:
            self._start, self._buffer = first, memoryview(data)
        return b"".join((head, wanted))


class UnpackedView(View):
    """Decodes from the nearest point before each read, or goes on from the read before."""

    def __init__(self, source: ShardSource, buffer_bytes: int = 0) -> None:
        super().__init__(source.entry.decoded_size if source.entry else _ENDLESS)
        self._source, self._stored = source, StoredView(source, buffer_bytes)
        self._points = source.entry.points if source.entry else np.zeros(1, POINT)
        self._offsets = self._points["decoded"].copy()
        self._unpacker: Unpacker | None = None
        # The offset of the unpacker's next byte.
        self._reached = 0

    def expect(self, stop: int) -> None:
        later = self._points["stored"][self._offsets.searchsorted(stop) :]
        before = self._points[max(0, self._offsets.searchsorted(stop) - 1)]
        end, decoded_end = self._source.size, self._size
        if len(later):
            end, decoded_end = int(later[0]), int(self._offsets[-len(later)])
        # Between two points, the stored offset is estimated from the decoded one.
        share = (stop - int(before["decoded"])) / max(1, decoded_end - int(before["decoded"]))
        estimate = int(before["stored"] + share * (end - int(before["stored"])))
        self._stored.expect(estimate if self._source.entry else end)

    def _read(self, start: int, stop: int) -> bytes:
        if self._unpacker is None or start != self._reached:
            self._move_to(start)
        pieces = []
        while self._reached < stop and (piece := self._unpack(stop - self._reached)):
            pieces.append(piece)
        return b"".join(pieces)

    def _move_to(self, offset: int) -> None:
        number = int(self._offsets.searchsorted(offset, "right")) - 1
        stored, decoded, bits, *_ = self._points[number].item()
        if self._unpacker is None or not decoded <= self._reached <= offset:
            window = self._source.entry.window(number) if self._source.entry else b""
            self._unpacker = Unpacker(self._source.record.compression or "", window, bits)
            self._stored.seek(stored)
            self._reached = decoded
        while self._reached < offset and self._unpack(min(_SKIP_BYTES, offset - self._reached)):
            pass

    def _unpack(self, limit: int) -> bytes:
        assert self._unpacker
        try:
            while not (piece := self._unpacker.read(min(limit, 64 << 20))):
                if not (data := self._stored.read(_INPUT_BYTES)):
                    break
                self._unpacker.feed(data)
        except DamageError as damage:
            raise FormatError(f"{redact_url(self._source.path)}: {damage}") from None
        self._reached += len(piece)
        return piece


def decoded_view(source: ShardSource, buffer_bytes: int = 0) -> View:
    return (UnpackedView if source.record.compression else StoredView)(source, buffer_bytes)
