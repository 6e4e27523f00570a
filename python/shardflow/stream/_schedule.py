"""Which rows each reader gets, by arithmetic alone.

A round lays rows end to end, and gives each rank a run of these positions. The first round is an
exact plan. Each later one holds what the round before left, in the same order.
"""

import bisect
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardflow.stream._lanes import Lane
from shardflow.stream._shards import Shards
from shardflow.stream.state import VERSION, Round, StreamSettings

# Rising positions or rows: a range, or a list where a shuffle has left holes.
Selection = Sequence[int]


class Run(NamedTuple):
    shard: int
    rows: Selection


class Schedule:
    """Of the round that follows `rounds`."""

    def __init__(
        self,
        shards: Shards,
        seed: int,
        epoch: int,
        rounds: tuple[Round, ...],
        rules: StreamSettings,
    ) -> None:
        all_rules = [*(each.rules for each in rounds), rules]
        self._shards, self._first_rows, self._starts = array("q"), array("q"), array("q", [0])
        self._bounds = [0]
        for numbers, starts, ends in shards.plan(seed, epoch, all_rules[0].world_size):
            self._shards.extend(numbers)
            self._first_rows.extend(starts)
            sizes = (end - start for start, end in zip(starts, ends, strict=True))
            self._starts.extend(itertools.accumulate(sizes, initial=self._starts.pop()))
            self._bounds.append(self._starts[-1])
        self._prefix = b"%s\n%d\n%d\n" % (VERSION.encode(), seed, epoch)
        self._rules = all_rules[0]
        self._leftovers: list[_Leftover] = []
        for ended, following in zip(rounds, all_rules[1:], strict=True):
            self._move_on(ended, following)

    @property
    def surplus(self) -> int:
        """The rows that are dropped, or, below zero, repeated."""
        rules, rows = self._rules, self._bounds[-1]
        block = rules.world_size * rules.step
        return 0 if not rules.is_even else rows % (block if rules.remainder == "drop" else -block)

    def lane(self, rank: int, number: int, lanes: int, multiple: int = 1) -> Lane:
        """Each lane has a `multiple` of steps, but for the one that a DataLoader finishes last."""
        rules, (start, stop) = self._rules, self._bounds[rank : rank + 2]
        even_share = (self._bounds[-1] - self.surplus) // rules.world_size
        steps = (even_share if rules.is_even else stop - start) // rules.step
        groups, rest = divmod(steps, multiple)
        each, longer = divmod(groups, lanes)
        first, last = (
            start + ((n * each + min(n, longer)) * multiple + rest * (n > longer)) * rules.step
            for n in (number, number + 1)
        )
        return Lane(
            own=range(min(first, stop), stop if number == lanes - 1 else min(last, stop)),
            padding=range(max(first, stop), last),
            quota=last - first,
            window=max(1, rules.shuffle_buffer),
            salt=b"%s%d\n" % (self._prefix, len(self._leftovers)),
        )

    def runs(self, lane: Lane, taken: int) -> Iterator[Run]:
        """Yield all that the lane has left to read, before any shuffle."""
        yield from self._locate([lane.scattered(taken), lane.untouched(taken)])
        padding, total = lane.padding[max(0, taken - len(lane.own)) :], self._bounds[-1]
        while padding:
            lap = range(padding[0] % total, total)[: len(padding)]
            yield from self._locate([lap])
            padding = padding[len(lap) :]

    def _move_on(self, ended: Round, following: StreamSettings) -> None:
        leftover = _Leftover(
            (self.lane(rank, number, len(lanes)), taken)
            for rank, lanes in enumerate(ended.by_rank())
            for number, taken in enumerate(lanes)
        )
        self._leftovers.append(leftover)
        self._rules, ranks = following, following.world_size
        self._bounds = [leftover.starts[-1] * rank // ranks for rank in range(ranks + 1)]

    def _locate(self, selections: list[Selection]) -> Iterator[Run]:
        for leftover in reversed(self._leftovers):
            selections = [old for selection in selections for old in leftover.before(selection)]
        for selection in selections:
            for piece, part in _split(selection, self._starts):
                yield Run(self._shards[piece], _moved(part, self._first_rows[piece]))


class _Leftover:
    def __init__(self, lanes: Iterable[tuple[Lane, int]]) -> None:
        self._lanes = [(lane, lane.check(taken)) for lane, taken in lanes]
        sizes = (
            size for lane, n in self._lanes for size in (lane.begun(n), len(lane.untouched(n)))
        )
        self.starts = list(itertools.accumulate(sizes, initial=0))

    def before(self, selection: Selection) -> Iterator[Selection]:
        """Yield the positions that these had in the round before."""
        for index, part in _split(selection, self.starts):
            lane, taken = self._lanes[index // 2]
            if index % 2:
                yield _moved(part, lane.untouched(taken).start)
            else:
                scattered = lane.scattered(taken)
                yield [scattered[n] for n in part]


def _split(selection: Selection, starts: Sequence[int]) -> Iterator[tuple[int, Selection]]:
    """Cut at `starts`. Yield each stretch's number, and the positions counted from its start."""
    while selection:
        index = bisect.bisect_right(starts, selection[0]) - 1
        count = bisect.bisect_left(selection, starts[index + 1])
        yield index, _moved(selection[:count], -starts[index])
        selection = selection[count:]


def _moved(selection: Selection, by: int) -> Selection:
    if isinstance(selection, range):
        return range(selection.start + by, selection.stop + by)
    return [position + by for position in selection]
