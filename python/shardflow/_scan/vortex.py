"""Counts Vortex files, through the optional `vortex` extra."""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from shardflow._scan.system_errors import is_interruption, system_error
from shardflow._storage.urls import is_url, redact_url
from shardflow.models import ShardRecord
from shardflow_native import Scanner

MEDIA_TYPE = "application/x-vortex"

# The name and type of each column.
Schema = tuple[tuple[str, str], ...]


def why_uncounted(record: ShardRecord) -> str | None:
    """Return a note if this file's rows cannot be counted here."""
    if find_spec("vortex") is None:
        return (
            "no row count: Vortex needs the `vortex` extra (pip install vortex-data; Python 3.11+)"
        )
    return "no row count: a Vortex file must be unpacked first" if record.compression else None


def open_vortex(vortex: Any, source: Any, path: str, *, by_path: bool = True) -> Any:
    """Open a file with the `vortex` module: a URL through `source`, a local file by its path."""
    if is_url(path) or not by_path:
        return vortex.open_readable(source, without_segment_cache=True)
    return vortex.open(os.path.abspath(path), without_segment_cache=True)


def count_rows(record: ShardRecord, path: str, register: Callable[[Schema], str]) -> ShardRecord:
    """Return the record with its row count and schema, or with its problem.

    `register` returns the id of a schema.
    """
    import vortex

    from shardflow._storage.registry import store_for

    with store_for(path).open(path) as source:
        try:
            file = open_vortex(vortex, source, path)
            rows = len(file)
        except BaseException as error:
            if is_interruption(error):
                raise
            if failure := getattr(source, "failure", None) or system_error(error, redact_url(path)):
                raise failure from None
            detail = "Vortex cannot read the footer; replace the file, or upgrade vortex-data"
            return replace(record, problem={"kind": "corrupt", "detail": detail})

    try:
        arrow_schema = file.dtype.to_arrow_schema()
    except (RuntimeError, TypeError, ValueError):
        return replace(record, row_count=rows)  # an array of plain values has no columns
    schema = schema_columns(arrow_schema)
    return replace(record, row_count=rows, schema_id=None if schema is None else register(schema))


def schema_columns(arrow_schema: Any) -> Schema | None:
    """Return the names and types in a pyarrow schema.

    It goes through the native Arrow reader, so that types are spelled as for every other format.
    """
    scanner = Scanner("schema.arrows")
    scanner.update(arrow_schema.serialize())
    return scanner.finish().schema
