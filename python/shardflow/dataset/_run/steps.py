"""Runs the operations that stay within a shard, fused into one pass.

The built-in `map` and `filter` are avoided on purpose. They would mistake a StopIteration from a
user's function for the end of the data, whereas a generator turns it into an error.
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
from shardflow._storage.urls import redact_url
from shardflow.dataset._plan import ops
from shardflow.dataset._run.task import running_task
from shardflow.errors import InputError

# Makes a shard's first chunks from the argument of its task.
Opener = Callable[[Any], Chunks]


@dataclass(frozen=True)
class Program:
    """An opener and the steps after it. Calling it gives one shard's chunks, lazily."""

    opener: Opener
    steps: tuple[ops.Op, ...] = ()

    def __call__(self, argument: Any) -> Chunks:
        chunks = self.opener(argument)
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
            return _per_chunk(chunks, lambda rows: filter_by_expr(rows, expr))
        case ops.FilterOp(predicate) if callable(predicate):
            return (Chunk(filter_by_function(rows, predicate, path), path) for rows, path in chunks)
        case ops.SelectOp(columns):
            return _per_chunk(chunks, lambda rows: select_columns(rows, columns))
        case ops.LoadFileOp():
            return _load(step, chunks)
        case ops.TakePerShardOp(n):
            return _take(n, chunks)
        case ops.MapBatchesOp(fn):
            return _map_batches(fn, chunks)
        case ops.WindowOp(size):
            return _per_shard(chunks, lambda stream: _windows(stream, size))
        case ops.WindowByOp(fn, initial_state):
            return _per_shard(chunks, lambda stream: _windows_by(stream, fn, initial_state))
        case ops.MapShardOp(fn):
            info = running_task().info
            return _per_shard(chunks, lambda stream: fn(stream, info))
    raise TypeError(f"{step!r} is not a step")


def _mapped(fn: ops.Function, stream: Iterable[Any]) -> Iterator[Any]:
    return (fn(item) for item in stream)


def _flattened(fn: ops.Function, stream: Iterable[Any]) -> Iterator[Any]:
    return (new for item in stream for new in fn(item))


def _per_chunk(chunks: Chunks, transform: Callable[[Rows], Rows]) -> Chunks:
    return (Chunk(transform(rows), path) for rows, path in chunks)


def _per_shard(chunks: Chunks, transform: Callable[[Iterator[Any]], Iterable[Any]]) -> Chunks:
    """Transform all of a shard's items as one stream.

    The results keep their source path only as long as every item so far came from the same file.
    """
    paths: set[str | None] = set()

    def noting_paths() -> Chunks:
        for chunk in chunks:
            paths.add(chunk.path)
            yield chunk

    def common_path(_: object) -> str | None:
        return next(iter(paths)) if len(paths) == 1 else None

    for path, group in itertools.groupby(transform(iter_items(noting_paths())), common_path):
        yield Chunk(group, path)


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
            yield Chunk(limited(chunk.rows), chunk.path)


def _load(step: ops.LoadFileOp, chunks: Chunks) -> Chunks:
    """Replace each path by its file's records. Items that are already records pass through."""

    def with_columns(rows: Rows, path: str | None) -> Chunk:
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
            yield with_columns(rows, path)
            continue
        for is_loaded, group in itertools.groupby(
            rows, lambda x: isinstance(x, dict) or is_batch(x)
        ):
            if is_loaded:
                yield with_columns(group, path)
                continue
            for item in group:
                spec = as_spec(item)
                if spec is None:
                    raise InputError(f"a loader needs paths or records, not {item!r:.80}")
                for loaded in step.loader.load(spec):
                    # In batch mode, the batch itself is the item.
                    items = [loaded] if step.loader.whole_groups else loaded
                    yield with_columns(items, redact_url(spec.path))


def _map_batches(fn: ops.Function, chunks: Chunks) -> Chunks:
    import pyarrow as pa

    from shardflow._rows.writers.batching import to_record_batches

    for path, group in itertools.groupby(chunks, lambda chunk: chunk.path):
        for batch in to_record_batches(group):
            if batch.num_rows:
                result = fn(batch)
                if not isinstance(result, pa.RecordBatch | pa.Table):
                    raise InputError(f"map_batches needs a RecordBatch back, not {result!r:.80}")
                for part in [result] if is_batch(result) else result.to_batches():
                    yield Chunk(part, path)
