"""Datasets that give the rows of a manifest to PyTorch's `DataLoader`.

This is the only module that needs PyTorch. `shardflow.stream` defines the terms rank, step and
global batch.
"""

import os
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardflow._arguments import require_count
from shardflow._storage.options import StorageOptions
from shardflow._storage.paths import StrPath
from shardflow.errors import InputError, ShardflowWarning
from shardflow.planner.launcher import sign_of_other_ranks
from shardflow.stream import accelerate, lightning
from shardflow.stream.iteration import (
    MAX_COUNT,
    MAX_WORKERS,
    STALE_ITERATOR_MESSAGE,
    Iteration,
    ReaderId,
    Remainder,
    RoundSettings,
)
from shardflow.stream.source import Data, RowSource, Shuffle, State, StreamOptions

try:
    import torch
    import torch.distributed as dist
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("shardflow.torch needs PyTorch: pip install torch") from error

__all__ = ["RowDataset", "TokenDataset"]

# A DataLoader copies its dataset into each worker, and persistent workers never get a new copy. So
# what must reach them later, such as the epoch, is kept in a small tensor in shared memory. These
# are its slots.
_EPOCH = 0
_IS_EPOCH_SET = 1  # Whether the script sets the epochs. If not, they follow one another.
_IS_IN_LIGHTNING = 2  # Whether Lightning's trainer sets them.
_LOADER_BATCH = 3  # The batch size of that trainer's loader, if that makes the batches.
_REVISION = 4  # It goes up with each new epoch or loaded state, which clears the slots below.
_WAS_LOADED = 5  # Whether this revision began with a loaded state.
_IS_IN_WORKERS = 6  # Whether the latest iteration ran in a loader's workers.
_IS_PREPARED = 7  # Whether the latest iteration ran under a loader of Accelerate's.
_FINISHED = 8  # The number of the latest iteration that came to its end.
_NEXT_EPOCH = 9  # The epoch after that iteration's, or -1 if it was left near its end.
# Each worker has a slot in each of these.
_BEGUN = slice(10, 10 + MAX_WORKERS)  # Once it has begun to iterate, the number of workers.
_ITERATION = slice(_BEGUN.stop, _BEGUN.stop + MAX_WORKERS)  # The number of its latest iteration.
_RESTORED = slice(_ITERATION.stop, _ITERATION.stop + MAX_WORKERS)  # Its restored step.

# Such a step is added to this, times the number of states that the worker has been given.
_RESTORE_UNIT = 1 << 50
# Workers read ahead. So if an iteration is left this many batches, or single rows, before its end,
# they may have finished it on some ranks and not on others.
_UNSURE_BATCHES, _UNSURE_ROWS = 8, 4096
# How long a worker waits for the others to be given their states.
_RESTORE_TIMEOUT_SECONDS = 600

# Every dataset in this process, for the hook that runs before a fork.
_datasets: "weakref.WeakValueDictionary[int, _Dataset]" = weakref.WeakValueDictionary()

_READS_AHEAD_MESSAGE = (
    "Accelerate's loader reads ahead of training, so the dataset's state would skip rows; resume "
    "with accelerator.skip_first_batches, or pass dispatch_batches=False with a stateful loader"
)


class _Rank(NamedTuple):
    rank: int
    world_size: int


class _JobInfo(NamedTuple):
    """What a rank knows of its job. A spawned worker cannot find this out, so it is sent a copy."""

    distributed_rank: _Rank | None
    accelerate_processes: int
    loader: accelerate.PreparedLoader | None

    @property
    def is_split_by_loader(self) -> bool:
        return self.loader is not None and self.loader.processes > 1


