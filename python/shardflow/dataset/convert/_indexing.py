"""Finds a conversion's inputs, and counts their rows."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from shardflow._rows.readers.registry import why_no_records
from shardflow._rows.task import FileContext
from shardflow._scan.options import ScanOptions
from shardflow._scan.selection import Filters
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, join_url, redact_url
from shardflow._text import count_noun
from shardflow.dataset._plan.glob import resolve_glob
from shardflow.dataset._plan.sources import GlobSource
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.format_options import FormatOptions
from shardflow.models.table import Table

# Called with the number of input bytes that are done, and their total.
ByteProgress = Callable[[int, int], None]


class IndexedInputs(NamedTuple):
    """The shards that a pattern matched."""

    pattern: str
    # The stamp that each file had before it was indexed, and how to read it, by path.
    stamps: dict[str, Stamp]
    contexts: dict[str, FileContext]
    manifest: ShardManifest

    def table(self) -> Table:
        return self.manifest._table()


def index_inputs(
    source: GlobSource, options: FormatOptions, progress: ByteProgress
) -> IndexedInputs:
    """Index the shards that match. One with no count is refused before any is converted."""
    # Workers import this module, but do not index.
    from shardflow._scan.arguments import add_paths
    from shardflow._scan.inputs import Inputs
    from shardflow.index.indexer import INDEX_LEFT_OUT, Indexer, IndexOptions

    entries = resolve_glob(source)
    stamps = {e.path: e._stamp or store_for(e.path).stamp(e.path) for e in entries}
    add_paths(inputs := Inputs(), stamps)
    # The scan cache is trusted only for objects, whose version proves that they are unchanged. A
    # local file can be written through a memory mapping without a change to its times.
    use_cache = is_url(entries[0].path)
    filters, scan = Filters(as_shard=("*",)), ScanOptions(format=options)
    messages: list[str] = []
    indexer = Indexer(
        inputs,
        IndexOptions(filters=filters, scan=scan, cache=use_cache, update=use_cache),
        messages.append,
    )
    manifest, _, _, notes = indexer.scan(indexer.find(), progress)
    records = manifest.records
    if manifest.root:
        # Give each record its path as it was matched, with any credentials that were in it.
        matched = {redact_url(path): path for path in stamps}
        notes = {
            note: [matched[redact_url(join_url(manifest.root, path))] for path in paths]
            for note, paths in notes.items()
        }
        records = [
            replace(record, path=matched[redact_url(join_url(manifest.root, record.path))])
            for record in records
        ]

    # An empty file of no known format has no rows to lose.
    if unread := [r for r in records if r.row_count is None and (r.size_bytes or r.problem)]:
        more = f" and {count_noun(len(unread) - 1, 'other')}" if len(unread) > 1 else ""
        raise FormatError(
            f"cannot read the records of {unread[0].path}{more}: "
            f"{_why_uncounted(unread[0], notes)}; --exclude leaves files out"
        )
    for message in messages:
        if INDEX_LEFT_OUT not in message:  # This manifest is not kept.
            warnings.warn(message, ShardflowWarning, stacklevel=2)
    if not (counted := [record for record in records if record.row_count is not None]):
        raise InputError(f"{source.pattern}: no file that matches is of a format that has records")
    contexts = {entry.path: FileContext(options, entry._partition) for entry in entries}
    return IndexedInputs(
        source.pattern, stamps, contexts, ShardManifest(counted, schemas=manifest.schemas)
    )


def _why_uncounted(record: ShardRecord, notes: Mapping[str, list[str]]) -> str:
    if record.problem:
        return f"{record.problem['kind']}: {record.problem['detail']}"
    own = (
        note.removeprefix("no row count: ") for note, paths in notes.items() if record.path in paths
    )
    return next(own, why_no_records(record.path, record.media_type))
