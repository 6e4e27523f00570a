"""The part of a manifest that a stream keeps, and sends to each DataLoader worker."""

import contextlib
import functools
import os
from typing import Any, NamedTuple

from shardflow._layout.partitions import Partition, partition_of, types_of_manifest
from shardflow._rows.readers.contexts import require_readable
from shardflow._scan.outcome import without_rows
from shardflow._storage.options import OptionScopes, using_scopes
from shardflow._storage.paths import StrPath
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url
from shardflow._text import count_noun
from shardflow.errors import FormatError, InputError
from shardflow.manifest.base import base_of
from shardflow.manifest.files import load_valid_manifest
from shardflow.models import ShardManifest, ShardSlice
from shardflow.models.table import COLUMNS, Table, to_records
from shardflow.planner.assignment import assign_shards, first_paths
from shardflow.planner.options import PlanOptions


class RankSlices(NamedTuple):
    """One rank's part of an exact plan: the shard, first row and end of each of its slices."""

    shards: list[int]
    starts: list[int]
    ends: list[int]


class StreamShards:
    """The shards of a manifest that has every row count. A shard is given by its index."""

    def __init__(
        self, given: ShardManifest | StrPath, base_dir: StrPath | None, scopes: OptionScopes
    ) -> None:
        _require_whole_shards(given)
        with using_scopes(scopes):
            manifest = load_valid_manifest(given)
            table, self._base = manifest._table(), base_of(manifest, base_dir)
        self._table = without_rows(table, table.companion_rows())
        # Shards are opened over hours, during which a trainer may change its working folder.
        self._cwd = ""
        with contextlib.suppress(FileNotFoundError):
            self._cwd = os.getcwd()
        self.scopes = scopes
        self.options, self._root = manifest._format_options(), manifest.root or ""
        self._partition_types = types_of_manifest(manifest)
        if unknown := self._table.rows_with_unknown("row_count"):
            require_readable(to_records(self._table.take(unknown[:1]))[0])
            raise InputError(
                f"a stream needs every row count, but there is none for "
                f"{count_noun(len(unknown), 'shard')}: {first_paths(self._table, unknown)}; "
                "`index` says why; mend them, or leave them out of the manifest"
            )
        self.total_rows = self._table.totals()["known_rows"]
        self.fingerprint = table.fingerprint()

    def __getstate__(self) -> dict[str, Any]:
        # The other fields of the records, such as their metadata, are not needed.
        return vars(self) | {"_table": [self._table.column(name) for name in COLUMNS]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        paths, sizes, rows, sha256, blake3 = state["_table"]
        vars(self).update(state, _table=Table(paths, sizes, rows, sha256, blake3, {}))

    def plan(self, seed: int, epoch: int, ranks: int) -> list[RankSlices]:
        """Return each rank's slices in the exact plan of an epoch."""
        options = PlanOptions(seed, ranks, "exact", epoch, None, None, False, None)
        shares = assign_shards(ShardManifest([])._with_table(self._table), options, None, None)
        return [RankSlices(share.shards, share.starts, share.ends) for share in shares]

    @functools.cached_property
    def empty(self) -> list[int]:
        """The shards that have no rows."""
        return [shard for shard, rows in enumerate(self._table.column("row_count")) if not rows]

    def partition(self, shard: int) -> Partition:
        (name,) = self._table.take([shard]).column("path")
        return partition_of(os.path.join(self._root, name), self._partition_types)

    def locate(self, shard: int) -> tuple[str, int]:
        """Return a shard's path and row count. Raise if it is missing or its size has changed."""
        entry = self._table.take([shard])
        name, size, rows = (entry.column(key)[0] for key in COLUMNS[:3])
        if refusal := self._base.refusal(name):
            raise FormatError(refusal)
        path = self._base.locate(name)
        path = path if is_url(path) else os.path.join(self._cwd, path)
        with using_scopes(self.scopes):
            store_for(path).require_size(path, size)
        return path, rows


def _require_whole_shards(given: object) -> None:
    """Refuse what is easily mistaken for a manifest: slices, a plan or a folder."""
    if isinstance(given, ShardManifest):
        if given._lazy_table() is None and any(isinstance(r, ShardSlice) for r in given.records):
            raise InputError("a stream cuts the shards itself; give it the manifest, not slices")
    elif not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"manifest must be a ShardManifest or its path, not {type(given).__name__}")
    elif not is_url(os.fsdecode(given)) and os.path.isdir(given):
        raise InputError(f"{os.fsdecode(given)} is a folder; index it, and give the manifest")
