"""A shard's data on its way through the steps: Arrow batches, or any Python items."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shardflow.dataset._columns import Columns
from shardflow.dataset.expr import Expr
from shardflow.errors import InputError

# A RecordBatch, or an iterable of items, which must be used up before the next is asked for.
Rows = Any

_DICTS_AT_ONCE = 1024


class Chunk(NamedTuple):
    rows: Rows
    # The file that they came from, if that is still known.
    path: str | None = None


Chunks = Iterator[Chunk]


def is_batch(value: object) -> bool:
    # Jobs with no Arrow data do not pay for importing it.
    return isinstance(value, getattr(sys.modules.get("pyarrow"), "RecordBatch", ()))


def to_dicts(batch: Any) -> Iterator[dict[str, Any]]:
    for start in range(0, batch.num_rows, _DICTS_AT_ONCE):
        part = batch.slice(start, min(_DICTS_AT_ONCE, batch.num_rows - start))
        yield from part.to_pylist() if part.num_columns else ({} for _ in range(part.num_rows))


def compacted(batch: Any) -> Any:
    """A slice would be pickled with all the rows of its parent."""
    import pyarrow as pa

    is_part = batch.get_total_buffer_size() > 2 * batch.nbytes
    return pa.concat_batches([batch, batch.slice(0, 0)]) if is_part else batch


def items(rows: Rows) -> Iterable[Any]:
    return to_dicts(rows) if is_batch(rows) else rows


def all_items(chunks: Iterable[Chunk]) -> Iterator[Any]:
    for chunk in chunks:
        yield from items(chunk.rows)


def filtered(rows: Rows, expr: Expr) -> Rows:
    if isinstance(rows, Columns):
        return rows.filtered(expr)
    if is_batch(rows) and rows.num_columns:
        from shardflow.dataset._arrow_expr import mask

        return rows.filter(mask(expr, rows))
    return _filtered_items(items(rows), expr)


def _filtered_items(rows: Iterable[Any], expr: Expr) -> Iterator[Any]:
    evaluate = expr.evaluate
    for row in rows:
        if type(row) is not dict and is_batch(row):
            yield filtered(row, expr) if row.num_columns else row
        elif evaluate(row):
            yield row


def selected(rows: Rows, columns: Sequence[str]) -> Rows:
    if isinstance(rows, Columns):
        return rows.selected(columns)
    if is_batch(rows):
        present = set(rows.schema.names)
        return rows.select([name for name in columns if name in present])
    return (
        {name: row[name] for name in columns if name in row}
        if isinstance(row, dict)
        else selected(_require_batch(row, "select"), columns)
        for row in rows
    )


def with_path(rows: Rows, column: str, path: str) -> Rows:
    def require_free(names: Iterable[str]) -> None:
        if column in names:
            raise InputError(f"{path}: it has a column {column!r}; pick another file_path_column")

    def extended(row: Any) -> Any:
        if not isinstance(row, dict):
            return with_path(_require_batch(row, "include_file_paths"), column, path)
        require_free(row)
        return {**row, column: path}

    if not is_batch(rows):
        return (extended(row) for row in rows)
    import pyarrow as pa

    require_free(rows.schema.names)
    return rows.append_column(column, pa.repeat(path, rows.num_rows))


def _require_batch(item: object, step: str) -> object:
    if not is_batch(item):
        raise InputError(f"{step} needs records that are dicts, not {item!r:.80}")
    return item
