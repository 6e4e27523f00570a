"""`RowStream` and `TokenStream`, which iterate over one rank's rows and need no framework."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from shardflow._arguments import require_count
from shardflow._storage.options import StorageOptions
from shardflow._storage.paths import StrPath
from shardflow.planner.launcher import require_lone_process
from shardflow.stream.accelerate import calling_loader, refuse_second_split
from shardflow.stream.iteration import MAX_COUNT, Iteration, ReaderId, Remainder
from shardflow.stream.source import Data, RowSource, Shuffle, StreamOptions


class _Stream:
    def __init__(
        self, data: Data, options: StreamOptions, rank: int | None, world_size: int
    ) -> None:
        if rank is None:
            if world_size != 1:
                require_lone_process("rank")
            rank = 0
        self._source = RowSource(data, options)
        self._settings = self._source.settings_for(rank, world_size)
        self._reader = ReaderId(int(rank))
        self._epoch = 0
        self._iteration: Iteration | None = None
        # Whether nothing has been iterated or loaded since the epoch was set.
        self._is_epoch_unused = True

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def dropped_rows(self) -> int:
        """How many rows all ranks together leave out of this epoch."""
        return max(0, self._current_iteration().surplus)

    @property
    def repeated_rows(self) -> int:
        """How many rows all ranks together repeat as padding, since the settings last changed."""
        return max(0, -self._current_iteration().surplus)

    @property
    def repeats(self) -> dict[Any, float]:
        """How many times this epoch goes through each source, by its path or else its number."""
        return dict(zip(self._source.names, self._current_iteration().passes(), strict=True))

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
        return self._source.steps(self._iteration)

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest iteration has come, as plain JSON."""
        return self._current_iteration().state_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration go on from a state, in its epoch.

        Any one rank's state resumes every rank, with any world size and batch size. With
        `shuffle="shards"`, a change of those needs the list of all ranks' states. The state of a
        finished epoch is ignored if a later epoch has just been set.

        Raises:
            InputError: The state is of another dataset or seed, or other ranks' states are needed.
            FormatError: It is not a state, or is damaged.
        """
        states = self._source.check_states(state)
        resumed = self._source.resume(states, self._settings, self._reader)
        epoch = states[0].epoch
        is_over = epoch < self._epoch and all(each.finished for each in states)
        if not (is_over and self._is_epoch_unused):
            self._move_to(epoch, resumed)

    def _move_to(self, epoch: int, resumed: Iteration | None) -> None:
        if self._iteration:
            self._iteration.is_stale = True
        self._epoch, self._iteration, self._is_epoch_unused = epoch, resumed, resumed is None

    def _current_iteration(self) -> Iteration:
        if self._iteration is None:
            self._iteration = self._source.start(self._epoch, self._settings, self._reader)
        return self._iteration

    def _next_iteration(self) -> Iteration:
        current = self._current_iteration()
        if current.has_begun:
            return self._source.start(self._epoch, self._settings, self._reader)
        # An iterator that was never used, as in a check for being iterable, must not use up a
        # loaded state.
        return current.afresh()


class RowStream(_Stream):
    """One rank's rows of a manifest, in an order that the seed and the epoch decide.

    The same seed and global batch size give the same global batches on any number of ranks. Each
    iteration yields a whole epoch, except the first after `load_state_dict`, which yields the rest
    of one. An iterator that is used after a change of epoch or state raises `InputError`.

    Args:
        manifest: A manifest with every row count, its path, or a `Mixture`.
        seed: The same on every rank.
        rank, world_size: 0 and 1 by default, which gives all rows.
        batch_size: Yield lists of this many rows, and the same number of lists on every rank.
            Without it, every row is yielded, and ranks differ by at most one row.
        remainder: What to do with the rows that make no whole step. `drop` leaves them out, `pad`
            repeats others to fill the step, and `keep` yields a short one.
        shuffle: True mixes the rows of all shards, and False keeps the manifest's order. `shards`
            shuffles only the shards, and gives each rank a share of them.
        shuffle_buffer: With `shuffle="shards"`, also shuffle the rows in windows of this many.
        columns: Keep only these keys. Parquet, Arrow and Vortex then decode no others.
        transform: A function that is given each row, and returns what to yield in its place.
        base_dir: Where the data is, if not at the manifest's root.
        cache_dir: A local folder in which to keep what is downloaded, for all ranks and epochs.
        cache_limit: The most that it may hold, in bytes or as in `"200GB"`. By default it takes up
            to half of the free space.
    """

    def __init__(
        self,
        manifest: Data,
        *,
        seed: int,
        rank: int | None = None,
        world_size: int = 1,
        batch_size: int | None = None,
        remainder: Remainder = "drop",
        shuffle: Shuffle = True,
        shuffle_buffer: int = 0,
        columns: Iterable[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        base_dir: StrPath | None = None,
        storage_options: StorageOptions | None = None,
        cache_dir: StrPath | None = None,
        cache_limit: int | str | None = None,
    ) -> None:
        super().__init__(manifest, StreamOptions.among(locals()), rank, world_size)


class TokenStream(_Stream):
    """One rank's sequences of `seq_len` tokens, as NumPy arrays, from files of tokens.

    Each file's tokens are cut into sequences from its start, whatever documents they belong to.
    With a `batch_size` and no `transform`, a step is one array with a row for each sequence. The
    order, the resuming and the other arguments are `RowStream`'s.
    """

    def __init__(
        self,
        manifest: Data,
        *,
        seq_len: int,
        seed: int,
        rank: int | None = None,
        world_size: int = 1,
        batch_size: int | None = None,
        remainder: Remainder = "drop",
        shuffle: bool = True,
        transform: Callable[[Any], Any] | None = None,
        base_dir: StrPath | None = None,
        storage_options: StorageOptions | None = None,
        cache_dir: StrPath | None = None,
        cache_limit: int | str | None = None,
    ) -> None:
        require_count("seq_len", seq_len)
        super().__init__(manifest, StreamOptions.among(locals()), rank, world_size)

    @property
    def dropped_tokens(self) -> int:
        """How many tokens are never yielded, as they lie at a file's end and fill no sequence."""
        return sum(source.dropped_tokens for source in self._source.sources)
