"""The result of scanning a set of files."""

import errno
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardflow._native import sha256_hex
from shardflow._storage.paths import locate
from shardflow._storage.urls import redact_url
from shardflow.models import ShardRecord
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

    def records(self, rows: Sequence[int]) -> dict[int, ShardRecord]:
        """Return the records of those of these rows that were read, by row."""
        failed = {failure.row for failure in self.failures}
        rows = [row for row in rows if row not in failed]
        return dict(zip(rows, to_records(self.table.take(rows)), strict=True))

    def replace_records(self, records: Mapping[int, ShardRecord]) -> None:
        """Put these records in the rows that are their keys."""
        if records:
            # A table cannot be changed, so the new rows are appended and then taken in their place.
            order = list(range(len(self.table)))
            for new_row, row in enumerate(records, len(self.table)):
                order[row] = new_row
            added = from_records(list(records.values()), whole=True)
            self.table = Table.concat([self.table, added]).take(order)

    def drop_notes(self, paths: Collection[str]) -> None:
        for note in list(self.notes) if paths else ():
            self.notes[note] = [path for path in self.notes[note] if path not in paths]
            if not self.notes[note]:
                del self.notes[note]


def without_rows(table: Table, rows: Sequence[int]) -> Table:
    dropped = set(rows)
    return table.take([n for n in range(len(table)) if n not in dropped]) if dropped else table


def register_schema(columns: Sequence[Sequence[str]], schemas: Schemas) -> str:
    """Add a schema, given as names and types, to `schemas`, and return its id."""
    schema_id = sha256_hex(json.dumps(columns).encode())[:16]
    schemas[schema_id] = [{"name": name, "type": kind} for name, kind in columns]
    return schema_id


def used_schemas(table: Table, schemas: Schemas) -> Schemas:
    """Return the schemas that some record of the table has."""
    used = {parse_field(text) for text, _, _ in table.groups("schema_id")} if schemas else set()
    return {key: columns for key, columns in schemas.items() if key in used}
