"""Tells a `.json` shard of one line from a document, by the shards beside it.

Spark and others write JSON Lines under `.json`. A part that got one record looks like an object
that may be wrapped around its rows, and only its neighbours show that it is a row itself.
"""

import contextlib
import os
from collections.abc import Callable, Iterable

from shardflow import _json
from shardflow._native import DamageError, RecordReader, format_from_suffix
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.registry import remote_store, store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import FormatError
from shardflow.models.format_options import NO_OPTIONS

# The native code's doubts about an object all end by offering this.
DOUBT = "(--field .)"

_MAX_NEIGHBOURS = 16
_PEEK_BYTES = 4 << 20

# The keys of records, each with the kind of its value. pandas writes columns under the same
# keys as its rows have, so the keys alone would not do.
_Keys = set[tuple[str, type]]


def rows_among_lines(paths: Iterable[str], locate: Callable[[str], str] = str) -> list[str]:
    """Return the files that are one line, with keys and types that JSON Lines beside them have."""
    keys_by_folder: dict[str, _Keys] = {}
    found = []
    for path in paths:
        folder = os.path.dirname(redact_url(locate(path)) if is_url(locate(path)) else locate(path))
        if folder not in keys_by_folder:
            keys_by_folder[folder] = _keys_of_lines(folder)
        if known := keys_by_folder[folder]:
            records = _first_records(locate(path))
            if len(records) == 1 and known.issuperset(records[0]):
                found.append(path)
    return found


def _keys_of_lines(folder: str) -> _Keys:
    """Return the keys in the first of the folder's `.json` files that have several lines."""
    if is_url(folder) and not remote_store(folder).backend.can_list:
        return set()
    names = (name for name in sorted(store_for(folder).names(folder or ".")) if name[0] != ".")
    shards = [name for name in names if format_from_suffix(name)[0] == "application/json"]
    files = (_first_records(os.path.join(folder, name)) for name in shards[:_MAX_NEIGHBOURS])
    return {key for records in files if len(records) > 1 for record in records for key in record}


def _first_records(path: str) -> list[_Keys]:
    """Return the keys of each of the first lines, up to one that is not a whole object."""
    records: list[_Keys] = []
    try:
        with store_for(path).open(path) as file, contextlib.suppress(DamageError, FormatError):
            reader, text = RecordReader(file, redact_url(path), "txt", NO_OPTIONS), b""
            while len(text) < _PEEK_BYTES and (piece := reader.read(_PEEK_BYTES)):
                text += piece
            for line in text.split(b"\n", 1000)[:1000]:
                if not isinstance(record := _json.loads(line), dict):
                    break
                records.append(
                    {(key, _kind(value)) for key, value in record.items() if value is not None}
                )
    except OSError as error:
        raise_if_fatal(error)
    return records


def _kind(value: object) -> type:
    return type(value) if isinstance(value, dict | list) else object
