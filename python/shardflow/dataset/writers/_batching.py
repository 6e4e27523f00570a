"""Turns a shard's items into Arrow batches of a handy size."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardflow.dataset._chunks import Chunk, is_batch
from shardflow.dataset.writers._types import conform_fields, infer, keys_of, naming
from shardflow.errors import InputError

_BATCH_BYTES = 2 << 20
_FIRST_ROWS = 16
_MOST_ROWS = 8192


def batches(chunks: Iterable[Chunk], schema: Any = None) -> Iterator[Any]:
    """Each has the schema if one is given, and otherwise types of its own."""
    held: list[dict[str, Any]] = []
    room = _FIRST_ROWS

    def emptied() -> Iterator[Any]:
        nonlocal room
        if held:
            batch = _from_dicts(held, schema)
            fitting = len(held) * _BATCH_BYTES // max(1, batch.nbytes)
            room = max(1, min(fitting, 4 * room, _MOST_ROWS))
            held.clear()
            yield batch

    for rows, _ in chunks:
        for item in [rows] if is_batch(rows) else rows:
            if type(item) is not dict and is_batch(item):
                yield from emptied()
                yield item if schema is None else conformed(item, schema)
                continue
            # A copy, as a generator may yield one dict again and again.
            held.append(_as_dict(item))
            if len(held) >= room:
                yield from emptied()
    yield from emptied()


def conformed(batch: Any, schema: Any) -> Any:
    if batch.schema == schema:
        return batch
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays_in_order = conform_fields(arrays, batch.num_rows, schema, "")
    for field, array in zip(schema, arrays_in_order, strict=True):
        if array.null_count and not field.nullable:
            raise InputError(f"the column {field.name!r} has a null, which the schema forbids")
    return pa.RecordBatch.from_arrays(arrays_in_order, schema=schema)


def _as_dict(item: Any) -> dict[str, Any]:
    if isinstance(item, dict | Mapping):
        return dict(item)
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return dataclasses.asdict(item)
    raise InputError(f"a table's records must be dicts, not {item!r:.80}")


def _from_dicts(records: list[dict[str, Any]], schema: Any) -> Any:
    arrays = {}
    for name in keys_of(records, ""):
        values = [record.get(name) for record in records]
        given = schema.field(name).type if schema is not None and name in schema.names else None
        with naming(name):
            arrays[name] = pa.array(values, given if _is_opaque(given) else infer(values, name))
    if arrays:
        batch = pa.RecordBatch.from_pydict(arrays)
    else:
        batch = pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    return batch if schema is None else conformed(batch, schema)


def _is_opaque(kind: Any) -> bool:
    """Whether Python values do not show this type, so that none inferred could be cast to it."""
    if kind is None:
        return False
    if pa.types.is_map(kind) or pa.types.is_union(kind) or isinstance(kind, pa.BaseExtensionType):
        return True
    return any(_is_opaque(kind.field(n).type) for n in range(kind.num_fields))
