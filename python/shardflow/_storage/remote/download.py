"""Reads one version of an object, through cuts and busy replies."""

import contextlib
import errno
import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from shardflow._storage.remote.backend import Backend, Body, ObjectInfo, PastEnd, Transient, changed

T = TypeVar("T")

_PIECE = 1 << 20
# Footers and indexes are read in many small steps, so the end is fetched once.
_TAIL = 64 << 10
_LONGEST_RANGE = 1 << 30
_LARGEST_PREFETCH = 1 << 30
_READINGS = 3


class Download:
    """A range of an object. All its bytes are of the version that `entry` has, or first gets.

    A time or a weak ETag cannot show that two replies are of one version. So after a cut such a
    range is asked for from its start, and what was read before must come again.
    """

    def __init__(
        self, backend: Backend, entry: ObjectInfo, start: int = 0, stop: int | None = None
    ) -> None:
        self.entry, self.position, self._start, self._stop = entry, start, start, stop
        self._backend = backend
        self._body: Body | None = None
        self._is_over = False
        # Of the bytes given out, if there is no version.
        self._given = hashlib.sha256()

    def read(self, most: int) -> bytes:
        """Return nothing only at the end."""
        return self._backend.retrying(self.entry.url, lambda: self._attempt(most))

    def begin(self) -> None:
        """Ask for the range, so that `entry` has the size and the version."""
        self._backend.retrying(self.entry.url, lambda: self._attempt(0))

    def read_all(self) -> bytes:
        with contextlib.closing(self):
            return b"".join(iter(lambda: self.read(16 * _PIECE), b""))

    def again(self) -> Iterator[bytes]:
        """Yield the range anew, and raise if what was read differs."""
        seen, left = hashlib.sha256(), self.position - self._start
        download = Download(self._backend, self.entry, self._start, self._stop)
        with contextlib.closing(download):
            while piece := download.read(_PIECE):
                seen.update(piece[:left])
                left = max(0, left - len(piece))
                yield piece
        if not self.entry.is_versioned and seen.digest() != self._given.digest():
            raise changed(self.entry.url)

    def close(self) -> None:
        body, self._body = self._body, None
        if body:
            body.close()

    @property
    def _left(self) -> int | None:
        ends = [end for end in (self._stop, self.entry.size) if end is not None]
        return max(0, min(ends) - self.position) if ends else None

    def _attempt(self, most: int) -> bytes:
        try:
            if self._body is None and self._left != 0 and not self._is_over:
                self._open()
            if self._body is None or (left := self._left) == 0 or not most:
                return b""
            data = self._body.read(most if left is None else min(most, left))
            if not data and self.entry.size is not None:
                raise Transient("the reply was cut short")
        except BaseException:
            with contextlib.suppress(OSError):
                self.close()
            raise
        self.position += len(data)
        if not self.entry.is_versioned:
            self._given.update(data)
        if not data:
            self.entry, self._is_over = self.entry._replace(size=self.position), True
        if self._left == 0:
            self.close()
        return data

    def _open(self) -> None:
        known = self.entry
        start = self.position if known.is_versioned else self._start
        try:
            body = self._backend.get(known.url, start, self._stop, known.version)
        except PastEnd:
            self._adopt(self._backend.stat(known.url))
            if self._left != 0:
                raise changed(known.url) from None
            return
        self._body = body
        self._adopt(body.entry)
        if body.start > start:
            raise Transient("the reply is of another range")
        if self._left == 0 and start == self.position:
            return
        for _ in _next_bytes(body, start - body.start):
            pass
        seen = hashlib.sha256()
        for piece in _next_bytes(body, self.position - start):
            seen.update(piece)
        if seen.digest() != self._given.digest():
            raise changed(known.url)

    def _adopt(self, found: ObjectInfo) -> None:
        """Not every server heeds a condition, so each reply is compared."""
        known = self.entry
        is_resized = None not in (known.size, found.size) and known.size != found.size
        if is_resized or known.version not in (None, found.version):
            raise changed(known.url)
        size = known.size if found.size is None else found.size
        self.entry = known._replace(url=found.url, size=size, version=found.version)


def _next_bytes(body: Body, count: int) -> Iterator[bytes]:
    while count:
        if not (piece := body.read(min(count, _PIECE))):
            raise Transient("the reply was cut short")
        count -= len(piece)
        yield piece


def retry_if_replaced(read: Callable[[], T]) -> T:
    """Begin again, a few times, if the object is replaced meanwhile."""
    for _ in range(_READINGS - 1):
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return read()


