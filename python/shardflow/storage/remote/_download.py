"""Reads one version of an object, through cuts and busy replies."""

import contextlib
import errno
import io
import os
from typing import Any

from shardflow.storage._urls import public
from shardflow.storage.remote._backend import Backend, Body, Entry, PastEnd, Transient, changed

_PIECE = 1 << 20
# Footers and indexes are read in many small steps, so the end is fetched once.
_TAIL = 64 << 10
_LONGEST_RANGE = 1 << 30


class Download:
    """A range of an object. All its bytes are of the version that `entry` has, or first gets."""

    def __init__(
        self, backend: Backend, entry: Entry, start: int = 0, stop: int | None = None
    ) -> None:
        self.entry, self.position, self._start, self._stop = entry, start, start, stop
        self._backend = backend
        self._body: Body | None = None
        self._is_over = False

    def read(self, most: int) -> bytes:
        """Return nothing only at the end."""
        return self._backend.retrying(self.entry.url, lambda: self._attempt(most))

    def read_all(self) -> bytes:
        with contextlib.closing(self):
            return b"".join(iter(lambda: self.read(16 * _PIECE), b""))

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
            if self._body is None or (left := self._left) == 0:
                return b""
            data = self._body.read(most if left is None else min(most, left))
            if not data and self.entry.size is not None:
                raise Transient("the reply was cut short")
        except BaseException:
            with contextlib.suppress(OSError):
                self.close()
            raise
        self.position += len(data)
        if not data:
            self.entry, self._is_over = self.entry._replace(size=self.position), True
        if self._left == 0:
            self.close()
        return data

    def _open(self) -> None:
        known = self.entry
        if self.position > self._start and known.version is None:
            cause = "the reply was cut short, and there is no version to go on with"
            raise OSError(errno.EIO, cause, public(known.url))
        try:
            body = self._backend.get(known.url, self.position, self._stop, known.version)
        except PastEnd:
            self._adopt(self._backend.stat(known.url))
            if self._left != 0:
                raise changed(known.url) from None
            return
        self._body = body
        self._adopt(body.entry)
        if body.start > self.position:
            raise Transient("the reply is of another range")
        unwanted = self.position - body.start if self._left != 0 else 0
        while unwanted:
            if not (passed := len(body.read(min(unwanted, _PIECE)))):
                raise Transient("the reply was cut short")
            unwanted -= passed

    def _adopt(self, found: Entry) -> None:
        """Not every server heeds a condition, so each reply is compared."""
        known = self.entry
        is_resized = None not in (known.size, found.size) and known.size != found.size
        if is_resized or known.version not in (None, found.version):
            raise changed(known.url)
        size = known.size if found.size is None else found.size
        self.entry = known._replace(url=found.url, size=size, version=found.version)


def sized(backend: Backend, entry: Entry) -> Entry:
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
    """

    def __init__(self, backend: Backend, url: str, *, whole: bool = False) -> None:
        self._backend, self._entry, self._is_whole = backend, Entry(url, None, None), whole
        self._position = self._run_start = 0
        self._download: Download | None = None
        self._tail = b""
        # For a library that would report it as damage.
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self._entry.size is None:
            if self._entry.version is None:
                url = self._entry.url
                self._entry = self._backend.retrying(url, lambda: self._backend.stat(url))
            self._entry = sized(self._backend, self._entry)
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
        except OSError as error:
            self.failure = error
            raise
        return b"".join(pieces)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._end_download()
        super().close()

    def _read_some(self, most: int) -> bytes:
        start, size = self._position, self._entry.size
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
        data = self._download.read(min(most, 16 * _PIECE))
        self._entry = self._download.entry
        if self._entry.version is None and not self._is_whole:
            # Nothing would show that two replies are of one version.
            self._is_whole = True
            self._end_download()
            return self._read_some(most)
        if not data:
            self._end_download()
        return data if data or is_new else self._read_some(most)

    def _end_download(self) -> None:
        download, self._download = self._download, None
        if download:
            download.close()
