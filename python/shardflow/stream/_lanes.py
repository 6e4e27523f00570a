"""A lane is what one reader goes through: a run of a round's positions, and then any padding."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardflow.errors import FormatError


@dataclass(frozen=True)
class Lane:
    """Each window of its own rows is shuffled apart, so a count says exactly which have gone."""

    own: range
    # These positions go round again at the round's end.
    padding: range
    # The rows that it yields. Any more of its own are dropped.
    quota: int
    window: int
    salt: bytes

    def check(self, taken: int) -> int:
        if taken > self.quota:
            raise FormatError(
                f"the stream's state is damaged: {taken} rows of {self.quota} are read"
            )
        return taken

    def begun(self, taken: int) -> int:
        """Return how many rows are left in a window that is partly read."""
        return max(0, min(-taken % self.window, len(self.own) - taken))

    def scattered(self, taken: int) -> list[int]:
        """Return those rows' positions, rising."""
        if not self.begun(taken):
            return []
        first = taken - taken % self.window
        return [self.own[first] + n for n in sorted(self._order(first)[taken - first :].tolist())]

    def untouched(self, taken: int) -> range:
        return self.own[taken + self.begun(taken) :]

    def orders(self, taken: int) -> Iterator[Sequence[int]]:
        """For each window, yield the order in which to give the rows that are left of it."""
        if begun := self.begun(taken):
            yield self._order(taken - taken % self.window)[-begun:].argsort().argsort().tolist()
        for first in range(taken + begun, len(self.own), self.window):
            yield self._order(first).tolist()

    def _order(self, first: int) -> Any:
        import numpy as np

        # NumPy's generators make no promise across versions.
        size = min(self.window, len(self.own) - first)
        lots = hashlib.shake_128(b"%s%d\n" % (self.salt, self.own[first])).digest(8 * size)
        return np.frombuffer(lots, "<u8").argsort(kind="stable")
