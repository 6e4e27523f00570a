"""Runs the operations that stay within a shard, fused into one pass.

Generator expressions stand where `map` and `filter` might, as those would take a StopIteration
from a user's function for the end of the data.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, Rows, is_batch, iter_items, to_items
from shardflow._rows.expr.nodes import Expr
from shardflow._rows.operations import (
    add_path_column,
    filter_by_expr,
    filter_by_function,
    select_columns,
)
from shardflow._rows.readers.loader import as_spec
from shardflow._rows.task import current_task
from shardflow._storage.urls import redact_url
from shardflow.dataset._plan import ops
from shardflow.errors import InputError

# Makes a shard's first chunks from the argument of its task.
Head = Callable[[Any], Chunks]


@dataclass(frozen=True)
class Program:
    """The same for all the shards of a stage."""

    head: Head
    steps: tuple[ops.Op, ...]

    def __call__(self, argument: Any) -> Chunks:
        chunks = self.head(argument)
        for step in self.steps:
            chunks = _apply(step, chunks)
        return chunks


def _apply(step: ops.Op, chunks: Chunks) -> Chunks:
    match step:
        case ops.MapOp(fn):
            return (Chunk(_mapped(fn, to_items(*chunk)), chunk.path) for chunk in chunks)
        case ops.FlatMapOp(fn):
            return (Chunk(_flattened(fn, to_items(*chunk)), chunk.path) for chunk in chunks)
        case ops.FilterOp(Expr() as expr):
            return _each(chunks, lambda rows: filter_by_expr(rows, expr))
        case ops.FilterOp(keeps) if callable(keeps):
            return (Chunk(filter_by_function(rows, keeps, path), path) for rows, path in chunks)
        case ops.SelectOp(columns):
            return _each(chunks, lambda rows: select_columns(rows, columns))
        case ops.LoadFileOp():
            return _load(step, chunks)
        case ops.TakePerShardOp(n):
            return _take(n, chunks)
        case ops.MapBatchesOp(fn):
            return _map_batches(fn, chunks)
        case ops.WindowOp(size):
            return _across(chunks, lambda stream: windows(stream, size))
        case ops.WindowByOp(fn, initial_state):
            return _across(chunks, lambda stream: _windows_by(stream, fn, initial_state))
        case ops.MapShardOp(fn):
            task = current_task()
            assert task
            return _across(chunks, lambda stream: fn(stream, task.info))
    raise TypeError(f"{step!r} is not a step")


def _mapped(fn: ops.Function, stream: Iterable[Any]) -> Iterator[Any]:
    return (fn(item) for item in stream)


def _flattened(fn: ops.Function, stream: Iterable[Any]) -> Iterator[Any]:
    return (new for item in stream for new in fn(item))


def _each(chunks: Chunks, change: Callable[[Rows], Rows]) -> Chunks:
    return (Chunk(change(rows), path) for rows, path in chunks)


def _across(chunks: Chunks, change: Callable[[Iterator[Any]], Iterable[Any]]) -> Chunks:
    """Change the shard as a whole. Its items keep their path while all have had the same."""
    paths: set[str | None] = set()

    def watched() -> Chunks:
        for chunk in chunks:
            paths.add(chunk.path)
            yield chunk

    def sole_path(_: object) -> str | None:
        return next(iter(paths)) if len(paths) == 1 else None

    for path, run in itertools.groupby(change(iter_items(watched())), sole_path):
        yield Chunk(run, path)


def windows(stream: Iterable[Any], size: int) -> Iterator[list[Any]]:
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


def _take(left: int, chunks: Chunks) -> Chunks:
    def limited(rows: Iterable[Any]) -> Iterator[Any]:
        nonlocal left
        for item in itertools.islice(rows, left):
            left -= 1
            yield item

    while left and (chunk := next(chunks, None)):
        if is_batch(chunk.rows):
            batch = chunk.rows.slice(0, min(left, chunk.rows.num_rows))
            left -= batch.num_rows
            yield Chunk(batch, chunk.path)
        else:
            yield Chunk(limited(chunk.rows), chunk.path)


def _load(step: ops.LoadFileOp, chunks: Chunks) -> Chunks:
    def shaped(rows: Rows, path: str | None) -> Chunk:
        if step.columns is not None:
            rows = select_columns(rows, step.columns)
        if step.path_column is not None:
            if path is None:
                raise InputError(
                    "these records no longer have one source file; "
                    "ask for include_file_paths where they are loaded"
                )
            rows = add_path_column(rows, step.path_column, path)
        return Chunk(rows, path)

    for rows, path in chunks:
        if is_batch(rows):
            yield shaped(rows, path)
            continue
        for is_loaded, run in itertools.groupby(rows, lambda x: isinstance(x, dict) or is_batch(x)):
            if is_loaded:
                yield shaped(run, path)
                continue
            for item in run:
                spec = as_spec(item)
                if spec is None:
                    raise InputError(f"a loader needs paths or records, not {item!r:.80}")
                for loaded in step.loader.load(spec):
                    yield shaped(
                        [loaded] if step.loader.whole_groups else loaded, redact_url(spec.path)
                    )


def _map_batches(fn: ops.Function, chunks: Chunks) -> Chunks:
    import pyarrow as pa

    from shardflow._rows.writers.batching import to_record_batches

    for path, run in itertools.groupby(chunks, lambda chunk: chunk.path):
        for batch in to_record_batches(run):
            if batch.num_rows:
                result = fn(batch)
                if not isinstance(result, pa.RecordBatch | pa.Table):
                    raise InputError(f"map_batches needs a RecordBatch back, not {result!r:.80}")
                for part in [result] if is_batch(result) else result.to_batches():
                    yield Chunk(part, path)
