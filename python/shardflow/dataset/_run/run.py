"""One execution: runs each stage's tasks, and adds up what they report."""

import contextlib
import contextvars
import functools
import os
import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from shardflow._executors.base import Executor, TaskFailed, run_tasks
from shardflow._rows.chunks import Chunks, iter_items
from shardflow._rows.task import InputStamps, ShardInfo, Task, WorkerContext, current
from shardflow._storage.options import OptionScopes, scope_options, using_scopes
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.registry import scratch_folder
from shardflow._text import count_noun, printable
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._run.module_state import ModuleState, differences, module_state
from shardflow.dataset._run.shared_folders import require_scratch
from shardflow.dataset._run.steps import Program
from shardflow.dataset._shuffle.join_check import StrayFinder, UnmatchedKeys
from shardflow.errors import ShardError, ShardflowError, ShardflowWarning

_MOST_WARNINGS = 50
# Every receipt after a shuffle lists all the reads before it.
_MOST_READS = 1000

# Uses up a shard's chunks. It also gets an argument of its own, and its value goes to the driver.
Sink = Callable[[Chunks, Any], Any]
# Told a stage's name, and its shards done and in all.
Progress = Callable[[str, int, int], object]


class Work(Protocol):
    """What a run needs to know of a stage."""

    total: int

    def program(self) -> Program: ...

    def label(self, index: int) -> str | None: ...


class Outcome(NamedTuple):
    value: Any
    counters: Counter[str]
    notes: list[str]
    strays: list[UnmatchedKeys]
    reads: InputStamps
    # The globals that the worker does not have as the driver has.
    unlike: list[str]


@dataclass
class Routine:
    """What every executor runs for each shard of a stage."""

    program: Program
    sink: Sink
    total: int
    context: WorkerContext
    modules: ModuleState
    earlier_reads: InputStamps
    targets: OutputGuard
    # The job's scratch folder, if it has one that a worker may not see.
    scratch: str | None
    access: OptionScopes = field(default_factory=scope_options)

    def __call__(self, arguments: tuple[int, Any, Any]) -> Outcome:
        index, argument, sink_argument = arguments
        require_scratch(self.scratch)
        unlike = differences(self.modules)
        reads = None if unlike or self.earlier_reads is None else dict(self.earlier_reads)
        task = Task(ShardInfo(index, self.total), self.context, reads=reads, targets=self.targets)
        with using_scopes(self.access), task.running():
            value = self.sink(self.program(argument), sink_argument)
            task.require_fit_to_commit()
        return Outcome(value, task.counters, task.notes, task.strays, task.reads, unlike)


@dataclass(kw_only=True)
class Run(contextlib.ExitStack):
    """Use it in a `with` block, which removes its scratch files."""

    executor: Executor
    most_attempts: int
    shared: dict[str, bytes]
    spill_dir: str | None
    name: str | None = None
    progress: Progress | None = None
    counters: Counter[str] = field(default_factory=Counter)
    # The files that the job is still to replace or remove.
    targets: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        contextlib.ExitStack.__init__(self)
        self._warned = 0
        self._strays = StrayFinder()
        self._reads: InputStamps = {}
        self._unlike: set[str] = set()
        # Why a later run will not be able to tell that it is the same job.
        self.doubt: str | None = None

    def digest(self, *values: object) -> str:
        """It is random, and so matches nothing, if some value cannot be looked into."""
        try:
            return digest(*values)
        except Exception as error:
            self.doubt = f"a function or item uses something that cannot be compared ({error})"
            return os.urandom(32).hex()

    @functools.cached_property
    def shared_digest(self) -> str:
        return self.digest({key: pickle.loads(self.shared[key]) for key in sorted(self.shared)})

    def has_written(self, paths: Iterable[str]) -> None:
        """From here on, the files' own digests say what went into them."""
        self._reads = {}
        self.targets.difference_update(paths)

    @functools.cached_property
    def scratch(self) -> str:
        return self.enter_context(scratch_folder(self.spill_dir))

    def tasks(
        self, stage: Work, sink: Sink, arguments: Mapping[int, tuple[Any, Any]], title: str
    ) -> dict[int, Any]:
        """Run these shards, in this order, and return their values."""
        routine = self._routine(stage, sink)
        tasks = [(index, (index, *pair)) for index, pair in arguments.items()]
        values: dict[int, Any] = {}
        report = self.progress or (lambda *_: None)
        report(title, stage.total - len(tasks), stage.total)
        try:
            with contextlib.closing(
                run_tasks(self.executor, routine, tasks, self.most_attempts)
            ) as done:
                for index, outcome in done:
                    values[index] = outcome.value
                    self._take_in(index, outcome)
                    report(title, stage.total - len(tasks) + len(values), stage.total)
        except TaskFailed as failure:
            raise self.failure(
                stage, failure.task, failure.error, failure.attempts
            ) from failure.error
        return values

    def stream(self, stage: Work, arguments: Sequence[Any]) -> Iterator[Any]:
        """Yield a stage's items. A task is current only while one is being made."""
        program, shared, end = stage.program(), WorkerContext(self.shared), object()
        for index, argument in enumerate(arguments):
            task, context = Task(ShardInfo(index, stage.total), shared), contextvars.copy_context()
            context.run(current.set, task)
            try:
                rest = iter_items(context.run(program, argument))
                while (item := context.run(next, rest, end)) is not end:
                    yield item
                task.require_fit_to_commit()
            except Exception as error:
                raise self.failure(stage, index, error, 1) from error
            finally:
                self.warn(task.notes + self._strays.warnings(index, task.strays))

    def _routine(self, stage: Work, sink: Sink) -> Routine:
        program, context = stage.program(), WorkerContext(self.shared)
        modules = {} if self.executor.shares_memory else module_state(program, sink)
        if self._reads and len(self._reads) > _MOST_READS:
            self._reads = None
            self.doubt = f"steps before a shuffle chose over {_MOST_READS:,} files to read"
        reads = None if self._reads is None else dict(self._reads)
        scratch = None if self.executor.shares_files else vars(self).get("scratch")
        targets = OutputGuard(self.targets)
        return Routine(program, sink, stage.total, context, modules, reads, targets, scratch)

    def _take_in(self, index: int, outcome: Outcome) -> None:
        self.counters.update(outcome.counters)
        self.warn(outcome.notes + self._strays.warnings(index, outcome.strays))
        if outcome.reads is None or self._reads is None:
            self._reads = None
        else:
            self._reads |= outcome.reads
        if new := sorted(set(outcome.unlike) - self._unlike):
            self._unlike.update(new)
            message = (
                f"the workers import modules afresh, and so have another {', '.join(new[:5])} than "
                "this process; pass such values in a closure, or with Context.put"
            )
            self.warn([message])

    def warn(self, notes: list[str]) -> None:
        for note in notes:
            self._warned += 1
            if self._warned <= _MOST_WARNINGS:
                more = "; no more warnings will be shown" if self._warned == _MOST_WARNINGS else ""
                warnings.warn(note + more, ShardflowWarning, stacklevel=2)

    def failure(self, stage: Work, index: int, error: BaseException, tries: int) -> ShardError:
        label = stage.label(index)
        shard = f"shard {index} of {stage.total}" + (f" ({label})" if label else "")
        tried = f" in {count_noun(tries, 'attempt')}" if tries > 1 else ""
        cause = error if isinstance(error, ShardflowError) else f"{type(error).__name__}: {error}"
        job = f"{self.name}: " if self.name else ""
        return ShardError(printable(f"{job}{shard} failed{tried}: {cause}"), index)
