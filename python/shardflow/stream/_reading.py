"""Reads the rows that a schedule selects from the shards, and shuffles them in windows."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardflow._rows.chunks import to_items
from shardflow._rows.operations import select_columns
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import ReadHints, ReadRequest
from shardflow.stream._schedule import Selection, ShardRows
from shardflow.stream._shards import StreamShards

# Rows are converted and shuffled in chunks of this many, which bounds the pause between two rows.
_CHUNK_ROWS = 256
# Up to this many unwanted rows are decoded and discarded, instead of opening the file again and
# skipping to the next wanted row. It is an estimate of where the two cost the same.
_MAX_GAP_ROWS = 4096


def read_rows(
    shards: StreamShards, parts: Iterable[ShardRows], columns: tuple[str, ...] | None
) -> Iterator[list[Any]]:
    """Yield the rows of each part in order, in chunks."""
    hints = ReadHints(columns=None if columns is None else frozenset(columns), needs_arrow=False)
    for shard, wanted in _coalesce_reads(parts):
        path, rows = shards.locate(shard)
        request = ReadRequest(
            path=path,
            start=wanted[0][0],
            stop=wanted[-1][-1] + 1,
            hints=hints,
            options=shards.options,
            partition=shards.partition(shard),
            expected_rows=rows,
        )
        # Stay one chunk behind, so that the checks at the file's end run before its last rows are
        # yielded. The consumer may never ask for more.
        previous: list[Any] = []
        for chunk in _read_selected(request, wanted, columns):
            if previous:
                yield previous
            previous = chunk
        yield previous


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


def _read_selected(
    request: ReadRequest, wanted: list[Selection], columns: tuple[str, ...] | None
) -> Iterator[list[Any]]:
    """Read the request's range of rows, and yield only the wanted ones."""
    next_row, index = request.start, 0
    for chunk in _decode(request, columns):
        end = next_row + len(chunk)
        while index < len(wanted) and wanted[index][0] < end:
            rows = wanted[index]
            selected = rows[bisect.bisect_left(rows, next_row) : bisect.bisect_left(rows, end)]
            if selected:
                yield (
                    chunk
                    if len(selected) == len(chunk)
                    else [chunk[n - next_row] for n in selected]
                )
            if rows[-1] >= end:
                break
            index += 1
        next_row = end
    if next_row != request.stop:
        raise request.fault(f"row {next_row:,} is not where the manifest has it; index it again")


def _decode(request: ReadRequest, columns: tuple[str, ...] | None) -> Iterator[list[Any]]:
    """Yield the request's rows as lists of Python objects."""
    for rows in read_chunks(request):
        if columns is None and isinstance(rows, list):
            yield rows
            continue
        if isinstance(rows, list) and (
            non_objects := [row for row in rows if not isinstance(row, dict)]
        ):
            raise request.fault(
                f"columns needs records that are objects, not {non_objects[0]!r:.80}"
            )
        rest = iter(
            to_items(rows if columns is None else select_columns(rows, columns), request.path)
        )
        while chunk := list(itertools.islice(rest, _CHUNK_ROWS)):
            yield chunk
