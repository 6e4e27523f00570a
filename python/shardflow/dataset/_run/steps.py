"""Runs the operations that stay within a shard, fused into one pass.

The built-in `map` and `filter` are avoided on purpose. They would mistake a StopIteration from a
user's function for the end of the data, whereas a generator turns it into an error.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, is_batch
from shardflow._rows.column_types import select_fields, transform_chunk, transform_shard
from shardflow._rows.expr.nodes import Expr
from shardflow._rows.operations import (
    add_path_column,
    fill_columns,
    filter_by_expr,
    filter_by_function,
    select_columns,
)
from shardflow._rows.readers.loader import Loader, as_spec
from shardflow._rows.writers.options import TableOptions
from shardflow._storage.urls import redact_url
from shardflow.dataset._plan import ops
from shardflow.dataset._run.column_watch import watch_columns
from shardflow.dataset._run.task import ShardInfo, running_task
from shardflow.errors import InputError

# Makes a shard's first chunks from the argument of its task.
Opener = Callable[[Any], Chunks]


@dataclass(frozen=True)
class Program:
    """An opener and the steps after it. Calling it gives one shard's chunks, lazily."""

    opener: Opener
    steps: tuple[ops.Op, ...] = ()

    def __call__(self, argument: Any, info: ShardInfo | None = None) -> Chunks:
        """`info` is needed only for a shard that has another number than its task."""
        chunks = self.opener(argument)
        for step in self.steps:
            chunks = _apply(step, chunks, info or running_task().info)
        return chunks


def _apply(step: ops.Op, chunks: Chunks, info: ShardInfo) -> Chunks:
    match step:
        case ops.MapOp(fn) | ops.FlatMapOp(fn):
            each = functools.partial(_mapped if isinstance(step, ops.MapOp) else _flattened, fn)
            return (new for chunk in chunks for new in transform_chunk(chunk, each))
        case ops.FilterOp(Expr() as expr):
            return (chunk.with_rows(filter_by_expr(chunk.rows, expr)) for chunk in chunks)
        case ops.FilterOp(predicate) if callable(predicate):
            return (c.with_rows(filter_by_function(c.rows, predicate, c.path)) for c in chunks)
        case ops.SelectOp(columns):
            return (_selected(chunk, columns) for chunk in chunks)
        case ops.FillColumnsOp(columns):
            return (chunk.with_rows(fill_columns(chunk.rows, columns)) for chunk in chunks)
        case ops.LoadFileOp():
            return _load(step, chunks)
        case ops.TakePerShardOp(n):
            return _take(n, chunks)
        case ops.MapBatchesOp(fn):
            return _map_batches(fn, chunks)
        case ops.WindowOp(size):
            return transform_shard(chunks, lambda stream: _windows(stream, size))
        case ops.WindowByOp(fn, initial_state):
            return transform_shard(chunks, lambda stream: _windows_by(stream, fn, initial_state))
        case ops.MapShardOp(fn):
            return transform_shard(chunks, lambda stream: fn(stream, info))
        case ops.WatchColumnsOp():
            return watch_columns(step, chunks, running_task().sightings)
    raise TypeError(f"{step!r} is not a step")


def _mapped(fn: ops.Function, stream: Iterable[Any]) -> Iterator[Any]:
    return (fn(item) for item in stream)


def _flattened(fn: ops.Function, stream: Iterable[Any]) -> Iterator[Any]:
    return (new for item in stream for new in fn(item))


def _selected(chunk: Chunk, columns: Sequence[str]) -> Chunk:
    schema = select_fields(chunk.earlier_schema, columns)
    return Chunk(select_columns(chunk.rows, columns), chunk.path, schema)


def _windows(stream: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(stream)
    while window := list(itertools.islice(rest, size)):
        yield window


def _windows_by(stream: Iterator[Any], fn: ops.Function, initial: Any) -> Iterator[list[Any]]:
    window: list[Any] = []
    state = copy.deepcopy(initial)
    for item in stream:
        keep_going, state = fn(state, item)
        if window and not keep_going:
            yield window
            window, (_, state) = [], fn(copy.deepcopy(initial), item)
        window.append(item)
    if window:
        yield window


def _take(remaining: int, chunks: Chunks) -> Chunks:
    """Yield the first items. Stop before the next chunk, as asking for it may open a file."""

    def limited(rows: Iterable[Any]) -> Iterator[Any]:
        nonlocal remaining
        for item in itertools.islice(rows, remaining):
            remaining -= 1
            yield item

    while remaining and (chunk := next(chunks, None)):
        if is_batch(chunk.rows):
            batch = chunk.rows.slice(0, min(remaining, chunk.rows.num_rows))
            remaining -= batch.num_rows
            yield Chunk(batch, chunk.path)
        else:
            yield chunk.with_rows(limited(chunk.rows))


def _load(step: ops.LoadFileOp, chunks: Chunks) -> Chunks:
    """Replace each path by its file's records. Items that are already records pass through."""

    def with_columns(chunk: Chunk) -> Chunk:
        if step.columns is not None:
            chunk = _selected(chunk, step.columns)
        if step.path_column is not None:
            if chunk.path is None:
                raise InputError(
                    "these records no longer have one source file; "
                    "ask for include_file_paths where they are loaded"
                )
            chunk = chunk.with_rows(add_path_column(chunk.rows, step.path_column, chunk.path))
        return chunk

    for chunk in chunks:
        if is_batch(chunk.rows):
            yield with_columns(chunk)
            continue
        for is_loaded, group in itertools.groupby(
            chunk.rows, lambda x: isinstance(x, dict) or is_batch(x)
        ):
            if is_loaded:
                yield with_columns(chunk.with_rows(group))
            else:
                yield from (with_columns(c) for item in group for c in _read(step.loader, item))


def _read(loader: Loader, item: Any) -> Chunks:
    spec = as_spec(item)
    if spec is None:
        raise InputError(f"a loader needs paths or records, not {item!r:.80}")
    for rows in loader.load(spec):
        if loader.whole_groups:  # The batch itself is the item.
            rows = [rows]
        elif loader.hints.needs_arrow and is_batch(rows):
            from shardflow._rows.arrays.features import tag_columns

            rows = tag_columns(rows)
        yield Chunk(rows, redact_url(spec.path))


def _map_batches(fn: ops.Function, chunks: Chunks) -> Chunks:
    import pyarrow as pa

    from shardflow._rows.arrays.features import carry_features
    from shardflow._rows.writers.batching import Batcher

    for path, group in itertools.groupby(chunks, lambda chunk: chunk.path):
        for batch in Batcher(TableOptions(), is_one_table=False).batches(group):
            if batch.num_rows:
                result = fn(batch)
                if not isinstance(result, pa.RecordBatch | pa.Table):
                    raise InputError(f"map_batches needs a RecordBatch back, not {result!r:.80}")
                result = carry_features(batch, result)
                for part in [result] if is_batch(result) else result.to_batches():
                    yield Chunk(part, path)
