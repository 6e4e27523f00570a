"""One execution: runs each stage's tasks, and adds up what they report."""

import contextlib
import contextvars
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from shardflow._text import counted, printable
from shardflow.dataset._chunks import Chunks, all_items
from shardflow.dataset._steps import Program
from shardflow.dataset._task import ShardInfo, Task, WorkerContext, current
from shardflow.errors import ShardError, ShardflowError, ShardflowWarning
from shardflow.executors import Executor, GaveUp, run_all
from shardflow.storage._stores import scratch_folder

_MOST_WARNINGS = 50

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


@dataclass
class Routine:
    """What every executor runs for each shard of a stage."""

    program: Program
    sink: Sink
    total: int
    context: WorkerContext

    def __call__(self, arguments: tuple[int, Any, Any]) -> Outcome:
        index, argument, sink_argument = arguments
        task = Task(ShardInfo(index, self.total), self.context)
        with task.running():
            value = self.sink(self.program(argument), sink_argument)
            task.require_inputs_unchanged()
        return Outcome(value, task.counters, task.notes)


@dataclass(kw_only=True)
class Run(contextlib.ExitStack):
    """Use it in a `with` block, which removes its scratch files."""

    executor: Executor
    most_attempts: int
    shared: dict[str, bytes]
    shared_digest: Callable[[], str]
    spill_dir: str | None
    name: str | None = None
    progress: Progress | None = None
    counters: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        contextlib.ExitStack.__init__(self)
        self._warned = 0

    @functools.cached_property
    def scratch(self) -> str:
        return self.enter_context(scratch_folder(self.spill_dir))

    def tasks(
        self, stage: Work, sink: Sink, arguments: Mapping[int, tuple[Any, Any]], title: str
    ) -> dict[int, Any]:
        """Run these shards, in this order, and return their values."""
        routine = Routine(stage.program(), sink, stage.total, WorkerContext(self.shared))
        tasks = [(index, (index, *pair)) for index, pair in arguments.items()]
        values: dict[int, Any] = {}
        report = self.progress or (lambda *_: None)
        report(title, stage.total - len(tasks), stage.total)
        try:
            with contextlib.closing(
                run_all(self.executor, routine, tasks, self.most_attempts)
            ) as done:
                for index, outcome in done:
                    values[index] = outcome.value
                    self.counters.update(outcome.counters)
                    self.warn(outcome.notes)
                    report(title, stage.total - len(tasks) + len(values), stage.total)
        except GaveUp as failure:
            raise self.failure(
                stage, failure.task, failure.error, failure.attempts
            ) from failure.error
        return values

    def stream(self, task: Task, program: Program, argument: Any) -> Iterator[Any]:
        """Yield a shard's items. The task is current only while one is being made."""
        context = contextvars.copy_context()
        context.run(current.set, task)
        rest, end = all_items(context.run(program, argument)), object()
        try:
            while (item := context.run(next, rest, end)) is not end:
                yield item
            task.require_inputs_unchanged()
        finally:
            self.warn(task.notes)

    def warn(self, notes: list[str]) -> None:
        for note in notes:
            self._warned += 1
            if self._warned <= _MOST_WARNINGS:
                more = "; no more warnings will be shown" if self._warned == _MOST_WARNINGS else ""
                warnings.warn(note + more, ShardflowWarning, stacklevel=2)

    def failure(self, stage: Work, index: int, error: BaseException, tries: int) -> ShardError:
        label = stage.label(index)
        shard = f"shard {index} of {stage.total}" + (f" ({label})" if label else "")
        tried = f" in {counted(tries, 'attempt')}" if tries > 1 else ""
        cause = error if isinstance(error, ShardflowError) else f"{type(error).__name__}: {error}"
        job = f"{self.name}: " if self.name else ""
        return ShardError(printable(f"{job}{shard} failed{tried}: {cause}"), index)
