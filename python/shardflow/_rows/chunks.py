"""The forms that rows take between a reader and a writer, and their conversion to dicts."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardflow._native import Spans, TextColumn
from shardflow._rows.errors import NoPythonValueError
from shardflow.errors import FormatError, InputError

# An Arrow batch, or an iterable of any items. The iterable may be lazy, so it must be consumed
# before the next `Rows` of the same shard is asked for.
Rows = Any

# Bounds how many rows of a batch exist as Python objects at one time.
_ROWS_PER_CONVERSION = 1024


class Chunk(NamedTuple):
    """Some consecutive rows of a shard."""

    rows: Rows
    # The file that they came from, if that is still known.
    path: str | None = None
    # For rows that have been Arrow's and are now dicts, the schema that they had.
    earlier_schema: Any = None

    def schema(self) -> Any:
        """Return the Arrow schema that the rows have or last had, or None."""
        return self.rows.schema if is_batch(self.rows) else self.earlier_schema

    def with_rows(self, rows: Rows) -> "Chunk":
        """Return a chunk of rows that are some of this one's, or some of their columns."""
        return Chunk(rows, self.path, self.schema())


Chunks = Iterator[Chunk]


@dataclass(frozen=True)
class NativeColumns:
    """Rows from the native Parquet reader, held column by column without Arrow.

    Most steps see only an iterable of dicts. Filters, `select` and the JSON Lines writer work on
    the columns, so text that no other step looks at never becomes a Python string.
    """

    columns: dict[str, list[Any] | TextColumn]
    num_rows: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        names = list(self.columns)
        return (dict(zip(names, row, strict=True)) for row in self.iter_tuples(names))

    def iter_tuples(self, names: list[str]) -> Iterator[tuple[Any, ...]]:
        """Yield each row's values in the named columns."""
        columns = [self.columns[name] for name in names]
        return zip(*columns, strict=True) if columns else itertools.repeat((), self.num_rows)

    def select(self, names: Sequence[str]) -> "NativeColumns":
        columns = {name: self.columns[name] for name in names if name in self.columns}
        return NativeColumns(columns, self.num_rows)

    def filter(self, mask: bytes) -> "NativeColumns":
        """Keep the rows whose byte in the mask is 1, and drop those whose byte is 0."""

        def keep(column: list[Any] | TextColumn) -> list[Any] | TextColumn:
            if isinstance(column, list):
                return list(itertools.compress(column, mask))
            return column.compress(mask)

        columns = {name: keep(column) for name, column in self.columns.items()}
        return NativeColumns(columns, mask.count(1))


@dataclass(slots=True)
class Unparsed:
    """Records that become rows only as they are iterated. Until then they take far less memory."""

    records: list[Any] | Spans
    parse: Callable[[Any], Any]
    # A faster function that gives what `parse` does, or else raises.
    quick: Callable[[Any], Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return map(self.parse, self.records)

    def then(self, change: Callable[[Any], Any]) -> "Unparsed":
        parse = self.parse
        return Unparsed(self.records, lambda record: change(parse(record)))


@dataclass(frozen=True)
class FilteredRows:
    """The rows that a filter kept, with a sample of those that it was given.

    If no row was kept, a table writer takes its columns from the sample.
    """

    kept: Iterable[Any]
    # This may stay empty until `kept` has been consumed.
    sample: Rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self.kept)


def is_batch(value: object) -> bool:
    """Return whether this is a `pyarrow.RecordBatch`, without importing pyarrow."""
    return isinstance(value, getattr(sys.modules.get("pyarrow"), "RecordBatch", ()))


def to_dicts(batch: Any, path: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield the rows of a batch. `path` is the file that it came from, for errors."""
    from shardflow._rows.values.arrow import array_to_list
    from shardflow._rows.values.arrow_types import duplicate_name_message

    names = batch.schema.names
    if len(set(names)) < len(names):
        raise InputError(duplicate_name_message(names))
    for start in range(0, batch.num_rows, _ROWS_PER_CONVERSION):
        count = min(_ROWS_PER_CONVERSION, batch.num_rows - start)
        try:
            columns = list(map(array_to_list, batch.slice(start, count).columns, names))
        except NoPythonValueError as error:
            raise FormatError(f"{path}: {error}") if path else error from None
        for row in zip(*columns, strict=True) if columns else itertools.repeat((), count):
            yield dict(zip(names, row, strict=True))


def to_items(rows: Rows, path: str | None = None) -> Iterable[Any]:
    """Return the rows as an iterable of Python objects."""
    return to_dicts(rows, path) if is_batch(rows) else rows


def iter_items(chunks: Iterable[Chunk]) -> Iterator[Any]:
    for chunk in chunks:
        yield from to_items(chunk.rows, chunk.path)


def compact_batch(batch: Any) -> Any:
    """Copy a small slice out of its parent, all of whose rows would otherwise be pickled too."""
    import pyarrow as pa

    is_small_slice = batch.get_total_buffer_size() > 2 * batch.nbytes
    return pa.concat_batches([batch, batch.slice(0, 0)]) if is_small_slice else batch
