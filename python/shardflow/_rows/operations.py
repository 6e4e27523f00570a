"""Filters rows, and selects or adds columns, in whichever form the rows have.

A batch stays a batch. The items of an iterable are usually dicts, but may be batches too.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from shardflow._rows.chunks import FilteredRows, NativeColumns, Rows, is_batch, to_items
from shardflow._rows.expr.nodes import Expr, referenced_columns
from shardflow.errors import InputError


def filter_by_expr(rows: Rows, expr: Expr) -> Rows:
    if isinstance(rows, NativeColumns):
        return _filter_native_columns(rows, expr)
    if is_batch(rows) and rows.num_columns:
        from shardflow._rows.expr.arrow import filter_batch

        return filter_batch(rows, expr)

    def keep(last_row: list[Any]) -> Iterator[Any]:
        evaluate, row = expr.evaluate, None
        for row in to_items(rows):
            if type(row) is not dict and is_batch(row):
                yield filter_by_expr(row, expr) if row.num_columns else row
            elif evaluate(row):
                yield row
        last_row.append(row)

    return _with_sample(rows, keep)


def filter_by_function(
    rows: Rows, predicate: Callable[[Any], Any], path: str | None = None
) -> Rows:
    """Keep the rows that `predicate` accepts. `path` is the file they came from, for errors."""

    def keep(last_row: list[Any]) -> Iterator[Any]:
        row = None
        for row in to_items(rows, path):
            if predicate(row):
                yield row
        last_row.append(row)

    return _with_sample(rows, keep)


def _filter_native_columns(rows: NativeColumns, expr: Expr) -> NativeColumns:
    names = sorted(referenced_columns(expr) & rows.columns.keys())

    # Filters often test a column with few distinct values, such as a language. The cache cannot
    # confuse 1, 1.0 and True, because a column has one type.
    @functools.cache
    def matches(values: tuple[Any, ...]) -> bool:
        return bool(expr.evaluate(dict(zip(names, values, strict=True))))

    return rows.filter(bytes(map(matches, rows.iter_tuples(names))))


def _with_sample(rows: Rows, keep: Callable[[list[Any]], Iterator[Any]]) -> FilteredRows:
    """Pair the rows that `keep` yields with a sample of `rows`.

    An iterator can be read only once, so its sample is the last row, which `keep` appends to the
    list that it is given.
    """
    last_row: list[Any] = []
    if isinstance(rows, FilteredRows):
        sample = rows.sample
    elif isinstance(rows, Iterator):
        sample = last_row
    elif is_batch(rows) and rows.num_rows:
        # The kept rows become dicts, so the sample does too, and both are given the same types.
        sample = to_items(rows)
    else:
        sample = rows
    return FilteredRows(keep(last_row), sample)


def select_columns(rows: Rows, columns: Sequence[str]) -> Rows:
    """Keep these columns, in this order. One that the rows lack is left out."""
    if isinstance(rows, NativeColumns):
        return rows.select(columns)
    if isinstance(rows, FilteredRows):
        return FilteredRows(
            select_columns(rows.kept, columns), select_columns(rows.sample, columns)
        )
    if is_batch(rows):
        present = set(rows.schema.names)
        return rows.select([name for name in columns if name in present])
    return (
        {name: row[name] for name in columns if name in row}
        if isinstance(row, dict)
        else select_columns(_require_batch(row, "select"), columns)
        for row in rows
    )


def fill_columns(rows: Rows, columns: Sequence[str]) -> Rows:
    """Give records exactly these columns, in this order. One that they lack is null."""
    if not is_batch(rows):
        return ({name: row.get(name) for name in columns} for row in rows)
    import pyarrow as pa

    for name in sorted(set(columns).difference(rows.schema.names)):
        rows = rows.append_column(name, pa.nulls(rows.num_rows))
    return rows.select(columns)


def add_path_column(rows: Rows, column: str, path: str) -> Rows:
    """Add a column that holds `path` in every row."""

    def require_unused(names: Iterable[str]) -> None:
        if column in names:
            raise InputError(f"{path}: it has a column {column!r}; pick another file_path_column")

    def add_to_item(row: Any) -> Any:
        if not isinstance(row, dict):
            return add_path_column(_require_batch(row, "include_file_paths"), column, path)
        require_unused(row)
        return {**row, column: path}

    if isinstance(rows, FilteredRows):
        return FilteredRows(
            add_path_column(rows.kept, column, path), add_path_column(rows.sample, column, path)
        )
    if not is_batch(rows):
        return (add_to_item(row) for row in rows)
    import pyarrow as pa

    require_unused(rows.schema.names)
    return rows.append_column(column, pa.repeat(path, rows.num_rows))


def _require_batch(item: object, step: str) -> object:
    if not is_batch(item):
        raise InputError(f"{step} needs records that are dicts, not {item!r:.80}")
    return item
