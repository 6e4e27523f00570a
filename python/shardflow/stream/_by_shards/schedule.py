"""Works out which rows each reader gets, by arithmetic alone and without opening a shard.

The first round of an epoch lays the rows out as an exact plan does. Each later round holds the rows
that the round before did not yield, in the same order. So a position is traced back through the
earlier rounds to the first, where the plan gives its shard and row.
"""

import bisect
import hashlib
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardflow.errors import FormatError
from shardflow.stream._by_shards.state import STATE_VERSION, Round
from shardflow.stream._shards import StreamShards
from shardflow.stream.iteration import RoundSettings

# Positions or row numbers in ascending order: a range, or a list where a shuffle has left holes.
Selection = Sequence[int]


class ShardRows(NamedTuple):
    """Some rows of the shard with this index in the manifest."""

    shard: int
    rows: Selection


@dataclass(frozen=True)
class Segment:
    """The positions of a round that one worker yields: its own, and then any padding.

    The methods take the number of rows that have been `yielded` from it.

    Attributes:
        own: The positions that no other segment has. They are shuffled window by window.
        padding: The positions that it repeats to fill its steps. They wrap at the round's end.
        length: How many rows it yields. Any further rows of its own are dropped.
        window: The rows in a window, or 1 for no shuffle.
        salt: What seeds each window's shuffle, together with the window's first position.
    """

    own: range
    padding: range
    length: int
    window: int
    salt: bytes

    def check_yielded(self, yielded: int) -> int:
        """Return a count from a saved state, or raise if it is too large."""
        if yielded > self.length:
            raise FormatError(
                f"the stream's state is damaged: {yielded} rows of {self.length} are read"
            )
        return yielded

    def count_left_in_window(self, yielded: int) -> int:
        """Return how many rows are left in a window that is partly yielded, or 0 if none is."""
        return max(0, min(-yielded % self.window, len(self.own) - yielded))

    def left_in_window(self, yielded: int) -> list[int]:
        """Return the positions of those rows, in ascending order."""
        if not self.count_left_in_window(yielded):
            return []
        start = yielded - yielded % self.window
        offsets = sorted(self._permutation(start)[yielded - start :].tolist())
        return [self.own[start] + offset for offset in offsets]

    def later_windows(self, yielded: int) -> range:
        """Return the positions in the windows from which no row has been yielded."""
        return self.own[yielded + self.count_left_in_window(yielded) :]

    def permutations(self, yielded: int) -> Iterator[Sequence[int]]:
        """For each window, yield the order in which to give the rows that are left in it."""
        if left := self.count_left_in_window(yielded):
            # Only those rows are read, so a double argsort renumbers them from 0.
            rest = self._permutation(yielded - yielded % self.window)[-left:]
            yield rest.argsort().argsort().tolist()
        for start in range(yielded + left, len(self.own), self.window):
            yield self._permutation(start).tolist()

    def _permutation(self, start: int) -> Any:
        """Return the order of the window that begins at `own[start]`, as a NumPy array."""
        import numpy as np

        # NumPy's generators may change between versions, so the sort keys come from a hash.
        size = min(self.window, len(self.own) - start)
        keys = hashlib.shake_128(b"%s%d\n" % (self.salt, self.own[start])).digest(8 * size)
        return np.frombuffer(keys, "<u8").argsort(kind="stable")


