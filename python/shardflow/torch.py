"""A manifest's rows as a PyTorch dataset."""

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
from shardflow.stream.source import OVERTAKEN, EpochReader, RowSource
from shardflow.stream.state import LARGEST, MOST_LANES, ReaderId, StreamSettings, StreamState

try:
    import torch
    import torch.distributed as dist
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("shardflow.torch needs PyTorch: pip install torch") from error

__all__ = ["RowDataset"]

# The slots of the memory that the dataset shares with its copies in the workers. A turn begins with
# each new epoch or loaded state. From `_BEGUN` on, each worker that has begun an iteration in this
# turn notes how many workers there were.
_EPOCH, _TURN, _WAS_LOADED, _IS_IN_WORKERS, _IS_PREPARED, _BEGUN = range(6)

_datasets: "weakref.WeakValueDictionary[int, RowDataset]" = weakref.WeakValueDictionary()

_NO_STATE = (
    "Accelerate's loader reads ahead of training, so the dataset's state would skip rows; resume "
    "with accelerator.skip_first_batches, or pass dispatch_batches=False with a stateful loader"
)


class _Context(NamedTuple):
    """What a rank knows of its job. A spawned worker cannot find this out, so it is sent a copy."""

    ranks: tuple[int, int] | None
    accelerate_processes: int
    loader: accelerate.PreparedLoader | None

    @property
    def is_split_by_loader(self) -> bool:
        return self.loader is not None and self.loader.processes > 1


