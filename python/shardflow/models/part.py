"""One share of a job that several runs divide."""

from collections.abc import Sequence
from typing import NamedTuple

from shardflow.errors import InputError


class Part(NamedTuple):
    """Share `number` of `total`, counted from 0."""

    number: int
    total: int

    @classmethod
    def given(cls, part: tuple[int, int] | None) -> "Part | None":
        """Check an argument of the Python API."""
        if isinstance(part, str):
            raise TypeError(f"part must be a pair of numbers such as (0, 4), not {part!r}")
        if part is not None and not 0 <= part[0] < part[1]:
            raise InputError(f"there is no part {part[0]} of {part[1]}; they count from 0")
        return None if part is None else cls(*part)

    def of(self, rows: Sequence[int]) -> Sequence[int]:
        """Return this part's rows, which are every `total`th."""
        return rows[self.number :: self.total]
