"""The `Store` interface: the file operations that work alike on a disk and in an object store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import IO, BinaryIO, TypeVar

from shardflow._storage.atomic import AtomicFile
from shardflow._storage.stamp import Stamp
from shardflow.errors import FormatError

T = TypeVar("T")
U = TypeVar("U")


class Store(ABC):
    """A place that holds files. Its two implementations are `LocalStore` and `RemoteStore`."""

    @abstractmethod
    def canonical(self, path: str) -> str:
        """Return the one spelling that all paths to this name in this folder share."""

    @abstractmethod
    def stamp(self, path: str) -> Stamp:
        """Return a file's current stamp. Raise `OSError` if it is missing or not a regular file."""

    @abstractmethod
    def lasting_stamp(self, path: str) -> Stamp:
        """Return a stamp that a later run can trust to show any change from now on."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Open a file for reading. If it changes meanwhile, raise by the end of the block."""

    @abstractmethod
    def digest(self, path: str, algorithm: str) -> str:
        """Return a file's "sha256" or "blake3" hash, in hexadecimal."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Return the names directly in a folder. A missing folder has none."""

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """Open a new scratch file for writing. It need be neither atomic nor synced."""

    @abstractmethod
    def open_atomic(self, path: str) -> AtomicFile:
        """Open a file for writing, which appears whole when it is committed."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it exists."""

    @abstractmethod
    def move(self, source: str, target: str) -> Stamp:
        """Replace the target atomically, and return its stamp. The source may remain."""

    @abstractmethod
    def link_all(self, sources: dict[str, str]) -> list[str]:
        """Hard-link each key to the file that its value names now. Return the keys that worked.

        A path may be both a key and a value. A store that has no links does nothing.
        """

    @abstractmethod
    def remove_stale_temp_files(self, paths: Collection[str]) -> None:
        """Remove the temporary files that dead writers of these files have left."""

    @abstractmethod
    def scratch_folder(self, parent: str) -> AbstractContextManager[str]:
        """Make a new folder below `parent`, and remove it and its files at the end of the block."""

    @abstractmethod
    def lasting_folder(self, parent: str, name: str) -> AbstractContextManager[str]:
        """Like `scratch_folder`, but after a failure its files stay for the next of this name."""

    @abstractmethod
    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Return `work(item)` for each item, in order. A remote store runs them in threads."""

    def require_size(self, path: str, size: int | None) -> Stamp:
        """Return a shard's stamp, or raise if it is missing or not of the manifest's size."""
        try:
            stamp = self.stamp(path)
        except FileNotFoundError:
            raise FormatError(f"Missing shard path: {path}") from None
        if size not in (None, stamp.size):
            raise FormatError(f"Size mismatch for {path}: the manifest has {size:,} bytes")
        return stamp
