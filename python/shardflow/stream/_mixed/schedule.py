"""Works out which positions each track holds, by arithmetic alone.

A source's *draws* are the rows that a round takes from it, counted in the order of steps and slots.
The first draws use up what earlier rounds have left of the current pass, and later passes follow
whole. A pass is cut among the tracks so that each has just the rows that it will be asked for.
"""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from shardflow.stream._mixed.lanes import Lane, share_slots
from shardflow.stream._mixed.order import Order, permutation, pieces
from shardflow.stream._mixed.shape import lanes_and_phases
from shardflow.stream._mixed.state import Round
from shardflow.stream.iteration import MAX_COUNT


class Leftover(NamedTuple):
    """The ranges of positions that are yet to be drawn in the pass with this number."""

    number: int
    starts: Any
    # Where each range ends, if they are laid end to end.
    ends: Any

    @classmethod
    def whole(cls, number: int, rows: int) -> "Leftover":
        return cls(number, np.array([0]), np.array([rows]))

    @property
    def rows(self) -> int:
        return int(self.ends[-1])

    def ranges(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        for index, first, end in pieces(self.ends, start, stop):
            yield self.starts.item(index) + first, self.starts.item(index) + end


class _Cut(NamedTuple):
    """A pass as it is cut among the tracks. The arrays are indexed by lane and phase."""

    leftover: Leftover
    # The rows that each track has given in earlier passes, and those that it has in this one.
    before: Any
    rows: Any
    # Where its rows begin among those of `leftover`.
    starts: Any


class SourceTracks:
    """The tracks of one source in one round."""

    def __init__(
        self, order: Order, lanes: list[Lane], phases: int, leftover: Leftover, salt: bytes | None
    ) -> None:
        self.order, self.lanes, self.phases, self._leftover = order, lanes, phases, leftover
        self._rows = order.shards.total_rows
        # The tracks of one phase lie evenly over a pass, so that each step samples all of it.
        # A lane's own tracks lie far apart, so that its rank sees more of the data.
        lane_order, phase_order = (
            permutation(b"%s %s" % (salt, name), count) if salt else np.arange(count)
            for name, count in ((b"lanes", len(lanes)), (b"phases", phases))
        )
        turned = (np.arange(len(lanes))[:, None] + phase_order) % max(1, len(lanes))
        self._track_order = (lane_order[turned] * phases + phase_order).ravel()
        self._cut = functools.lru_cache(maxsize=8)(self._cut_pass)
        self.rows_by_track = functools.lru_cache(maxsize=8)(self._rows_by_track)

    @property
    def drawn_before(self) -> int:
        """The rows that earlier rounds have drawn."""
        return (self._leftover.number + 1) * self._rows - self._leftover.rows

    def draws(self, steps: int, slots: int = 0) -> int:
        """Return the draws of these first steps, and of the first slots of the next."""
        return sum(
            lane.rows_before(steps) + self._in_step(lane, steps, slots) for lane in self.lanes
        )

    def steps_within(self, draws: int) -> int:
        """Return the most steps that take no more draws than these."""
        most = 1
        while most < MAX_COUNT and self.draws(most) <= draws:
            most *= 2
        return bisect.bisect_right(range(most), draws, most // 2, key=self.draws) - 1

    @staticmethod
    def _in_step(lane: Lane, step: int, slots: int) -> int:
        return max(0, min(lane.slots, slots - lane.first)) if lane.is_filled(step) else 0

    def _rows_by_track(self, draws: int) -> Any:
        """Return how many of the first draws each track gives."""
        steps, phases = self.steps_within(draws), self.phases
        visits = (steps - np.arange(phases) + phases - 1) // phases
        rows = np.zeros((len(self.lanes), phases), np.int64)
        rest = draws - self.draws(steps)
        for index, lane in enumerate(self.lanes):
            if lane.is_shared:
                rows[index] = [lane.rows_before(steps, phase, phases) for phase in range(phases)]
            else:
                rows[index] = visits * lane.slots
            if lane.is_filled(steps):
                rows[index, steps % phases] += (taken := min(rest, lane.slots))
                rest -= taken
        return rows

    def _cut_pass(self, later: int) -> _Cut:
        """Cut the pass that is this many after the round's first."""
        first = self._leftover
        leftover = Leftover.whole(first.number + later, self._rows) if later else first
        end = first.rows + later * self._rows
        before = self.rows_by_track(end - leftover.rows)
        rows = self.rows_by_track(end) - before
        starts, in_order = np.zeros(rows.size, np.int64), rows.ravel()[self._track_order]
        starts[self._track_order] = in_order.cumsum() - in_order
        return _Cut(leftover, before, rows, starts.reshape(rows.shape))

    def _pass_of(self, draw: int) -> int:
        return max(0, (draw - self._leftover.rows) // self._rows + 1)

    def positions(
        self, track: tuple[int, int], first: int, end: int
    ) -> Iterator[tuple[int, int, int]]:
        """Yield what a track gives to these draws: a pass's number, and a range of positions."""
        given, last = (self.rows_by_track(draws).item(track) for draws in (first, end))
        for later in itertools.count(self._pass_of(first)):
            if given >= last:
                return
            cut = self._cut(later)
            before, rows, start = (each.item(track) for each in cut[1:])
            stop = min(last, before + rows)
            for span in cut.leftover.ranges(start + given - before, start + stop - before):
                yield cut.leftover.number, *span
            given = stop

    def leftover_after(self, ended: Round) -> Leftover:
        """Return what is left once each rank has taken the steps that the round says."""
        cut = self._cut(self._pass_of(draws := self.draws(ended.steps_of_all)))
        taken = self.rows_by_track(draws) - cut.before
        used = list(
            zip(cut.starts.ravel().tolist(), (cut.starts + taken).ravel().tolist(), strict=True)
        )
        used += self._used_further_on(ended, cut)
        left: list[tuple[int, int]] = []
        at = 0
        for start, stop in sorted([*used, (cut.leftover.rows,) * 2]):
            left += cut.leftover.ranges(at, start)
            at = max(at, stop)
        if not left:
            return Leftover.whole(cut.leftover.number + 1, self._rows)
        starts, stops = np.array(left).T
        return Leftover(cut.leftover.number, starts, (stops - starts).cumsum())

    def _used_further_on(self, ended: Round, cut: _Cut) -> Iterator[tuple[int, int]]:
        """Yield what some ranks or workers have taken ahead of the others, in this pass."""
        for (slots, steps), (index, lane) in itertools.product(
            ended.further_steps(), enumerate(self.lanes)
        ):
            own = range(max(0, slots.start - lane.first), min(lane.slots, slots.stop - lane.first))
            for step in filter(lane.is_filled, steps) if own else ():
                track = index, step % self.phases
                before, rows, start = (each.item(track) for each in cut[1:])
                at = lane.rows_before(step, track[1], self.phases) - before
                yield start + min(rows, at + own.start), start + min(rows, at + own.stop)


def schedule(
    orders: Sequence[Order],
    shares: Sequence[Fraction],
    rounds: Sequence[Round],
    global_batch: int,
    salt: bytes | None,
) -> list[SourceTracks]:
    """Return each source's tracks in the round that follows an epoch's ended `rounds`."""

    def shape(source: int, slots: int) -> tuple[int, int]:
        capacity = orders[source].capacity
        return lanes_and_phases(capacity, slots) if capacity else (1, 1)

    def lay_out(size: int, leftovers: list[Leftover]) -> list[SourceTracks]:
        shared = zip(orders, share_slots(size, shares, shape, salt), leftovers, strict=True)
        return [
            SourceTracks(order, lanes, phases, leftover, salt and b"%s source %d" % (salt, number))
            for number, (order, (lanes, phases), leftover) in enumerate(shared)
        ]

    leftovers = [Leftover.whole(0, order.shards.total_rows) for order in orders]
    for ended in rounds:
        leftovers = [each.leftover_after(ended) for each in lay_out(ended.global_batch, leftovers)]
    return lay_out(global_batch, leftovers)
