"""Finds a conversion's inputs, and counts their rows."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.registry import why_no_records
from shardflow._rows.readers.request import InputFileSpec, OnError
from shardflow._rows.task import RECORDS_SKIPPED_COUNTER, FileContext, Task
from shardflow._scan.options import ScanOptions
from shardflow._scan.patterns import normalize_path
from shardflow._scan.selection import Filters
from shardflow._storage.file_kinds import FileKind, kind_of
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, join_url, redact_url
from shardflow._text import count_noun
from shardflow.dataset._plan.listing import SourceListing
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.format_options import FormatOptions
from shardflow.models.table import Table

# Called with the number of input bytes that are done, and their total.
ByteProgress = Callable[[int, int], None]


class IndexedInputs(NamedTuple):
    """The shards that a pattern matched, or that a manifest lists."""

    listing: SourceListing
    # The stamp that each file had before it was indexed, and how to read it, by path.
    stamps: dict[str, Stamp]
    contexts: dict[str, FileContext]
    manifest: ShardManifest

    def table(self) -> Table:
        return self.manifest._table()


def index_inputs(
    listing: SourceListing,
    options: FormatOptions,
    progress: ByteProgress,
    on_error: OnError = "raise",
) -> IndexedInputs:
    """Index the shards. One that has no count, or is not as its manifest says, is refused."""
    # Workers import this module, but do not index.
    from shardflow._scan.arguments import add_paths
    from shardflow._scan.inputs import Inputs
    from shardflow.index.indexer import INDEX_LEFT_OUT, Indexer, IndexOptions

    # These are the paths as the records will spell them.
    shards = {s.item if is_url(s.item) else normalize_path(s.item): s for s in listing.inputs}
    if not shards:
        raise InputError("there is no shard to convert")
    stamps = {
        path: shard.listed_stamp
        or store_for(path).require_size(path, shard.size if shard.expected else None)
        for path, shard in shards.items()
    }
    first = listing.inputs[0]
    options = options.over((first.context or FileContext()).options)
    add_paths(inputs := Inputs(), stamps)
    # The scan cache is trusted only for objects, whose version proves that they are unchanged. A
    # local file can be written through a memory mapping without a change to its times.
    use_cache = is_url(str(first.item))
    is_blake3 = first.expected is not None and first.expected.algorithm == "blake3"
    filters = Filters(as_shard=("*",))
    # The files are about to be read again, so they go through the page cache.
    scan = ScanOptions(hash="blake3" if is_blake3 else "sha256", format=options, io="read")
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

    contexts = {
        path: FileContext(options, (shard.context or FileContext()).partition)
        for path, shard in shards.items()
    }
    for record in records:
        expected = shards[record.path].expected
        if expected and getattr(record, expected.algorithm) != expected.digest:
            cause = "it is not what the manifest records"
            raise FormatError(f"Checksum mismatch for {redact_url(record.path)}: {cause}")
    if on_error == "skip":
        records = [_counted_by_reading(record, contexts[record.path]) for record in records]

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
        raise InputError(
            f"{listing.glob or 'the manifest'}: no file is of a format that has records"
        )
    return IndexedInputs(
        listing, stamps, contexts, ShardManifest(counted, schemas=manifest.schemas)
    )


def _counted_by_reading(record: ShardRecord, context: FileContext) -> ShardRecord:
    """Count a damaged file's good and bad records, if a reader that skips can get to its end."""
    if record.row_count is None and record.problem:
        with contextlib.suppress(FormatError), (task := Task(reads=None)).running():
            rows = Loader(on_error="skip").load_records(InputFileSpec(record.path), context)
            count = sum(1 for _ in rows) + task.counters[RECORDS_SKIPPED_COUNTER]
            return replace(record, row_count=count, problem=None)
    return record


def _why_uncounted(record: ShardRecord, notes: Mapping[str, list[str]]) -> str:
    if kind_of(record.path) is FileKind.MANIFEST:
        return "it is a manifest, whose shards --from-manifest reads"
    if record.problem:
        return f"{record.problem['kind']}: {record.problem['detail']}"
    own = (
        note.removeprefix("no row count: ") for note, paths in notes.items() if record.path in paths
    )
    return next(own, why_no_records(record.path, record.media_type))
