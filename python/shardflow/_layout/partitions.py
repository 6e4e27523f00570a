"""Turns Hive's `key=value` folders into columns."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shardflow._storage.urls import is_url, redact_url
from shardflow.models import ShardManifest

# The type of each key, `int64` or `string`, in the order of the folders.
PartitionTypes = dict[str, str]

_NULL = "__HIVE_DEFAULT_PARTITION__"
# With a sign or zeros before it, a number would not be written the same again, so it stays text.
# DuckDB writes a null as NULL.
_INTEGER = "0|-?[1-9][0-9]{0,17}|NULL"


class PartitionColumn(NamedTuple):
    """The value that all the rows of a file have in one column."""

    name: str
    type: str
    value: int | str | None


Partition = tuple[PartitionColumn, ...]


def infer_types(folders: Iterable[str], input_folder: str) -> PartitionTypes:
    """Find the keys of some shards' folders. A key is an integer if all of its values are.

    Only the folders below `input_folder` count, and the `key=value` folders that it ends in.
    """
    above = input_folder.rstrip("/")
    while _pairs(os.path.basename(above)):
        above = os.path.dirname(above)
    types: PartitionTypes = {}
    for folder in folders:
        for key, value in _pairs(folder.removeprefix(above)).items():
            is_integer = value == _NULL or re.fullmatch(_INTEGER, value)
            types[key] = types.get(key, "int64") if is_integer else "string"
    return types


def types_of_paths(paths: Iterable[str]) -> PartitionTypes:
    """Find the keys of files that were named one by one, below the folder that they share."""
    folders = sorted({_folder_of(path) for path in paths})
    if not any("=" in folder for folder in folders):
        return {}
    shared = os.path.commonprefix(folders)  # noqa: RUF071
    return infer_types(folders, shared[: shared.rfind("/") + 1])


def types_of_manifest(manifest: ShardManifest) -> PartitionTypes:
    table, root = manifest._table(), os.path.join(manifest.root or "", "")
    rows = table.rows_containing("=")
    if not rows and "=" not in root:
        return {}
    from shardflow._scan.selection import input_folder

    folders = [root, *(os.path.join(root, folder) for folder in table.take(rows).folder_totals())]
    return infer_types(folders, os.path.join(root, input_folder(manifest.selection, table)))


def partition_of(path: str, types: Mapping[str, str]) -> Partition:
    """Return a file's value for each key. It is None if no folder above the file has that key."""
    pairs = _pairs(_folder_of(path)) if types else {}

    def typed(text: str, kind: str) -> int | str | None:
        if kind == "int64" and re.fullmatch(_INTEGER, text):
            return None if text == "NULL" else int(text)
        return None if text == _NULL or kind == "int64" else text

    return tuple(
        PartitionColumn(k, kind, typed(pairs.get(k, _NULL), kind)) for k, kind in types.items()
    )


def _folder_of(path: str) -> str:
    path = redact_url(path) if is_url(path) else path
    return path[: path.rfind("/") + 1]


def _pairs(folder: str) -> dict[str, str]:
    """Return the keys and values in a path of folders. Of a repeated key, the deepest counts."""
    if "=" not in folder:
        return {}
    from urllib.parse import unquote

    parts = (name.split("=") for name in folder.split("/"))
    return {unquote(part[0]): unquote(part[1]) for part in parts if len(part) == 2 and part[0]}
