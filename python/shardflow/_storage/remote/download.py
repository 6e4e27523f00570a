"""Reads objects, resuming after a broken connection and never mixing two versions of one."""

import contextlib
import errno
import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from shardflow._storage.remote.backend import (
    Backend,
    ObjectInfo,
    RangePastEndError,
    ResponseBody,
    TransientError,
    changed_error,
)

T = TypeVar("T")

_READ_BYTES = 1 << 20
# Footers and indexes are read in many small steps, so this much of the end is fetched at once.
_TAIL_BYTES = 64 << 10
_MAX_RANGE_BYTES = 1 << 30
# With `whole`, an object with no version is first copied to a temporary file, up to this size.
_MAX_PREFETCH_BYTES = 1 << 30
_MAX_READS = 3


class Download:
    """Reads a range of an object from start to end, with retries.

    All its bytes are of the version in `entry` or, if that has none, of the first response. A time
    or a weak ETag cannot show that two responses are of one version. So after a broken connection,
    such a range is requested from its start, and the bytes already read must come again unchanged.
    """

    def __init__(
        self, backend: Backend, entry: ObjectInfo, start: int = 0, stop: int | None = None
    ) -> None:
        self.entry, self.position, self._start, self._stop = entry, start, start, stop
        self._backend = backend
        self._body: ResponseBody | None = None
        self._is_at_end = False
        # The hash of the bytes returned so far. It is kept only if the version cannot be trusted.
        self._returned_hash = hashlib.sha256()

    def read(self, limit: int) -> bytes:
        """Return up to `limit` bytes. The result is empty only at the end of the range."""
        return self._backend.retrying(self.entry.url, lambda: self._attempt(limit))

    def begin(self) -> None:
        """Send the request, so that `entry` has the size and the version."""
        self._backend.retrying(self.entry.url, lambda: self._attempt(0))

    def read_all(self) -> bytes:
        with contextlib.closing(self):
            return b"".join(iter(lambda: self.read(16 * _READ_BYTES), b""))

    def again(self) -> Iterator[bytes]:
        """Yield the range from its start again, and raise if the bytes already read differ."""
        seen, left = hashlib.sha256(), self.position - self._start
        download = Download(self._backend, self.entry, self._start, self._stop)
        with contextlib.closing(download):
            while piece := download.read(_READ_BYTES):
                seen.update(piece[:left])
                left = max(0, left - len(piece))
                yield piece
        if not self.entry.is_versioned and seen.digest() != self._returned_hash.digest():
            raise changed_error(self.entry.url)

    def close(self) -> None:
        body, self._body = self._body, None
        if body:
            body.close()

    @property
    def _remaining(self) -> int | None:
        ends = [end for end in (self._stop, self.entry.size) if end is not None]
        return max(0, min(ends) - self.position) if ends else None

    def _attempt(self, limit: int) -> bytes:
        try:
            if self._body is None and self._remaining != 0 and not self._is_at_end:
                self._open()
            if self._body is None or (left := self._remaining) == 0 or not limit:
                return b""
            data = self._body.read(limit if left is None else min(limit, left))
            if not data and self.entry.size is not None:
                raise TransientError("the reply was cut short")
        except BaseException:
            with contextlib.suppress(OSError):
                self.close()
            raise
        self.position += len(data)
        if not self.entry.is_versioned:
            self._returned_hash.update(data)
        if not data:
            self.entry, self._is_at_end = self.entry._replace(size=self.position), True
        if self._remaining == 0:
            self.close()
        return data

    def _open(self) -> None:
        known = self.entry
        start = self.position if known.is_versioned else self._start
        try:
            body = self._backend.get(known.url, start, self._stop, known.version)
        except RangePastEndError:
            self._update_entry(self._backend.stat(known.url))
            if self._remaining != 0:
                raise changed_error(known.url) from None
            return
        self._body = body
        self._update_entry(body.entry)
        if body.start > start:
            raise TransientError("the reply is of another range")
        if self._remaining == 0 and start == self.position:
            return
        # Skip what precedes the range, and then check what has been returned before.
        for _ in _next_bytes(body, start - body.start):
            pass
        seen = hashlib.sha256()
        for piece in _next_bytes(body, self.position - start):
            seen.update(piece)
        if seen.digest() != self._returned_hash.digest():
            raise changed_error(known.url)

    def _update_entry(self, found: ObjectInfo) -> None:
        """Check and keep a response's size and version, because some servers ignore If-Match."""
        known = self.entry
        is_resized = None not in (known.size, found.size) and known.size != found.size
        if is_resized or known.version not in (None, found.version):
            raise changed_error(known.url)
        size = known.size if found.size is None else found.size
        self.entry = known._replace(url=found.url, size=size, version=found.version)


