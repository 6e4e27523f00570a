"""`RowStream`, which iterates over one rank's rows and needs no framework."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from shardflow._arguments import require_count
from shardflow._storage.options import StorageOptions
from shardflow._storage.paths import StrPath
from shardflow.models import ShardManifest
from shardflow.planner.launcher import require_lone_process
from shardflow.planner.options import Remainder
from shardflow.stream.accelerate import calling_loader, refuse_second_split
from shardflow.stream.source import EpochIteration, RowSource, StreamOptions
from shardflow.stream.state import MAX_COUNT, ReaderId


class RowStream:
    """One rank's records of a manifest, in an order that the seed and the epoch decide.

    Each iteration yields a whole epoch, except the first after `load_state_dict`, which yields the
    rest of one. An iterator that is used after a change of epoch or state raises `InputError`.

    Args:
        manifest: A manifest with every row count, or its path.
        seed: The same on every rank.
        rank, world_size: 0 and 1 by default, which gives all rows.
        batch_size: Yield lists of this many records, and the same number of lists on every rank.
            Without it, every row is yielded, and ranks differ by at most one row.
        remainder: `drop` leaves out the rows that make no whole step; `pad` repeats some.
        columns: Keep only these keys. Parquet, Arrow and Vortex then decode no others.
        shuffle_buffer: Shuffle the rows in windows of this many. Shards are always shuffled.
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
            if world_size != 1:
                require_lone_process("rank")
            rank = 0
        options = StreamOptions(
            seed=seed,
            batch_size=batch_size,
            remainder=remainder,
            columns=columns,
            shuffle_buffer=shuffle_buffer,
            base_dir=base_dir,
            storage_options=storage_options,
        )
        self._source = RowSource(manifest, options)
        self._settings = self._source.settings_for(rank, world_size)
        self._reader = ReaderId(int(rank))
        self._epoch = 0
        self._iteration: EpochIteration | None = None
        # Whether nothing has been iterated or loaded since the epoch was set.
        self._is_epoch_unused = True

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def dropped_rows(self) -> int:
        """How many rows all ranks together leave out of this epoch."""
        return max(0, self._current_iteration().schedule.surplus)

    @property
    def repeated_rows(self) -> int:
        """How many rows all ranks together repeat as padding, since the settings last changed."""
        return max(0, -self._current_iteration().schedule.surplus)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. Setting the current epoch changes nothing."""
        if (epoch := require_count("epoch", epoch, 0, MAX_COUNT)) != self._epoch:
            self._move_to(epoch, None)

    def __len__(self) -> int:
        """Return how many records or batches the next iteration will yield."""
        return self._next_iteration().steps_left

    def __iter__(self) -> Iterator[Any]:
        refuse_second_split(self._settings.world_size, calling_loader())
        self._iteration, self._is_epoch_unused = self._next_iteration(), False
        return self._iteration.steps()

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest iteration has come, as plain JSON."""
        return self._current_iteration().state_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration go on from a state, in its epoch.

        Given the list of all ranks' states, the world size and the other settings may differ from
        theirs. The state of a finished epoch is ignored if a later epoch has just been set.

        Raises:
            InputError: The state is of another dataset or seed, or other ranks' states are needed.
            FormatError: It is not a state, or is damaged.
        """
        states = self._source.check_states(state)
        resumed = self._source.resume(states, self._settings, self._reader)
        epoch = states[0].point.epoch
        is_over = epoch < self._epoch and all(each.finished for each in states)
        if not (is_over and self._is_epoch_unused):
            self._move_to(epoch, resumed)

    def _move_to(self, epoch: int, resumed: EpochIteration | None) -> None:
        if self._iteration:
            self._iteration.is_stale = True
        self._epoch, self._iteration, self._is_epoch_unused = epoch, resumed, resumed is None

    def _current_iteration(self) -> EpochIteration:
        if self._iteration is None:
            self._iteration = self._source.start(self._epoch, self._settings, self._reader)
        return self._iteration

    def _next_iteration(self) -> EpochIteration:
        current = self._current_iteration()
        if current.has_begun:
            return self._source.start(self._epoch, self._settings, self._reader)
        # An iterator that was never used, as in a check for being iterable, must not use up a
        # loaded state.
        return self._source.read_from(current.origin, self._settings, self._reader)
