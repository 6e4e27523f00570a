"""`RowDataset`, which gives a manifest's rows to PyTorch's DataLoader.

A DataLoader copies its dataset into each worker, and persistent workers never get a new copy. So
what must reach them later, such as the epoch, is kept in a small tensor in shared memory.
"""

import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardflow._arguments import require_count
from shardflow._storage.options import StorageOptions
from shardflow._storage.paths import StrPath
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardManifest
from shardflow.planner.launcher import sign_of_other_ranks
from shardflow.planner.options import Remainder
from shardflow.stream import accelerate
from shardflow.stream.source import STALE_ITERATOR_MESSAGE, EpochIteration, RowSource, StreamOptions
from shardflow.stream.state import MAX_COUNT, MAX_WORKERS, ReaderId, RoundSettings, StreamState

try:
    import torch
    import torch.distributed as dist
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("shardflow.torch needs PyTorch: pip install torch") from error

__all__ = ["RowDataset"]

# These are the slots of the shared tensor.
_EPOCH = 0
_REVISION = 1  # It goes up with each new epoch or loaded state, which clears the slots below.
_WAS_LOADED = 2  # Whether this revision began with a loaded state.
_IS_IN_WORKERS = 3  # Whether the latest iteration ran in a loader's workers.
_IS_PREPARED = 4  # Whether the latest iteration ran under a loader of Accelerate's.
_BEGUN = 5  # From here on, each worker that has begun to iterate stores the number of workers.

# Every dataset in this process, for the hook that runs before a fork.
_datasets: "weakref.WeakValueDictionary[int, RowDataset]" = weakref.WeakValueDictionary()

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


