"""An epoch in the order by shards, and one reader's iteration over it."""

import collections
import functools
import heapq
import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from shardflow._storage.options import iterate_with_scopes
from shardflow.stream._by_shards.reading import read_rows, shuffle_windows
from shardflow.stream._by_shards.schedule import Schedule, Segment
from shardflow.stream._by_shards.state import (
    STATE_VERSION,
    ResumePoint,
    SegmentProgress,
    StreamState,
)
from shardflow.stream._prefetch import prefetch
from shardflow.stream._shards import StreamShards
from shardflow.stream.iteration import Iteration, ReaderId, RoundSettings, to_plain


class ShardOrder:
    """A manifest and a seed, which make an iteration for any reader."""

    def __init__(self, shards: StreamShards, seed: int) -> None:
        self.shards, self.seed = shards, seed
        # Making a schedule plans a whole epoch, so the latest is kept, with its arguments.
        self._cached_schedule: tuple[object, Schedule] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_schedule": None}

    def read_from(
        self, point: ResumePoint, settings: RoundSettings, reader: ReaderId, step_multiple: int = 1
    ) -> "ShardIteration":
        key = (point.epoch, point.rounds, settings)
        if self._cached_schedule is None or self._cached_schedule[0] != key:
            self._cached_schedule = (key, Schedule(self.shards, self.seed, *key))
        schedule, cursors = self._cached_schedule[1], []
        for index, yielded in point.progress:
            segment = schedule.segment(reader.rank, index, point.segment_count, step_multiple)
            cursors.append(_SegmentCursor(index, segment, segment.check_yielded(yielded)))
        return ShardIteration(self, settings, reader, point, schedule, cursors)


@dataclass(slots=True)
class _SegmentCursor:
    index: int
    segment: Segment
    # This counts the rows that the consumer has been given, and none that were only prefetched.
    yielded: int

    @property
    def rows_left(self) -> int:
        return self.segment.length - self.yielded


@dataclass
class ShardIteration(Iteration):
    """One reader's iteration, from `origin` to the end of that epoch."""

    source: ShardOrder
    settings: RoundSettings
    reader: ReaderId
    origin: ResumePoint
    schedule: Schedule
    cursors: list[_SegmentCursor]

    @property
    def steps_left(self) -> int:
        return sum(-(-cursor.rows_left // self.settings.rows_per_step) for cursor in self.cursors)

    @property
    def surplus(self) -> int:
        return self.schedule.surplus

    def afresh(self) -> "ShardIteration":
        return self.source.read_from(self.origin, self.settings, self.reader)

    def state_dict(self) -> dict[str, Any]:
        progress = tuple(SegmentProgress(cursor.index, cursor.yielded) for cursor in self.cursors)
        origin, shards = self.origin, self.source.shards
        state = StreamState(
            STATE_VERSION,
            shards.fingerprint,
            shards.total_rows,
            self.source.seed,
            self.settings,
            self.reader,
            ResumePoint(origin.epoch, origin.rounds, origin.segment_count, progress),
            finished=not self.steps_left,
        )
        return to_plain(state)

    def steps(self) -> Iterator[Any]:
        settings, shards = self.settings, self.source.shards
        if shards.total_rows == self.surplus:
            settings.require_a_step(shards.total_rows)
        shards.check_empty(self.reader, settings.world_size)
        cursors = [cursor for cursor in self.cursors if cursor.rows_left]
        # With no steps left, a loop that takes `len(stream)` steps would never ask for one.
        self.has_begun = not cursors
        return self._segment_steps(cursors[0]) if len(cursors) == 1 else self._interleave(cursors)

    def _interleave(self, cursors: list[_SegmentCursor]) -> Iterator[Any]:
        """Take each step from the segment that is furthest behind.

        That is the order in which a DataLoader asks its workers, and it follows from a state alone.
        """
        heap = sorted((c.yielded, c.index, c, self._segment_steps(c)) for c in cursors)
        try:
            while heap:
                _, index, cursor, steps = heap[0]
                yield next(steps)
                if cursor.rows_left:
                    heapq.heapreplace(heap, (cursor.yielded, index, cursor, steps))
                else:
                    heapq.heappop(heap)
        finally:
            for *_, steps in heap:
                steps.close()

    def _segment_steps(self, cursor: _SegmentCursor) -> Generator[Any, None, None]:
        self.require_current()
        self.has_begun = True
        segment, size, source = cursor.segment, self.settings.rows_per_step, self.source
        wanted = self.schedule.rows_to_read(segment, cursor.yielded)
        read = functools.partial(read_rows, source.shards, wanted)
        chunks = prefetch(iterate_with_scopes(source.shards.scopes, read), min_rows=2 * size)
        try:
            rows: Iterator[Any] = itertools.chain.from_iterable(chunks)
            if segment.window > 1:
                shuffled = shuffle_windows(rows, segment.permutations(cursor.yielded))
                rows = itertools.chain.from_iterable(shuffled)
            steps = rows if self.settings.batch_size is None else _batch(rows, size)
            for step in itertools.islice(steps, (cursor.rows_left - 1) // size):
                cursor.yielded += size
                yield step
                if self.is_stale:
                    self.require_current()
            last = next(steps)
            # A shard's row count is checked at its end, so read the dropped rows before finishing.
            collections.deque(rows, 0)
            cursor.yielded = segment.length
            yield last
        finally:
            chunks.close()


def _batch(rows: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(rows, size)):
        yield batch
