"""From inputs to a manifest: find, scan, record."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardflow import _json
from shardflow._scan.cache import cache_folder, cache_settings
from shardflow._scan.finding import find_files
from shardflow._scan.inputs import NO_MATCH, NO_SUCH_INPUT, Inputs
from shardflow._scan.options import Excluded, FileSet, ProgressCallback, ScanOptions
from shardflow._scan.roots import absolute_path, default_root
from shardflow._scan.scan import ScanOutcome, scan_files, stat_files, without_rows
from shardflow._scan.selection import Filters, Reasons, encode_selection
from shardflow._storage.paths import local_name, stored_name
from shardflow._storage.urls import bucket_of, is_url, redact_url
from shardflow._text import count_noun
from shardflow.errors import InputError, MissingInputError, UnreadableError
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import version_for
from shardflow.models.table import Table, parse_field, to_records

# Up to this many files, permissions are checked before hours go into hashing the others.
_PRECHECKED_FILES = 20_000


@dataclass(kw_only=True)
class Indexer:
    """One run: `find`, then `scan`. `build_manifest` documents the options."""

    inputs: Inputs
    warn: Callable[[str], object]
    root: str | None = None
    filters: Filters = field(default_factory=Filters)
    request: ScanOptions = field(default_factory=ScanOptions)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    skip_unreadable: bool = False
    allow_empty: bool = False
    cache: bool = False
    update: bool = False
    part: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.part is not None and not 0 <= self.part[0] < self.part[1]:
            raise InputError(
                f"there is no part {self.part[0]} of {self.part[1]}; they count from 0"
            )
        self._root, objects = (
            None if self.root is None else absolute_path(self.root),
            self.inputs.objects,
        )
        if objects is not None:
            (top, *_), anchors = self.inputs.pinned_buckets.values(), self.inputs.anchors()
            self._root = self.inputs.pinned(self._root or default_root(anchors) or redact_url(top))
        elif self.request.trust_store:
            raise InputError("only a store reports digests, and these inputs are not URLs")
        self.base = self._root or ""
        self.files_in_all = self.reused = 0
        self._head = ShardManifest([], root=self._root and stored_name(self._root))

    def find(self) -> Table:
        """Return the files to scan. Fails early if it is already clear that some cannot be."""
        found = find_files(self.inputs, self._root, self.filters, self.request)
        self._head.selection = encode_selection(found.searches, found.filters, self.request)
        for path, reason in sorted(set(found.skipped)):
            self.warn(f"skipped {path}: {reason}")

        files, unreadable = self._share_of(found.files), found.unreadable
        if self.allow_empty:
            unreadable = [failure for failure in unreadable if failure[1] != NO_MATCH]
            for pattern, _ in sorted(set(found.unreadable) - set(unreadable)):
                self.warn(f"{pattern}: {NO_MATCH}")
        worth_checking = len(files) <= _PRECHECKED_FILES and not self.update
        if not (self.skip_unreadable or self.inputs.objects) and (unreadable or worth_checking):
            unreadable += stat_files(
                FileSet(files, self.base), self.request, try_open=True
            ).unreadable(self.base)
        self._give_up_on(unreadable)
        return files

    def scan(
        self,
        files: Table,
        progress: ProgressCallback | None = None,
        output: Excluded = None,
        previous: Callable[[], ShardManifest | None] = lambda: None,
    ) -> ShardManifest:
        """Read the files, except `output` under any name, and keep `previous`'s metadata."""
        job = [self._head.selection, self.inputs.files, self.request.hash, self.part]
        cache = cache_settings(files, self.base, job, self.update) if self.cache else None
        file_set = FileSet(files, self.base, self.inputs.objects, just_listed=True, excluded=output)
        reading = scan_files(file_set, self.request, progress, cache)
        self._give_up_on(reading.unreadable(self.base))
        table = without_rows(reading.table, [row for row, _, _ in reading.failures])
        self._report(table, reading)
        self.reused = reading.reused

        if (earlier := previous()) is not None:
            table = self._with_metadata_of(earlier, table)
        table = table.map_field("metadata", functools.partial(_with_metadata, self.metadata))
        self._head.schema_version, self._head.schemas = version_for(table), reading.schemas
        return self._head._with_table(table)

    def _with_metadata_of(self, earlier: ShardManifest, table: Table) -> Table:
        old = earlier._table(whole=True)
        if all(text == "{}" for text, _, _ in old.groups("metadata")):
            return table
        # Under another root, one stored path is another file, unless the data has moved.
        prefix = ""
        if earlier.root != self._head.root and self._still_holds_data(earlier.root):
            here = stored_name(os.getcwd())
            old = old.rebased("", os.path.join(earlier.root or here, ""))
            prefix = os.path.join(self._head.root or here, "")
        table = table.rebased("", prefix).with_field_from("metadata", old)

        gone = old.take(old.compare(table, [])[0])
        lost = [
            n
            for text, n, _ in gone.groups("metadata")
            if parse_field(text) not in ({}, self.metadata)
        ]
        if lost and self.part is not None and len(gone.compare(self._found, [])[0]) < len(gone):
            raise InputError(
                "some files have moved to other parts, which would lose their metadata; "
                "update the merged manifest instead, or give the metadata with --meta"
            )
        if lost:
            records = count_noun(sum(lost), "earlier record")
            self.warn(f"the metadata of {records} is dropped, as this manifest has no such paths")
        return table.rebased(prefix, "")

    def _still_holds_data(self, root: str | None) -> bool:
        if root and is_url(root) and is_url(self.base):
            # Another folder of one bucket, unlike another commit of one repository.
            return bucket_of(root) == bucket_of(self.base)
        return not is_url(root or "") and os.path.isdir(local_name(root or os.curdir))

    def _share_of(self, files: Table) -> Table:
        self.files_in_all, self._found = len(files), files
        if self.part is None:
            return files
        index, count = self.part
        # All that `merge` needs to see that the parts belong together.
        self._head.part = {
            "index": index,
            "count": count,
            "listing": files.listing_digest(),
            "hash": self.request.hash,
            "metadata": dict(self.metadata),
        }
        return files.take(range(index, len(files), count))

    def _give_up_on(self, failures: Reasons) -> None:
        failures = sorted(set(failures))
        if failures and not self.skip_unreadable:
            missing = any(cause in (NO_MATCH, NO_SUCH_INPUT) for _, cause in failures)
            raise (MissingInputError if missing else UnreadableError)(failures)
        for path, cause in failures:
            self.warn(f"skipped {path}: {cause}")

    def _report(self, table: Table, reading: ScanOutcome) -> None:
        for record in damaged_records(table):
            self.warn(describe_problem(record))
        for note, paths in reading.notes.items():
            others = f" and {count_noun(len(paths) - 5, 'other')}" if len(paths) > 5 else ""
            self.warn(f"{', '.join(paths[:5])}{others}: {note}")
        if reading.cache_error:
            cause = f"cannot write the cache in {cache_folder()}: {reading.cache_error}"
            self.warn(f"{cause}; an update will have to read these files again")


def _with_metadata(given: Mapping[str, Any], text: str) -> str:
    return _json.dumps({**(parse_field(text) or {}), **given}) if given else text or "{}"


def damaged_records(table: Table) -> list[ShardRecord]:
    return to_records(table.take(table.rows_with_field("problem")))


def describe_problem(record: ShardRecord) -> str:
    assert record.problem
    return f"{record.path}: {record.problem['kind']}: {record.problem['detail']}"