class RowDataset(IterableDataset):  # type: ignore[misc]
    """A `RowStream` that splits itself over ranks and over a DataLoader's workers.

    For equal steps on every rank, pass `batch_size` here, and `batch_size=None` to the loader. The
    other arguments are `RowStream`'s.

    Args:
        rank, world_size: By default, torch.distributed's. Where only some ranks differ in their
            data, as with tensor parallelism, give those of the data-parallel group. Under
            Accelerate or Transformers' Trainer the default is all rows, for a prepared loader to
            divide; give them if the loader is not prepared.
    """

    def __init__(
        self,
        manifest: ShardManifest | StrPath,
        *,
        seed: int,
        rank: int | None = None,
        world_size: int | None = None,
        batch_size: int | None = None,
        remainder: Remainder = "drop",
        columns: Iterable[str] | None = None,
        shuffle_buffer: int = 0,
        base_dir: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise InputError("rank and world_size must be given together")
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
        self._given_rank = None
        if rank is not None and world_size is not None:
            checked = self._source.settings_for(rank, world_size)
            self._given_rank = _Rank(int(rank), checked.world_size)
        self._sent_job_info: _JobInfo | None = None
        self._memory = torch.zeros(_BEGUN + MAX_WORKERS, dtype=torch.int64, device="cpu")
        self._memory.share_memory_()
        self._owner_pid = os.getpid()
        # The loaded states reach workers only in their copies of the dataset.
        self._loaded_states: list[StreamState] = []
        self._loaded_revision = 0
        # A StatefulDataLoader loads each worker's own state in that worker, just before iterating.
        self._restored_in_worker: EpochIteration | None = None
        self._iteration: EpochIteration | None = None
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
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch, in persistent workers too."""
        epoch = require_count("epoch", epoch, 0, MAX_COUNT)
        # Accelerate's loader counts epochs from 0, and sets its own as each iteration begins.
        is_state_unused = self._shared[_WAS_LOADED] and not self._shared[_BEGUN:].any()
        if epoch < self.epoch and is_state_unused and accelerate.calling_loader():
            raise InputError(
                f"Accelerate's loader is at epoch {epoch}, and would discard the loaded state; "
                f"call the loader's set_epoch({self.epoch}) first"
            )
        if epoch != self.epoch:
            self._begin_revision(epoch)

    def __len__(self) -> int:
        """Return how many records or batches this rank gets in a whole epoch."""
        settings, reader = self._settings_and_reader()
        return self._source.start(self.epoch, settings, ReaderId(reader.rank)).steps_left

    def __iter__(self) -> Iterator[Any]:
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
        if not settings.has_equal_steps and settings.world_size > 1 and reader.worker == 0:
            message = (
                "ranks may take different numbers of steps, which hangs training; "
                "give batch_size to the dataset, and batch_size=None to the loader"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=3)
        revision = int(self._shared[_REVISION])
        self._iteration = self._restored_in_worker or self._next_iteration(settings, reader)
        self._restored_in_worker = None
        if self._is_first_iteration(reader):
            self._shared[_BEGUN + reader.worker] = reader.workers
        self._shared[_IS_IN_WORKERS] = get_worker_info() is not None
        self._shared[_IS_PREPARED] = job.loader is not None
        return self._guard_revision(revision, self._iteration.steps())

    def _guard_revision(self, revision: int, steps: Iterator[Any]) -> Iterator[Any]:
        """Yield the steps, but raise once the epoch is set or a state is loaded.

        Otherwise, workers that began before and after that would lose some rows and repeat others.
        """
        current_revision = self._shared[_REVISION].item
        for step in steps:
            if current_revision() != revision:
                hint = "a loader also begins when asked for its state"
                raise InputError(f"{STALE_ITERATOR_MESSAGE} ({hint})")
            yield step

    def state_dict(self) -> dict[str, Any]:
        """Return how far this process has come. With workers, ask a StatefulDataLoader instead."""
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
        """Make the next iteration go on from a state, in its epoch.

        It takes its own states and a StatefulDataLoader's. Given the list of all ranks', the world
        size, the number of workers and the other settings may differ from theirs.

        If a later epoch has just been set, two kinds of state are ignored: those of a finished
        epoch, and a single state from this dataset's own `state_dict`.
        """
        settings, reader = self._settings_and_reader()
        states = self._source.check_states(list(_extract_states(state)))
        epoch = states[0].point.epoch
        # A loader passes on the dataset's own state only as it starts, which is after the training
        # loop has set the epoch.
        is_own_state = isinstance(state, Mapping) and "state_version" in state
        is_epoch_unused = self._is_first_iteration(reader) and not self._shared[_WAS_LOADED]
        if (
            self.epoch > epoch
            and is_epoch_unused
            and (is_own_state or all(s.finished for s in states))
        ):
            return
        if get_worker_info() is None:
            # Resume once now, so that a wrong state raises here and not in a worker.
            self._source.resume(states, settings, reader)
            self._begin_revision(epoch)
            self._shared[_WAS_LOADED] = True
            self._loaded_states, self._loaded_revision = states, int(self._shared[_REVISION])
        elif [(each.settings, each.reader) for each in states] == [(settings, reader)]:
            self._restored_in_worker = self._source.read_from(states[0].point, settings, reader)
            self._shared[_EPOCH] = epoch
        else:
            raise InputError(
                "the loader's state is of another rank, world size, number of workers or setting; "
                "give the list of all ranks' states to the dataset's load_state_dict instead"
            )

    def _begin_revision(self, epoch: int) -> None:
        self._shared[_EPOCH] = epoch
        self._shared[_WAS_LOADED:] = 0
        self._shared[_REVISION] += 1
        self._iteration = None

    def _is_first_iteration(self, reader: ReaderId) -> bool:
        """Return whether an iteration that began here would be the first of this revision."""
        begun = self._shared[_BEGUN:].tolist()
        return not begun[reader.worker] and set(begun) <= {0, reader.workers}

    def _next_iteration(self, settings: RoundSettings, reader: ReaderId) -> EpochIteration:
        resumes = self._shared[_WAS_LOADED] and self._is_first_iteration(reader)
        if (loader := self._job_info().loader) and loader.processes > 1:
            if resumes:
                raise InputError(_READS_AHEAD_MESSAGE)
            return self._source.start(self.epoch, settings, reader, loader.step_multiple)
        if not resumes:
            return self._source.start(self.epoch, settings, reader)
        if self._loaded_revision != self._shared[_REVISION]:
            raise InputError("a state cannot reach workers that are running; make a new loader")
        return self._source.resume(self._loaded_states, settings, reader)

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


def _unshare_all() -> None:
    """Run before each fork, as a new rank may fork its workers before it touches the dataset."""
    for reference in _datasets.valuerefs():
        if (dataset := reference()) is not None:
            dataset._unshare_if_new_rank()


os.register_at_fork(before=_unshare_all)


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
