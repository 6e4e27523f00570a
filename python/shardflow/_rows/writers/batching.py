"""Gathers a shard's records into Arrow batches, for the table writers and for `map_batches`."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from shardflow._rows.arrays.build import build_array, collect_keys
from shardflow._rows.arrays.cast import cast_batch
from shardflow._rows.arrays.column_limit import ColumnLimit
from shardflow._rows.arrays.restore import restore_types
from shardflow._rows.chunks import Chunk, FilteredRows, Rows, is_batch, to_dicts
from shardflow._rows.errors import UnwritableError
from shardflow._rows.readers.arrow import empty_batch
from shardflow._rows.task import RECORDS_SKIPPED_COUNTER, note, update_counter
from shardflow._rows.values.python import to_python
from shardflow._rows.values.types import SCALAR_TYPES, Map
from shardflow._rows.writers.blame import Culprit, Record, describe_bad_record, find_culprit
from shardflow._rows.writers.encoding import encode_json
from shardflow._rows.writers.options import TableOptions
from shardflow._rows.writers.schemas import (
    empty_structs,
    require_distinct_names,
    storable_schema,
    widen_schema,
)
from shardflow._text import count_noun
from shardflow.errors import ShardflowError

# The size of a record is unknown until it is converted, so batches start with few rows, and grow
# towards this many bytes.
_BATCH_BYTES = 2 << 20
_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 8192


class Batcher:
    """Makes batches, each with the options' schema if there is one, and otherwise with its own.

    With `is_one_table`, it also works out `schema`, which holds all the batches so far.
    """

    def __init__(self, options: TableOptions, *, is_one_table: bool = True) -> None:
        self._options, self._is_one_table = options, is_one_table
        self._target = None if options.schema is None else storable_schema(options.schema)
        self.schema = self._target
        # For each struct that had no fields when it was first met, a record that has it.
        self.empty_dicts: dict[str, Culprit | None] = {}
        self._records: list[Record] = []
        # The file that each of `_records` came from, and the schema that they had there.
        self._paths: list[str | None] = []
        self._earlier_schema: Any = None
        self._batch_rows, self._limit = _FIRST_BATCH_ROWS, ColumnLimit()
        self._checked_schema: Any = None
        self._num_skipped, self._first_skipped = 0, ""
        if self._target is not None:
            self._limit.add_schema(self._target)

    def batches(self, chunks: Iterable[Chunk]) -> Iterator[Any]:
        """If a filter dropped every row, yield one empty batch with the columns that they had."""
        records, paths = self._records, self._paths
        sample: Rows = ()
        for rows, path, earlier_schema in chunks:
            if not _same_or_none(earlier_schema, self._earlier_schema):
                yield from self._flush()
                self._earlier_schema = earlier_schema
            if self._checked_schema is None and isinstance(rows, FilteredRows):
                sample = rows.sample
            for item in [rows] if is_batch(rows) else rows:
                if type(item) is not dict and is_batch(item):
                    yield from self._flush()
                    yield self._take_batch(item, path)
                    continue
                try:
                    records.append(_copy_record(item, self._options.as_json))
                except UnwritableError as error:
                    self._skip_or_raise(error, item, path)
                    continue
                paths.append(path)
                if len(records) >= self._batch_rows:
                    yield from self._flush()
        yield from self._flush()
        if self._checked_schema is None and self._target is None:
            for batch in _empty_batch_like(sample, self._earlier_schema):
                yield self._take_batch(batch, None)
        if self._num_skipped:
            update_counter(RECORDS_SKIPPED_COUNTER, self._num_skipped)
            skipped = count_noun(self._num_skipped, "record")
            note(f"skipped {skipped} that a table cannot hold; the first: {self._first_skipped}")

    def _skip_or_raise(self, error: UnwritableError, item: Any, path: str | None) -> None:
        if not self._is_one_table:
            raise error
        if self._options.on_error == "raise":
            raise UnwritableError(describe_bad_record(error, item, path)) from None
        self._first_skipped = self._first_skipped or f"{path or 'a step'}: {error}"
        self._num_skipped += 1

    def _take_batch(self, batch: Any, path: str | None) -> Any:
        for name in self._options.as_json:
            if (index := batch.schema.get_field_index(name)) >= 0:
                texts = [_as_json(row[name]) for row in to_dicts(batch.select([index]), path)]
                batch = batch.set_column(index, name, pa.array(texts, pa.string()))
        if self._checked_schema is None or batch.schema != self._checked_schema:
            require_distinct_names(batch.schema)
            self._limit.add_schema(batch.schema)
        if self._target is not None:
            self._checked_schema = batch.schema
            return cast_batch(batch, self._target)
        self._widen(batch.schema)
        return batch

    def _flush(self) -> Iterator[Any]:
        if not self._records:
            return
        try:
            batch = self._convert()
        except UnwritableError as error:
            if not (self._options.on_error == "skip" and self._drop_unwritable()):
                raise self._with_culprit(error) from None
            yield from self._flush()
            return
        for column in empty_structs(batch.schema):
            if column not in self.empty_dicts:
                has_it = functools.partial(self._has_empty_struct, column)
                self.empty_dicts[column] = find_culprit(self._records, self._paths, has_it)
        rows_that_fit = batch.num_rows * _BATCH_BYTES // max(1, batch.nbytes)
        self._batch_rows = max(1, min(rows_that_fit, 4 * self._batch_rows, _MAX_BATCH_ROWS))
        self._records.clear()
        self._paths.clear()
        yield batch

    def _convert(self) -> Any:
        batch = self._build(self._records, self._limit)
        self._widen(batch.schema)
        return batch

    def _build(self, records: Sequence[Record], limit: ColumnLimit | None = None) -> Any:
        batch = _batch_from_dicts(records, self._target, limit or ColumnLimit())
        if self._target is None and self._earlier_schema is not None:
            return restore_types(batch, self._earlier_schema)
        return batch

    def _widen(self, schema: Any) -> None:
        last = self._checked_schema
        if self._is_one_table and self._target is None and not _same_or_none(schema, last):
            self.schema = widen_schema(self.schema, schema)
        self._checked_schema = schema

    def _fault_of(self, records: Sequence[Record], earlier: Any = None) -> UnwritableError | None:
        """Return why these records cannot follow rows of the schema `earlier`, if they cannot."""
        try:
            widen_schema(earlier, self._build(records).schema)
        except UnwritableError as error:
            return error
        return None

    def _has_empty_struct(self, column: str, records: Sequence[Record]) -> bool:
        return not self._fault_of(records) and column in empty_structs(self._build(records).schema)

    def _with_culprit(self, error: UnwritableError) -> UnwritableError:
        if self._target is not None or not self._is_one_table:
            return error
        # The fault of the first records may not be the one that all of them gave.
        faults = [error]

        def are_faulty(records: Sequence[Record]) -> bool:
            fault = self._fault_of(records, self.schema)
            faults.extend(filter(None, [fault]))
            return fault is not None

        if not (culprit := find_culprit(self._records, self._paths, are_faulty)):
            return error
        may_skip = self._fault_of([{culprit.column: culprit.value}]) is not None
        return UnwritableError(culprit.describe(faults[-1], may_skip=may_skip))

    def _drop_unwritable(self) -> bool:
        """Drop the records that fail alone. Where two only disagree, neither is the bad one."""
        faults = dict(self._lone_faults(range(len(self._records))))
        if faults and not self._num_skipped:
            path, fault = self._paths[min(faults)], faults[min(faults)]
            self._first_skipped = f"{path}: {fault}" if path else str(fault)
        for index in sorted(faults, reverse=True):
            del self._records[index], self._paths[index]
        self._num_skipped += len(faults)
        return bool(faults)

    def _lone_faults(self, indices: range) -> Iterator[tuple[int, UnwritableError]]:
        if fault := self._fault_of(self._records[indices.start : indices.stop]):
            if len(indices) == 1:
                yield indices.start, fault
            else:
                yield from self._lone_faults(indices[: len(indices) // 2])
                yield from self._lone_faults(indices[len(indices) // 2 :])


def _same_or_none(one: Any, other: Any) -> bool:
    return one is other if one is None or other is None else one.equals(other, check_metadata=True)


def _as_json(value: Any) -> str | None:
    return None if value is None else encode_json(value).decode()


def _copy_record(item: Any, as_json: Sequence[str]) -> Record:
    """Make a deep copy, since a generator may change a dict or a list and yield it again."""
    if not isinstance(item, dict | Mapping):
        if not dataclasses.is_dataclass(item) or isinstance(item, type):
            raise UnwritableError(f"a table's records must be dicts, not {item!r:.80}")
        item = dataclasses.asdict(item)
    record = dict(item)
    for name in as_json:
        if name in record:
            record[name] = _as_json(record[name])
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


def _batch_from_dicts(records: Sequence[Record], schema: Any, limit: ColumnLimit) -> Any:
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


def _empty_batch_like(sample: Rows, earlier_schema: Any) -> list[Any]:
    """Return an empty batch with the columns of some dropped rows, in a list, or else nothing."""
    try:
        if not is_batch(sample):
            records = [_copy_record(row, ()) for row in itertools.islice(sample, _MAX_BATCH_ROWS)]
            sample = _batch_from_dicts(records, None, ColumnLimit())
            if earlier_schema is not None:
                sample = (
                    restore_types(sample, earlier_schema)
                    if records
                    else empty_batch(earlier_schema)
                )
    except ShardflowError:  # rows that are not written must not cause an error
        return []
    return [sample.slice(0, 0)] if sample.num_columns else []
