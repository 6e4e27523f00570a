"""What a pipeline needs of the place where its files live."""

import contextlib
import errno
from collections.abc import Callable, Collection, Iterable
from typing import IO, TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar

from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError

if TYPE_CHECKING:
    import os

    from shardflow._storage.atomic import AtomicFile

T = TypeVar("T")
U = TypeVar("U")


class Stamp(NamedTuple):
    """Differs once a file's bytes do."""

    size: int
    modified: int
    # Also moves for a new link or mode, so it can call for a second look but prove no change.
    touched: int

    @classmethod
    def of(cls, status: "os.stat_result") -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def require_same(self, later: "Stamp", path: str) -> None:
        if self[:2] != later[:2]:
            raise OSError(errno.EIO, "changed while reading", redact_url(path))


class Store:
    def require_size(self, path: str, size: int | None) -> Stamp:
        """Hold a file to what a manifest records."""
        try:
            stamp = self.stamp(path)
        except FileNotFoundError:
            raise FormatError(f"Missing shard path: {path}") from None
        if size not in (None, stamp.size):
            raise FormatError(f"Size mismatch for {path}: the manifest has {size:,} bytes")
        return stamp

    def canonical(self, path: str) -> str:
        """Return one spelling for all the names of a place in a folder."""
        raise NotImplementedError

    def stamp(self, path: str) -> Stamp:
        raise NotImplementedError

    def lasting_stamp(self, path: str) -> Stamp:
        """Return one that a later run can trust to show any change from now on."""
        return self.stamp(path)

    def open(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """Raise, at the end if not before, if the file changes meanwhile."""
        raise NotImplementedError

    def digest(self, path: str, algorithm: str) -> str:
        raise NotImplementedError

    def create(self, path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Open a scratch file, which need be neither atomic nor synced."""
        raise NotImplementedError

    def draft(self, path: str) -> "AtomicFile":
        raise NotImplementedError

    def names(self, folder: str) -> list[str]:
        raise NotImplementedError

    def remove(self, path: str) -> None:
        raise NotImplementedError

    def move(self, source: str, target: str) -> Stamp:
        """Replace the target atomically. The source may stay."""
        with self.open(source) as file, self.draft(target) as draft:
            while piece := file.read(1 << 20):
                draft.write(piece)
            return draft.commit()

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Map, at once where each call waits for a reply."""
        return list(map(work, items))

    def copy_all(self, sources: dict[str, str]) -> list[str]:
        """Give each key its value's bytes as they are now, where that is cheap. Return those."""
        raise NotImplementedError

    def sweep(self, paths: Collection[str]) -> None:
        """Remove the drafts beside these files that were left by writers now dead."""
        raise NotImplementedError
