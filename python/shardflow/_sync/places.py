"""Looks up and reads a manifest's files in one place, which is a folder or a store."""

import contextlib
import errno
import math
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from shardflow._native import scan_each
from shardflow._scan.options import ProgressCallback, ScanOptions
from shardflow._scan.remote.objects import Observer, Target, scan_objects
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.download import with_size
from shardflow._storage.remote.errors import not_found_error
from shardflow._storage.urls import is_url, normalize_url
from shardflow._threads import map_in_threads
from shardflow.errors import InputError
from shardflow.manifest.base import Base
from shardflow_native import ScanResult

# For more objects than this, a listing is quicker than a request for each.
_MAX_SINGLE_LOOK_UPS = 200
_SAMPLE_SIZE = 32


class Shard(NamedTuple):
    """What the manifest says of one file."""

    path: str
    size: int
    sha256: str | None
    blake3: str | None

    def fault_in(self, found: ScanResult) -> str | None:
        """Say how a file differs. Its digest is not shown, as a link may lead to a private one."""
        if found.error:
            return describe(found.error)
        if found.size_bytes != self.size:
            return OTHER_SIZE
        pairs = [(self.sha256, found.sha256), (self.blake3, found.blake3)]
        compared = [wanted.lower() == actual for wanted, actual in pairs if wanted and actual]
        return None if compared and all(compared) else "it has another digest"


class Found(NamedTuple):
    """A file or an object that exists."""

    size: int
    # A text that changes when the bytes do, if there is one.
    version: str | None

    @classmethod
    def of_file(cls, status: os.stat_result) -> "Found":
        return cls(status.st_size, f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}")

    @classmethod
    def of_object(cls, entry: ObjectInfo) -> "Found":
        return cls(entry.size or 0, entry.version if entry.is_versioned else None)


OTHER_SIZE = "it has another size"


def describe(error: OSError) -> str:
    return "it is missing" if error.errno == errno.ENOENT else error.strerror or str(error)


class Place:
    """A folder or URL that a manifest's paths are below."""

    def __init__(self, base: Base) -> None:
        self.base = base
        self.objects = base.new_listing()

    def look_up(self, shards: Sequence[Shard]) -> list[Found | OSError]:
        """Find the files' sizes and versions. A failure of the whole store is raised."""
        locations = [self.base.locate(shard.path) for shard in shards]
        if self.objects is None:
            found = map_in_threads(_stat, locations)
        else:
            backend = remote_store(self.base.folder or "").backend
            if len(shards) > _MAX_SINGLE_LOOK_UPS and backend.can_list:
                with contextlib.suppress(PermissionError):
                    self.objects.under(os.path.commonprefix(locations).rpartition("/")[0])  # noqa: RUF071
            found = [
                each if isinstance(each, OSError) else Found.of_object(with_size(backend, each))
                for each in self.objects.look_up(locations)
            ]
        for each in found:
            if isinstance(each, OSError):
                raise_if_fatal(each)
        return found

    def read(
        self,
        shards: Sequence[Shard],
        options: ScanOptions,
        observer: Observer,
        progress: ProgressCallback,
    ) -> list[ScanResult]:
        locations = [self.base.locate(shard.path) for shard in shards]
        if self.objects is None:
            return scan_each(locations, options, observer, progress, None)[0]
        targets = []
        for url, shard in zip(locations, shards, strict=True):
            known = self.objects.known(url)
            entry = known if isinstance(known, ObjectInfo) else ObjectInfo(url, None, None)
            targets.append(Target(entry, shard.size))
        return scan_objects(targets, options, progress, None, observer)[0]

    def require_exists(self) -> None:
        """Raise if there is no such folder or prefix, which would make every file look missing."""
        folder = self.base.folder or os.curdir
        if self.objects is None:
            os.scandir(folder).close()
        elif (backend := remote_store(folder).backend).can_list:
            with contextlib.suppress(PermissionError):
                if next(backend.list(folder.rstrip("/"), "", deep=True), None) is None:
                    raise not_found_error(folder)

    def has_any(self, shards: Sequence[Shard]) -> bool:
        """Return whether any of a sample of these files is here, whatever it holds."""
        sample = shards[:: math.ceil(len(shards) / _SAMPLE_SIZE) or 1]
        safe = [shard for shard in sample if not self.base.refusal(shard.path)]
        return any(isinstance(found, Found) for found in self.look_up(safe))

    def without_leading_folders(self, input_folder: str) -> "list[Place]":
        """Return this place as a stand-in for each leading part of the folder that was indexed."""
        ends = [index + 1 for index, char in enumerate(input_folder) if char == "/"]
        return [Place(self.base._replace(prefix=input_folder[:end])) for end in ends]


def find_source(folder: str, shards: Sequence[Shard], input_folder: str) -> Place:
    """After `index data`, the paths begin with `data/`, but people name `data` and not its parent.

    A guess does no harm here, because every byte is checked.
    """
    folder = normalize_url(folder)
    given = Place(Base(remote_store(folder).backend.pinned(folder) if is_url(folder) else folder))
    if not input_folder:
        return given
    places = [given, *given.without_leading_folders(input_folder)]
    return next((place for place in places if place.has_any(shards)), given)


def find_target(base: Base, shards: Sequence[Shard], input_folder: str) -> Place:
    """Return the place where `verify` would look. Refuse one that the user seems not to mean."""
    given = Place(base)
    if not input_folder or base.prefix:
        return given
    if os.path.isabs(input_folder):
        return Place(base._replace(prefix=input_folder)) if base.refusal(input_folder) else given
    first = input_folder.partition("/")[0]
    if given.has_any(shards) if given.objects else os.path.isdir(base.locate(first)):
        return given
    name = base.name.rstrip("/")
    for place in given.without_leading_folders(input_folder):
        prefix = place.base.prefix
        if f"{name}/".endswith(f"/{prefix}"):
            remedy = f"to have them in {name}, make the target {name[: -len(prefix)] or '/'}"
        elif place.has_any(shards):
            remedy = f"{name} has such files itself, so to repair those, put the manifest there"
        else:
            continue
        fault = (
            f"the manifest's paths begin with {prefix}, so the files would go to {name}/{prefix}"
        )
        raise InputError(f"{fault}; {remedy}")
    return given


def _stat(path: str) -> Found | OSError:
    try:
        status = os.stat(path)
    except OSError as error:
        return error
    if not stat.S_ISREG(status.st_mode):
        is_folder = stat.S_ISDIR(status.st_mode)
        cause = "a folder has its name" if is_folder else "it is not a regular file"
        return OSError(errno.EISDIR if is_folder else errno.EINVAL, cause, path)
    return Found.of_file(status)
