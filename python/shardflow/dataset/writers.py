"""Functions that write one file atomically, without a pipeline. Its suffix sets the compression.

Each returns `{"path", "count"}`. The same records give the same bytes. Writing to a file that the
records are still being read from is an error.
"""

import os
from collections.abc import Iterable
from typing import Any

from shardflow._rows.chunks import Chunk
from shardflow._rows.readers.request import OnError
from shardflow._rows.task import current_task, eager_target
from shardflow._rows.writers.options import WriteOptions, table_options
from shardflow._rows.writers.registry import OutputFormat, require_fitting_name, write
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import normalize_url

__all__ = ["write_binary_file", "write_jsonl_file", "write_parquet_file", "write_vortex_file"]


def write_jsonl_file(
    records: Iterable[Any], path: StrPath, *, storage_options: StorageOptions | None = None
) -> dict[str, Any]:
    """Write compact UTF-8 JSON, with bytes as base64, dates as ISO text and NaN as null."""
    return _write_file("jsonl", records, path, None, storage_options)


def write_parquet_file(
    records: Iterable[Any],
    path: StrPath,
    schema: Any = None,
    *,
    as_json: Iterable[str] = (),
    on_error: OnError = "raise",
    storage_options: StorageOptions | None = None,
) -> dict[str, Any]:
    """Write Parquet. Unless a `pyarrow.Schema` is given, one is inferred that loses nothing.

    `Dataset.write_parquet` describes `as_json` and `on_error`.
    """
    return _write_file(
        "parquet", records, path, table_options(schema, as_json, on_error), storage_options
    )


def write_vortex_file(
    records: Iterable[Any],
    path: StrPath,
    schema: Any = None,
    *,
    as_json: Iterable[str] = (),
    on_error: OnError = "raise",
    storage_options: StorageOptions | None = None,
) -> dict[str, Any]:
    """Write Vortex. The arguments are as for `write_parquet_file`."""
    return _write_file(
        "vortex", records, path, table_options(schema, as_json, on_error), storage_options
    )


def write_binary_file(
    records: Iterable[bytes], path: StrPath, *, storage_options: StorageOptions | None = None
) -> dict[str, Any]:
    """Write the items one after another, with nothing between them."""
    return _write_file("binary", records, path, None, storage_options)


def _write_file(
    output_format: OutputFormat,
    records: Iterable[Any],
    path: StrPath,
    options: WriteOptions,
    storage_options: StorageOptions | None,
) -> dict[str, Any]:
    name = normalize_url(os.fspath(path))
    require_fitting_name(output_format, name)
    # Refuse to replace the running task's inputs, or any file that `records` goes on to open.
    guard, task = OutputGuard([name]), current_task()
    guard.refuse(task.declared if task else ())
    token = eager_target.set(guard)
    try:
        with using_options(storage_options):
            written = write(output_format, [Chunk(records)], name, options)
    finally:
        eager_target.reset(token)
    return {"path": name, "count": written.count}
