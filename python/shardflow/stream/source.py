"""What `RowStream` and `RowDataset` share: the data with its options, and one iteration over it."""

import collections
import functools
import heapq
import itertools
import operator
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardflow._arguments import column_names, require_choice, require_count
from shardflow._storage.options import StorageOptions, iterate_with_scopes, scope_options
from shardflow._storage.paths import StrPath
from shardflow._text import count_noun
from shardflow.errors import InputError
from shardflow.models import ShardManifest
from shardflow.planner.options import Remainder
from shardflow.stream._prefetch import prefetch
from shardflow.stream._reading import read_rows, shuffle_windows
from shardflow.stream._schedule import Schedule, Segment
from shardflow.stream._shards import StreamShards
from shardflow.stream.state import (
    MAX_COUNT,
    MAX_RANKS,
    STATE_VERSION,
    ReaderId,
    ResumePoint,
    RoundSettings,
    SegmentProgress,
    StreamState,
    find_resume_point,
    parse_states,
)

STALE_ITERATOR_MESSAGE = (
    "the epoch was set or a state was loaded after this iteration had begun; "
    "do that first, and then iterate"
)


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """The keywords that are the same on every rank, unchecked. `RowStream` describes them."""

    seed: int
    batch_size: int | None
    remainder: Remainder
    columns: Iterable[str] | None
    shuffle_buffer: int
    base_dir: StrPath | None
    storage_options: StorageOptions | None


