"""A local or mounted file system as a `Store`."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import BinaryIO, TypeVar

from shardflow._native import expose_mapped_writes
from shardflow._storage import scratch
from shardflow._storage.atomic import (
    AtomicFile,
    remove_stale_temp_files,
    sync_folder,
    temp_path_for,
)
from shardflow._storage.stamp import Stamp
from shardflow._storage.store import Store
from shardflow_native import blake3_file, sha256_file

T = TypeVar("T")
U = TypeVar("U")


class LocalStore(Store):
    def canonical(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(os.path.realpath(folder), name)

    def stamp(self, path: str) -> Stamp:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            is_folder = stat.S_ISDIR(status.st_mode)
            raise OSError(errno.EISDIR if is_folder else errno.EINVAL, "not a regular file", path)
        return Stamp.of(status)

    def lasting_stamp(self, path: str) -> Stamp:
        stamp = self.stamp(path)
        stamp.wait_until_settled()
        if expose_mapped_writes(path):
            return stamp
        # A write through a memory map could go unnoticed here, so a hash stands in for the ctime.
        return stamp._replace(touched=int(blake3_file(path)[:15], 16))

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        self.stamp(path)  # opening a FIFO would hang
        with open(path, "rb", buffering=0) as file:
            before = Stamp.of(os.fstat(file.fileno()))
            yield file
            before.require_same(Stamp.of(os.fstat(file.fileno())), path)

    def digest(self, path: str, algorithm: str) -> str:
        return (blake3_file if algorithm == "blake3" else sha256_file)(path)

    def create(self, path: str) -> BinaryIO:
        return open(path, "xb")

    def open_atomic(self, path: str) -> AtomicFile:
        return AtomicFile(path)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder or os.curdir)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def move(self, source: str, target: str) -> Stamp:
        with contextlib.suppress(OSError):
            os.chmod(source, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(source, target)
        sync_folder(os.path.dirname(target) or os.curdir)
        return self.stamp(target)

    def link_all(self, sources: dict[str, str]) -> list[str]:
        # All the links are made before any is renamed, because a target may also be a source.
        links = {}
        try:
            for target, source in sources.items():
                with contextlib.suppress(OSError):
                    os.link(source, link := temp_path_for(target, is_locked=False))
                    links[target] = link
            for target, link in links.items():
                os.replace(link, target)
        finally:
            for link in links.values():
                self.remove(link)
        return list(links)

    def remove_stale_temp_files(self, paths: Collection[str]) -> None:
        remove_stale_temp_files(paths)

    def scratch_folder(self, parent: str) -> contextlib.AbstractContextManager[str]:
        return scratch.scratch_folder(parent)

    def lasting_folder(self, parent: str, name: str) -> contextlib.AbstractContextManager[str]:
        return scratch.lasting_folder(parent, name)

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        return list(map(work, items))
