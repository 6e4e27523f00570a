"""Scans a set of files, natively or through `remote`, and sorts out the results."""

import errno
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardflow._native import scan_table, sha256_hex, stat_table
from shardflow._scan import vortex
from shardflow._scan.options import CacheSettings, FileSet, ProgressCallback, ScanOptions
from shardflow._scan.system_errors import raise_if_out_of_resources
from shardflow._storage.paths import locate
from shardflow._storage.urls import redact_url
from shardflow.models.table import Table, from_records, parse_field, to_records

# The columns of each schema, by its id.
Schemas = dict[str, list[dict[str, str]]]

MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR)


class FileFailure(NamedTuple):
    """A file that was not read. `errno.EEXIST` marks the one that was excluded on purpose."""

    row: int
    errno: int
    cause: str


@dataclass
class ScanOutcome:
    """A table with a row for each file. The rows that are among the failures have no values."""

    table: Table
    failures: list[FileFailure]
    schemas: Schemas = field(default_factory=dict)
    # Each remark on how rows were counted, with the paths that it applies to.
    notes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # How many results came from the cache, and why the cache could not be written.
    reused: int = 0
    cache_error: str | None = None

    def unreadable(self, base: str) -> list[tuple[str, str]]:
        """Return each local path that failed, with the cause. An excluded file did not fail."""
        failed = [failure for failure in self.failures if failure.errno != errno.EEXIST]
        paths = self.table.take([failure.row for failure in failed]).column("path")
        return [
            (redact_url(locate(base, path)), failure.cause)
            for path, failure in zip(paths, failed, strict=True)
        ]


def without_rows(table: Table, rows: Sequence[int]) -> Table:
    dropped = set(rows)
    return table.take([n for n in range(len(table)) if n not in dropped]) if dropped else table


def stat_files(files: FileSet, options: ScanOptions, *, try_open: bool = False) -> ScanOutcome:
    """Find only the sizes. With `try_open`, a local file that cannot be opened fails too."""
    if files.objects is not None:
        from shardflow._scan.remote.driver import stat_objects

        return _split_failures(stat_objects(files.table, files.base, files.objects), files.base)
    return _split_failures(stat_table(files, options, try_open), files.base)


def scan_files(
    files: FileSet,
    options: ScanOptions,
    progress: ProgressCallback | None = None,
    cache: CacheSettings | None = None,
) -> ScanOutcome:
    """Hash the files and count their rows."""
    if files.objects is not None or options.executor != "local":
        from shardflow._scan.remote.driver import scan_remotely

        scanned = scan_remotely(files, options, progress, cache)
    else:
        if not isinstance(files.excluded, os.stat_result):  # a URL is none of these files
            files = files._replace(excluded=None)
        scanned = scan_table(files, options, progress, cache)
    outcome = _split_failures(scanned.table, files.base)
    outcome.reused, outcome.cache_error = scanned.reused, scanned.cache_error

    noted = scanned.table.take(scanned.table.rows_with_field("note"))
    for path, note in zip(noted.column("path"), noted.column("note"), strict=True):
        outcome.notes[parse_field(note)].append(path)
    outcome.table = outcome.table.drop_field("note").map_field(
        "schema_id",
        lambda text: text and json.dumps(register_schema(parse_field(text), outcome.schemas)),
    )
    if options.rows:
        _count_vortex(outcome, files)
    return outcome


def _split_failures(table: Table, base: str) -> ScanOutcome:
    """Move the table's `error` field into a list of failures."""
    rows = table.rows_with_field("error")
    errors = map(parse_field, table.take(rows).column("error"))
    failures = [FileFailure(row, *error) for row, error in zip(rows, errors, strict=True)]
    outcome = ScanOutcome(table.drop_field("error"), failures)
    raise_if_out_of_resources(outcome.unreadable(base))
    return outcome


def register_schema(columns: Sequence[Sequence[str]], schemas: Schemas) -> str:
    """Add a schema, given as names and types, to `schemas`, and return its id."""
    schema_id = sha256_hex(json.dumps(columns).encode())[:16]
    schemas[schema_id] = [{"name": name, "type": kind} for name, kind in columns]
    return schema_id


def _count_vortex(outcome: ScanOutcome, files: FileSet) -> None:
    """Fill in the Vortex files, which the native scan hashes but cannot count."""
    table, wanted = outcome.table, json.dumps(vortex.MEDIA_TYPE)
    if all(group.text != wanted for group in table.groups("media_type")):
        return
    rows = [row for row, text in enumerate(table.column("media_type")) if text == wanted]
    records = to_records(table.take(rows))
    # A table cannot be changed, so the new rows are appended and then taken in place of the old.
    order = list(range(len(table)))
    for index, (row, record) in enumerate(zip(rows, records, strict=True)):
        order[row] = len(table) + index
        if record.problem and record.problem["kind"] != "wrong-extension":
            continue
        if note := vortex.why_uncounted(record):
            outcome.notes[note].append(record.path)
        else:
            path = locate(files.base, record.path)
            # Only the listing has an object's URL with its signature.
            path = getattr(files.objects and files.objects.known(path), "url", path)
            records[index] = vortex.count_rows(
                record, path, lambda columns: register_schema(columns, outcome.schemas)
            )
    counted = from_records(records, whole=bool(files.objects))
    outcome.table = Table.concat([table, counted]).take(order)
