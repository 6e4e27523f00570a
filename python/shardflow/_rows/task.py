"""What a shard's functions can see of the task that runs them, and what they leave in it."""

import contextlib
import pickle
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow.errors import InputError, ShardflowWarning

if TYPE_CHECKING:
    from shardflow.dataset._shuffle.join_check import UnmatchedKeys

_MOST_NOTES = 20

# The files that readers were given by earlier steps, not by the source. None if what went into a
# result is not known, so that no later run may trust it.
InputStamps = dict[str, Stamp] | None


@dataclass(frozen=True)
class ShardInfo:
    """Which shard `map_shard`'s function has."""

    shard_idx: int
    total_shards: int


class WorkerContext:
    """The values that `Context.put` shared."""

    def __init__(self, packed: dict[str, bytes]) -> None:
        self._packed = packed
        self._values: dict[str, Any] = {}

    def get_shared(self, name: str) -> Any:
        """Return the value, which is unpickled once in each worker."""
        if name not in self._values:
            if name not in self._packed:
                raise KeyError(f"nothing was put under {name!r}; there is {sorted(self._packed)}")
            self._values[name] = pickle.loads(self._packed[name])
        return self._values[name]


@dataclass(frozen=True)
class ManifestEntry:
    """What a manifest says of a file, which its reader must heed."""

    header: bool
    # Given where a plan has cut the file, as another count would lose or double rows.
    rows: int | None


@dataclass
class Task:
    info: ShardInfo
    context: WorkerContext
    counters: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    indexed: dict[str, ManifestEntry] = field(default_factory=dict)
    # Each raises if an input has changed.
    checks: list[Callable[[], object]] = field(default_factory=list)
    # The source's own paths, which were looked at before the task began.
    declared: set[str] = field(default_factory=set)
    reads: InputStamps = field(default_factory=dict)
    targets: OutputGuard = field(default_factory=OutputGuard)
    # By output path, what to do just before the file gets that name.
    before_commit: dict[str, Callable[[Any], None]] = field(default_factory=dict)
    strays: "list[UnmatchedKeys]" = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def require_fit_to_commit(self) -> None:
        for check in self.checks:
            check()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = current.set(self)
        _running.append(self)
        try:
            yield
        finally:
            _running[:] = [task for task in _running if task is not self]
            current.reset(token)


current: ContextVar[Task | None] = ContextVar("task", default=None)
_running: list[Task] = []
# What a function such as `write_jsonl_file` is writing, while it draws its records.
eager_target: ContextVar[OutputGuard | None] = ContextVar("eager_target", default=None)


def current_task() -> Task | None:
    # A thread that a user's function starts has no context, but a worker has only one task.
    return current.get() or (_running[0] if len(_running) == 1 else None)


def worker_context() -> WorkerContext:
    """Return the shared values, from inside a pipeline's function."""
    if task := current_task():
        return task.context
    raise InputError("worker_context() works only inside a function that a pipeline is running")


def record_read(path: str) -> None:
    task, store = current_task(), store_for(path)
    if target := eager_target.get():
        target.refuse([path])
    if task and path not in task.declared:
        task.targets.refuse([path])
        if task.reads is not None:
            task.reads.setdefault(store.canonical(path), store.lasting_stamp(path))


def update_counter(name: str, n: int = 1) -> None:
    """Add to a counter of the current task. Outside a task, do nothing."""
    if task := current_task():
        with task.lock:
            task.counters[name] += n


def note(message: str) -> None:
    """Warn the user, in the driver if this is a worker."""
    task = current_task()
    if task is None:
        warnings.warn(message, ShardflowWarning, stacklevel=3)
    elif len(task.notes) < _MOST_NOTES:
        task.notes.append(message)