class RowSource:
    """A manifest with its checked options, which makes an `EpochIteration` for any reader."""

    def __init__(self, manifest: ShardManifest | StrPath, options: StreamOptions) -> None:
        require_choice("remainder", options.remainder, Remainder)
        seed, batch_size = options.seed, options.batch_size
        if not hasattr(seed, "__index__"):
            raise TypeError(f"seed must be a whole number, the same on every rank, not {seed!r}")
        if batch_size is not None:
            batch_size = require_count("batch_size", batch_size, most=MAX_COUNT)
        self.seed = operator.index(seed)
        self.columns = None if options.columns is None else column_names(options.columns)
        self._batch_size, self._remainder = batch_size, options.remainder
        self._shuffle_buffer = require_count("shuffle_buffer", options.shuffle_buffer, 0, MAX_COUNT)
        scopes = scope_options(options.storage_options, manifest, options.base_dir)
        self.shards = StreamShards(manifest, options.base_dir, scopes)
        # Making a schedule plans a whole epoch, so the latest is kept, with its arguments.
        self._cached_schedule: tuple[object, Schedule] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_schedule": None}

    def settings_for(self, rank: int, world_size: int) -> RoundSettings:
        """Check a rank and a world size, and return the settings of a round on that many ranks."""
        world_size = require_count("world_size", world_size, most=MAX_RANKS)
        require_count("rank", rank, 0, world_size - 1)
        return RoundSettings(world_size, self._batch_size, self._remainder, self._shuffle_buffer)

    def check_states(self, given: object) -> list[StreamState]:
        """Parse one state or a list of them, and refuse any of another dataset or seed."""
        states, shards = parse_states(given), self.shards
        for state in states:
            if state.fingerprint == shards.fingerprint and state.total_rows != shards.total_rows:
                raise InputError(
                    f"the state is of the same files, but counted as {state.total_rows:,} rows, "
                    f"not {shards.total_rows:,}; finish the epoch with the manifest and the "
                    "release that began it, or begin it again"
                )
            if state.fingerprint != shards.fingerprint:
                raise InputError(
                    f"the state is of another dataset: {state.total_rows:,} rows with the "
                    f"fingerprint {state.fingerprint!r:.66}, not {shards.total_rows:,} with "
                    f"{shards.fingerprint!r}"
                )
            if state.seed != self.seed:
                raise InputError(f"the state was saved with the seed {state.seed}, not {self.seed}")
        return states

    def start(
        self, epoch: int, settings: RoundSettings, reader: ReaderId, step_multiple: int = 1
    ) -> "EpochIteration":
        return self.read_from(ResumePoint.start(epoch, reader), settings, reader, step_multiple)

    def resume(
        self, states: list[StreamState], settings: RoundSettings, reader: ReaderId
    ) -> "EpochIteration":
        return self.read_from(find_resume_point(states, settings, reader), settings, reader)

    def read_from(
        self, point: ResumePoint, settings: RoundSettings, reader: ReaderId, step_multiple: int = 1
    ) -> "EpochIteration":
        key = (point.epoch, point.rounds, settings)
        if self._cached_schedule is None or self._cached_schedule[0] != key:
            self._cached_schedule = (key, Schedule(self.shards, self.seed, *key))
        schedule, cursors = self._cached_schedule[1], []
        for index, yielded in point.progress:
            segment = schedule.segment(reader.rank, index, point.segment_count, step_multiple)
            cursors.append(_SegmentCursor(index, segment, segment.check_yielded(yielded)))
        return EpochIteration(self, settings, reader, point, schedule, cursors)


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
class EpochIteration:
    """One reader's iteration, from `origin` to the end of that epoch.

    Attributes:
        has_begun: Whether a step has been asked for.
        is_stale: Set by the stream when it moves to another epoch or state. Any further step would
            be counted in no state, so asking for one raises.
    """

    source: RowSource
    settings: RoundSettings
    reader: ReaderId
    origin: ResumePoint
    schedule: Schedule
    cursors: list[_SegmentCursor]
    has_begun: bool = False
    is_stale: bool = False

    @property
    def steps_left(self) -> int:
        return sum(cursor.rows_left for cursor in self.cursors) // self.settings.rows_per_step

    def state_dict(self) -> dict[str, Any]:
        progress = tuple(SegmentProgress(cursor.index, cursor.yielded) for cursor in self.cursors)
        origin, shards = self.origin, self.source.shards
        return StreamState(
            STATE_VERSION,
            shards.fingerprint,
            shards.total_rows,
            self.source.seed,
            self.settings,
            self.reader,
            ResumePoint(origin.epoch, origin.rounds, origin.segment_count, progress),
            finished=not self.steps_left,
        ).to_dict()

    def steps(self) -> Iterator[Any]:
        settings, shards = self.settings, self.source.shards
        if 0 < shards.total_rows == self.schedule.surplus:
            raise InputError(
                f"every row would be dropped: {shards.total_rows:,} are too few for a batch of "
                f"{settings.rows_per_step:,} for {count_noun(settings.world_size, 'rank')}; "
                'pass a smaller batch_size, or remainder="pad"'
            )
        if self.reader.worker == 0:
            # No segment opens an empty shard, so check here that none has grown.
            for shard in shards.empty[self.reader.rank :: settings.world_size]:
                shards.locate(shard)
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
        if self.is_stale:
            raise InputError(STALE_ITERATOR_MESSAGE)
        self.has_begun = True
        segment, size, source = cursor.segment, self.settings.rows_per_step, self.source
        wanted = self.schedule.rows_to_read(segment, cursor.yielded)
        read = functools.partial(read_rows, source.shards, wanted, source.columns)
        chunks = prefetch(iterate_with_scopes(source.shards.scopes, read), min_rows=2 * size)
        try:
            rows: Iterator[Any] = itertools.chain.from_iterable(chunks)
            if segment.window > 1:
                shuffled = shuffle_windows(rows, segment.permutations(cursor.yielded))
                rows = itertools.chain.from_iterable(shuffled)
            steps = rows if self.settings.batch_size is None else _batch(rows, size)
            for step in itertools.islice(steps, cursor.rows_left // size - 1):
                cursor.yielded += size
                yield step
                if self.is_stale:
                    raise InputError(STALE_ITERATOR_MESSAGE)
            last = next(steps)
            # A shard's row count is checked at its end, so read the dropped rows before finishing.
            collections.deque(rows, 0)
            cursor.yielded += size
            yield last
        finally:
            chunks.close()


def _batch(rows: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(rows, size)):
        yield batch