def with_size(backend: Backend, entry: ObjectInfo) -> ObjectInfo:
    """Count the bytes, if the server does not say."""
    if entry.size is not None:
        return entry
    with contextlib.closing(Download(backend, entry)) as download:
        while download.read(_PIECE):
            pass
    return download.entry


class RemoteFile(io.RawIOBase):
    """Fetches just what is asked for after a seek, and more at once the longer reads run on.

    `whole` asks for all the rest in one reply, which a later write to the object cannot spoil.

    An object with no version comes in one reply too, and a read out of order copies it to a
    temporary file. `has_checksums` spares that, for a caller that would notice a mix of versions.
    """

    def __init__(
        self, backend: Backend, url: str, *, whole: bool = False, has_checksums: bool = False
    ) -> None:
        self._backend, self._entry, self._is_whole = backend, ObjectInfo(url, None, None), whole
        self._position = self._run_start = 0
        self._download: Download | None = None
        self._tail = b""
        self._has_checksums = has_checksums
        # If there is no version: the one reply, and the copy.
        self._only: Download | None = None
        self._copy: IO[bytes] | None = None
        # For a library that would report it as damage.
        self.failure: OSError | MemoryError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self._entry.size is None:
            try:
                if self._entry.version is None:
                    url = self._entry.url
                    self._entry = self._backend.retrying(url, lambda: self._backend.stat(url))
                self._entry = with_size(self._backend, self._entry)
            except OSError as error:
                self.failure = error
                raise
        place = offset + (0, self._position, self._entry.size or 0)[whence]
        if place < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        if place != self._position:
            self._end_download()
            self._position = self._run_start = place
        return place

    def read(self, size: int | None = -1) -> bytes:
        left = 1 << 62 if size is None or size < 0 else size
        pieces = []
        try:
            while left and (piece := self._read_some(left)):
                pieces.append(piece)
                self._position += len(piece)
                left -= len(piece)
            return b"".join(pieces)
        except (OSError, MemoryError) as error:
            self.failure = error
            raise

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._end_download()
        if self._only:
            self._only.close()
        if self._copy:
            self._copy.close()
        super().close()

    def _read_some(self, most: int) -> bytes:
        start, size = self._position, self._entry.size
        is_known = size is not None or self._entry.version is not None
        if self._only or (is_known and self._needs_one_reply):
            return self._read_unversioned(most)
        if self._download is None and size is not None and start >= size - _TAIL:
            first = max(0, size - _TAIL)
            if start < size and not self._tail:
                self._tail = Download(self._backend, self._entry, first).read_all()
            return self._tail[start - first : start - first + most]
        if is_new := self._download is None:
            length = max(most, min(16 * (start - self._run_start), _LONGEST_RANGE))
            stop = None if self._is_whole else start + length
            self._download = Download(self._backend, self._entry, start, stop)
        assert self._download
        if not is_known:
            self._download.begin()
            self._entry = self._download.entry
            if self._needs_one_reply:
                self._end_download()
                return self._read_unversioned(most)
        data = self._download.read(min(most, 16 * _PIECE))
        self._entry = self._download.entry
        if not data:
            self._end_download()
        return data if data or is_new else self._read_some(most)

    @property
    def _needs_one_reply(self) -> bool:
        return not (self._entry.is_versioned or self._has_checksums)

    def _read_unversioned(self, most: int) -> bytes:
        if self._only is None:
            self._only = Download(self._backend, self._entry._replace(version=None))
            if self._is_whole and 0 < (self._entry.size or 0) <= _LARGEST_PREFETCH:
                # Nothing has been given out yet, so any one version will do.
                fresh = Download(self._backend, ObjectInfo(self._entry.url, None, None))
                retry_if_replaced(lambda: self._make_copy(fresh))
        if self._copy is None and self._position != self._only.position:
            self._only.close()
            self._only.entry = self._only.entry._replace(size=self._entry.size)
            self._make_copy(self._only)
        if self._copy is not None:
            return os.pread(self._copy.fileno(), min(most, 16 * _PIECE), self._position)
        data = self._only.read(min(most, 16 * _PIECE))
        if self._only.entry.size is not None:
            self._entry = self._entry._replace(size=self._only.entry.size)
        return data

    def _make_copy(self, download: Download) -> None:
        with contextlib.ExitStack() as stack:
            copy = stack.enter_context(tempfile.TemporaryFile())
            copy.writelines(download.again())
            copy.flush()
            self._copy, self._entry = copy, self._entry._replace(size=copy.tell())
            stack.pop_all()

    def _end_download(self) -> None:
        download, self._download = self._download, None
        if download:
            download.close()
