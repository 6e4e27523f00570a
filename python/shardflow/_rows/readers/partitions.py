"""Adds the columns of a file's partition to its rows, and tests filters against them."""

from collections.abc import Iterator
from typing import Any

from shardflow._layout.partitions import Partition, PartitionColumn
from shardflow._rows.chunks import NativeColumns, Rows, Unparsed, is_batch
from shardflow._rows.expr.nodes import BinaryExpr, ColumnExpr, Expr, IsInExpr, NotExpr
from shardflow._rows.expr.pruning import ColumnStats, as_comparison, may_match
from shardflow._rows.readers.request import ReadRequest
from shardflow.errors import InputError


def may_have_matches(request: ReadRequest) -> bool:
    """Return False if the file's folders show that the filters keep none of its rows."""
    stats = {
        name: ColumnStats(value, value, value is None, value is not None)
        for name, _, value in request.partition
    }
    return all(may_match(expr, stats.get) for expr in request.hints.filters)


def add_partition(chunks: Iterator[Rows], request: ReadRequest) -> Iterator[Rows]:
    """Add the columns last. If a file has a column of the same name, its own values stay."""
    wanted = request.hints.columns
    partition = tuple(each for each in request.partition if wanted is None or each.name in wanted)
    mistakes = dict(pair for expr in request.hints.filters for pair in _mistakes(expr, partition))

    def lacking(names: Any) -> list[PartitionColumn]:
        columns = [column for column in partition if column.name not in names]
        if mistake := next(filter(None, (mistakes.get(each.name) for each in columns)), None):
            raise InputError(f"{request.path}: {mistake}")
        return columns

    def add_to(row: Any) -> Any:
        for name, _, value in partition if isinstance(row, dict) else ():
            row.setdefault(name, value)
        return row

    for rows in chunks:
        if isinstance(rows, Unparsed) and not mistakes:
            rows = rows.then(add_to)
        elif isinstance(rows, NativeColumns):
            added = {each.name: [each.value] * rows.num_rows for each in lacking(rows.columns)}
            rows = NativeColumns(rows.columns | added, rows.num_rows)
        elif is_batch(rows):
            import pyarrow as pa

            for name, kind, value in lacking(rows.schema.names):
                rows = rows.append_column(name, pa.repeat(pa.scalar(value, kind), rows.num_rows))
        else:
            rows = list(rows)
            records = [row for row in rows if isinstance(row, dict)]
            if records:
                lacking(records[0])
            for name, _, value in partition:
                for record in records:
                    record.setdefault(name, value)
        yield rows


def _mistakes(
    expr: Expr, partition: Partition, *, is_condition: bool = True
) -> Iterator[tuple[str, str]]:
    """Yield each column that is compared with a value of another type, and so matches nothing."""
    compared: list[tuple[str, Any]] = []
    if comparison := as_comparison(expr):
        compared = [(comparison.column, comparison.value)]
    elif isinstance(expr, IsInExpr) and isinstance(expr.operand, ColumnExpr):
        compared = [(expr.operand.name, value) for value in expr.values]
    elif isinstance(expr, ColumnExpr) and is_condition:
        # Any text is true, even `false`.
        compared = [
            (name, True) for name, kind, _ in partition if (name, kind) == (expr.name, "string")
        ]
    elif isinstance(expr, BinaryExpr):
        for side in (expr.left, expr.right):
            yield from _mistakes(side, partition, is_condition=expr.symbol in "&|")
    elif isinstance(expr, NotExpr):
        yield from _mistakes(expr.operand, partition)
    for name, kind, own in partition:
        fitting = (int, float) if kind == "int64" else (str,)
        for value in (value for column, value in compared if column == name and value is not None):
            if type(value) not in fitting:
                what = "integers" if kind == "int64" else "text"
                yield (
                    name,
                    f"its folders make {name!r} {what}, such as {own!r}, "
                    f"but a filter compares it with {value!r}",
                )
