"""Functions that write records to one file at once, without a pipeline.

Each writes atomically, and replaces any file that is already at the path. It refuses only if one of
shardflow's readers is reading the records from that same file.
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
    """Write records to a JSON Lines file, as compact UTF-8.

    Bytes are written as base64, dates and times as ISO text, and NaN as null.

    Args:
        records: The values to write, one on each line.
        path: A path or URL. A suffix such as `.gz` or `.zst` chooses the compression.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Returns:
        A dict with the file's `path` and the `count` of records written.
    """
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
    """Write records to a Parquet file.

    Args:
        records: The rows to write, as dicts.
        path: A path or URL.
        schema: The `pyarrow.Schema` to write. By default, one is inferred that can hold every
            record.
        as_json: Store these columns as JSON text. Use it for a column whose values have mixed
            types.
        on_error: What to do with a record that no table could hold, such as one with a list of
            mixed types. `"raise"` raises an error, and `"skip"` drops the record with a warning.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Returns:
        A dict with the file's `path` and the `count` of records written.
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
    """Write records to a Vortex file.

    The arguments and the result are those of `write_parquet_file`. This needs the `vortex` extra.
    """
    return _write_file(
        "vortex", records, path, table_options(schema, as_json, on_error), storage_options
    )


def write_binary_file(
    records: Iterable[bytes], path: StrPath, *, storage_options: StorageOptions | None = None
) -> dict[str, Any]:
    """Write pieces of bytes to a file, one after another with nothing between them.

    Args:
        records: The pieces to write.
        path: A path or URL. A suffix such as `.gz` or `.zst` chooses the compression.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Returns:
        A dict with the file's `path` and the `count` of pieces written.
    """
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