class Schedule:
    """The layout of the round that follows an epoch's ended `rounds`."""

    def __init__(
        self,
        shards: StreamShards,
        seed: int,
        epoch: int,
        rounds: tuple[Round, ...],
        settings: RoundSettings,
    ) -> None:
        all_settings = [*(ended.settings for ended in rounds), settings]
        # For each slice of the first round's plan: its shard, its first row, its first position.
        self._slice_shards, self._slice_rows = array("q"), array("q")
        self._slice_starts = slice_starts = array("q", [0])
        # The first position of each rank in the current round, and then the round's end.
        self._rank_starts = [0]
        for share in shards.plan(seed, epoch, all_settings[0].world_size):
            self._slice_shards.extend(share.shards)
            self._slice_rows.extend(share.starts)
            sizes = (end - start for start, end in zip(share.starts, share.ends, strict=True))
            slice_starts.extend(itertools.accumulate(sizes, initial=slice_starts.pop()))
            self._rank_starts.append(slice_starts[-1])
        self._salt = b"%s\n%d\n%d\n" % (STATE_VERSION.encode(), seed, epoch)
        self._settings = all_settings[0]
        self._leftovers: list[_Leftover] = []
        for ended, next_settings in zip(rounds, all_settings[1:], strict=True):
            self._start_next_round(ended, next_settings)

    @property
    def surplus(self) -> int:
        """How many rows all ranks together drop or, if negative, repeat."""
        return self._settings.surplus(self._rank_starts[-1])

    def segment(self, rank: int, index: int, count: int, step_multiple: int = 1) -> Segment:
        """Return one of a rank's `count` segments.

        Each has a multiple of `step_multiple` steps, except the one that a loader finishes last.
        """
        settings, (rank_start, rank_stop) = self._settings, self._rank_starts[rank : rank + 2]
        rows = rank_stop - rank_start
        if settings.has_equal_steps:
            rows = (self._rank_starts[-1] - self.surplus) // settings.world_size
        groups, odd_steps = divmod(-(-rows // settings.rows_per_step), step_multiple)
        groups_each, longer = divmod(groups, count)

        def start_of(n: int) -> int:
            # The first `longer` segments have one more group, and the next has the odd steps.
            steps = (n * groups_each + min(n, longer)) * step_multiple + odd_steps * (n > longer)
            return rank_start + min(rows, steps * settings.rows_per_step)

        start, stop = start_of(index), start_of(index + 1)
        own_stop = rank_stop if index == count - 1 else min(stop, rank_stop)
        return Segment(
            own=range(min(start, rank_stop), own_stop),
            padding=range(max(start, rank_stop), stop),
            length=stop - start,
            window=max(1, settings.shuffle_buffer),
            salt=b"%s%d\n" % (self._salt, len(self._leftovers)),
        )

    def rows_to_read(self, segment: Segment, yielded: int) -> Iterator[ShardRows]:
        """Yield the rows that are left of a segment, in their order before any shuffle."""
        yield from self._locate([segment.left_in_window(yielded), segment.later_windows(yielded)])
        padding = segment.padding[max(0, yielded - len(segment.own)) :]
        total = self._rank_starts[-1]
        while padding:
            wrapped = range(padding[0] % total, total)[: len(padding)]
            yield from self._locate([wrapped])
            padding = padding[len(wrapped) :]

    def _start_next_round(self, ended: Round, settings: RoundSettings) -> None:
        leftover = _Leftover(
            (self.segment(rank, index, len(progress)), yielded)
            for rank, progress in enumerate(ended.progress_by_rank())
            for index, yielded in enumerate(progress)
        )
        self._leftovers.append(leftover)
        self._settings, ranks = settings, settings.world_size
        self._rank_starts = [leftover.starts[-1] * rank // ranks for rank in range(ranks + 1)]

    def _locate(self, selections: list[Selection]) -> Iterator[ShardRows]:
        """Yield the shards and rows at these positions of the current round."""
        for leftover in reversed(self._leftovers):
            selections = [old for new in selections for old in leftover.old_positions(new)]
        for selection in selections:
            for index, offsets in _split(selection, self._slice_starts):
                yield ShardRows(self._slice_shards[index], _shift(offsets, self._slice_rows[index]))


class _Leftover:
    """The rows that an ended round did not yield, laid end to end for the next round.

    Each segment leaves two parts: the rest of a partly yielded window, and its later windows.
    `starts` has the first position of each part in the next round, and then that round's end.
    """

    def __init__(self, progress: Iterable[tuple[Segment, int]]) -> None:
        self._progress = [(segment, segment.check_yielded(n)) for segment, n in progress]
        sizes = (
            size
            for segment, yielded in self._progress
            for size in (segment.count_left_in_window(yielded), len(segment.later_windows(yielded)))
        )
        self.starts = list(itertools.accumulate(sizes, initial=0))

    def old_positions(self, selection: Selection) -> Iterator[Selection]:
        """Translate positions of the next round to those of the ended one."""
        for part, offsets in _split(selection, self.starts):
            segment, yielded = self._progress[part // 2]
            if part % 2:
                yield _shift(offsets, segment.later_windows(yielded).start)
            else:
                left = segment.left_in_window(yielded)
                yield [left[offset] for offset in offsets]


def _split(selection: Selection, starts: Sequence[int]) -> Iterator[tuple[int, Selection]]:
    """Cut a selection at `starts`. Yield each part's index there, and the offsets within it."""
    while selection:
        index = bisect.bisect_right(starts, selection[0]) - 1
        count = bisect.bisect_left(selection, starts[index + 1])
        yield index, _shift(selection[:count], -starts[index])
        selection = selection[count:]


def _shift(selection: Selection, by: int) -> Selection:
    if isinstance(selection, range):
        return range(selection.start + by, selection.stop + by)
    return [position + by for position in selection]
