"""A shard's data on its way through the steps: Arrow batches, or any Python items."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardflow._rows.columns import Columns
from shardflow._rows.expr.nodes import Expr
from shardflow.errors import FormatError, InputError

# A RecordBatch, or an iterable of items, which must be used up before the next is asked for.
Rows = Any

_DICTS_AT_ONCE = 1024


class Chunk(NamedTuple):
    rows: Rows
    # The file that they came from, if that is still known.
    path: str | None = None


Chunks = Iterator[Chunk]


@dataclass(frozen=True)
class Sifted:
    """What a filter has left. If that is nothing, a writer learns the columns from `like`."""

    kept: Iterable[Any]
    # Rows from before the filter. They may be known only once `kept` is used up.
    like: Rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self.kept)


def is_batch(value: object) -> bool:
    # Jobs with no Arrow data do not pay for importing it.
    return isinstance(value, getattr(sys.modules.get("pyarrow"), "RecordBatch", ()))


def to_dicts(batch: Any, path: str | None = None) -> Iterator[dict[str, Any]]:
    """`path` is for an error to name."""
    from shardflow._rows.values.arrow import NoPythonValue, values_of
    from shardflow._rows.values.arrow_types import clash

    names = batch.schema.names
    if len(set(names)) < len(names):
        raise InputError(clash(names))
    for start in range(0, batch.num_rows, _DICTS_AT_ONCE):
        count = min(_DICTS_AT_ONCE, batch.num_rows - start)
        try:
            columns = list(map(values_of, batch.slice(start, count).columns, names))
        except NoPythonValue as error:
            raise FormatError(f"{path}: {error}") if path else error from None
        yield from Columns(dict(zip(names, columns, strict=True)), count)


def compact_batch(batch: Any) -> Any:
    """A slice would be pickled with all the rows of its parent."""
    import pyarrow as pa

    is_part = batch.get_total_buffer_size() > 2 * batch.nbytes
    return pa.concat_batches([batch, batch.slice(0, 0)]) if is_part else batch


def to_items(rows: Rows, path: str | None = None) -> Iterable[Any]:
    return to_dicts(rows, path) if is_batch(rows) else rows


def iter_items(chunks: Iterable[Chunk]) -> Iterator[Any]:
    for chunk in chunks:
        yield from to_items(chunk.rows, chunk.path)


def filter_by_expr(rows: Rows, expr: Expr) -> Rows:
    if isinstance(rows, Columns):
        return rows.filtered(expr)
    if is_batch(rows) and rows.num_columns:
        from shardflow._rows.expr.arrow import matching

        return matching(expr, rows)
    return _sifted(rows, lambda last: _filtered_items(to_items(rows), expr, last))


def filter_by_function(rows: Rows, keeps: Callable[[Any], Any], path: str | None = None) -> Rows:
    """Filter by a function."""

    def kept(last: list[Any]) -> Iterator[Any]:
        row = None
        for row in to_items(rows, path):
            if keeps(row):
                yield row
        last.append(row)

    return _sifted(rows, kept)


def _filtered_items(rows: Iterable[Any], expr: Expr, last: list[Any]) -> Iterator[Any]:
    evaluate, row = expr.evaluate, None
    for row in rows:
        if type(row) is not dict and is_batch(row):
            yield filter_by_expr(row, expr) if row.num_columns else row
        elif evaluate(row):
            yield row
    last.append(row)


def _sifted(rows: Rows, sift: Callable[[list[Any]], Iterator[Any]]) -> Sifted:
    """Of rows that can be gone through only once, the last must stand for all."""
    last: list[Any] = []
    if isinstance(rows, Sifted):
        return Sifted(sift(last), rows.like)
    if isinstance(rows, Iterator):
        return Sifted(sift(last), last)
    # The types are to be those that the rows that are kept will get.
    return Sifted(sift(last), to_items(rows) if is_batch(rows) and rows.num_rows else rows)


def select_columns(rows: Rows, columns: Sequence[str]) -> Rows:
    if isinstance(rows, Columns):
        return rows.selected(columns)
    if isinstance(rows, Sifted):
        return Sifted(select_columns(rows.kept, columns), select_columns(rows.like, columns))
    if is_batch(rows):
        present = set(rows.schema.names)
        return rows.select([name for name in columns if name in present])
    return (
        {name: row[name] for name in columns if name in row}
        if isinstance(row, dict)
        else select_columns(_require_batch(row, "select"), columns)
        for row in rows
    )


def add_path_column(rows: Rows, column: str, path: str) -> Rows:
    def require_free(names: Iterable[str]) -> None:
        if column in names:
            raise InputError(f"{path}: it has a column {column!r}; pick another file_path_column")

    def extended(row: Any) -> Any:
        if not isinstance(row, dict):
            return add_path_column(_require_batch(row, "include_file_paths"), column, path)
        require_free(row)
        return {**row, column: path}

    if isinstance(rows, Sifted):
        return Sifted(
            add_path_column(rows.kept, column, path), add_path_column(rows.like, column, path)
        )
    if not is_batch(rows):
        return (extended(row) for row in rows)
    import pyarrow as pa

    require_free(rows.schema.names)
    return rows.append_column(column, pa.repeat(path, rows.num_rows))


def _require_batch(item: object, step: str) -> object:
    if not is_batch(item):
        raise InputError(f"{step} needs records that are dicts, not {item!r:.80}")
    return item
