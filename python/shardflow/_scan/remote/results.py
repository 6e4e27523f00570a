"""The result of scanning one file, in a form that can be sent between processes and cached."""

import errno
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardflow import _json
from shardflow._native import UNCHECKED_PAGES
from shardflow._scan.system_errors import raise_if_fatal
from shardflow.models.table import Table
from shardflow_native import ScanResult


class FileResult(NamedTuple):
    """One file's values. Most fields are named for the columns of a manifest."""

    size_bytes: int | None = None
    row_count: int | None = None
    sha256: str | None = None
    blake3: str | None = None
    media_type: str | None = None
    compression: str | None = None
    # The columns' names and types, until `scan_files` replaces them with their id.
    schema_id: Any = None
    problem: dict[str, str] | None = None
    note: str | None = None
    token_count: int | None = None
    # True if the store reported the digest, and the bytes were not hashed.
    sha256_reported: bool | None = None
    # The errno and the message.
    error: tuple[int, str] | None = None
    # A version, such as an ETag, that is sure to change when the bytes do. It must come last.
    version: str | None = None

    @classmethod
    def from_native(cls, found: ScanResult) -> "FileResult":
        if found.error:
            return cls.from_error(found.error)
        return cls(
            size_bytes=found.size_bytes,
            row_count=found.row_count,
            sha256=found.sha256,
            blake3=found.blake3,
            media_type=found.media_type,
            compression=found.compression,
            schema_id=found.schema,
            problem=found.problem,
            note=found.note,
            token_count=found.token_count,
            version=found._version,
        )

    @classmethod
    def from_error(cls, error: OSError) -> "FileResult":
        raise_if_fatal(error)
        return cls(error=(error.errno or errno.EIO, error.strerror or str(error)))

    def with_pages_decoded(self, path: str) -> "FileResult":
        """Finish a deep check of Parquet, where the file was read, if CRCs alone could not."""
        if self.note != UNCHECKED_PAGES:
            return self
        from shardflow._scan.parquet_pages import decode_pages

        try:
            problem, note = decode_pages(path, self.compression)
        except OSError as error:
            return self.from_error(error)
        result = self._replace(note=note)
        return (
            result._replace(row_count=None, schema_id=None, problem=problem) if problem else result
        )


def results_table(paths: Sequence[str], results: Sequence[FileResult]) -> Table:
    """Return the results as a table like the one that the native `scan_table` returns."""
    columns: dict[str, Any] = {
        name: [each[n] for each in results] for n, name in enumerate(FileResult._fields[:-1])
    }
    sizes, rows, sha256, blake3 = (columns.pop(name) for name in FileResult._fields[:4])
    fields = {
        name: ["" if v is None else (_json if name == "problem" else json).dumps(v) for v in values]
        for name, values in columns.items()
        if any(value is not None for value in values)
    }
    return Table(paths, sizes, rows, sha256, blake3, fields)
