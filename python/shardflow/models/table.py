"""Converts between `ShardRecord`s and the native `Table`, which holds them as columns.

A table has typed columns for the path, size, row count and digests. Any other key is a *field*,
whose values are JSON text.
"""

import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from shardflow import _json
from shardflow._native import Table
from shardflow.errors import FormatError, InputError
from shardflow.models.record import OPTIONAL_KEYS, OTHER_MEDIA_TYPE, RECORD_KEYS, ShardRecord

__all__ = [
    "COLUMNS",
    "Table",
    "from_records",
    "normalize_fields",
    "parse_field",
    "record_batches",
    "to_records",
]

COLUMNS = ("path", "size_bytes", "row_count", "sha256", "blake3")
# Each unknown key becomes a field with a value for every record, so this bounds memory.
_MAX_EXTRA_KEYS = 250
_BATCH_RECORDS = 10_000


def parse_field(text: str) -> Any:
    """Parse a field's JSON text. The empty text gives None."""
    return {} if text == "{}" else json.loads(text) if text else None


def from_records(records: Sequence[ShardRecord], *, whole: bool) -> Table:
    """Return the records as a table.

    Unless `whole`, leave out `metadata` and `extra`, which need not be JSON until they are saved.
    """
    indented = functools.cache(lambda compact: _json.dumps(json.loads(compact)))
    quoted = functools.lru_cache(typed=True)(lambda v: "" if v is None else json.dumps(v))

    def to_json(value: object) -> str:
        return "{}" if value == {} else indented(json.dumps(value))

    values = {key: [getattr(r, key) for r in records] for key in ("media_type", *OPTIONAL_KEYS)}
    fields = {
        key: [to_json(v) if isinstance(v, dict | list) else quoted(v) for v in column]
        for key, column in values.items()
        if column.count(None) < len(column)
    }
    fields["problem"] = ["" if r.problem is None else to_json(r.problem) for r in records]
    if whole:
        fields["metadata"] = [to_json(dict(record.metadata)) for record in records]
        keys = {key for record in records for key in record.extra or ()} - RECORD_KEYS
        if len(keys) > _MAX_EXTRA_KEYS:
            raise InputError(f"the records have more than {_MAX_EXTRA_KEYS} unknown keys")
        for key in keys:
            fields[key] = [
                to_json(r.extra[key]) if r.extra and key in r.extra else "" for r in records
            ]
    paths, sizes, rows, sha256, blake3 = ([getattr(r, key) for r in records] for key in COLUMNS)
    return Table(list(map(os.fspath, paths)), sizes, rows, sha256, blake3, fields)


def to_records(table: Table) -> list[ShardRecord]:
    parse_cached = functools.cache(parse_field)
    columns, present = [table.column(key) for key in COLUMNS], table.field_names()
    keys = [key for key in OPTIONAL_KEYS if key in present]
    optional = [map(parse_cached, table.column(key)) for key in keys]
    media_types = map(parse_cached, table.column("media_type"))
    objects = [map(parse_field, table.column(key)) for key in ("metadata", "problem")]
    rows = zip(*columns, media_types, *objects, _extras(table), *optional, strict=True)
    return [
        ShardRecord(
            path,
            size,
            sha256,
            count,
            media,
            meta or {},
            blake3=blake3,
            problem=problem,
            extra=extra,
            **dict(zip(keys, rest, strict=True)) if rest else {},
        )
        for path, size, count, sha256, blake3, media, meta, problem, extra, *rest in rows
    ]


def _extras(table: Table) -> list[dict[str, Any] | None]:
    """Return each row's unknown keys, for `ShardRecord.extra`."""
    keys = [key for key in table.field_names() if key not in RECORD_KEYS]
    if not keys:
        return [None] * len(table)
    rows = zip(*map(table.column, keys), strict=True)
    return [
        {k: parse_field(t) for k, t in zip(keys, row, strict=True) if t} or None for row in rows
    ]


def record_batches(table: Table) -> Iterator[list[ShardRecord]]:
    """Yield the records a few at a time, so that they need not all be in memory."""
    for start in range(0, len(table), _BATCH_RECORDS):
        yield to_records(table.take(range(start, min(start + _BATCH_RECORDS, len(table)))))


def normalize_fields(table: Table) -> Table:
    """Check the fields of a table that was read from a file, and fill in their defaults.

    Raises `FormatError` as `ShardRecord.from_dict` does, and for text that is not JSON.
    """
    blank = {"path": "", "size_bytes": 0, "sha256": ""}

    def normalize(key: str, text: str) -> str:
        is_null = text == "null" and key in RECORD_KEYS
        if not text or is_null or (key == "media_type" and text == '""'):
            return {"media_type": json.dumps(OTHER_MEDIA_TYPE), "metadata": "{}"}.get(key, "")
        try:
            value = json.loads(text)
        except json.JSONDecodeError:
            raise FormatError(f"the column {key} must hold JSON, not {text!r:.40}") from None
        if key in RECORD_KEYS and not (key == "metadata" and isinstance(value, dict)):
            ShardRecord.from_dict({**blank, key: value})
        return text

    for key in {*table.field_names(), "media_type", "metadata"}:
        table = table.map_field(key, functools.partial(normalize, key))
    return table
