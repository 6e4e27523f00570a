"""The `Store` for URLs, built on a `Backend`."""

import contextlib
import errno
import hashlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any, BinaryIO, TypeVar, cast

from shardflow._storage.atomic import (
    AtomicFile,
    errors_naming,
    remove_stale_temp_files,
    temp_path_for,
)
from shardflow._storage.remote.backend import Backend, ObjectInfo
from shardflow._storage.remote.download import RemoteFile, with_size
from shardflow._storage.stamp import Stamp
from shardflow._storage.store import Store
from shardflow._storage.urls import normalize_url, redact_url
from shardflow._threads import concurrently

T = TypeVar("T")
U = TypeVar("U")

# The most requests in flight at once. A distant store needs many, to hide its latency.
MAX_REQUESTS = 64
_READ_BYTES = 1 << 20


def stamp_of(entry: ObjectInfo) -> Stamp:
    version = hashlib.sha256(str(entry.version).encode("utf-8", "surrogatepass")).digest()
    # Without a version, nothing can show that the object is unchanged, so no two stamps are equal.
    nonce = 0 if entry.version else int.from_bytes(os.urandom(6), "big")
    return Stamp(entry.size or 0, int.from_bytes(version[:15], "big"), nonce)


class RemoteStore(Store):
    """Adds retries and version checks to the single requests of a backend."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def entry(self, path: str) -> ObjectInfo:
        """Ask the store for an object's size and version."""
        url = normalize_url(path)
        return self.backend.retrying(url, lambda: self.backend.stat(url))

    def canonical(self, path: str) -> str:
        return redact_url(path)

    def stamp(self, path: str) -> Stamp:
        return stamp_of(with_size(self.backend, self.entry(path)))

    def lasting_stamp(self, path: str) -> Stamp:
        return self.stamp(path)

    def open(
        self, path: str, *, whole: bool = False
    ) -> contextlib.AbstractContextManager[BinaryIO]:
        """With `whole`, fetch the object in one response instead of in ranges."""
        entry = self.backend.entry_to_read(normalize_url(path))
        return cast(BinaryIO, RemoteFile(self.backend, entry, whole=whole))

    def digest(self, path: str, algorithm: str) -> str:
        from shardflow_native import Scanner

        scanner = Scanner("", hash=cast(Any, algorithm), rows=False)
        with self.open(path) as file:
            while piece := file.read(_READ_BYTES):
                scanner.update(piece)
        return str(getattr(scanner.finish(), algorithm))

    def open_atomic(self, path: str) -> "AtomicUpload":
        self.backend.require_writable(normalize_url(path))
        return AtomicUpload(self.backend, normalize_url(path))

    def prepare(self, path: str) -> None:
        """Fail now if writing this URL would fail later, by writing an empty object beside it."""
        if path.endswith("/") or redact_url(path).count("/") < 3:
            raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file", redact_url(path))
        with (
            errors_naming(path),
            self.open_atomic(probe := temp_path_for(normalize_url(path))) as file,
        ):
            file.commit()
        with contextlib.suppress(PermissionError):
            self.remove(probe)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.NamedTemporaryFile() as file:
            yield file
            file.flush()
            self.backend.put(normalize_url(path), file.name, if_absent=False)

    def names(self, folder: str, *, deep: bool = False) -> list[str]:
        """With `deep`, also return the relative paths of the files in subfolders."""
        prefix = os.path.join(normalize_url(folder), "")
        found = (
            entry.url[len(prefix) :] for entry in self.backend.list(prefix[:-1], "", deep=deep)
        )
        return [name for name in found if name and (deep or "/" not in name)]

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.backend.retrying(path, lambda: self.backend.remove(normalize_url(path)))

    def move(self, source: str, target: str) -> Stamp:
        with self.open(source) as reader, self.open_atomic(target) as writer:
            while piece := reader.read(_READ_BYTES):
                writer.write(piece)
            return writer.commit()

    @contextlib.contextmanager
    def scratch_folder(self, parent: str) -> Iterator[str]:
        folder = f"{parent.rstrip('/')}/.shardflow/{os.urandom(12).hex()}"
        self.prepare(f"{folder}/spill")
        try:
            yield folder
        finally:
            self._empty(folder)

    @contextlib.contextmanager
    def lasting_folder(self, parent: str, name: str) -> Iterator[str]:
        folder = f"{parent.rstrip('/')}/.shardflow/kept-{name}"
        self.prepare(f"{folder}/spill")
        yield folder
        self._empty(folder)

    def _empty(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            names = self.names(folder, deep=True)
            self.each(self.remove, [f"{folder}/{name}" for name in names])

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        results = dict(concurrently(work, list(items), MAX_REQUESTS))
        return [results[index] for index in range(len(results))]

    def link_all(self, sources: dict[str, str]) -> list[str]:
        return []

    def remove_stale_temp_files(self, paths: Collection[str]) -> None:
        remove_stale_temp_files([_staging_path()])


class AtomicUpload(AtomicFile):
    """Collects an object's bytes in a local temporary file, so that the upload can be retried."""

    def __init__(self, backend: Backend, url: str) -> None:
        super().__init__(_staging_path(), syncs=False)
        self._backend, self._url = backend, url

    def commit(self, *, durably: bool = True, if_absent: bool = False) -> Stamp:
        """Upload the object. With `if_absent`, raise `FileExistsError` if there is one already."""
        return stamp_of(self.upload(if_absent=if_absent))

    def upload(self, *, if_absent: bool = False) -> ObjectInfo:
        self.flush()
        return self._backend.put(self._url, self.path, if_absent=if_absent)


def _staging_path() -> str:
    """Return a new path in a temporary folder that only this user can read."""
    folder = os.path.join(tempfile.gettempdir(), f".shardflow-uploads-{os.getuid()}")
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.getuid():
        raise PermissionError(errno.EACCES, "it belongs to another user", folder)
    return os.path.join(folder, os.urandom(8).hex())
