"""Works out what a manifest or a plan tells the reader of each of its shards."""

import os
from collections.abc import Callable, Mapping

from shardflow._layout.partitions import partition_of
from shardflow._layout.table_formats import why_not_read
from shardflow._rows.task import FileContext
from shardflow.errors import FormatError
from shardflow.models import ShardRecord
from shardflow.models.format_options import FormatOptions
from shardflow.models.record import INCONSISTENT, TABLE_FORMATS

ContextOf = Callable[[ShardRecord], FileContext]


def manifest_contexts(
    options: FormatOptions, types: Mapping[str, str], root: str | None
) -> ContextOf:
    """Return a function that gives a record's context, or raises if its rows must not be read."""

    def context_of(record: ShardRecord) -> FileContext:
        require_readable(record)
        return FileContext(options, partition_of(os.path.join(root or "", record.path), types))

    return context_of


def require_readable(record: ShardRecord) -> None:
    """Raise for a fault that lies in the file's folder, which its reader cannot see."""
    if record.table_format in TABLE_FORMATS:
        raise FormatError(f"{record.path}: {why_not_read(record.table_format)}")
    if record.problem and record.problem["kind"] == INCONSISTENT:
        raise FormatError(f"{record.path}: {record.problem['detail']}")
