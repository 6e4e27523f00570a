"""Records to and from the native table, whose other keys are fields of JSON text."""

import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from shardflow import _json
from shardflow._native import Table
from shardflow.errors import FormatError, InputError
from shardflow.models.record import KEYS, OTHER_MEDIA_TYPE, ShardRecord

__all__ = [
    "Table",
    "from_records",
    "normalize_fields",
    "parse_field",
    "record_batches",
    "to_records",
]

_COLUMNS = ("path", "size_bytes", "row_count", "sha256", "blake3")
_NAMES = ("media_type", "compression", "schema_id")
_MOST_EXTRA_KEYS = 250
_BATCH = 10_000


def parse_field(text: str) -> Any:
    """Parse a field's text. The empty text is no value."""
    return {} if text == "{}" else json.loads(text) if text else None


def from_records(records: Sequence[ShardRecord], *, whole: bool) -> Table:
    """Unless `whole`, leave out the user's own keys, which need not be JSON until saved."""
    indented = functools.cache(lambda compact: _json.dumps(json.loads(compact)))
    quoted = functools.cache(lambda name: "" if name is None else json.dumps(name))

    def text(value: object) -> str:
        return "{}" if value == {} else indented(json.dumps(value))

    fields = {key: [quoted(getattr(record, key)) for record in records] for key in _NAMES}
    fields["problem"] = ["" if r.problem is None else text(r.problem) for r in records]
    if whole:
        fields["metadata"] = [text(dict(record.metadata)) for record in records]
        keys = {key for record in records for key in record.extra or ()} - KEYS
        if len(keys) > _MOST_EXTRA_KEYS:
            raise InputError(f"the records have more than {_MOST_EXTRA_KEYS} unknown keys")
        for key in keys:
            fields[key] = [
                text(r.extra[key]) if r.extra and key in r.extra else "" for r in records
            ]
    paths, sizes, rows, sha256, blake3 = ([getattr(r, key) for r in records] for key in _COLUMNS)
    return Table(list(map(os.fspath, paths)), sizes, rows, sha256, blake3, fields)


def to_records(table: Table) -> list[ShardRecord]:
    shared = functools.cache(parse_field)
    columns = [table.column(key) for key in _COLUMNS]
    names = [map(shared, table.column(key)) for key in _NAMES]
    objects = [map(parse_field, table.column(key)) for key in ("metadata", "problem")]
    rows = zip(*columns, *names, *objects, _extras(table), strict=True)
    return [
        ShardRecord(
            path,
            size,
            sha256,
            count,
            media,
            meta or {},
            blake3=blake3,
            compression=codec,
            problem=problem,
            schema_id=schema,
            extra=extra,
        )
        for path, size, count, sha256, blake3, media, codec, schema, meta, problem, extra in rows
    ]


def _extras(table: Table) -> list[dict[str, Any] | None]:
    keys = [key for key in table.field_names() if key not in KEYS]
    if not keys:
        return [None] * len(table)
    rows = zip(*map(table.column, keys), strict=True)
    return [
        {k: parse_field(t) for k, t in zip(keys, row, strict=True) if t} or None for row in rows
    ]


def record_batches(table: Table) -> Iterator[list[ShardRecord]]:
    """Yield the records a few at a time, so that they need not all be in memory."""
    for start in range(0, len(table), _BATCH):
        yield to_records(table.take(range(start, min(start + _BATCH, len(table)))))


def normalize_fields(table: Table) -> Table:
    """Check the fields of a table that was read from a file, and fill in their defaults.

    Raises `FormatError` as `ShardRecord.from_dict` does, and for text that is no JSON.
    """
    blank = {"path": "", "size_bytes": 0, "sha256": ""}

    def tidy(key: str, text: str) -> str:
        if not text or (key in KEYS and text in ("null", '""' if key == "media_type" else "")):
            return {"media_type": json.dumps(OTHER_MEDIA_TYPE), "metadata": "{}"}.get(key, "")
        try:
            value = json.loads(text)
        except json.JSONDecodeError:
            raise FormatError(f"the column {key} must hold JSON, not {text!r:.40}") from None
        if key in KEYS and not (key == "metadata" and isinstance(value, dict)):
            ShardRecord.from_dict({**blank, key: value})
        return text

    for key in {*table.field_names(), "media_type", "metadata"}:
        table = table.mapped(key, functools.partial(tidy, key))
    return table