def _next_bytes(body: ResponseBody, count: int) -> Iterator[bytes]:
    while count:
        if not (piece := body.read(min(count, _READ_BYTES))):
            raise TransientError("the reply was cut short")
        count -= len(piece)
        yield piece


def retry_if_replaced(read: Callable[[], T]) -> T:
    """Call `read`, and call it again a few times if the object is replaced meanwhile."""
    for _ in range(_MAX_READS - 1):
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return read()


def with_size(backend: Backend, entry: ObjectInfo) -> ObjectInfo:
    """Return the entry with its size, reading the whole object if the server does not give it."""
    if entry.size is not None:
        return entry
    with contextlib.closing(Download(backend, entry)) as download:
        while download.read(_READ_BYTES):
            pass
    return download.entry


class RemoteFile(io.RawIOBase):
    """A seekable file that reads an object by ranges.

    After a seek it fetches only what is asked for. The longer sequential reads go on, the more it
    requests at once. An object with no reliable version is read from a single response, and is
    copied to a temporary file if it is read out of order.

    Args:
        whole: Request all the rest in one response, which a later write cannot affect.
        has_checksums: The caller would notice a mix of versions, so always read by ranges.
    """

    def __init__(
        self, backend: Backend, url: str, *, whole: bool = False, has_checksums: bool = False
    ) -> None:
        self._backend, self._entry, self._is_whole = backend, ObjectInfo(url, None, None), whole
        self._position = self._sequential_start = 0
        self._download: Download | None = None
        self._tail = b""
        self._has_checksums = has_checksums
        # The single response and the temporary copy, for an object with no reliable version.
        self._single_response: Download | None = None
        self._copy: IO[bytes] | None = None
        # The last error of a read. Callers check it when a library reports that as a corrupt file.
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
        position = offset + (0, self._position, self._entry.size or 0)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        if position != self._position:
            self._end_download()
            self._position = self._sequential_start = position
        return position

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
        if self._single_response:
            self._single_response.close()
        if self._copy:
            self._copy.close()
        super().close()

    def _read_some(self, limit: int) -> bytes:
        start, size = self._position, self._entry.size
        is_known = size is not None or self._entry.version is not None
        if self._single_response or (is_known and self._needs_single_response):
            return self._read_unversioned(limit)
        if self._download is None and size is not None and start >= size - _TAIL_BYTES:
            first = max(0, size - _TAIL_BYTES)
            if start < size and not self._tail:
                self._tail = Download(self._backend, self._entry, first).read_all()
            return self._tail[start - first : start - first + limit]
        if is_new := self._download is None:
            length = max(limit, min(16 * (start - self._sequential_start), _MAX_RANGE_BYTES))
            stop = None if self._is_whole else start + length
            self._download = Download(self._backend, self._entry, start, stop)
        assert self._download
        if not is_known:
            self._download.begin()
            self._entry = self._download.entry
            if self._needs_single_response:
                self._end_download()
                return self._read_unversioned(limit)
        data = self._download.read(min(limit, 16 * _READ_BYTES))
        self._entry = self._download.entry
        if not data:
            self._end_download()
        return data if data or is_new else self._read_some(limit)

    @property
    def _needs_single_response(self) -> bool:
        return not (self._entry.is_versioned or self._has_checksums)

    def _read_unversioned(self, limit: int) -> bytes:
        if self._single_response is None:
            self._single_response = Download(self._backend, self._entry._replace(version=None))
            if self._is_whole and 0 < (self._entry.size or 0) <= _MAX_PREFETCH_BYTES:
                # Nothing has been returned yet, so any one version will do.
                fresh = Download(self._backend, ObjectInfo(self._entry.url, None, None))
                retry_if_replaced(lambda: self._make_copy(fresh))
        if self._copy is None and self._position != self._single_response.position:
            self._single_response.close()
            self._single_response.entry = self._single_response.entry._replace(
                size=self._entry.size
            )
            self._make_copy(self._single_response)
        if self._copy is not None:
            return os.pread(self._copy.fileno(), min(limit, 16 * _READ_BYTES), self._position)
        data = self._single_response.read(min(limit, 16 * _READ_BYTES))
        if self._single_response.entry.size is not None:
            self._entry = self._entry._replace(size=self._single_response.entry.size)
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
