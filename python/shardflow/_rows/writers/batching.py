"""Gathers a shard's records into Arrow batches, for the table writers and for `map_batches`."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardflow._rows.arrays.build import build_array, collect_keys
from shardflow._rows.arrays.cast import cast_batch
from shardflow._rows.arrays.column_limit import ColumnLimit
from shardflow._rows.chunks import Chunk, FilteredRows, Rows, is_batch
from shardflow._rows.errors import UnwritableError
from shardflow._rows.values.arrow_types import duplicate_name_message, walk_type
from shardflow._rows.values.python import to_python
from shardflow._rows.values.types import SCALAR_TYPES, Map
from shardflow.errors import ShardflowError

# The size of a record is unknown until it is converted, so batches start with few rows, and grow
# towards this many bytes.
_BATCH_BYTES = 2 << 20
_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 8192


def to_record_batches(chunks: Iterable[Chunk], schema: Any = None) -> Iterator[Any]:
    """Yield batches, each with `schema` if it is given, and otherwise with types of its own.

    If a filter dropped every row, yield one empty batch with the columns that the rows had.
    """
    pending: list[dict[str, Any]] = []
    batch_rows, needs_columns = _FIRST_BATCH_ROWS, schema is None
    sample: Rows = ()
    checked_schema, limit = None, ColumnLimit()
    if schema is not None:
        limit.add_schema(schema)

    def flush() -> Iterator[Any]:
        nonlocal batch_rows, needs_columns
        if pending:
            batch = _batch_from_dicts(pending, schema, limit)
            rows_that_fit = len(pending) * _BATCH_BYTES // max(1, batch.nbytes)
            batch_rows = max(1, min(rows_that_fit, 4 * batch_rows, _MAX_BATCH_ROWS))
            pending.clear()
            needs_columns = False
            yield batch

    for rows, _ in chunks:
        if needs_columns and isinstance(rows, FilteredRows):
            sample = rows.sample
        for item in [rows] if is_batch(rows) else rows:
            if type(item) is not dict and is_batch(item):
                yield from flush()
                if checked_schema is None or item.schema != checked_schema:
                    require_distinct_names(checked_schema := item.schema)
                    limit.add_schema(checked_schema)
                needs_columns = False
                yield item if schema is None else cast_batch(item, schema)
                continue
            pending.append(_copy_record(item))
            if len(pending) >= batch_rows:
                yield from flush()
    yield from flush()
    if needs_columns:
        yield from _empty_batch_like(sample)


def require_distinct_names(schema: Any) -> None:
    """Raise if two columns, or two fields of any struct, have the same name."""
    nested = (dtype for each in schema.types if each.num_fields for dtype in walk_type(each))
    for fields in [schema, *filter(pa.types.is_struct, nested)]:
        if len(set(fields.names)) < len(fields.names):
            raise UnwritableError(duplicate_name_message(fields.names))


def _copy_record(item: Any) -> dict[str, Any]:
    """Make a deep copy, since a generator may change a dict or a list and yield it again."""
    if not isinstance(item, dict | Mapping):
        if not dataclasses.is_dataclass(item) or isinstance(item, type):
            raise UnwritableError(f"a table's records must be dicts, not {item!r:.80}")
        item = dataclasses.asdict(item)
    record = dict(item)
    for name, value in record.items():
        if type(value) not in SCALAR_TYPES:
            try:
                record[name] = _copy_value(value)
            except (ValueError, RecursionError) as error:
                raise UnwritableError(f"the column {name!r} cannot be stored: {error}") from None
    return record


def _copy_value(value: Any) -> Any:
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(value if SCALAR_TYPES.issuperset(map(type, value)) else map(_copy_value, value))
    if isinstance(value, dict | Mapping):
        copy = {k: v if type(v) in SCALAR_TYPES else _copy_value(v) for k, v in value.items()}
        return Map(copy) if isinstance(value, Map) else copy
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        # NumPy's booleans and numbers are not converted, so that Arrow keeps their widths.
        return list(map(_copy_value, value)) if value.ndim > 1 else value.copy()[()]
    return to_python(value)


def _batch_from_dicts(records: list[dict[str, Any]], schema: Any, limit: ColumnLimit) -> Any:
    targets = {} if schema is None else dict(zip(schema.names, schema.types, strict=True))
    arrays = {}
    for name in collect_keys(records, "", limit):
        values = [record.get(name) for record in records]
        try:
            arrays[name] = build_array(values, name, targets.get(name), limit)
        except RecursionError:
            raise UnwritableError(
                f"the column {name!r} is nested too deeply for a table; store it as JSON text"
            ) from None
    if arrays:
        batch = pa.RecordBatch.from_pydict(arrays)
    else:
        batch = pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    return batch if schema is None else cast_batch(batch, schema)


def _empty_batch_like(rows: Rows) -> list[Any]:
    """Return an empty batch with the columns of these dropped rows, in a list, or else nothing."""
    try:
        if not is_batch(rows):
            records = list(map(_copy_record, itertools.islice(rows, _MAX_BATCH_ROWS)))
            rows = _batch_from_dicts(records, None, ColumnLimit())
    except ShardflowError:  # rows that are not written must not cause an error
        return []
    return [rows.slice(0, 0)] if rows.num_columns else []
