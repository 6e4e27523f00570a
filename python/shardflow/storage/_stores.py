"""What a pipeline needs of the place where its files live."""

import contextlib
import errno
import os
import stat
from collections.abc import Collection, Iterator
from hashlib import sha256
from typing import BinaryIO, NamedTuple

from shardflow.errors import FormatError, InputError
from shardflow.storage._drafts import Draft, claim, draft_name, sweep


class Stamp(NamedTuple):
    """Differs once a file's bytes do."""

    size: int
    modified: int
    # Also moves for a new link or mode, so it can call for a second look but prove no change.
    touched: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def require_same(self, later: "Stamp", path: str) -> None:
        if self[:2] != later[:2]:
            raise OSError(errno.EIO, "changed while reading", path)


def name_digest(path: str) -> str:
    """Stands for a file's name inside other names, which must not grow too long."""
    return sha256(os.fsencode(os.path.basename(path))).hexdigest()[:24]


class LocalStore:
    def canonical(self, path: str) -> str:
        """Return one spelling for all the names of a place in a folder."""
        folder, name = os.path.split(path)
        return os.path.join(os.path.realpath(folder), name)

    def require_spared(self, path: str, outputs: Collection[str]) -> None:
        """Refuse an input that is among these canonical paths."""
        if outputs and (self.canonical(path) in outputs or os.path.realpath(path) in outputs):
            raise InputError(f"refusing to overwrite {path}: it is one of the inputs")

    def stamp(self, path: str) -> Stamp:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            is_folder = stat.S_ISDIR(status.st_mode)
            raise OSError(errno.EISDIR if is_folder else errno.EINVAL, "not a regular file", path)
        return Stamp.of(status)

    def require_size(self, path: str, size: int | None) -> Stamp:
        """Hold a file to what a manifest records."""
        try:
            stamp = self.stamp(path)
        except FileNotFoundError:
            raise FormatError(f"Missing shard path: {path}") from None
        if size not in (None, stamp.size):
            raise FormatError(f"Size mismatch for {path}: the manifest has {size:,} bytes")
        return stamp

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """Raise at the end if the file has changed meanwhile."""
        self.stamp(path)  # opening a FIFO would hang
        with open(path, "rb", buffering=0) as file:
            before = Stamp.of(os.fstat(file.fileno()))
            yield file
            before.require_same(Stamp.of(os.fstat(file.fileno())), path)

    def create(self, path: str) -> BinaryIO:
        """Open a scratch file, which need be neither atomic nor synced."""
        return open(path, "xb")

    def draft(self, path: str) -> Draft:
        return Draft(path)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder or os.curdir)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def copy_all(self, sources: dict[str, str]) -> list[str]:
        """Give each key its value's bytes as they are now, where that is cheap. Return those."""
        links = {}
        try:
            for target, source in sources.items():
                with contextlib.suppress(OSError):
                    os.link(source, link := draft_name(target, is_locked=False))
                    links[target] = link
            for target, link in links.items():
                os.replace(link, target)
        finally:
            for link in links.values():
                self.remove(link)
        return list(links)

    def sweep(self, paths: Collection[str]) -> None:
        """Remove the drafts beside these files that were left by writers now dead."""
        sweep(paths)


def store_for(path: str) -> LocalStore:
    if "://" in path and not os.path.lexists(path):
        raise InputError(f"{path.partition('://')[0]}:// is a URL; only local paths can be used")
    return LocalStore()


@contextlib.contextmanager
def scratch_folder(parent: str | None) -> Iterator[str]:
    """Make a private folder for a job, and remove any that a killed job on this host has left."""
    import shutil
    import tempfile

    parent, prefix = os.path.abspath(parent or tempfile.gettempdir()), ".shardflow-spill-"
    os.makedirs(parent, exist_ok=True)
    prefix += f"{name_digest(os.uname().nodename)[:8]}-"
    for name in os.listdir(parent):
        if name.startswith(prefix):
            with (
                contextlib.suppress(OSError),
                open(os.path.join(parent, name, "owner"), "r+") as file,
            ):
                if claim(file.fileno()):
                    shutil.rmtree(os.path.dirname(file.name))
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    try:
        with open(os.path.join(folder, "claim"), "w") as owner:
            claim(owner.fileno())
            os.rename(owner.name, os.path.join(folder, "owner"))
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
