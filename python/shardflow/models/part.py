"""One share of a job that several runs divide."""

from collections.abc import Sequence
from typing import NamedTuple

from shardflow.errors import InputError


class Part(NamedTuple):
    """Share `number` of `total`, counted from 0."""

    number: int
    total: int

    def of(self, rows: Sequence[int]) -> Sequence[int]:
        """Return this part's rows, which are every `total`th."""
        if not 0 <= self.number < self.total:
            raise InputError(f"there is no part {self.number} of {self.total}; they count from 0")
        return rows[self.number :: self.total]