class _Dataset(IterableDataset):  # type: ignore[misc]
    def __init__(
        self, data: Data, options: StreamOptions, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise InputError("rank and world_size must be given together")
        self._source = RowSource(data, options)
        self._source.prepare()
        self._given_rank = None
        if rank is not None and world_size is not None:
            checked = self._source.settings_for(rank, world_size)
            self._given_rank = _Rank(int(rank), checked.world_size)
        self._sent_job_info: _JobInfo | None = None
        self._memory = torch.zeros(_RESTORED.stop, dtype=torch.int64, device="cpu")
        self._memory.share_memory_()
        self._owner_pid = os.getpid()
        # The loaded states reach workers only in their copies of the dataset.
        self._loaded_states: list[State] = []
        self._loaded_revision = 0
        # A StatefulDataLoader loads each worker's own state in that worker, just before iterating.
        self._restored_in_worker: Iteration | None = None
        self._iteration: Iteration | None = None
        _datasets[id(self)] = self

    def __getstate__(self) -> dict[str, Any]:
        job = self._job_info()  # This may replace `_memory`, so it comes before `vars`.
        return vars(self) | {"_sent_job_info": job, "_iteration": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._owner_pid == os.getpid():
            # This is a copy within the rank. It and its forked workers can look at the job itself.
            self._sent_job_info = None
        self._memory.share_memory_()
        _datasets[id(self)] = self

    def _unshare_if_new_rank(self) -> None:
        """Give a rank that was handed this dataset its own tensor, which only its workers share."""
        if self._owner_pid != os.getpid() and get_worker_info() is None:
            self._memory = self._memory.clone().share_memory_()
            self._owner_pid, self._sent_job_info = os.getpid(), None

    @property
    def _shared(self) -> Any:
        """The tensor that this rank shares with its workers."""
        self._unshare_if_new_rank()
        return self._memory

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 0."""
        return int(self._shared[_EPOCH])

    @property
    def repeats(self) -> dict[Any, float]:
        """How many times this epoch goes through each source of a `Mixture`.

        The keys are the same as in `RowStream.repeats`.
        """
        return dict(zip(self._source.names, self._whole_epoch().passes(), strict=True))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch, which has another order of rows.

        Call this before each epoch. It reaches the loader's persistent workers too. Setting the
        current epoch does not discard a state that was just loaded.

        If you never call it, the dataset moves to the next epoch by itself after each iteration
        that runs to its end.

        Args:
            epoch: The number of the epoch, counted from 0.
        """
        epoch = require_count("epoch", epoch, 0, MAX_COUNT)
        # Accelerate's loader counts epochs from 0, and sets its own as each iteration begins.
        is_state_unused = self._shared[_WAS_LOADED] and not self._shared[_BEGUN].any()
        if epoch < self.epoch and is_state_unused and accelerate.calling_loader():
            raise InputError(
                f"Accelerate's loader is at epoch {epoch}, and would discard the loaded state; "
                f"call the loader's set_epoch({self.epoch}) first"
            )
        self._shared[_IS_EPOCH_SET] = True
        if epoch != self.epoch:
            self._begin_revision(epoch)

    def _follow_epoch(self, epoch: int) -> None:
        """Go to the trainer's epoch, unless the script sets its own."""
        self._shared[_IS_IN_LIGHTNING] = True
        if epoch != self.epoch and not self._shared[_IS_EPOCH_SET]:
            self._begin_revision(epoch)

    def __len__(self) -> int:
        """Return how many rows or batches this rank gets in a whole epoch, even after a resume."""
        if fit := lightning.calling_fit():
            self._join_fit(fit)
        return self._whole_epoch().steps_left

    @property
    def _group(self) -> int:
        """How many of the dataset's steps the loader makes one batch of, if that is known."""
        return int(self._shared[_LOADER_BATCH]) or 1

    def _join_fit(self, fit: lightning.Fit) -> None:
        """Take the trainer's epoch, and the place in it unless a loader's state will give that."""
        source, settings, number = self._source, self._settings_and_reader()[0], fit.number_of(self)
        loader = None if number is None else fit.loaders[number]
        is_known = loader is not None and not source.is_by_shards
        self._shared[_LOADER_BATCH] = (getattr(loader, "batch_size", 0) or 0) if is_known else 0
        start, workers = self._whole_epoch().state_dict(), getattr(loader, "num_workers", 0)
        lightning.follow_epochs(fit, self, {"start": start, "workers": workers})
        if self._shared[_WAS_LOADED] and not self._shared[_BEGUN].any():
            return  # the script has loaded a state itself
        self._follow_epoch(fit.epoch)
        if not fit.steps:
            return
        # Lightning would hide an error that came later, as the loader starts.
        if loader is not None and (saved := fit.saved(number)):
            before = source.check_states(saved["start"])[0].settings.global_batch
            now = settings.global_batch * self._group
            if now > before or (now < before and not fit.has_states):
                raise _cannot_resume(f"keep the global batch at {before:,} rows")
            if fit.has_states and saved["workers"] != workers:
                raise _cannot_resume(f"keep num_workers at {saved['workers']}")
        if not fit.has_states:
            if not is_known or len(fit.loaders) > 1:
                raise _cannot_resume("train with torchdata's StatefulDataLoader")
            self.load_state_dict([source.state_after(self.epoch, fit.steps, settings, self._group)])

    def _whole_epoch(self) -> Iteration:
        settings, reader = self._settings_and_reader()
        return self._source.start(self.epoch, settings, ReaderId(reader.rank), self._group)

    def __iter__(self) -> Iterator[Any]:
        """Yield this rank's rows or batches. In a loader's worker, yield that worker's share."""
        try:
            return self._begin_iteration(*self._settings_and_reader())
        except Exception as error:
            if get_worker_info() is None:
                raise
            # Raised here, it would kill a persistent worker and never reach the loader.
            return _raise_when_iterated(error)

    def _begin_iteration(self, settings: RoundSettings, reader: ReaderId) -> Iterator[Any]:
        job = self._job_info()
        accelerate.refuse_second_split(settings.world_size, job.loader)
        if not self._given_rank and job.accelerate_processes > 1 and not job.is_split_by_loader:
            raise InputError(
                "no loader of Accelerate's divides these rows, so every process would read them "
                "all; use accelerator.prepare(loader), or pass rank=accelerator.process_index and "
                "world_size=accelerator.num_processes (or 0 and 1, to read them all)"
            )
        is_uneven = not settings.has_equal_steps and settings.remainder != "keep"
        if is_uneven and settings.world_size > 1 and reader.worker == 0:
            message = (
                "ranks may take different numbers of steps, which hangs training; "
                "give batch_size to the dataset, and batch_size=None to the loader"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=3)
        revision, number = int(self._shared[_REVISION]), self._count_iteration(reader)
        self._iteration = self._restored_in_worker or self._next_iteration(settings, reader)
        self._restored_in_worker = None
        if self._is_first_iteration(reader):
            self._shared[_BEGUN][reader.worker] = reader.workers
        self._shared[_IS_IN_WORKERS] = get_worker_info() is not None
        self._shared[_IS_PREPARED] = job.loader is not None
        epoch, count = self.epoch, self._iteration.steps_left

        unsure = 0
        if settings.world_size > 1 and get_worker_info():
            unsure = _UNSURE_BATCHES if settings.batch_size else _UNSURE_ROWS

        def near_end(left: int) -> None:
            if reader.worker == 0 and left <= unsure:
                self._shared[_FINISHED], self._shared[_NEXT_EPOCH] = (
                    number,
                    -1 if left else epoch + 1,
                )

        steps = self._source.steps(self._iteration)
        return self._guard_revision(revision, steps, count, near_end)

    def _count_iteration(self, reader: ReaderId) -> int:
        """Return a number that all the workers of this iteration share, and move the epoch on.

        A worker may begin after another has finished, which the number tells from a new iteration.
        """
        shared = self._shared
        count, workers = divmod(int(shared[_ITERATION][reader.worker]), MAX_WORKERS + 1)
        number = (count + 1 if workers == reader.workers else 1) * (
            MAX_WORKERS + 1
        ) + reader.workers
        shared[_ITERATION][reader.worker] = number
        is_free = not (
            shared[_IS_EPOCH_SET] or shared[_IS_IN_LIGHTNING] or self._restored_in_worker
        )
        # The epoch is read first, as it is written last.
        if (epoch := int(shared[_NEXT_EPOCH])) and is_free and shared[_FINISHED] != number:
            if epoch < 0:
                raise InputError(
                    "the last iteration was left so near its end that the ranks may disagree on "
                    "whether a new epoch begins; call dataset.set_epoch before each one"
                )
            shared[_EPOCH] = epoch
        return number

    def _guard_revision(
        self, revision: int, steps: Iterator[Any], count: int, near_end: Callable[[int], None]
    ) -> Iterator[Any]:
        """Yield the steps, but raise once the epoch is set or a state is loaded.

        Otherwise, workers that began before and after that would lose some rows and repeat others.
        """
        current_revision = self._shared[_REVISION].item
        if not count:
            near_end(0)
        for done, step in enumerate(steps, 1):
            if current_revision() != revision:
                hint = "a loader also begins when asked for its state"
                raise InputError(f"{STALE_ITERATOR_MESSAGE} ({hint})")
            near_end(count - done)  # now, as a trainer that knows the length may not ask again
            yield step

    def state_dict(self) -> dict[str, Any]:
        """Return the position of the latest iteration, as a dict that can be stored as JSON.

        Use this only if the loader has no workers. Workers read ahead of training, so with them you
        must save the `state_dict()` of torchdata's `StatefulDataLoader` instead.

        Raises:
            InputError: A loader's workers, or a loader that Accelerate prepared, have been reading
                the dataset.
        """
        job = self._job_info()
        if job.is_split_by_loader or (self._shared[_IS_PREPARED] and not job.loader):
            raise InputError(_READS_AHEAD_MESSAGE)
        if self._shared[_IS_IN_WORKERS] and get_worker_info() is None:
            raise InputError(
                "the workers have read on, and only the loader knows what has been used; "
                "save the state_dict of torchdata's StatefulDataLoader"
            )
        latest = self._restored_in_worker or self._iteration
        return (latest or self._next_iteration(*self._settings_and_reader())).state_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration continue from a saved position, in the epoch of that position.

        Call this before the loader starts. The world size, the number of workers and the batch size
        may differ from those of the run that saved the state. With `shuffle="shards"`, changing
        them needs the states of all ranks.

        If you have just set a later epoch with `set_epoch`, two kinds of state are ignored: one
        from the end of an epoch, and one from the dataset's own `state_dict` that is not in a list.

        Args:
            state: The `state_dict()` of a dataset or of a `StatefulDataLoader`. Give that of any
                one rank, or a list with that of every rank.

        Raises:
            InputError: The state was saved with another dataset, seed or `shuffle`, or with other
                seek points, or the states of other ranks are needed too.
            FormatError: The value is not such a state, or it is damaged.
        """
        settings, reader = self._settings_and_reader()
        states = self._source.check_states(list(_extract_states(state)))
        epoch = states[0].epoch
        # A loader passes on the dataset's own state only as it starts, which is after the training
        # loop has set the epoch.
        is_own_state = isinstance(state, Mapping) and "state_version" in state
        is_epoch_unused = self._is_first_iteration(reader) and not self._shared[_WAS_LOADED]
        is_over = (
            self.epoch > epoch
            and is_epoch_unused
            and (is_own_state or all(s.finished for s in states))
        )
        if get_worker_info() is not None:
            self._restore_worker(states, settings, reader, self.epoch if is_over else None)
        elif not is_over:
            # Resume once now, so that a wrong state raises here and not in a worker.
            self._source.resume(states, settings, reader, self._group)
            self._begin_revision(epoch)
            self._shared[_WAS_LOADED] = True
            self._loaded_states, self._loaded_revision = states, int(self._shared[_REVISION])

    def _restore_worker(
        self,
        states: list[State],
        settings: RoundSettings,
        reader: ReaderId,
        later_epoch: int | None,
    ) -> None:
        def all_steps(step: int) -> list[int]:
            slots = self._shared[_RESTORED][: reader.workers]
            count = int(slots[reader.worker]) // _RESTORE_UNIT + 1
            slots[reader.worker] = count * _RESTORE_UNIT + step
            deadline = time.monotonic() + _RESTORE_TIMEOUT_SECONDS
            while (slots < count * _RESTORE_UNIT).any():
                if time.monotonic() > deadline:
                    raise InputError("some of the loader's workers were given no state")
                time.sleep(0.001)
            return [int(slot) % _RESTORE_UNIT for slot in slots]

        state, *others = states
        restored = (
            None
            if others
            else self._source.resume_worker(
                state, settings, reader, self._group, all_steps, later_epoch
            )
        )
        if restored is None:
            raise InputError(
                "the loader's state is of another rank, world size, number of workers or setting; "
                "give the list of all ranks' states to the dataset's load_state_dict instead"
            )
        self._restored_in_worker = restored
        self._shared[_EPOCH] = state.epoch if later_epoch is None else later_epoch
        self._shared[_NEXT_EPOCH] = 0

    def _begin_revision(self, epoch: int) -> None:
        self._shared[_EPOCH] = epoch
        self._shared[_WAS_LOADED:] = 0
        self._shared[_REVISION] += 1
        self._iteration = None

    def _is_first_iteration(self, reader: ReaderId) -> bool:
        """Return whether an iteration that began here would be the first of this revision."""
        begun = self._shared[_BEGUN].tolist()
        return not begun[reader.worker] and set(begun) <= {0, reader.workers}

    def _next_iteration(self, settings: RoundSettings, reader: ReaderId) -> Iteration:
        resumes = self._shared[_WAS_LOADED] and self._is_first_iteration(reader)
        if (loader := self._job_info().loader) and loader.processes > 1:
            if resumes:
                raise InputError(_READS_AHEAD_MESSAGE)
            return self._source.start(self.epoch, settings, reader, loader.step_multiple)
        if not resumes:
            return self._source.start(self.epoch, settings, reader, self._group)
        if self._loaded_revision != self._shared[_REVISION]:
            raise InputError("a state cannot reach workers that are running; make a new loader")
        return self._source.resume(self._loaded_states, settings, reader, self._group)

    def _job_info(self) -> _JobInfo:
        self._unshare_if_new_rank()
        return self._sent_job_info or _JobInfo(
            _distributed_rank(), accelerate.process_count(), accelerate.calling_loader()
        )

    def _settings_and_reader(self) -> tuple[RoundSettings, ReaderId]:
        job, info = self._job_info(), get_worker_info()
        is_for_accelerate = job.accelerate_processes > 1 or job.is_split_by_loader
        # Accelerate's loader divides the rows itself, so by default it must be given them all.
        known = self._given_rank or (_Rank(0, 1) if is_for_accelerate else job.distributed_rank)
        if known is None and (sign := sign_of_other_ranks()):
            raise InputError(
                f"{sign} is set, so every rank would read the same rows; "
                "call torch.distributed.init_process_group first, or give rank and world_size"
            )
        rank, world_size = known or _Rank(0, 1)
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        require_count("num_workers", workers, most=MAX_WORKERS)
        return self._source.settings_for(rank, world_size), ReaderId(rank, worker, workers)


class RowDataset(_Dataset):
    """A PyTorch `IterableDataset` that yields the rows of a manifest, as `RowStream` does.

    It divides the rows among the ranks, and each rank's rows among the loader's workers. Give
    `batch_size` to the dataset and `batch_size=None` to the loader, so that every rank takes the
    same number of steps.

    Arguments that are not listed here are those of `RowStream`.

    Args:
        rank: The number of this process, counted from 0. Give it together with `world_size`, or
            give neither. By default both come from `torch.distributed`. With tensor parallelism,
            give those of the data-parallel group.
        world_size: How many ranks share the rows. Under Accelerate or the `Trainer` of
            Transformers, the dataset gives all rows by default, because a loader from
            `accelerator.prepare` divides them itself. If you do not prepare the loader, give `rank`
            and `world_size`.
    """

    def __init__(
        self,
        manifest: Data,
        *,
        seed: int,
        rank: int | None = None,
        world_size: int | None = None,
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


class TokenDataset(_Dataset):
    """A PyTorch `IterableDataset` that yields token sequences, as `TokenStream` does.

    It divides the sequences among ranks and workers as `RowDataset` does, and takes `rank` and
    `world_size` in the same way. The other arguments are those of `TokenStream`.
    """

    def __init__(
        self,
        manifest: Data,
        *,
        seq_len: int,
        seed: int,
        rank: int | None = None,
        world_size: int | None = None,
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


def _unshare_all() -> None:
    """Run before each fork, as a new rank may fork its workers before it touches the dataset."""
    for reference in _datasets.valuerefs():
        if (dataset := reference()) is not None:
            dataset._unshare_if_new_rank()


os.register_at_fork(before=_unshare_all)


def _cannot_resume(remedy: str) -> InputError:
    return InputError(
        f"resuming inside this epoch would lose or repeat rows; {remedy}, "
        "or resume from a checkpoint at the end of an epoch"
    )


def _raise_when_iterated(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _distributed_rank() -> _Rank | None:
    is_running = dist.is_available() and dist.is_initialized()
    return _Rank(dist.get_rank(), dist.get_world_size()) if is_running else None


def _extract_states(given: Any) -> Iterator[Any]:
    """Yield the dataset's states from within lists and a StatefulDataLoader's states."""
    if isinstance(given, list | tuple):
        yield from (state for each in given for state in _extract_states(each))
    elif isinstance(given, Mapping) and "_snapshot" in given:
        if given.get("_steps_since_snapshot"):
            raise InputError(
                "the loader's snapshot is some steps old; set snapshot_every_n_steps=1"
            )
        yield from _extract_states(list(given["_snapshot"]["_worker_snapshots"].values()))
    elif isinstance(given, Mapping) and "dataset_state" in given:
        yield given["dataset_state"]
    else:
        yield given
