"""Recognises Delta, Iceberg and Hudi tables.

Such a table keeps the files of its earlier versions beside those of the current one, and only its
log says which are which. So the rows of its files are not the rows of the table.
"""

import functools
import os

from shardflow._layout.companions import paths_named
from shardflow._scan.probe import Probe
from shardflow._storage.paths import locate
from shardflow._storage.urls import bucket_of, is_url, redact_url
from shardflow.models.table import Table

_DATA_PATTERNS = ("*.parquet", "*.orc")
_HUDI_MARKS = [f".hoodie_partition_metadata{end}" for end in ("", ".parquet", ".orc")]


def why_not_read(table_format: str) -> str:
    return (
        f"its {table_format.title()} table keeps old rows beside current ones; "
        "export the table with its own library, or take the files as they are with as_shard= "
        "(--as-shard)"
    )


def find_logs(files: Table) -> set[str]:
    """Return the files of the tables' own logs. Hudi's is hidden, so a walk leaves it out."""
    logs = {
        path
        for path in files.take(files.rows_containing("_delta_log/")).column("path")
        if "/_delta_log/" in f"/{path}"
    }
    if iceberg := {os.path.dirname(path) for path in paths_named(files, "*.metadata.json")}:
        beside = paths_named(files, "*.metadata.json", "*.avro", "*.stats", "version-hint.text")
        iceberg = {folder for folder in iceberg if os.path.basename(folder) == "metadata"}
        logs |= {path for path in beside if os.path.dirname(path) in iceberg}
    return logs


def find_table_files(files: Table, probe: Probe, input_folder: str) -> dict[str, str]:
    """Return the format of the table that each data file belongs to, by path."""
    data = files.take(files.rows_named(_DATA_PATTERNS))
    if not len(data):
        return {}
    top = _absolute(probe, input_folder)
    # The input may be a partition of a table, or Iceberg's `data`.
    while "=" in (name := os.path.basename(top)) or name == "data":
        if is_url(top) and top == bucket_of(top):
            break
        top = os.path.dirname(top)
    # Hudi's partitions may have any names, but it marks each.
    first = os.path.dirname(data.take([0]).column("path")[0])
    if probe.existing([os.path.join(first, name) for name in _HUDI_MARKS]):
        top = bucket_of(top) if is_url(top) else "/"

    @functools.cache
    def format_at(folder: str, child: str) -> str | None:
        """`child` is `data` if the files lie below a subfolder of that name."""
        name = os.path.basename(folder)
        if "=" not in name or folder == top:
            if probe.names_in(f"{folder}/_delta_log"):
                return "delta"
            if probe.names_in(f"{folder}/.hoodie"):
                return "hudi"
            if child and any(
                n.endswith(".metadata.json") for n in probe.names_in(f"{folder}/metadata")
            ):
                return "iceberg"
        if len(folder) <= len(top):
            return None
        return format_at(os.path.dirname(folder), name if name == "data" else "")

    formats = {folder: format_at(_absolute(probe, folder), "") for folder in data.folder_totals()}
    if not any(formats.values()):
        return {}
    found = ((path, formats[path[: path.rfind("/") + 1]]) for path in data.column("path"))
    return {path: table_format for path, table_format in found if table_format}


def _absolute(probe: Probe, folder: str) -> str:
    local = locate(probe.base, folder)
    return redact_url(local).rstrip("/") if is_url(local) else os.path.abspath(local)
