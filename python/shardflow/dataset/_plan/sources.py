"""Descriptions of where a dataset's shards come from. Making one does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from shardflow._scan.selection import Filters
from shardflow._storage.options import StorageOptions
from shardflow.errors import InputError

if TYPE_CHECKING:
    from shardflow.models import ShardManifest
    from shardflow.planner import WorkerPlan

# How closely each file is compared with its manifest record before it is used.
Verify = Literal["none", "size", "content"]


@dataclass(frozen=True, kw_only=True)
class FileSource:
    """A source whose shards are files. Any other source is a plain iterable of items."""

    storage_options: StorageOptions | None = field(default=None, repr=False, hash=False)


@dataclass(frozen=True)
class GlobSource(FileSource):
    """The `source` of a dataset from `Dataset.from_files`: a pattern that is not yet matched.

    Attributes:
        pattern: The file, folder, URL or pattern.
        empty_glob_ok: Whether the pattern may match nothing.
        filters: The `exclude`, `hidden` and `as_shard` arguments, in an internal form.
        storage_options: Credentials and other settings for URLs.
    """

    pattern: str
    empty_glob_ok: bool = False
    filters: Filters = field(default_factory=Filters, repr=False)


@dataclass(frozen=True)
class ManifestSource(FileSource):
    """The files of a manifest, which is given as an object or by its path."""

    manifest: "ShardManifest | str"
    base_dir: str | None = None
    verify: Verify = "size"


@dataclass(frozen=True)
class PlanSource(FileSource):
    """The files and row ranges of one worker's plan, which is given as an object or by its path."""

    plan: "WorkerPlan | str"
    base_dir: str | None = None
    verify: Verify = "size"
    worker_id: int | None = None


class CachedIterator:
    """Reads an iterator to its end on first use, and keeps the items for later runs."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._items: list[Any] = []
        self._failed = False

    def __iter__(self) -> Iterator[Any]:
        if self._failed:
            raise InputError("the dataset's iterator failed before, and cannot be run again")
        self._failed = True  # It stays so if the next line raises.
        self._items += self._iterator
        self._failed = False
        return iter(self._items)
