"""Shares the slots of a global batch among the sources, and counts the rows that each lane takes.

Each source has the same slots in every step, as far as its share is a whole number of them. A slot
that lies across the border between sources goes to each in some steps, as a *dial* decides that
turns by the golden ratio. So every batch is within one row of each share, and the totals are too.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from shardflow.stream._mixed.order import permutation

DIAL = 1 << 32
_TURN = 2_654_435_769


def dial_at(step: int) -> int:
    return (step * _TURN + DIAL // 2) % DIAL


class Lane(NamedTuple):
    """Some slots, which a source fills in the steps whose dial is from `low` up to `high`."""

    first: int
    slots: int
    low: int = 0
    high: int = DIAL

    @property
    def is_shared(self) -> bool:
        return self.high - self.low < DIAL

    def is_filled(self, step: int) -> bool:
        return self.low <= dial_at(step) < self.high

    def rows_before(self, steps: int, phase: int = 0, phases: int = 1) -> int:
        """Return the rows that it takes in those of the first steps that have this phase."""
        visits = (steps - phase + phases - 1) // phases
        if not self.is_shared:
            return visits * self.slots
        # (dial + DIAL - low) // DIAL and (dial + DIAL - high) // DIAL differ just where it fills.
        low, high = (
            _floor_sum(visits, _TURN * phases, dial_at(phase) + DIAL - edge, DIAL)
            for edge in (self.low, self.high)
        )
        return low - high


def _floor_sum(count: int, slope: int, offset: int, divisor: int) -> int:
    """Return the sum of (slope * n + offset) // divisor for n below count, as Euclid would."""
    total = 0
    while count:
        total += count * (count - 1) // 2 * (slope // divisor) + count * (offset // divisor)
        slope, offset = slope % divisor, offset % divisor
        count, offset = divmod(slope * count + offset, divisor)
        slope, divisor = divisor, slope
    return total


def share_slots(
    global_batch: int,
    shares: Sequence[Fraction],
    shape: Callable[[int, int], tuple[int, int]],
    salt: bytes | None,
) -> list[tuple[list[Lane], int]]:
    """Return each source's lanes, in the order of their slots, and its number of phases.

    `shape` is given a source's number and how many slots it has a part in.
    """
    edges = [
        round(total * global_batch * DIAL)
        for total in itertools.accumulate(shares, initial=Fraction())
    ]
    sources = []
    for number, (low, high) in enumerate(itertools.pairwise(edges)):
        whole = range(math.ceil(Fraction(low, DIAL)), high // DIAL)
        partial = sorted({edge // DIAL for edge in (low, high) if edge % DIAL and low < high})
        lanes = [Lane(n, 1, max(0, low - n * DIAL), min(DIAL, high - n * DIAL)) for n in partial]
        count, phases = shape(number, max(1, len(whole) + len(lanes)))
        count = min(len(whole), max(1, count - len(lanes)))
        cuts = [whole.start + len(whole) * n // max(1, count) for n in range(count + 1)]
        sources.append((lanes + [Lane(a, b - a) for a, b in itertools.pairwise(cuts)], phases))
    if salt is None or len(sources) == 1:
        return [(sorted(lanes), phases) for lanes, phases in sources]
    # The sources' slots are scattered, so that each rank sees a mix too.
    places = sorted({lane[:2] for lanes, _ in sources for lane in lanes})
    places = [places[n] for n in permutation(salt + b" slots", len(places))]
    firsts = itertools.accumulate((slots for _, slots in places), initial=0)
    moved = dict(zip((first for first, _ in places), firsts, strict=False))
    return [
        (sorted(lane._replace(first=moved[lane.first]) for lane in lanes), phases)
        for lanes, phases in sources
    ]
