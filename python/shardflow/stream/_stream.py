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
        """The current epoch, counted from 0. `set_epoch` and `load_state_dict` change it."""
        return self._epoch

    @property
    def dropped_rows(self) -> int:
        """How many rows this epoch leaves out because they fill no whole step, over all ranks."""
        return max(0, self._current_iteration().surplus)

    @property
    def repeated_rows(self) -> int:
        """How many rows this epoch repeats to fill its last step, over all ranks.

        If the epoch was resumed with other settings, such as another batch size, this counts only
        the padding since then.
        """
        return max(0, -self._current_iteration().surplus)

    @property
    def repeats(self) -> dict[Any, float]:
        """How many times this epoch goes through each source of a `Mixture`.

        The key is the path of the source's manifest. For a manifest that was given as an object, it
        is its position in the mixture's `sources`, counted from 0.
        """
        return dict(zip(self._source.names, self._current_iteration().passes(), strict=True))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch, which has another order of rows.

        Setting the current epoch changes nothing, so it does not discard a state that was just
        loaded.

        Args:
            epoch: The number of the epoch, counted from 0.
        """
        if (epoch := require_count("epoch", epoch, 0, MAX_COUNT)) != self._epoch:
            self._move_to(epoch, None)

    def __len__(self) -> int:
        """Return how many steps the next iteration will yield: rows, or batches of rows."""
        return self._next_iteration().steps_left

    def __iter__(self) -> Iterator[Any]:
        """Yield this rank's steps for the whole epoch, or for its rest if a state was loaded."""
        refuse_second_split(self._settings.world_size, calling_loader())
        self._iteration, self._is_epoch_unused = self._next_iteration(), False
        return self._source.steps(self._iteration)

    def state_dict(self) -> dict[str, Any]:
        """Return the position of the latest iteration, to save with a model's checkpoint.

        The state is a small dict that can be stored as JSON. It counts the rows that were yielded,
        and not those that were only read ahead.
        """
        return self._current_iteration().state_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration continue from a saved position, in the epoch of that position.

        A loaded state applies only to the next iteration. If you peek with `next(iter(stream))`,
        load it again.

        The state of any one rank resumes every rank, even with another world size or batch size.
        The exception is `shuffle="shards"`, where changing either needs the states of all ranks.

        If the state is from the end of an epoch and you have just set a later epoch, the state is
        ignored and the later epoch runs in full.

        Args:
            state: What `state_dict` returned, or a list with the state of every rank.

        Raises:
            InputError: The state was saved with another dataset, seed or `shuffle`, or with other
                seek points, or the states of other ranks are needed too.
            FormatError: The value is not a stream's state, or it is damaged.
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
    """Iterates over one rank's share of a manifest's rows, in a reproducible shuffled order.

    The seed and the epoch decide the order. With the same seed and the same global batch size,
    which is `world_size` times `batch_size`, you get the same global batches on any number of
    ranks.

    Each iteration yields a whole epoch, except that the first one after `load_state_dict` yields
    only the rest of that epoch. Set the epoch and load any state before you iterate. An iterator
    that was made before either call raises `InputError` when it is next used.

    Args:
        manifest: A manifest, its path or URL, or a `Mixture` of several. Every shard must have a
            row count. Index with `--seek` so that rows can be mixed from all parts of each shard.
        seed: Decides the order of the rows. Give every rank the same seed.
        rank: The number of this process, counted from 0. The default is 0, but under torchrun,
            `srun` or `mpirun` you must give it whenever `world_size` is above 1.
        world_size: How many ranks share the rows. With 1, this stream yields them all.
        batch_size: Yield lists of this many rows. Without it, the stream yields single rows, and
            the ranks' counts differ by at most one.
        remainder: What to do with the last rows of an epoch, when they are too few to give every
            rank a whole batch. `"drop"` leaves them out, and `"pad"` repeats other rows to fill the
            batches. Both give every rank the same number of batches. `"keep"` yields every row
            exactly once, so the last batch may be short, or missing on some ranks.
        shuffle: `True` mixes the rows of all the shards. `False` keeps the manifest's order.
            `"shards"` shuffles only the order of the shards, and each rank reads its share from
            start to end.
        shuffle_buffer: With `shuffle="shards"`, also shuffle each run of this many rows. It has no
            effect with `shuffle=True`.
        columns: Keep only these keys of each row. In Parquet, Arrow and Vortex files, the other
            columns are not decoded. A name that the data does not have raises `InputError`.
        transform: A function that is called with each row. The stream yields its result instead.
        base_dir: The folder or URL that the manifest's paths are relative to. By default it is
            found as in `verify_manifest`.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
        cache_dir: A local folder in which to keep downloaded data. All ranks and epochs can share
            it. Local data is never cached.
        cache_limit: The most that `cache_dir` may hold, as a number of bytes or as text such as
            `"200GB"`. The default is half of the disk's free space.

    Raises:
        InputError: An argument is out of range, or a shard has no row count.
        FormatError: The manifest is damaged. Iterating also raises this if a shard is found to
            differ from its record.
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
    """Iterates over one rank's share of fixed-length token sequences, as NumPy arrays.

    The manifest must list token files: Megatron's `.bin` and `.idx` pairs, or files that were
    indexed with `--tokens`. Each file is cut into sequences from its start, without regard to where
    documents end.

    With a `batch_size` and no `transform`, each step is one array of shape `(batch_size, seq_len)`.
    Ordering, resuming and the other arguments work as in `RowStream`, with one sequence in place of
    one row.

    Args:
        seq_len: The number of tokens in each sequence.
        shuffle: `True` mixes the sequences of all the files. `False` keeps the manifest's order.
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
        """How many tokens are left out because they end a file and fill no whole sequence."""
        return sum(source.dropped_tokens for source in self._source.sources)
