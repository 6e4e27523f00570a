"""The ends of tasks whose values go to the driver."""

from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, is_batch, iter_items
from shardflow.dataset._plan.ops import Function


def collect(chunks: Chunks, _: None) -> list[Any]:
    return list(iter_items(chunks))


def count(chunks: Chunks, _: None) -> int:
    return sum(rows.num_rows if is_batch(rows) else sum(1 for _ in rows) for rows, _ in chunks)


def reduced(reducer: Function, chunks: Chunks, _: None) -> Any:
    return reducer(iter_items(chunks))


def combined(reducer: Function, values: list[Any]) -> Chunks:
    yield Chunk([reducer(iter(values))])
