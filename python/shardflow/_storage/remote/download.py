"""An object as a seekable file, which never mixes two versions of it."""

import contextlib
import errno
import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, Any, TypeVar

from shardflow._native import Download
from shardflow._storage.remote.backend import Backend, ObjectInfo

T = TypeVar("T")

_READ_BYTES = 1 << 20
# Footers and indexes are read in many small steps, so this much of the end is fetched at once.
_TAIL_BYTES = 64 << 10
_MAX_RANGE_BYTES = 1 << 30
# With `whole`, an object with no version is first copied to a temporary file, up to this size.
_MAX_PREFETCH_BYTES = 1 << 30
_MAX_READS = 3


def _retry_if_replaced(read: Callable[[], T]) -> T:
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
    download = backend.download(entry)
    while download.read(_READ_BYTES):
        pass
    return entry._replace(size=download.size, version=download.version)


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
        self,
        backend: Backend,
        entry: ObjectInfo,
        *,
        whole: bool = False,
        has_checksums: bool = False,
    ) -> None:
        self._backend, self._entry, self._is_whole = backend, entry, whole
        self._position = self._sequential_start = 0
        self._download: Download | None = None
        self._tail = b""
        self._has_checksums = has_checksums
        # The single response and the temporary copy, for an object with no reliable version.
        self._single_response: Download | None = None
        self._copy: IO[bytes] | None = None
        # The last error of a read. Callers check it when a library reports that as a corrupt file.
        self.failure: BaseException | None = None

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
        pieces, start = [], self._position
        try:
            while left and (piece := self._read_some(left)):
                pieces.append(piece)
                self._position += len(piece)
                left -= len(piece)
            return b"".join(pieces)
        except BaseException as error:
            self._end_download()
            self._position = start
            self.failure = error
            raise

    def readinto(self, buffer: Any) -> int:
        # Vortex fails if a view outlives the call, as it would in the frames of an old exception.
        with memoryview(buffer) as whole, whole.cast("B") as view:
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
                self._tail = self._backend.download(self._entry, first).read(_TAIL_BYTES)
            return self._tail[start - first : start - first + limit]
        if is_new := self._download is None:
            length = max(limit, 16 * (start - self._sequential_start))
            stop = None if self._is_whole else start + min(length, _MAX_RANGE_BYTES)
            self._download = self._backend.download(self._entry, start, stop)
        assert self._download
        if not is_known:
            self._download.read(0)
            self._learn_from(self._download)
            if self._needs_single_response:
                self._end_download()
                return self._read_unversioned(limit)
        data = self._download.read(min(limit, 16 * _READ_BYTES))
        self._learn_from(self._download)
        if not data:
            self._end_download()
        return data if data or is_new else self._read_some(limit)

    def _learn_from(self, download: Download) -> None:
        self._entry = self._entry._replace(size=download.size, version=download.version)

    @property
    def _needs_single_response(self) -> bool:
        return not (self._entry.is_versioned or self._has_checksums)

    def _read_unversioned(self, limit: int) -> bytes:
        if self._single_response is None:
            self._single_response = self._backend.download(self._entry._replace(version=None))
            if self._is_whole and 0 < (self._entry.size or 0) <= _MAX_PREFETCH_BYTES:
                # Nothing has been returned yet, so any one version will do.
                fresh = self._backend.download(ObjectInfo(self._entry.url, None, None))
                _retry_if_replaced(lambda: self._make_copy(fresh))
        if self._copy is None and self._position != self._single_response.position:
            self._single_response.close()
            self._make_copy(self._single_response)
        if self._copy is not None:
            return os.pread(self._copy.fileno(), min(limit, 16 * _READ_BYTES), self._position)
        data = self._single_response.read(min(limit, 16 * _READ_BYTES))
        if self._single_response.size is not None:
            self._entry = self._entry._replace(size=self._single_response.size)
        return data

    def _make_copy(self, download: Download) -> None:
        """Copy the whole object, which must begin with the bytes that `download` has returned."""
        with contextlib.ExitStack() as stack:
            copy, again = stack.enter_context(tempfile.TemporaryFile()), download.again()
            while piece := again.read(min(_READ_BYTES, download.position - again.position)):
                copy.write(piece)
            download.require_same(again)
            copy.writelines(iter(lambda: again.read(_READ_BYTES), b""))
            copy.flush()
            self._copy, self._entry = copy, self._entry._replace(size=copy.tell())
            stack.pop_all()

    def _end_download(self) -> None:
        download, self._download = self._download, None
        if download:
            download.close()
