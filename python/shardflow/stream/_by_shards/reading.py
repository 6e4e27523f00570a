"""Reads the rows that a schedule selects from the shards, and shuffles them in windows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shardflow._rows.readers.request import LONG_READ_BYTES
from shardflow.stream._access import ShardAccess
from shardflow.stream._by_shards.schedule import Selection, ShardRows
from shardflow.stream._shards import StreamShards

# Rows are converted and shuffled in chunks of this many, which bounds the pause between two rows.
_CHUNK_ROWS = 256
_READ_BYTES = 512 << 10
# Up to this many unwanted rows are decoded and discarded, instead of opening the file again and
# skipping to the next wanted row. It is an estimate of where the two cost the same.
_MAX_GAP_ROWS = 4096


def read_rows(shards: StreamShards, parts: Iterable[ShardRows]) -> Iterator[list[Any]]:
    """Yield the rows of each part in order, in chunks."""
    for shard, wanted in _coalesce_reads(parts):
        yield from _read_selected(shards.access(shard), wanted)


def shuffle_windows(
    rows: Iterator[Any], permutations: Iterator[Sequence[int]]
) -> Iterator[Iterable[Any]]:
    """Reorder one window of rows by each permutation, and yield the result in chunks.

    The next window fills as this one empties. So only about one window is in memory, and there is
    no long pause between two.
    """
    window: list[Any] = []
    order: Sequence[int] = ()
    for next_order in itertools.chain(permutations, [()]):
        next_window: list[Any] = []
        for start in range(0, len(order), _CHUNK_ROWS):
            indices = order[start : start + _CHUNK_ROWS]
            yield [window[index] for index in indices]
            for index in indices:
                window[index] = None
            next_window += itertools.islice(
                rows, min(_CHUNK_ROWS, len(next_order) - len(next_window))
            )
        next_window += itertools.islice(rows, len(next_order) - len(next_window))
        window, order = next_window, next_order
    yield rows  # What is left is padding, which is not shuffled.


def _coalesce_reads(parts: Iterable[ShardRows]) -> Iterator[tuple[int, list[Selection]]]:
    """Group the parts that one forward read can serve. Yield each read's shard and rows."""
    for shard, of_shard in itertools.groupby(parts, lambda part: part.shard):
        wanted: list[Selection] = []
        for _, rows in of_shard:
            if wanted and not 0 < rows[0] - wanted[-1][-1] <= _MAX_GAP_ROWS:
                yield shard, wanted
                wanted = []
            wanted.append(rows)
        yield shard, wanted


def _read_selected(access: ShardAccess, wanted: list[Selection]) -> Iterator[list[Any]]:
    cursor, until = access.cursor(_READ_BYTES, LONG_READ_BYTES), wanted[-1][-1] + 1
    step = max(1, min(_CHUNK_ROWS, _READ_BYTES * access.rows // max(1, access.decoded_bytes())))
    for rows in wanted:
        for start in range(0, len(rows), step):
            numbers = rows[start : start + step]
            records = cursor.read(numbers[0], numbers[-1] + 1, until)
            if len(numbers) < len(records.items):
                records = records.take(np.array(numbers) - numbers[0])
            yield list(records.rows())
