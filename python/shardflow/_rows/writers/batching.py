"""Turns a shard's items into Arrow batches of a handy size."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardflow._rows.chunks import Chunk, Rows, Sifted, is_batch
from shardflow._rows.values.arrow_types import clash, within
from shardflow._rows.values.python import SCALARS, Map, plain
from shardflow._rows.writers.arrays import keys_of, to_array
from shardflow._rows.writers.casts import conform_fields
from shardflow._rows.writers.column_limit import ColumnLimit
from shardflow._rows.writers.errors import UnwritableError
from shardflow.errors import ShardflowError

_BATCH_BYTES = 2 << 20
_FIRST_ROWS = 16
_MOST_ROWS = 8192


def to_record_batches(chunks: Iterable[Chunk], schema: Any = None) -> Iterator[Any]:
    """Each has the schema if one is given, and otherwise types of its own."""
    held: list[dict[str, Any]] = []
    room, is_blank = _FIRST_ROWS, schema is None
    like: Rows = ()
    checked, limit = None, ColumnLimit()
    if schema is not None:
        limit.add_schema(schema)

    def emptied() -> Iterator[Any]:
        nonlocal room, is_blank
        if held:
            batch = _from_dicts(held, schema, limit)
            fitting = len(held) * _BATCH_BYTES // max(1, batch.nbytes)
            room = max(1, min(fitting, 4 * room, _MOST_ROWS))
            held.clear()
            is_blank = False
            yield batch

    for rows, _ in chunks:
        if is_blank and isinstance(rows, Sifted):
            like = rows.like
        for item in [rows] if is_batch(rows) else rows:
            if type(item) is not dict and is_batch(item):
                yield from emptied()
                if checked is None or item.schema != checked:
                    require_distinct_names(checked := item.schema)
                    limit.add_schema(checked)
                is_blank = False
                yield item if schema is None else conformed(item, schema)
                continue
            # A copy, as a generator may yield one dict, or one list in it, again and again.
            held.append(_as_dict(item))
            if len(held) >= room:
                yield from emptied()
    yield from emptied()
    if is_blank:
        yield from _columns_of(like)


def conformed(batch: Any, schema: Any) -> Any:
    if batch.schema == schema:
        return batch
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays_in_order = conform_fields(arrays, batch.num_rows, schema, "")
    for field, array in zip(schema, arrays_in_order, strict=True):
        if array.null_count and not field.nullable:
            raise UnwritableError(f"the column {field.name!r} has a null, which the schema forbids")
    return pa.RecordBatch.from_arrays(arrays_in_order, schema=schema)


def require_distinct_names(schema: Any) -> None:
    nested = (kind for each in schema.types if each.num_fields for kind in within(each))
    for fields in [schema, *filter(pa.types.is_struct, nested)]:
        if len(set(fields.names)) < len(fields.names):
            raise UnwritableError(clash(fields.names))


def _as_dict(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict | Mapping):
        if not dataclasses.is_dataclass(item) or isinstance(item, type):
            raise UnwritableError(f"a table's records must be dicts, not {item!r:.80}")
        item = dataclasses.asdict(item)
    record = dict(item)
    for name, value in record.items():
        if type(value) not in SCALARS:
            try:
                record[name] = _snapshot(value)
            except (ValueError, RecursionError) as error:
                raise UnwritableError(f"the column {name!r} cannot be stored: {error}") from None
    return record


def _snapshot(value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(value if SCALARS.issuperset(map(type, value)) else map(_snapshot, value))
    if isinstance(value, dict | Mapping):
        copy = {k: v if type(v) in SCALARS else _snapshot(v) for k, v in value.items()}
        return Map(copy) if isinstance(value, Map) else copy
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        # Arrow takes these as they are, with their widths.
        return list(map(_snapshot, value)) if value.ndim > 1 else value.copy()[()]
    return plain(value)


def _from_dicts(records: list[dict[str, Any]], schema: Any, limit: ColumnLimit) -> Any:
    given = {} if schema is None else dict(zip(schema.names, schema.types, strict=True))
    arrays = {}
    for name in keys_of(records, "", limit):
        values = [record.get(name) for record in records]
        try:
            arrays[name] = to_array(values, name, given.get(name), limit)
        except RecursionError:
            raise UnwritableError(
                f"the column {name!r} is nested too deeply for a table; store it as JSON text"
            ) from None
    if arrays:
        batch = pa.RecordBatch.from_pydict(arrays)
    else:
        batch = pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    return batch if schema is None else conformed(batch, schema)


def _columns_of(rows: Rows) -> list[Any]:
    """Return an empty batch with their columns. Rows that were dropped must not cause an error."""
    try:
        if not is_batch(rows):
            rows = _from_dicts(
                list(map(_as_dict, itertools.islice(rows, _MOST_ROWS))), None, ColumnLimit()
            )
    except ShardflowError:
        return []
    return [rows.slice(0, 0)] if rows.num_columns else []
