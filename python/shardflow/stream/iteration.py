"""What the iterations of both orders have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from shardflow._text import count_noun
from shardflow.errors import InputError

# These limits only refuse absurd arguments and damaged states.
MAX_RANKS = 1_000_000
MAX_WORKERS = 1024
MAX_COUNT = 1_000_000_000_000_000

STALE_ITERATOR_MESSAGE = (
    "the epoch was set or a state was loaded after this iteration had begun; "
    "do that first, and then iterate"
)

Remainder = Literal["drop", "pad", "keep"]
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
RankCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_RANKS)]


class RoundSettings(msgspec.Struct, frozen=True):
    """The settings that decide which rows a rank gets. They are part of a saved state."""

    world_size: RankCount
    batch_size: Annotated[int, msgspec.Meta(ge=1)] | None
    remainder: Remainder
    shuffle_buffer: Count

    @property
    def rows_per_step(self) -> int:
        return self.batch_size or 1

    @property
    def global_batch(self) -> int:
        return self.world_size * self.rows_per_step

    @property
    def has_equal_steps(self) -> bool:
        """Whether rows are dropped or repeated so that all ranks take the same number of steps."""
        return self.remainder == "pad" or (self.remainder == "drop" and bool(self.batch_size))

    def surplus(self, rows: int) -> int:
        """Return how many of these rows are dropped or, if negative, how many more are repeated."""
        if not self.has_equal_steps:
            return 0
        return rows % (self.global_batch if self.remainder == "drop" else -self.global_batch)

    def require_a_step(self, rows: int) -> None:
        if 0 < rows == self.surplus(rows):
            raise InputError(
                f"every row would be dropped: {rows:,} are too few for a batch of "
                f"{self.rows_per_step:,} for {count_noun(self.world_size, 'rank')}; "
                'pass a smaller batch_size, or remainder="pad"'
            )


class ReaderId(NamedTuple):
    """A rank, and which of its loader's workers is reading. With no workers, that is 0 of 1."""

    rank: int
    worker: int = 0
    workers: int = 1


class Iteration(ABC):
    """One reader's iteration, from some point to the end of that epoch.

    Attributes:
        has_begun: Whether a step has been asked for.
        is_stale: Set by the stream when it moves to another epoch or state. Any further step would
            be counted in no state, so asking for one raises.
    """

    has_begun = False
    is_stale = False

    @property
    @abstractmethod
    def steps_left(self) -> int: ...

    @property
    @abstractmethod
    def surplus(self) -> int:
        """How many rows all ranks together drop or, if negative, repeat."""

    @abstractmethod
    def steps(self) -> Iterator[Any]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def afresh(self) -> "Iteration":
        """Return an unused iteration that begins where this one did."""

    def passes(self) -> list[float]:
        """Return how many times the whole epoch goes through each source."""
        return [1.0]

    def require_current(self) -> None:
        if self.is_stale:
            raise InputError(STALE_ITERATOR_MESSAGE)


def to_plain(state: msgspec.Struct) -> dict[str, Any]:
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(state))
    return plain
