"""Gives checked copies their names in a folder or a store, and sets aside what had those names."""

import contextlib
import errno
import filecmp
import functools
import os
import shutil
import stat
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardflow._scan.cache import cache_folder
from shardflow._storage.atomic import AtomicFile, remove_stale_temp_files, sync_folder
from shardflow._storage.listing import require_bucket
from shardflow._storage.paths import is_within, locate
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.store import AtomicUpload
from shardflow._storage.urls import bucket_of, redact_url
from shardflow._sync.places import Found, Place, Shard
from shardflow._text import readable_size
from shardflow.errors import InputError

# Uploads wait in the temporary folder in batches of at most this size, or else of one file.
_MAX_BATCH_BYTES = 16 << 30
# At most this many copies are unfinished at once, each beside the file that it will replace.
_MAX_UNFINISHED = 256


class Copy(NamedTuple):
    """Where the extension is to write a file's bytes as it hashes them."""

    path: str
    # What an error is to name.
    target: str
    size: int
    # Whether it will be synced to the disk.
    is_lasting: bool
    file: AtomicFile


class Committed(NamedTuple):
    found: Found
    # Where the file that had this name is now.
    set_aside: str | None


class Target(ABC):
    """An `OSError` from `begin` or `commit` is about one file, unless it `is_fatal`."""

    # How many commits are worth running at once.
    width: int

    def __init__(self, place: Place, overwrite: bool) -> None:
        self.place, self._overwrite = place, overwrite
        self._folder = place.base.folder or os.curdir
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._aside_folder = f".shardflow/set-aside/{now}-{os.urandom(3).hex()}"

    @property
    @abstractmethod
    def journal_folder(self) -> str: ...

    def refusal(self, shard: Shard) -> str | None:
        """Return why nothing may be written for this shard, if so."""
        if self.place.base.refusal(shard.path):
            return "its path leads out of the target, or is not a possible name"
        name = shard.path.removeprefix(self.place.base.prefix).rpartition("/")[2]
        return "its path is not a file's" if name in ("", ".") else None

    @abstractmethod
    def prepare(self, shards: Sequence[Shard], dry_run: bool) -> None:
        """Fail now if there can be no such target, and remove what a killed run has left."""

    @abstractmethod
    def require_room(self, wanted: Mapping[Shard, Found | OSError]) -> None:
        """Raise unless these shards fit. Each comes with what has its name now."""

    def aliases(self, shards: Sequence[Shard]) -> dict[Shard, Shard]:
        """Map each shard to one with other content that would be the same file."""
        return {}

    def batches(self, shards: list[Shard]) -> Iterator[list[Shard]]:
        """Divide the shards, so that the unfinished copies of any two batches fit."""
        yield shards

    @abstractmethod
    def begin(self, shard: Shard) -> Copy: ...

    @abstractmethod
    def commit(self, shard: Shard, copy: Copy, before: Found | OSError) -> Committed:
        """Give a checked copy its name. `before` is what had the name when it was checked."""

    def finish(self) -> None:  # noqa: B027
        """Make the names last, and tidy up."""


