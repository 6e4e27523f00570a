"""Reads a lane's rows, and shuffles them."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardflow._rows.chunks import to_items
from shardflow._rows.operations import select_columns
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import ReadHints, ReadRequest
from shardflow.stream._schedule import Run, Selection
from shardflow.stream._shards import Shards

_AT_ONCE = 256
# Decoding this many rows in vain costs less than finding a place in the file again.
_WIDEST_GAP = 4096


def read_runs(
    shards: Shards, runs: Iterable[Run], columns: tuple[str, ...] | None
) -> Iterator[list[Any]]:
    hints = ReadHints(columns=None if columns is None else frozenset(columns), needs_arrow=False)
    for shard, wanted in _visits(runs):
        path, rows = shards.checked(shard)
        request = ReadRequest(
            path=path,
            start=wanted[0][0],
            stop=wanted[-1][-1] + 1,
            hints=hints,
            header=shards.has_headers,
            expected_rows=rows,
        )
        # The last rows wait for the checks at the file's end, as nobody may ask for more.
        held: list[Any] = []
        for chunk in _picked(request, wanted, columns):
            if held:
                yield held
            held = chunk
        yield held


def shuffled(source: Iterator[Any], orders: Iterator[Sequence[int]]) -> Iterator[Iterable[Any]]:
    """The next window fills as this one empties, so that neither memory nor a pause doubles."""
    held: list[Any] = []
    order: Sequence[int] = ()
    for following in itertools.chain(orders, [()]):
        coming: list[Any] = []
        for start in range(0, len(order), _AT_ONCE):
            places = order[start : start + _AT_ONCE]
            yield [held[place] for place in places]
            for place in places:
                held[place] = None
            coming += itertools.islice(source, min(_AT_ONCE, len(following) - len(coming)))
        coming += itertools.islice(source, len(following) - len(coming))
        held, order = coming, following
    yield source  # the padding


def _visits(runs: Iterable[Run]) -> Iterator[tuple[int, list[Selection]]]:
    """Join the runs that one pass over a file can serve."""
    for shard, of_shard in itertools.groupby(runs, lambda run: run.shard):
        wanted: list[Selection] = []
        for _, rows in of_shard:
            if wanted and not 0 < rows[0] - wanted[-1][-1] <= _WIDEST_GAP:
                yield shard, wanted
                wanted = []
            wanted.append(rows)
        yield shard, wanted


def _picked(
    request: ReadRequest, wanted: list[Selection], columns: tuple[str, ...] | None
) -> Iterator[list[Any]]:
    position, index = request.start, 0
    for chunk in _decoded(request, columns):
        end = position + len(chunk)
        while index < len(wanted) and wanted[index][0] < end:
            rows = wanted[index]
            here = rows[bisect.bisect_left(rows, position) : bisect.bisect_left(rows, end)]
            if here:
                yield chunk if len(here) == len(chunk) else [chunk[n - position] for n in here]
            if rows[-1] >= end:
                break
            index += 1
        position = end
    if position != request.stop:
        raise request.fault(f"row {position:,} is not where the manifest has it; index it again")


def _decoded(request: ReadRequest, columns: tuple[str, ...] | None) -> Iterator[list[Any]]:
    for rows in read_chunks(request):
        if columns is None and isinstance(rows, list):
            yield rows
            continue
        if isinstance(rows, list) and (odd := [row for row in rows if not isinstance(row, dict)]):
            raise request.fault(f"columns needs records that are objects, not {odd[0]!r:.80}")
        rest = iter(
            to_items(rows if columns is None else select_columns(rows, columns), request.path)
        )
        while chunk := list(itertools.islice(rest, _AT_ONCE)):
            yield chunk
