"""One rank's rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from shardflow._arguments import require_count
from shardflow._storage.options import StorageOptions
from shardflow._storage.paths import StrPath
from shardflow.errors import InputError
from shardflow.models import ShardManifest
from shardflow.planner.launcher import sign_of_other_ranks
from shardflow.planner.options import Remainder
from shardflow.stream.accelerate import calling_loader, refuse_second_split
from shardflow.stream.source import EpochReader, RowSource
from shardflow.stream.state import LARGEST, ReaderId


class RowStream:
    """One rank's records of a manifest, in an order that the seed and the epoch decide.

    Each iteration is a whole epoch, but for the first after `load_state_dict`. An iterator that is
    used after a change of epoch or state raises `InputError`.

    Args:
        manifest: A manifest with every row count, or its path.
        seed: The same on every rank.
        rank, world_size: 0 and 1 by default, which gives all rows.
        batch_size: Yield lists of this many records, as many on every rank. Without it, every row
            is yielded, and ranks differ by at most one.
        remainder: `drop` leaves out the rows that make no whole step; `pad` repeats some.
        columns: Keep only these keys. Parquet, Arrow and Vortex then decode no others.
        shuffle_buffer: Shuffle each run of this many rows. Shards are shuffled in any case.
        base_dir: Where the data is, if not at the manifest's root.
    """

    def __init__(
        self,
        manifest: ShardManifest | StrPath,
        *,
        seed: int,
        rank: int | None = None,
        world_size: int = 1,
        batch_size: int | None = None,
        remainder: Remainder = "drop",
        columns: Iterable[str] | None = None,
        shuffle_buffer: int = 0,
        base_dir: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if rank is None:
            if world_size != 1 and (sign := sign_of_other_ranks()):
                raise InputError(f"{sign} is set, and every process would be rank 0; pass rank")
            rank = 0
        self._source = RowSource(
            manifest,
            seed,
            batch_size,
            remainder,
            columns,
            shuffle_buffer,
            base_dir,
            storage_options,
        )
        self._rules, self._seat = self._source.rules(rank, world_size), ReaderId(int(rank))
        self._epoch = 0
        self._pass: EpochReader | None = None
        self._is_just_set = True

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def dropped_rows(self) -> int:
        """The rows that all ranks together leave out of this epoch."""
        return max(0, self._current().schedule.surplus)

    @property
    def repeated_rows(self) -> int:
        """The padding of all ranks together, since the settings last changed."""
        return max(0, -self._current().schedule.surplus)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. Naming the present one changes nothing."""
        if (epoch := require_count("epoch", epoch, 0, LARGEST)) != self._epoch:
            self._move(epoch, None)

    def __len__(self) -> int:
        """Return how many records or batches the next iteration will yield."""
        return self._next_pass().steps_left

    def __iter__(self) -> Iterator[Any]:
        refuse_second_split(self._rules.world_size, calling_loader())
        self._pass, self._is_just_set = self._next_pass(), False
        return self._pass.steps()

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest iteration has come, as plain JSON."""
        return self._current().state()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration go on from a state, in its epoch.

        Given the list of all ranks' states, the world size and the other settings may differ from
        theirs. The state of a finished epoch leaves alone a later one that has just been set.

        Raises:
            InputError: It is of another dataset or seed, or other ranks' states are needed.
            FormatError: It is no state, or is damaged.
        """
        states = self._source.parse(state)
        resumed, epoch = self._source.resume(states, self._rules, self._seat), states[0].place.epoch
        is_over = epoch < self._epoch and all(each.finished for each in states)
        if not (is_over and self._is_just_set):
            self._move(epoch, resumed)

    def _move(self, epoch: int, resumed: EpochReader | None) -> None:
        if self._pass:
            self._pass.is_overtaken = True
        self._epoch, self._pass, self._is_just_set = epoch, resumed, resumed is None

    def _current(self) -> EpochReader:
        self._pass = self._pass or self._source.start(self._epoch, self._rules, self._seat)
        return self._pass

    def _next_pass(self) -> EpochReader:
        current = self._current()
        if current.is_begun:
            return self._source.start(self._epoch, self._rules, self._seat)
        # An iterator that was never used, as in a test for being iterable, keeps a loaded state.
        return self._source.at(current.origin, self._rules, self._seat)