class FolderTarget(Target):
    # A sync waits for the disk, which serves many of them in one flush.
    width = 16

    def __init__(self, place: Place, overwrite: bool) -> None:
        super().__init__(place, overwrite)
        self._real = os.path.realpath(self._folder)
        self._changed_folders: set[str] = set()
        self._naming = threading.Lock()
        self._leaves = functools.cache(self._leaves_now)
        if os.path.lexists(self._folder) and not os.path.isdir(self._folder):
            raise NotADirectoryError(errno.ENOTDIR, "the target must be a folder", self._folder)

    @property
    def journal_folder(self) -> str:
        return self._inside(os.path.join(self._folder, ".shardflow", "sync"))

    def refusal(self, shard: Shard) -> str | None:
        if reason := super().refusal(shard):
            return reason
        folder = os.path.dirname(self.place.base.locate(shard.path))
        return _LINK_OUT if self._leaves(folder) else None

    def prepare(self, shards: Sequence[Shard], dry_run: bool) -> None:
        if dry_run:
            return
        # The journal would make its folders private, and so keep out a colleague's sync.
        with contextlib.suppress(PermissionError):
            os.makedirs(self.journal_folder, exist_ok=True)
        remove_stale_temp_files([self.place.base.locate(shard.path) for shard in shards])

    def require_room(self, wanted: Mapping[Shard, Found | OSError]) -> None:
        # Some of the target's folders may be other disks.
        by_disk: dict[str, list[tuple[int, int]]] = defaultdict(list)
        names: dict[int, str] = {}
        nearest = functools.cache(_nearest_folder)
        for shard, before in wanted.items():
            folder, device = nearest(os.path.dirname(self.place.base.locate(shard.path)))
            freed = before.size if self._overwrite and isinstance(before, Found) else 0
            by_disk[names.setdefault(device, folder)].append((shard.size, min(freed, shard.size)))
        for folder, sizes in by_disk.items():
            freed_late = sorted(freed for _, freed in sizes)[:-_MAX_UNFINISHED]
            _require_room(
                folder, sum(size for size, _ in sizes) - sum(freed_late), "the files to copy"
            )

    def aliases(self, shards: Sequence[Shard]) -> dict[Shard, Shard]:
        real = functools.cache(os.path.realpath)
        found: dict[Shard, Shard] = {}
        first_at: dict[tuple[str, str], Shard] = {}
        for shard in shards:
            folder, name = os.path.split(self.place.base.locate(shard.path))
            first = first_at.setdefault((real(folder), name), shard)
            if first[1:] != shard[1:]:
                found |= {shard: first, first: shard}
        return found

    def begin(self, shard: Shard) -> Copy:
        location = self.place.base.locate(shard.path)
        self._inside(os.path.dirname(location))
        file = AtomicFile(location, keeps_mode=False)
        return Copy(file.path, location, shard.size, True, file)

    def commit(self, shard: Shard, copy: Copy, before: Found | OSError) -> Committed:
        copy.file.sync()
        # Two paths may be one file, so none may be named between another's check and its naming.
        with self._naming:
            return self._name(shard, copy, before)

    def _name(self, shard: Shard, copy: Copy, before: Found | OSError) -> Committed:
        location, aside = copy.target, None
        if os.path.lexists(location):
            status = os.lstat(location)
            if stat.S_ISDIR(status.st_mode):
                raise IsADirectoryError(errno.EISDIR, "a folder has its name", location)
            if stat.S_ISREG(status.st_mode):
                os.chmod(copy.path, stat.S_IMODE(status.st_mode) & 0o777)
                if isinstance(before, FileNotFoundError):
                    return self._accept_if_same(copy)
            if not self._overwrite:
                below = os.path.relpath(location, self._folder)
                aside = os.path.join(self._folder, self._aside_folder, below)
                os.makedirs(self._inside(os.path.dirname(aside)), exist_ok=True)
                os.rename(location, aside)
        copy.file.commit(durably=False)
        self._changed_folders.add(os.path.dirname(location))
        return Committed(Found.of_file(os.stat(location)), aside)

    def finish(self) -> None:
        folders = {self._folder} if self._changed_folders else set()
        for folder in self._changed_folders:
            while folder not in folders and len(folder) > len(self._folder):
                folders.add(folder)
                folder = os.path.dirname(folder)
        for folder in folders:
            sync_folder(folder)
        with contextlib.suppress(OSError):
            os.rmdir(self.journal_folder)
            os.rmdir(os.path.dirname(self.journal_folder))

    def _accept_if_same(self, copy: Copy) -> Committed:
        """Another run may have copied the file too. Or two paths may be one file on this disk."""
        found = Found.of_file(os.stat(copy.target))
        if not filecmp.cmp(copy.path, copy.target, shallow=False):
            raise FileExistsError(errno.EEXIST, "another file took its name meanwhile", copy.target)
        return Committed(found, None)

    def _leaves_now(self, folder: str) -> bool:
        return not is_within(os.path.realpath(folder), self._real)

    def _inside(self, folder: str) -> str:
        if self._leaves_now(folder):
            raise OSError(errno.EXDEV, _LINK_OUT, folder)
        return folder


class StoreTarget(Target):
    width = 32

    def __init__(self, place: Place, overwrite: bool) -> None:
        super().__init__(place, overwrite)
        self._store = remote_store(self._folder)
        self._store.backend.require_writable(self._folder)
        below = self._folder.removeprefix(bucket_of(self._folder)).removesuffix("/")
        if {"", ".", ".."} & set(below.split("/")[1:]):
            raise InputError(f"{self._folder}: a folder in a store cannot be named '', . or ..")

    @property
    def journal_folder(self) -> str:
        return cache_folder()

    def prepare(self, shards: Sequence[Shard], dry_run: bool) -> None:
        require_bucket(self._folder)
        if not dry_run:
            self._store.remove_stale_temp_files([])

    def require_room(self, wanted: Mapping[Shard, Found | OSError]) -> None:
        old = (
            each.size for each in wanted.values() if isinstance(each, Found) and not self._overwrite
        )
        largest = max((shard.size for shard in wanted), default=0) + max(old, default=0)
        _require_room(tempfile.gettempdir(), largest, "an upload, which waits in TMPDIR")

    def batches(self, shards: list[Shard]) -> Iterator[list[Shard]]:
        limit = min(shutil.disk_usage(tempfile.gettempdir()).free // 5, _MAX_BATCH_BYTES)
        batch: list[Shard] = []
        size = 0
        for shard in shards:
            if batch and size + shard.size > limit:
                yield batch
                if size > limit or shard.size > limit:
                    yield []  # nothing is to be copied beside so large a file
                batch, size = [], 0
            batch.append(shard)
            size += shard.size
        yield batch

    def begin(self, shard: Shard) -> Copy:
        file = self._store.open_atomic(self.place.base.locate(shard.path))
        return Copy(file.path, tempfile.gettempdir(), shard.size, False, file)

    def commit(self, shard: Shard, copy: Copy, before: Found | OSError) -> Committed:
        aside = None
        if not (self._overwrite or isinstance(before, FileNotFoundError)):
            below = shard.path.removeprefix(self.place.base.prefix)
            aside = locate(self._folder, f"{self._aside_folder}/{below}")
            self._store.move(self.place.base.locate(shard.path), aside)
        assert isinstance(copy.file, AtomicUpload)
        return Committed(Found.of_object(copy.file.upload()), aside and redact_url(aside))


_LINK_OUT = "a link leads its folder out of the target"


def _nearest_folder(path: str) -> tuple[str, int]:
    """Return the nearest folder at or above a path that exists, and its device."""
    path = os.path.abspath(path)
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path, os.stat(path).st_dev


def _require_room(folder: str, needed: int, purpose: str) -> None:
    usage = shutil.disk_usage(folder)
    # Some mounted stores report no size at all.
    if usage.total and needed > usage.free:
        amount, free = readable_size(needed), readable_size(usage.free)
        cause = f"not enough room: {amount} is needed for {purpose}, and {free} is free"
        raise OSError(errno.ENOSPC, cause, folder)
