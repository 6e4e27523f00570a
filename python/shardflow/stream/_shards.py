"""The little that a stream keeps of its manifest."""

import contextlib
import functools
import os
from typing import Any

from shardflow._storage.options import OptionScopes, using_scopes
from shardflow._storage.paths import StrPath
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url
from shardflow._text import count_noun
from shardflow.errors import FormatError, InputError
from shardflow.manifest.base import base_of
from shardflow.manifest.files import load_valid_manifest
from shardflow.models import ShardManifest, ShardSlice
from shardflow.models.table import Table
from shardflow.planner.assignment import assign_shards, first_paths
from shardflow.planner.options import PlanOptions

_COLUMNS = ("path", "size_bytes", "row_count", "sha256", "blake3")


class Shards:
    def __init__(
        self, given: ShardManifest | StrPath, base_dir: StrPath | None, access: OptionScopes
    ) -> None:
        _require_whole_shards(given)
        with using_scopes(access):
            manifest = load_valid_manifest(given)
            self._table, self._base = manifest._table(), base_of(manifest, base_dir)
        # Shards are opened for hours, and a trainer may change its folder meanwhile.
        self._folder = ""
        with contextlib.suppress(FileNotFoundError):
            self._folder = os.getcwd()
        self.access = access
        self.has_headers = manifest._has_headers()
        if unknown := self._table.rows_with_unknown("row_count"):
            raise InputError(
                f"a stream needs every row count, but there is none for "
                f"{count_noun(len(unknown), 'shard')}: {first_paths(self._table, unknown)}; "
                "mend them, or leave them out of the manifest"
            )
        self.total_rows = self._table.totals()["known_rows"]
        self.fingerprint = self._table.fingerprint()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": [self._table.column(name) for name in _COLUMNS]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        paths, sizes, rows, sha256, blake3 = state["_table"]
        vars(self).update(state, _table=Table(paths, sizes, rows, sha256, blake3, {}))

    def plan(self, seed: int, epoch: int, ranks: int) -> list[tuple[list[int], ...]]:
        """Return each rank's shards, with the starts and ends of their ranges."""
        rules = PlanOptions(seed, ranks, "exact", epoch, None, None, False, None)
        shares = assign_shards(ShardManifest([])._with_table(self._table), rules, None, None)
        return [(share.shards, share.starts, share.ends) for share in shares]

    @functools.cached_property
    def empty(self) -> list[int]:
        return [shard for shard, rows in enumerate(self._table.column("row_count")) if not rows]

    def checked(self, shard: int) -> tuple[str, int]:
        """Return its path and its rows, if it has the size that it had."""
        one = self._table.take([shard])
        name, size, rows = (one.column(key)[0] for key in _COLUMNS[:3])
        if refusal := self._base.refusal(name):
            raise FormatError(refusal)
        path = self._base.locate(name)
        path = path if is_url(path) else os.path.join(self._folder, path)
        with using_scopes(self.access):
            store_for(path).require_size(path, size)
        return path, rows


def _require_whole_shards(given: object) -> None:
    if isinstance(given, ShardManifest):
        if given._lazy_table() is None and any(isinstance(r, ShardSlice) for r in given.records):
            raise InputError("a stream cuts the shards itself; give it the manifest, not slices")
    elif not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"manifest must be a ShardManifest or its path, not {type(given).__name__}")
    elif not is_url(os.fsdecode(given)) and os.path.isdir(given):
        raise InputError(f"{os.fsdecode(given)} is a folder; index it, and give the manifest")