class RowDataset(IterableDataset):  # type: ignore[misc]
    """A `RowStream` that splits itself over ranks and over a DataLoader's workers.

    For equal steps on every rank, give it the `batch_size`, and the loader `batch_size=None`. The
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
        self._ranks = None
        if rank is not None and world_size is not None:
            self._ranks = (int(rank), self._source.rules(rank, world_size).world_size)
        self._senders_context: _Context | None = None
        self._memory = torch.zeros(_BEGUN + MOST_LANES, dtype=torch.int64, device="cpu")
        self._memory.share_memory_()
        self._owner = os.getpid()
        self._loaded: tuple[int, list[StreamState]] = (0, [])
        self._restored: EpochReader | None = None
        self._pass: EpochReader | None = None
        _datasets[id(self)] = self

    def __getstate__(self) -> dict[str, Any]:
        context = self._context()
        return vars(self) | {"_senders_context": context, "_pass": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._owner == os.getpid():  # a copy, whose forked workers can see for themselves
            self._senders_context = None
        self._memory.share_memory_()
        _datasets[id(self)] = self

    def _claim(self) -> None:
        """Ranks that were handed one dataset must not share its memory, as workers do."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._memory = self._memory.clone().share_memory_()
            self._owner, self._senders_context = os.getpid(), None

    @property
    def _shared(self) -> Any:
        self._claim()
        return self._memory

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch, in persistent workers too."""
        epoch = require_count("epoch", epoch, 0, LARGEST)
        # Accelerate's loader counts epochs from 0, and sets its own as each iteration begins.
        is_state_unused = self._shared[_WAS_LOADED] and not self._shared[_BEGUN:].any()
        if epoch < self.epoch and is_state_unused and accelerate.calling_loader():
            raise InputError(
                f"Accelerate's loader is at epoch {epoch}, and would discard the loaded state; "
                f"call the loader's set_epoch({self.epoch}) first"
            )
        if epoch != self.epoch:
            self._begin_turn(epoch)

    def __len__(self) -> int:
        """Return this rank's records or batches in a whole epoch."""
        rules, seat = self._reader()
        return self._source.start(self.epoch, rules, ReaderId(seat.rank)).steps_left

    def __iter__(self) -> Iterator[Any]:
        try:
            return self._begin(*self._reader())
        except Exception as error:
            if get_worker_info() is None:
                raise
            # Raised here, it would kill a persistent worker and never reach the loader.
            return _raising(error)

    def _begin(self, rules: StreamSettings, seat: ReaderId) -> Iterator[Any]:
        context = self._context()
        accelerate.refuse_second_split(rules.world_size, context.loader)
        if not self._ranks and context.accelerate_processes > 1 and not context.is_split_by_loader:
            raise InputError(
                "no loader of Accelerate's divides these rows, so every process would read them "
                "all; use accelerator.prepare(loader), or pass rank=accelerator.process_index and "
                "world_size=accelerator.num_processes (or 0 and 1, to read them all)"
            )
        if not rules.is_even and rules.world_size > 1 and seat.worker == 0:
            message = (
                "ranks may take different numbers of steps, which hangs training; "
                "give batch_size to the dataset, and batch_size=None to the loader"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=3)
        turn = int(self._shared[_TURN])
        self._pass, self._restored = self._restored or self._next_pass(rules, seat), None
        if self._is_first(seat):
            self._shared[_BEGUN + seat.worker] = seat.workers
        self._shared[_IS_IN_WORKERS] = get_worker_info() is not None
        self._shared[_IS_PREPARED] = context.loader is not None
        return self._within(turn, self._pass.steps())

    def _within(self, turn: int, steps: Iterator[Any]) -> Iterator[Any]:
        """Workers that began on either side of a change would lose rows and repeat others."""
        present_turn = self._shared[_TURN].item
        for step in steps:
            if present_turn() != turn:
                raise InputError(f"{OVERTAKEN} (a loader also begins when asked for its state)")
            yield step

    def state_dict(self) -> dict[str, Any]:
        """Return how far this process has come. With workers, ask a StatefulDataLoader instead."""
        context = self._context()
        if context.is_split_by_loader or (self._shared[_IS_PREPARED] and not context.loader):
            raise InputError(_NO_STATE)
        if self._shared[_IS_IN_WORKERS] and get_worker_info() is None:
            raise InputError(
                "the workers have read on, and only the loader knows what has been used; "
                "save the state_dict of torchdata's StatefulDataLoader"
            )
        return (self._restored or self._pass or self._next_pass(*self._reader())).state()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration go on from a state, in its epoch.

        It takes its own states and a StatefulDataLoader's. Given the list of all ranks', the world
        size, the number of workers and the other settings may differ from theirs. A later epoch
        that has just been set outranks the state of a finished one, and this dataset's bare state.
        """
        rules, seat = self._reader()
        states = self._source.parse(list(_states_in(state)))
        epoch = states[0].place.epoch
        # A loader passes on a bare state only as it starts, after the loop has set the epoch.
        is_bare = isinstance(state, Mapping) and "state_version" in state
        is_just_set = self._is_first(seat) and not self._shared[_WAS_LOADED]
        if self.epoch > epoch and is_just_set and (is_bare or all(s.finished for s in states)):
            return
        if get_worker_info() is None:
            self._source.resume(states, rules, seat)  # so that a fault is raised here
            self._begin_turn(epoch)
            self._shared[_WAS_LOADED] = True
            self._loaded = (int(self._shared[_TURN]), states)
        elif [(each.rules, each.seat) for each in states] == [(rules, seat)]:
            self._restored = self._source.at(states[0].place, rules, seat)
            self._shared[_EPOCH] = epoch
        else:
            raise InputError(
                "the loader's state is of another rank, world size, number of workers or setting; "
                "give the list of all ranks' states to the dataset's load_state_dict instead"
            )

    def _begin_turn(self, epoch: int) -> None:
        self._shared[_EPOCH] = epoch
        self._shared[_WAS_LOADED:] = 0
        self._shared[_TURN] += 1
        self._pass = None

    def _is_first(self, seat: ReaderId) -> bool:
        """Return whether this iteration is the first of the turn."""
        begun = self._shared[_BEGUN:].tolist()
        return not begun[seat.worker] and set(begun) <= {0, seat.workers}

    def _next_pass(self, rules: StreamSettings, seat: ReaderId) -> EpochReader:
        resumes = self._shared[_WAS_LOADED] and self._is_first(seat)
        if (loader := self._context().loader) and loader.processes > 1:
            if resumes:
                raise InputError(_NO_STATE)
            return self._source.start(self.epoch, rules, seat, loader.multiple)
        if not resumes:
            return self._source.start(self.epoch, rules, seat)
        turn, states = self._loaded
        if turn != self._shared[_TURN]:
            raise InputError("a state cannot reach workers that are running; make a new loader")
        return self._source.resume(states, rules, seat)

    def _context(self) -> _Context:
        self._claim()
        return self._senders_context or _Context(
            _distributed_ranks(), accelerate.process_count(), accelerate.calling_loader()
        )

    def _reader(self) -> tuple[StreamSettings, ReaderId]:
        context, info = self._context(), get_worker_info()
        is_for_accelerate = context.accelerate_processes > 1 or context.is_split_by_loader
        ranks = self._ranks or ((0, 1) if is_for_accelerate else context.ranks)
        if ranks is None and (sign := sign_of_other_ranks()):
            raise InputError(
                f"{sign} is set, so every rank would read the same rows; "
                "call torch.distributed.init_process_group first, or give rank and world_size"
            )
        rank, world_size = ranks or (0, 1)
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        require_count("num_workers", workers, most=MOST_LANES)
        return self._source.rules(rank, world_size), ReaderId(rank, worker, workers)


def _claim_all() -> None:
    """A rank may fork its workers before it has touched the dataset."""
    for reference in _datasets.valuerefs():
        if (dataset := reference()) is not None:
            dataset._claim()


os.register_at_fork(before=_claim_all)


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _distributed_ranks() -> tuple[int, int] | None:
    is_running = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if is_running else None


def _states_in(given: Any) -> Iterator[Any]:
    """Yield our own states, from wherever torchdata has put them."""
    if isinstance(given, list | tuple):
        yield from (state for each in given for state in _states_in(each))
    elif isinstance(given, Mapping) and "_snapshot" in given:
        if given.get("_steps_since_snapshot"):
            raise InputError(
                "the loader's snapshot is some steps old; set snapshot_every_n_steps=1"
            )
        yield from _states_in(list(given["_snapshot"]["_worker_snapshots"].values()))
    elif isinstance(given, Mapping) and "dataset_state" in given:
        yield given["dataset_state"]
    else:
        yield given
