"""Reads the rows of one reader's slots and steps, from the tracks that they belong to."""

import contextvars
import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shardflow._native import Spans, Tracks
from shardflow.stream._access import Cursor, Records
from shardflow.stream._mixed.lanes import Lane, dial_at
from shardflow.stream._mixed.order import Order, Window
from shardflow.stream._mixed.schedule import SourceTracks

# What all of a reader's tracks together fetch ahead from a store, and the bounds for each.
_BUFFER_BUDGET, _MIN_BUFFER_BYTES, _MAX_BUFFER_BYTES = 64 << 20, 128 << 10, 4 << 20
# The requests that a reader has in flight.
_THREADS = 32


class TrackReader:
    """Call `close` after the last use of `rows`.

    Args:
        slots, steps: The rows to read are those in these slots of these steps.
        draws: The draws of each source in the whole round.
    """

    def __init__(
        self, sources: list[SourceTracks], slots: range, steps: range, draws: list[int]
    ) -> None:
        self._sources, self._slots, self._steps, self._draws = sources, slots, steps, draws
        self._first_draws = [source.draws(steps.start) for source in sources]
        self._lanes = [
            (number, index, lane)
            for number, source in enumerate(sources)
            for index, lane in enumerate(source.lanes)
            if lane.first < slots.stop and slots.start < lane.first + lane.slots
        ]
        tracks = sum(len(self._first_visits(sources[number])) for number, *_ in self._lanes)
        self._buffer_bytes = min(
            max(_BUFFER_BUDGET // max(1, tracks), _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES
        )
        self._pool: ThreadPoolExecutor | None = None

    def rows(self) -> Callable[[int], list[Any]]:
        """Return a function that gives the next rows: step by step, and slot by slot in a step."""
        tracks: list[Iterator[Any]] = []
        # The first of the tracks that each slot takes in turn, and how many they are.
        turns: dict[int, tuple[int, int]] = {}
        shared: dict[int, list[tuple[Lane, list[Iterator[Any]]]]] = {}
        for number, index, lane in self._lanes:
            own = [
                self._track(number, index, step)
                for step in self._first_visits(self._sources[number])
            ]
            if lane.is_shared:
                rows: list[Iterator[Any]] = [
                    itertools.chain.from_iterable(map(Records.rows, track)) for track in own
                ]
                shared.setdefault(lane.first, []).append((lane, rows))
                continue
            numbers = len(tracks), len(own)
            turns |= dict.fromkeys(range(lane.first, lane.first + lane.slots), numbers)
            tracks += (map(_as_window, track) for track in own)
        for slot, lanes in shared.items():
            turns[slot] = len(tracks), 1
            tracks.append(iter([self._shared_slot(lanes)]))
        return Tracks(tracks, [turns[slot] for slot in self._slots]).take

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _first_visits(self, source: SourceTracks) -> range:
        """Return the reader's first step in each of the phases that it meets."""
        return self._steps[: source.phases // math.gcd(source.phases, self._steps.step)]

    def _shared_slot(self, lanes: list[tuple[Lane, list[Iterator[Any]]]]) -> Iterator[Any]:
        for turn, step in enumerate(self._steps):
            dial = dial_at(step)
            for lane, tracks in lanes:
                if lane.low <= dial < lane.high:
                    yield next(tracks[turn % len(tracks)])
                    break

    def _track(self, number: int, index: int, step: int) -> Iterator[Records]:
        source = self._sources[number]
        phase, order = step % source.phases, source.order
        spans = source.positions((index, phase), self._first_draws[number], self._draws[number])
        windows = itertools.chain.from_iterable(itertools.starmap(order.windows, spans))
        mask = self._mask(source.lanes[index], phase, source.phases)
        if not order.shards.is_remote:
            return _read(order, windows, mask, 0)
        # Without a shuffle, the windows of other readers are long stretches, and are not fetched.
        buffer_bytes = self._buffer_bytes if order.capacity or mask is None else 0
        return self._ahead(_read(order, windows, mask, buffer_bytes))

    def _mask(self, lane: Lane, phase: int, phases: int) -> Iterator[int] | None:
        """Say of each row of a track whether it is this reader's. None means that all are."""
        start, stride = self._steps.start, self._steps.step
        visits = itertools.count(start + (phase - start) % phases, phases)
        turns = stride // math.gcd(stride, phases)
        own = bytes(slot in self._slots for slot in range(lane.first, lane.first + lane.slots))
        if turns == 1 and all(own):
            return None
        if lane.is_shared:
            return ((step - start) % stride == 0 for step in visits if lane.is_filled(step))
        steps = itertools.islice(visits, turns)
        return itertools.cycle(
            b"".join(bytes(len(own)) if (n - start) % stride else own for n in steps)
        )

    def _ahead(self, windows: Iterator[Records]) -> Iterator[Records]:
        """Begin to read the first window now, and each later one as the one before it is used."""
        pool = self._pool = self._pool or ThreadPoolExecutor(_THREADS, "shardflow")
        context = contextvars.copy_context()

        def read_next() -> Records | None:
            return context.run(lambda: next(windows, None))

        def wait_for_each(coming: Any) -> Iterator[Records]:
            while (window := coming.result()) is not None:
                coming = pool.submit(read_next)
                yield window

        return wait_for_each(pool.submit(read_next))


def _as_window(records: Records) -> Any:
    """Return the rows in a form that `Tracks` takes."""
    if isinstance(records.items, Spans):
        return records.items, records.quick or records.parse, records.parse
    return records.rows()


def _read(
    order: Order, windows: Iterator[Window], mask: Iterator[int] | None, buffer_bytes: int
) -> Iterator[Records]:
    """Yield the wanted rows of each window. A window that has none is not read."""
    access = None
    cursor: Cursor
    for window in windows:
        if mask is None:
            wanted = window.order()
        else:
            flags = bytes(itertools.islice(mask, window.end - window.first))
            if 1 not in flags:
                continue
            wanted = window.order()[np.frombuffer(flags, bool)]
        if window.access is None:
            yield order.shards.read_all().take(wanted)
            continue
        if window.access is not access:
            access = window.access
            cursor = access.cursor(order.window_bytes, buffer_bytes)
        yield cursor.read(window.start, window.stop, window.until).take(wanted)
