"""Functions that write one file at once, atomically. The suffix picks the compression.

Each returns `{"path", "count"}`. The same records give the same bytes. A file that the records are
still being read from is refused.
"""

import os
from collections.abc import Iterable
from typing import Any

from shardflow._rows.chunks import Chunk
from shardflow._rows.task import current_task, eager_target
from shardflow._rows.writers.formats import OutputFormat, require_fitting_name, write
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import normalize_url

__all__ = ["write_binary_file", "write_jsonl_file", "write_parquet_file", "write_vortex_file"]


def write_jsonl_file(
    records: Iterable[Any], path: StrPath, *, storage_options: StorageOptions | None = None
) -> dict[str, Any]:
    """Write compact UTF-8, with bytes as base64, dates as ISO text and NaN as null."""
    return _write_now("jsonl", records, path, None, storage_options)


def write_parquet_file(
    records: Iterable[Any],
    path: StrPath,
    schema: Any = None,
    *,
    storage_options: StorageOptions | None = None,
) -> dict[str, Any]:
    """Without a `pyarrow.Schema`, one is inferred that loses nothing. An error names the column."""
    return _write_now("parquet", records, path, schema, storage_options)


def write_vortex_file(
    records: Iterable[Any],
    path: StrPath,
    schema: Any = None,
    *,
    storage_options: StorageOptions | None = None,
) -> dict[str, Any]:
    """The schema is as for Parquet."""
    return _write_now("vortex", records, path, schema, storage_options)


def write_binary_file(
    records: Iterable[bytes], path: StrPath, *, storage_options: StorageOptions | None = None
) -> dict[str, Any]:
    """Write the items end to end."""
    return _write_now("binary", records, path, None, storage_options)


def _write_now(
    kind: OutputFormat,
    records: Iterable[Any],
    path: StrPath,
    schema: Any,
    options: StorageOptions | None,
) -> dict[str, Any]:
    name = normalize_url(os.fspath(path))
    require_fitting_name(kind, name)
    target, task = OutputGuard([name]), current_task()
    target.refuse(task.declared if task else ())
    token = eager_target.set(target)
    try:
        with using_options(options):
            return {"path": name, "count": write(kind, [Chunk(records)], name, schema).count}
    finally:
        eager_target.reset(token)
