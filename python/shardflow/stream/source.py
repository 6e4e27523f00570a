"""What `RowStream` and the PyTorch dataset share: data with its settings, and a pass over it."""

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
from shardflow.stream._ahead import ahead
from shardflow.stream._lanes import Lane
from shardflow.stream._reading import read_runs, shuffled
from shardflow.stream._schedule import Schedule
from shardflow.stream._shards import Shards
from shardflow.stream.state import (
    LARGEST,
    MOST_RANKS,
    VERSION,
    Place,
    ReaderId,
    StreamSettings,
    StreamState,
    parse,
    place_after,
)

OVERTAKEN = (
    "the epoch was set or a state was loaded after this iteration had begun; "
    "do that first, and then iterate"
)


class RowSource:
    def __init__(
        self,
        manifest: ShardManifest | StrPath,
        seed: int,
        batch_size: int | None,
        remainder: Remainder,
        columns: Iterable[str] | None,
        shuffle_buffer: int,
        base_dir: StrPath | None,
        storage_options: StorageOptions | None,
    ) -> None:
        require_choice("remainder", remainder, Remainder)
        if not hasattr(seed, "__index__"):
            raise TypeError(f"seed must be a whole number, the same on every rank, not {seed!r}")
        if batch_size is not None:
            batch_size = require_count("batch_size", batch_size, most=LARGEST)
        self.seed = operator.index(seed)
        self.columns = None if columns is None else column_names(columns)
        self._batch_size, self._remainder = batch_size, remainder
        self._shuffle_buffer = require_count("shuffle_buffer", shuffle_buffer, 0, LARGEST)
        self.shards = Shards(manifest, base_dir, scope_options(storage_options, manifest, base_dir))
        self._latest: tuple[object, Schedule] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def rules(self, rank: int, world_size: int) -> StreamSettings:
        world_size = require_count("world_size", world_size, most=MOST_RANKS)
        require_count("rank", rank, 0, world_size - 1)
        return StreamSettings(world_size, self._batch_size, self._remainder, self._shuffle_buffer)

    def parse(self, given: object) -> list[StreamState]:
        states, shards = parse(given), self.shards
        for state in states:
            if (state.fingerprint, state.total_rows) != (shards.fingerprint, shards.total_rows):
                raise InputError(
                    f"the state is of another dataset: {state.total_rows:,} rows with the "
                    f"fingerprint {state.fingerprint!r:.66}, not {shards.total_rows:,} with "
                    f"{shards.fingerprint!r}"
                )
            if state.seed != self.seed:
                raise InputError(f"the state was saved with the seed {state.seed}, not {self.seed}")
        return states

    def start(
        self, epoch: int, rules: StreamSettings, seat: ReaderId, multiple: int = 1
    ) -> "EpochReader":
        return self.at(Place.start(epoch, seat), rules, seat, multiple)

    def resume(
        self, states: list[StreamState], rules: StreamSettings, seat: ReaderId
    ) -> "EpochReader":
        return self.at(place_after(states, rules, seat), rules, seat)

    def at(
        self, place: Place, rules: StreamSettings, seat: ReaderId, multiple: int = 1
    ) -> "EpochReader":
        key = (place.epoch, place.rounds, rules)
        if self._latest is None or self._latest[0] != key:
            self._latest = (key, Schedule(self.shards, self.seed, *key))
        schedule, cursors = self._latest[1], []
        for number, taken in place.taken:
            lane = schedule.lane(seat.rank, number, place.lanes, multiple)
            cursors.append(_Cursor(number, lane, lane.check(taken)))
        return EpochReader(self, rules, seat, place, schedule, cursors)


@dataclass(slots=True)
class _Cursor:
    number: int
    lane: Lane
    # Counted as rows are handed over, so that those read ahead are not.
    taken: int

    @property
    def left(self) -> int:
        return self.lane.quota - self.taken


@dataclass
class EpochReader:
    """One reader's way from a place to the end of its epoch."""

    source: RowSource
    rules: StreamSettings
    seat: ReaderId
    origin: Place
    schedule: Schedule
    cursors: list[_Cursor]
    # Whether a step has been asked for.
    is_begun: bool = False
    # Its owner has gone elsewhere, so no state would count any more steps.
    is_overtaken: bool = False

    @property
    def steps_left(self) -> int:
        return sum(cursor.left for cursor in self.cursors) // self.rules.step

    def state(self) -> dict[str, Any]:
        taken = tuple((cursor.number, cursor.taken) for cursor in self.cursors)
        shards = self.source.shards
        return StreamState(
            VERSION,
            shards.fingerprint,
            shards.total_rows,
            self.source.seed,
            self.rules,
            self.seat,
            Place(self.origin.epoch, self.origin.rounds, self.origin.lanes, taken),
            finished=not self.steps_left,
        ).to_dict()

    def steps(self) -> Iterator[Any]:
        rules, shards = self.rules, self.source.shards
        if 0 < shards.total_rows == self.schedule.surplus:
            raise InputError(
                f"every row would be dropped: {shards.total_rows:,} are too few for a batch of "
                f"{rules.step:,} for {count_noun(rules.world_size, 'rank')}; "
                'pass a smaller batch_size, or remainder="pad"'
            )
        if self.seat.worker == 0:
            # No lane would ever open these, and so see that they have grown.
            for shard in shards.empty[self.seat.rank :: rules.world_size]:
                shards.checked(shard)
        cursors = [cursor for cursor in self.cursors if cursor.left]
        self.is_begun = not cursors  # a loop over `len` steps would never ask
        return self._steps_of(cursors[0]) if len(cursors) == 1 else self._in_turn(cursors)

    def _in_turn(self, cursors: list[_Cursor]) -> Iterator[Any]:
        """The lane that is furthest behind is next: a DataLoader's order, and a state tells it."""
        waiting = sorted((each.taken, each.number, each, self._steps_of(each)) for each in cursors)
        try:
            while waiting:
                _, number, cursor, steps = waiting[0]
                yield next(steps)
                if cursor.left:
                    heapq.heapreplace(waiting, (cursor.taken, number, cursor, steps))
                else:
                    heapq.heappop(waiting)
        finally:
            for *_, steps in waiting:
                steps.close()

    def _steps_of(self, cursor: _Cursor) -> Generator[Any, None, None]:
        if self.is_overtaken:
            raise InputError(OVERTAKEN)
        self.is_begun = True
        lane, size, source = cursor.lane, self.rules.step, self.source
        runs = self.schedule.runs(lane, cursor.taken)
        read = functools.partial(read_runs, source.shards, runs, source.columns)
        chunks = ahead(iterate_with_scopes(source.shards.access, read), 2 * size)
        try:
            rows: Iterator[Any] = itertools.chain.from_iterable(chunks)
            if lane.window > 1:
                rows = itertools.chain.from_iterable(shuffled(rows, lane.orders(cursor.taken)))
            steps = rows if self.rules.batch_size is None else _batches(rows, size)
            for step in itertools.islice(steps, cursor.left // size - 1):
                cursor.taken += size
                yield step
                if self.is_overtaken:
                    raise InputError(OVERTAKEN)
            last = next(steps)
            collections.deque(rows, 0)  # a shard's count is checked after its dropped rows
            cursor.taken += size
            yield last
        finally:
            chunks.close()


def _batches(rows: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(rows, size)):
        yield batch
