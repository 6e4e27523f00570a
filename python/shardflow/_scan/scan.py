"""Reads the files that a table names."""

import errno
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardflow._native import scan_table, stat_table
from shardflow._scan import vortex
from shardflow._scan.options import Cache, Excluded, ProgressCallback, ScanOptions
from shardflow._storage.paths import locate
from shardflow._storage.urls import redact_url
from shardflow.models.table import Table, from_records, parse_field, to_records

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

Schemas = dict[str, list[dict[str, str]]]

MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR)


@dataclass
class ScanOutcome:
    """What was found: a row for each file, with no values where it is among the failures."""

    table: Table
    # The row, the error's number and its cause.
    failures: list[tuple[int, int, str]]
    schemas: Schemas = field(default_factory=dict)
    # The paths that each applies to.
    notes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    reused: int = 0
    cache_error: str | None = None

    def unreadable(self, base: str) -> list[tuple[str, str]]:
        """Return each local path that failed, with the cause. An excluded file did not fail."""
        failed = [(row, cause) for row, number, cause in self.failures if number != errno.EEXIST]
        paths = self.table.take([row for row, _ in failed]).column("path")
        return [
            (redact_url(locate(base, p)), cause)
            for p, (_, cause) in zip(paths, failed, strict=True)
        ]


def without_rows(table: Table, rows: Sequence[int]) -> Table:
    dropped = set(rows)
    return table.take([n for n in range(len(table)) if n not in dropped]) if dropped else table


def stat_files(
    files: Table,
    base: str,
    request: ScanOptions,
    *,
    opening: bool = False,
    objects: "ObjectListing | None" = None,
) -> ScanOutcome:
    """Find sizes alone. With `opening`, a local file that cannot be opened fails too."""
    if objects is not None:
        from shardflow._scan.remote import measure_objects

        return _with_failures(measure_objects(files, base, objects), base)
    return _with_failures(stat_table(files, base, request, opening), base)


def scan_files(
    files: Table,
    base: str,
    request: ScanOptions,
    progress: ProgressCallback | None = None,
    *,
    cache: Cache | None = None,
    excluded: Excluded = None,
    listed: bool = False,
    objects: "ObjectListing | None" = None,
) -> ScanOutcome:
    """`listed` says that all were regular files a moment ago. `excluded` is left unread.

    `objects` is given if, and only if, the base is a URL.
    """
    if objects is not None or request.executor != "local":
        from shardflow._scan.remote import read_elsewhere

        found = read_elsewhere(files, base, request, progress, cache, excluded, objects)
    else:
        identity = (
            (excluded.st_dev, excluded.st_ino) if isinstance(excluded, os.stat_result) else None
        )
        found = scan_table(files, base, request, progress, cache, identity, listed)
    table, reused, cache_error = found
    reading = _with_failures(table, base)
    reading.reused, reading.cache_error = reused, cache_error

    noted = table.take(table.having("note"))
    for path, note in zip(noted.column("path"), noted.column("note"), strict=True):
        reading.notes[parse_field(note)].append(path)
    reading.table = reading.table.without("note").mapped(
        "schema_id",
        lambda text: text and json.dumps(register_schema(parse_field(text), reading.schemas)),
    )
    if request.rows:
        _count_vortex(reading, base, objects)
    return reading


def _with_failures(table: Table, base: str) -> ScanOutcome:
    rows = table.having("error")
    errors = map(parse_field, table.take(rows).column("error"))
    failures = [(row, number, cause) for row, (number, cause) in zip(rows, errors, strict=True)]
    reading = ScanOutcome(table.without("error"), failures)
    stop_if_exhausted(reading.unreadable(base))
    return reading


def stop_if_exhausted(unreadable: Iterable[tuple[str, str]]) -> None:
    """A lack of memory or descriptors says nothing of the file, so it may not be skipped."""
    for path, cause in unreadable:
        for number in (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOBUFS):
            if os.strerror(number) in cause:
                raise OSError(number, cause, path)


def register_schema(columns: Sequence[Sequence[str]], schemas: Schemas) -> str:
    """Return the id of these names and types, and note them under it."""
    from hashlib import sha256

    schema_id = sha256(json.dumps(columns).encode()).hexdigest()[:16]
    schemas[schema_id] = [{"name": name, "type": kind} for name, kind in columns]
    return schema_id


def _count_vortex(reading: ScanOutcome, base: str, objects: "ObjectListing | None") -> None:
    table, wanted = reading.table, json.dumps(vortex.MEDIA_TYPE)
    if all(text != wanted for text, _, _ in table.groups("media_type")):
        return
    rows = [row for row, text in enumerate(table.column("media_type")) if text == wanted]
    records = to_records(table.take(rows))
    order = list(range(len(table)))
    for index, (row, record) in enumerate(zip(rows, records, strict=True)):
        order[row] = len(table) + index
        if record.problem and record.problem["kind"] != "wrong-extension":
            continue
        if note := vortex.why_uncounted(record):
            reading.notes[note].append(record.path)
        else:
            path = locate(base, record.path)
            path = getattr(objects and objects.known(path), "url", path)
            records[index] = vortex.count(
                record, path, lambda c: register_schema(c, reading.schemas)
            )
    reading.table = Table.concat([table, from_records(records, whole=bool(objects))]).take(order)
