"""Decides what each file that a walk has found is, and what is wrong with the files as a whole."""

import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from shardflow._layout.companions import find_companions, paths_named
from shardflow._layout.listings import ListedFile, find_listings
from shardflow._layout.manifests import find_manifests
from shardflow._layout.missing import find_missing, lone_indexes
from shardflow._layout.numbered import describe_rivals, find_sets
from shardflow._layout.table_formats import find_logs, find_table_files, why_not_read
from shardflow._scan.bookkeeping import bookkeeping
from shardflow._scan.finding import FoundFiles
from shardflow._scan.outcome import ScanOutcome
from shardflow._scan.probe import Probe
from shardflow.models import ShardRecord
from shardflow.models.manifest import MissingFile
from shardflow.models.record import COMPANION, INCONSISTENT

_LISTED_FIELDS = {"size_bytes": "size", "row_count": "number of samples", "sha256": "SHA-256"}
_EMPTY_LISTING = {
    "kind": "truncated",
    "detail": "it should list the shards beside it, but is empty; copy or write the file again",
}


@dataclass
class Survey:
    """What the names of the files, and the few small files that list others, tell of a dataset."""

    companions: set[str]
    missing: list[MissingFile]
    # The format of the table that each file of a Delta, Iceberg or Hudi table belongs to.
    table_formats: dict[str, str]
    # What the listings say of the files in them, with the name of the listing.
    listed: dict[str, tuple[str, ListedFile]]
    # For each shard that the listing in its folder leaves out, what is wrong.
    unlisted: dict[str, str]
    empty_listings: set[str]
    # What is suspicious, but may be meant.
    warnings: list[str]
    # The files that the user has said are shards.
    as_shards: set[str]

    def why_not_read(self, path: str, size: int) -> str | None:
        """Return the reason, if a shard's rows are not those of the dataset."""
        if table_format := self.table_formats.get(path):
            return why_not_read(table_format)
        return self._disagreement(ListedFile(path, size))

    def apply(self, outcome: ScanOutcome, probe: Probe, *, has_encoding: bool) -> None:
        """Add the findings to the records of a scan, which may be of only some of the files."""
        self.companions |= find_manifests(outcome, probe) - self.as_shards
        paths = [*self.companions, *self.table_formats, *self.listed, *self.unlisted]
        records = outcome.records(outcome.table.find_rows("path", paths))
        outcome.drop_notes(self.companions)
        changed = {}
        for row, record in records.items():
            if record.path in self.companions:
                # The encoding is the shards', so it may have been wrong for this file.
                is_doubtful = (
                    has_encoding and record.problem and record.problem["kind"] != "lfs-pointer"
                )
                problem = None if is_doubtful else record.problem
                if record.path in self.empty_listings and not record.size_bytes:
                    problem = _EMPTY_LISTING
                changed[row] = _uncounted(record, role=COMPANION, schema_id=None, problem=problem)
            elif table_format := self.table_formats.get(record.path):
                outcome.notes[f"no row count: {why_not_read(table_format)}"].append(record.path)
                changed[row] = _uncounted(record, table_format=table_format)
            elif not record.problem and (detail := self._disagreement(record)):
                changed[row] = _uncounted(record, problem={"kind": INCONSISTENT, "detail": detail})
        outcome.replace_records(changed)

    def _disagreement(self, record: ShardRecord | ListedFile) -> str | None:
        if record.path not in self.listed:
            return self.unlisted.get(record.path)
        listing, listed = self.listed[record.path]
        for name, words in _LISTED_FIELDS.items():
            stated, found = getattr(listed, name), getattr(record, name)
            if None not in (stated, found) and stated != found:
                cause = f"its {words} is {found}, but {listing} has {json.dumps(stated):.70}"
                return f"{cause}; copy or write the file again"
        return None


def _uncounted(record: ShardRecord, **changes: object) -> ShardRecord:
    return replace(record, row_count=None, token_count=None, **changes)  # type: ignore[arg-type]


def survey(found: FoundFiles, probe: Probe) -> Survey:
    files, filters = found.files, found.filters
    listings = list(find_listings(files, probe))
    companions = find_companions(files, probe, find_logs(files) | {each.path for each in listings})
    lone = lone_indexes(found, probe, companions)
    companions |= {*lone, *filters.matching(filters.as_companion, files)}
    paths = files.take(files.rows_containing("-of-") + files.rows_containing("_of_")).column("path")
    numbered = find_sets(path for path in paths if path not in companions)
    missing = find_missing(found, probe, listings, numbered, lone)

    listed: dict[str, tuple[str, ListedFile]] = {}
    unlisted: dict[str, str] = {}
    for listing in listings:
        name = os.path.basename(listing.path)
        listed |= {file.path: (name, file) for file in itertools.chain(*listing.shards)}
    for listing in listings:
        name = os.path.basename(listing.path)
        cause = f"{name} does not list it, so it may be left from an earlier write"
        remedy = "remove or exclude it, or take it with as_shard= (--as-shard)"
        unlisted |= {
            path: f"{cause}; {remedy}" for path in listing.neighbours if path not in listed
        }
    table_formats = find_table_files(files, probe, filters.below)

    as_shards = set(filters.matching(filters.as_shard, files))
    for path in as_shards:
        companions.discard(path)
        table_formats.pop(path, None)
        unlisted.pop(path, None)
    for path in companions:
        table_formats.pop(path, None)
        unlisted.pop(path, None)
    empty = {listing.path for listing in listings if listing.is_empty}
    warnings = [*_named_bookkeeping(found), *_missed_by_exclude(found), *describe_rivals(numbered)]
    return Survey(companions, missing, table_formats, listed, unlisted, empty, warnings, as_shards)


def _named_bookkeeping(found: FoundFiles) -> Iterator[str]:
    """Warn of bookkeeping among several inputs, as it was probably a shell's `*` that named it."""
    inputs = [*found.named, *(folder for folder, patterns in found.searches if not patterns)]
    if len(inputs) > 1 and found.filters.left_out != "nothing":
        # A shell's `*` matches no name that begins with a dot.
        names = [os.path.basename(path).lstrip(".") for path in inputs]
        if paths := list(itertools.compress(inputs, bookkeeping("bookkeeping", ()).covers(names))):
            more = f" (and {len(paths) - 1:,} more)" if paths[1:] else ""
            yield (
                f"{paths[0]}{more} is another tool's bookkeeping, and is taken only because it was "
                "named; to leave it out, name the folder that holds it"
            )


def _missed_by_exclude(found: FoundFiles) -> Iterator[str]:
    """Warn if `test` is excluded and `test-00000.parquet` is still there, as on the Hub."""
    for word in filter(str.isalnum, found.filters.exclude):
        if paths := paths_named(found.files, f"{word}[-_.]*"):
            yield (
                f"{paths[0]} is not left out, because excluding {word} matches only that whole "
                f"name; to leave it out, exclude '{word}*'"
            )
