"""Turns inputs into a manifest, in two steps: find the files, then scan them."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shardflow import _json
from shardflow._layout.survey import survey
from shardflow._scan import megatron
from shardflow._scan.cache import cache_folder, cache_settings
from shardflow._scan.finding import count_left_out, find_files
from shardflow._scan.inputs import NO_MATCH, NO_SUCH_INPUT, Inputs
from shardflow._scan.options import Excluded, FileSet, ProgressCallback, ScanOptions
from shardflow._scan.outcome import ScanOutcome, used_schemas, without_rows
from shardflow._scan.probe import Probe
from shardflow._scan.roots import absolute_path, default_root
from shardflow._scan.scan import scan_files, stat_files
from shardflow._scan.selection import PATTERN_KEYS, Filters, Reasons, encode_selection
from shardflow._storage.paths import local_name, stored_name
from shardflow._storage.urls import bucket_of, is_url, redact_url
from shardflow._text import count_noun
from shardflow.errors import InputError, MissingInputError, UnreadableError
from shardflow.index.changes import Changes, find_changes
from shardflow.models import ShardManifest
from shardflow.models.format_options import FormatOptions
from shardflow.models.manifest import COUNT_VERSION, version_for
from shardflow.models.part import Part
from shardflow.models.table import Table, parse_field, to_records

# With up to this many files, each is opened once before any is hashed, so that a missing
# permission fails the run at once. The limit bounds the cost of that extra pass.
_MAX_PRECHECKED_FILES = 20_000
_MAX_PATHS_IN_NOTE = 5
_LONE_OBJECT = (
    "one JSON object among shards of another format counts as a row; if it only describes the "
    "data, say so with as_companion= (--as-companion)"
)
INDEX_LEFT_OUT = (
    "its rows depend on its .idx, which `verify` will not check unless you index it too"
)

# Returns the manifest that a run replaces, if there is a usable one. It may wait for it to load.
PreviousManifest = Callable[[], ShardManifest | None]


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    """How to build a manifest. `build_manifest` documents the options."""

    root: str | None = None
    filters: Filters = field(default_factory=Filters)
    scan: ScanOptions = field(default_factory=ScanOptions)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    skip_unreadable: bool = False
    # A pattern that matches nothing gets a warning instead of an error.
    allow_empty: bool = False
    cache: bool = False
    update: bool = False
    part: Part | None = None
    seek: bool = False
    # The manifest's own seek file, which is no shard even where hidden files are taken.
    seek_file: str | None = None

    def __post_init__(self) -> None:
        if self.seek and (self.scan.trust_store or not self.scan.rows):
            raise InputError(
                "seek points need every file to be read and counted, which --no-rows and "
                "--trust-store rule out"
            )


class IndexResult(NamedTuple):
    manifest: ShardManifest
    # How many records came from the cache, without their files being read.
    reused: int
    # What differs from the previous manifest. It is empty if there was none.
    changes: Changes
    # Each remark on how rows were counted, with the paths that it applies to.
    notes: Mapping[str, list[str]]


class Indexer:
    """One run of indexing: call `find`, and pass its result to `scan`.

    The steps are apart so that a caller can check its output path before the slow one starts.
    """

    def __init__(
        self, inputs: Inputs, options: IndexOptions, warn: Callable[[str], object]
    ) -> None:
        self._inputs, self._options, self._warn = inputs, options, warn
        self._root = _resolve_root(inputs, options)
        # The folder or URL that stored paths are relative to. Empty means the working folder.
        self.base = self._root or ""
        # Every file that `find` found, including those of other parts.
        self.all_files = Table.of_paths([])
        # Everything of the manifest except its records.
        root = self._root and stored_name(self._root)
        self._template = ShardManifest([], root=root, count_version=COUNT_VERSION)

    def find(self) -> Table:
        """Return the files to scan, or fail if it is already clear that some cannot be read."""
        options = self._options
        found = find_files(self._inputs, self._root, options.filters, options.scan)
        if options.seek_file and len(found.files.rows_named(["*.seek"])):
            from shardflow.manifest.merge import without_file

            found = replace(found, files=without_file(found.files, self.base, options.seek_file))
        self._found = found
        self._template.selection = encode_selection(found.searches, found.filters, options.scan)
        for path, reason in sorted(set(found.skipped)):
            self._warn(f"skipped {path}: {reason}")

        self.all_files = found.files
        files = found.files if options.part is None else self._take_part(options.part)
        unreadable = found.unreadable
        if options.allow_empty:
            unreadable = [failure for failure in unreadable if failure[1] != NO_MATCH]
            for pattern, _ in sorted(set(found.unreadable) - set(unreadable)):
                self._warn(f"{pattern}: {NO_MATCH}")
        # A run that will fail anyway checks every file too, so that its error lists them all.
        precheck = unreadable or (len(files) <= _MAX_PRECHECKED_FILES and not options.update)
        if precheck and not (options.skip_unreadable or self._inputs.objects):
            opened = stat_files(FileSet(files, self.base), options.scan, try_open=True)
            unreadable += opened.unreadable(self.base)
        self._fail_or_skip(unreadable)
        # Every part surveys all the files, so that the parts agree.
        self._probe = Probe(self.base, self._inputs.objects)
        self._survey = survey(found, self._probe)
        self._template.missing = self._survey.missing
        for message in self._survey.warnings:
            self._warn(message)
        return files

    def count_left_out(self, limit: int) -> int:
        """Count the files of bookkeeping that `find` passed over, up to `limit`."""
        return count_left_out(self._found, self.base, limit) if self._found.left_out else 0

    def scan(
        self,
        files: Table,
        progress: ProgressCallback | None = None,
        excluded: Excluded = None,
        previous: PreviousManifest | None = None,
    ) -> IndexResult:
        """Read the files and build their manifest.

        Args:
            excluded: A file to leave out under any of its names, such as the run's own output.
            previous: Gives a manifest to compare with, whose records' metadata is kept.
        """
        options = self._options
        if (old := previous() if previous else None) is not None:
            self._require_same_options(old)
        job = [self._template.selection, self._inputs.files, options.scan.hash, options.part]
        cache = cache_settings(files, self.base, job, options.update) if options.cache else None
        listed = FileSet(
            files, self.base, self._inputs.objects, just_listed=True, excluded=excluded
        )
        seek = None
        if options.seek:
            from shardflow.index.seek_points import SeekPointsRun

            seek = SeekPointsRun(options.scan, cache)
        outcome = scan_files(listed, seek.options if seek else options.scan, progress, cache)
        self._fail_or_skip(outcome.unreadable(self.base))
        has_encoding = options.scan.format.encoding is not None
        self._survey.apply(outcome, self._probe, has_encoding=has_encoding)
        table = without_rows(outcome.table, [row for row, _, _ in outcome.failures])
        self._warn_about_scan(table, outcome)

        if old is not None:
            table = self._inherit_metadata(old, table)
        table = table.map_field("metadata", functools.partial(_add_metadata, options.metadata))
        self._template.schema_version = version_for(table)
        self._template.schemas = used_schemas(table, outcome.schemas)
        manifest = self._template._with_table(table)
        if seek:
            outcome.reused -= seek.attach(manifest, listed, old, progress, self._warn)
        elif old is not None and old.seek_points:
            self._warn(f"{old.seek_points} is missing, so the seek points are lost; pass --seek")

        changes = Changes([], []) if old is None else find_changes(old, manifest)
        if options.part is not None:
            # A new file shifts others into other parts, so a path that is gone proves nothing.
            changes.removed.clear()
        return IndexResult(manifest, outcome.reused, changes, outcome.notes)

    def _take_part(self, part: Part) -> Table:
        # `merge` compares these values to see that the parts belong to one run.
        self._template.part = {
            "index": part.number,
            "count": part.total,
            "listing": self.all_files.listing_digest(),
            "hash": self._options.scan.hash,
            "metadata": dict(self._options.metadata),
        }
        return self.all_files.take(part.of(range(len(self.all_files))))

    def _fail_or_skip(self, unreadable: Reasons) -> None:
        failures = sorted(set(unreadable))
        if failures and not self._options.skip_unreadable:
            missing = any(cause in (NO_MATCH, NO_SUCH_INPUT) for _, cause in failures)
            raise (MissingInputError if missing else UnreadableError)(failures)
        for path, cause in failures:
            self._warn(f"skipped {path}: {cause}")

    def _warn_about_scan(self, table: Table, outcome: ScanOutcome) -> None:
        for message in describe_problems(table):
            self._warn(message)
        doubts = {_LONE_OBJECT: _lone_objects(table), INDEX_LEFT_OUT: self._without_index(table)}
        for note, paths in (outcome.notes | {k: v for k, v in doubts.items() if v}).items():
            unnamed = len(paths) - _MAX_PATHS_IN_NOTE
            others = f" and {count_noun(unnamed, 'other')}" if unnamed > 0 else ""
            self._warn(f"{', '.join(paths[:_MAX_PATHS_IN_NOTE])}{others}: {note}")
        if outcome.cache_error:
            cause = f"cannot write the cache in {cache_folder()}: {outcome.cache_error}"
            self._warn(f"{cause}; an update will have to read these files again")

    def _without_index(self, table: Table) -> list[str]:
        """Return the Megatron files that were counted by an index which is not among the files."""
        records = to_records(table.take(table.rows_named(["*.bin"])))
        paths = [r.path for r in records if r.media_type == megatron.TOKENS_MEDIA_TYPE]
        rows = self.all_files.find_rows("path", list(map(megatron.index_of, paths)))
        indexes = set(self.all_files.take(rows).column("path"))
        return [path for path in paths if megatron.index_of(path) not in indexes]

    def _require_same_options(self, previous: ShardManifest) -> None:
        """Refuse to drop silently what the manifest says of which files to read, and how."""
        keys = (*FormatOptions._fields, *PATTERN_KEYS, "deep")
        old, new = previous.selection or {}, self._template.selection or {}
        if dropped := [key for key in keys if key in old and key not in new]:
            flags = " ".join(
                f"--{key.replace('_', '-')} {shlex.quote(str(value))}"
                for key in dropped
                for value in (old[key] if isinstance(old[key], list) else [old[key]])
            )
            flags = re.sub(r"(--header|--deep) True", r"\1", flags)
            flags = flags.replace("--header False", "--no-header")
            raise InputError(
                f"the manifest to be replaced was made with {flags}; give that again, or index "
                "afresh, without --update and --append-only"
            )

    def _inherit_metadata(self, previous: ShardManifest, table: Table) -> Table:
        """Give each record the metadata that its file has in the previous manifest."""
        old = previous._table(whole=True)
        if all(text == "{}" for text, _, _ in old.groups("metadata")):
            return table
        # If the root differs and the data has not moved, one stored path means two different
        # files, so records are matched by their absolute paths.
        prefix = ""
        if previous.root != self._template.root and self._still_holds_data(previous.root):
            cwd = stored_name(os.getcwd())
            old = old.rebased("", os.path.join(previous.root or cwd, ""))
            prefix = os.path.join(self._template.root or cwd, "")
        table = table.rebased("", prefix).with_field_from("metadata", old)
        self._report_lost_metadata(old.take(old.compare(table, [])[0]))
        return table.rebased(prefix, "")

    def _report_lost_metadata(self, dropped: Table) -> None:
        """Warn of metadata that goes with these records, or fail if their files still exist."""
        lost = sum(
            count
            for text, count, _ in dropped.groups("metadata")
            if parse_field(text) not in ({}, self._options.metadata)
        )
        if not lost:
            return
        if self._options.part and len(dropped.compare(self.all_files, [])[0]) < len(dropped):
            raise InputError(
                "some files have moved to other parts, which would lose their metadata; "
                "update the merged manifest instead, or give the metadata with --meta"
            )
        records = count_noun(lost, "earlier record")
        self._warn(f"the metadata of {records} is dropped, as this manifest has no such paths")

    def _still_holds_data(self, old_root: str | None) -> bool:
        if old_root and is_url(old_root) and is_url(self.base):
            # Another folder of the same bucket has other files. Another bucket, or another
            # commit of a repository, is taken for the same data in a new place.
            return bucket_of(old_root) == bucket_of(self.base)
        return not is_url(old_root or "") and os.path.isdir(local_name(old_root or os.curdir))


def describe_problems(table: Table) -> list[str]:
    """Return a line for each record that has a problem."""
    damaged = to_records(table.take(table.rows_with_field("problem")))
    return [f"{r.path}: {r.problem['kind']}: {r.problem['detail']}" for r in damaged if r.problem]


def _lone_objects(table: Table) -> list[str]:
    """Return the `.json` shards of one row, if most of the rows are in other files."""
    documents = table.take(table.rows_named(["*.json"]))
    if not len(documents) or 2 * documents.totals()["known_rows"] >= table.totals()["known_rows"]:
        return []
    pairs = zip(documents.column("path"), documents.column("row_count"), strict=True)
    return [path for path, rows in pairs if rows == 1]


def _resolve_root(inputs: Inputs, options: IndexOptions) -> str | None:
    """Return the absolute root. Inputs in a store always have one, pinned to their revision."""
    root = None if options.root is None else absolute_path(options.root)
    if inputs.objects is not None:
        bucket = next(iter(inputs.pinned_buckets.values()))
        return inputs.pinned(root or default_root(inputs.anchors()) or redact_url(bucket))
    if options.scan.trust_store:
        raise InputError("only a store reports digests, and these inputs are not URLs")
    return root


def _add_metadata(given: Mapping[str, Any], stored_json: str) -> str:
    if not given:
        return stored_json or "{}"
    return _json.dumps({**(parse_field(stored_json) or {}), **given})
