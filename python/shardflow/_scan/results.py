"""What was learned of one file, in a form that can be sent and kept."""

import errno
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardflow import _json
from shardflow._storage.urls import is_url
from shardflow.errors import StoreError
from shardflow.models.table import Table
from shardflow_native import ScanResult

_OF_THE_RUN = (
    *(errno.ENOMEM, errno.ENOBUFS, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT),
    *(errno.EPROTO, errno.ETIMEDOUT, errno.ENOTCONN, errno.ENETDOWN, errno.ENETUNREACH),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH),
)


class Facts(NamedTuple):
    size_bytes: int | None = None
    row_count: int | None = None
    sha256: str | None = None
    blake3: str | None = None
    media_type: str | None = None
    compression: str | None = None
    schema_id: Any = None  # the columns themselves, for now
    problem: dict[str, str] | None = None
    note: str | None = None
    # The digest is the store's word, not our own reading.
    sha256_reported: bool | None = None
    # Its number and its cause.
    error: tuple[int, str] | None = None
    # Of the bytes that were read, if it can be trusted to change with them.
    version: str | None = None

    @classmethod
    def of(cls, found: ScanResult) -> "Facts":
        if found.error:
            return cls.failed(found.error)
        sums = (found.size_bytes, found.row_count, found.sha256, found.blake3)
        kind = (found.media_type, found.compression, found.schema)
        return cls(*sums, *kind, found.problem, found.note)

    @classmethod
    def failed(cls, error: OSError) -> "Facts":
        require_file_fault(error)
        return cls(error=(error.errno or errno.EIO, error.strerror or str(error)))


def require_file_fault(error: OSError) -> None:
    """Raise an error of this run, which must pass neither for drift nor for a file to skip."""
    is_bad_login = error.errno == errno.EPERM and is_url(str(error.filename))
    if (
        isinstance(error, StoreError | ConnectionError)
        or error.errno in _OF_THE_RUN
        or is_bad_login
    ):
        raise error


def table_of(paths: Sequence[str], facts: Sequence[Facts]) -> Table:
    """Return what the native scan would."""
    columns: dict[str, Any] = {
        name: [each[n] for each in facts] for n, name in enumerate(Facts._fields[:-1])
    }
    sizes, rows, sha256, blake3 = (columns.pop(name) for name in Facts._fields[:4])
    fields = {
        name: ["" if v is None else (_json if name == "problem" else json).dumps(v) for v in values]
        for name, values in columns.items()
        if any(value is not None for value in values)
    }
    return Table(paths, sizes, rows, sha256, blake3, fields)
