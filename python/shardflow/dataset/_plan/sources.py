"""Where a dataset's shards come from. Making a source does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from shardflow._storage.options import StorageOptions
from shardflow.errors import InputError

if TYPE_CHECKING:
    from shardflow.models import ShardManifest
    from shardflow.planner import WorkerPlan

Verify = Literal["none", "size", "content"]


@dataclass(frozen=True)
class GlobSource:
    pattern: str
    empty_glob_ok: bool = False
    storage_options: StorageOptions | None = field(
        default=None, repr=False, hash=False, kw_only=True
    )


@dataclass(frozen=True)
class ManifestSource:
    manifest: "ShardManifest | str"
    base_dir: str | None = None
    verify: Verify = "size"
    storage_options: StorageOptions | None = field(
        default=None, repr=False, hash=False, kw_only=True
    )


@dataclass(frozen=True)
class PlanSource:
    plan: "WorkerPlan | str"
    base_dir: str | None = None
    verify: Verify = "size"
    worker_id: int | None = None
    storage_options: StorageOptions | None = field(
        default=None, repr=False, hash=False, kw_only=True
    )


class Remembered:
    """An iterator that is used up when it is first needed, so that a second run sees it too."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._rest, self._failed = items, False
        self._items: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        if self._failed:
            raise InputError("the dataset's iterator failed before, and cannot be run again")
        self._failed = True
        self._items += self._rest
        self._failed = False
        return iter(self._items)
