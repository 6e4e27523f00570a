"""How readers and writers report to the pipeline task that they are running in, if any.

A user's function may call a reader or a writer at any depth, so the task is found through a context
variable and is not passed as an argument.
"""

import contextlib
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from shardflow._layout.partitions import Partition
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow.errors import ShardflowWarning
from shardflow.models.format_options import NO_OPTIONS, FormatOptions

RECORDS_SKIPPED_COUNTER = "shardflow/records_skipped"
# Bounds the warnings that one task sends to the driver.
_MAX_WARNINGS = 20

# The stamps, by path, of the files that steps opened although the source does not list them.
# None means that a result's inputs are not all known, so that no later run may skip it.
InputStamps = dict[str, Stamp] | None


@dataclass(frozen=True)
class FileContext:
    """What the source says about a file, which its reader could not tell from the file alone."""

    options: FormatOptions = NO_OPTIONS
    partition: Partition = ()
    # Set if the file was cut into row ranges. With any other count, rows would be lost or repeated.
    rows: int | None = None


@dataclass(kw_only=True)
class Task:
    """The state of one attempt at one shard, as far as readers and writers use it."""

    counters: Counter[str] = field(default_factory=Counter)
    # Guards `counters`, as a user's function may start threads.
    lock: threading.Lock = field(default_factory=threading.Lock)
    warnings: list[str] = field(default_factory=list)
    # What the source says about each of the task's files, by path.
    contexts: dict[str, FileContext] = field(default_factory=dict)
    # A `ShardSource` for each of them that has seek points.
    sources: dict[str, Any] = field(default_factory=dict)
    # The paths that the source lists, which were checked before the task began.
    declared: set[str] = field(default_factory=set)
    reads: InputStamps = field(default_factory=dict)
    # The files that the job will replace or remove, which no step may read.
    output_guard: OutputGuard = field(default_factory=OutputGuard)
    # Each of these raises if an input has changed.
    input_checks: list[Callable[[], object]] = field(default_factory=list)
    # For an output path, a function to call with its `WriteResult` just before it is committed.
    before_commit: dict[str, Callable[[Any], None]] = field(default_factory=dict)

    def require_fit_to_commit(self) -> None:
        """Raise if an input has changed since the task opened it."""
        for check in self.input_checks:
            check()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Make this the current task, also for any threads that it starts."""
        token = _current.set(self)
        _running.append(self)
        try:
            yield
        finally:
            _running[:] = [task for task in _running if task is not self]
            _current.reset(token)

    def make_current(self) -> None:
        """Make this the current task in the calling `contextvars` context only."""
        _current.set(self)


_current: ContextVar[Task | None] = ContextVar("task", default=None)
_running: list[Task] = []

# Guards the file that a function such as `write_jsonl_file` is writing while it reads its records.
eager_target: ContextVar[OutputGuard | None] = ContextVar("eager_target", default=None)


def current_task() -> Task | None:
    # A thread that a user's function starts inherits no context, but a worker has only one task.
    return _current.get() or (_running[0] if len(_running) == 1 else None)


def record_read(path: str) -> None:
    """Refuse to read a file that is about to be overwritten, and otherwise record its stamp."""
    task, store = current_task(), store_for(path)
    if guard := eager_target.get():
        guard.refuse([path])
    if task and path not in task.declared:
        task.output_guard.refuse([path])
        if task.reads is not None:
            task.reads.setdefault(store.canonical(path), store.lasting_stamp(path))


def update_counter(name: str, n: int = 1) -> None:
    """Add to a counter of the current task. Outside a task, do nothing."""
    if task := current_task():
        with task.lock:
            task.counters[name] += n


def note(message: str) -> None:
    """Warn the user. Inside a task, the warning is sent to the driver and shown there."""
    task = current_task()
    if task is None:
        warnings.warn(message, ShardflowWarning, stacklevel=3)
    elif len(task.warnings) < _MAX_WARNINGS:
        task.warnings.append(message)
