"""Finds a conversion's inputs, and counts their rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, join_url, redact_url
from shardflow._text import count_noun
from shardflow.dataset._plan.glob import resolve_glob
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.models import ShardManifest
from shardflow.models.record import is_shard
from shardflow.models.table import Table

# Called with the number of input bytes that are done, and their total.
ByteProgress = Callable[[int, int], None]


class IndexedInputs(NamedTuple):
    """The files that a pattern matched."""

    pattern: str
    # The stamp that each file had before it was indexed, by path.
    stamps: dict[str, Stamp]
    # The records of the files that have a row count.
    manifest: ShardManifest

    def table(self) -> Table:
        return self.manifest._table()


def index_inputs(pattern: str, progress: ByteProgress) -> IndexedInputs:
    """Index the files that match. A damaged one is refused now, before hours go into the others."""
    from shardflow.index import build_manifest  # Workers import this module, but do not index.

    stamps = {e.path: e._stamp or store_for(e.path).stamp(e.path) for e in resolve_glob(pattern)}
    paths = list(stamps)
    # The scan cache is trusted only for objects, whose version proves that they are unchanged. A
    # local file can be written through a memory mapping without a change to its times.
    manifest = build_manifest(paths, update=is_url(paths[0]), progress=progress)
    records = manifest.records
    if manifest.root:
        # Give each record its path as it was matched, with any credentials that were in it.
        matched = {redact_url(path): path for path in paths}
        records = [
            replace(record, path=matched[redact_url(join_url(manifest.root, record.path))])
            for record in records
        ]
    counted = [record for record in records if record.row_count is not None]
    uncounted = [record for record in records if record.row_count is None]
    if damaged := [record.path for record in uncounted if is_shard(record)]:
        more = f" and {count_noun(len(damaged) - 1, 'other')}" if len(damaged) > 1 else ""
        raise FormatError(f"cannot read the records of {damaged[0]}{more}; mend or leave them out")
    if not counted:
        raise InputError(f"{pattern}: no file that matches is of a format that has records")
    if uncounted:
        files = count_noun(len(uncounted), "file")
        message = f"left out {files} with no records, such as {uncounted[0].path}"
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    return IndexedInputs(pattern, stamps, ShardManifest(counted, schemas=manifest.schemas))
