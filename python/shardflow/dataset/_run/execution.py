"""The driver's side of a run: it gives each stage's tasks to the executor, and sums the reports."""

import contextlib
import contextvars
import functools
import os
import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardflow._executors.base import Executor, TaskFailed, run_tasks
from shardflow._rows.chunks import iter_items
from shardflow._rows.task import InputStamps
from shardflow._storage.options import scope_options
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.registry import scratch_folder
from shardflow._text import count_noun, printable
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._run.column_watch import ColumnSightings, add_sightings, require_sighted
from shardflow.dataset._run.module_state import capture_module_state
from shardflow.dataset._run.steps import Program
from shardflow.dataset._run.task import PipelineTask, ShardInfo, WorkerContext
from shardflow.dataset._run.task_runner import Sink, TaskArguments, TaskReport, TaskRunner
from shardflow.errors import ShardError, ShardflowError, ShardflowWarning

# Keeps a job with many shards from flooding the terminal.
_MAX_WARNINGS = 50
# Bounds the size of receipts, as each one after a shuffle lists all the reads before it.
_MAX_TRACKED_READS = 1000

# Called with the name of a stage's work, the number of its shards that are done, and their total.
StageProgress = Callable[[str, int, int], object]


class StageWork(NamedTuple):
    """What an execution needs to know about a stage in order to run it."""

    program: Program
    num_shards: int
    # Describes a shard for an error message.
    label: Callable[[int], str | None] = lambda _: None


@dataclass(kw_only=True)
class Execution(contextlib.ExitStack):
    """The state of one run of a pipeline. Leaving its `with` block removes its scratch files."""

    executor: Executor
    max_attempts: int
    # The pickled values of `Context.put`.
    shared: dict[str, bytes]
    spill_dir: str | None
    name: str | None = None
    progress: StageProgress | None = None

    def __post_init__(self) -> None:
        contextlib.ExitStack.__init__(self)
        self.counters: Counter[str] = Counter()
        # The existing files that the job has yet to replace or remove. No step may read them.
        self.output_paths: set[str] = set()
        # Set if a later run will be unable to tell that it is the same job.
        self.why_not_resumable: str | None = None
        self._scratch_folder: str | None = None
        self._reads: InputStamps = {}
        self._sightings: ColumnSightings = {}
        self._num_warnings = 0

    def digest(self, *values: object) -> str:
        """Digest the user's values. If one cannot be inspected, return a random digest."""
        try:
            return digest(*values)
        except Exception as error:
            self.why_not_resumable = (
                f"a function or item uses something that cannot be compared ({error})"
            )
            return os.urandom(32).hex()

    @functools.cached_property
    def shared_digest(self) -> str:
        return self.digest({key: pickle.loads(self.shared[key]) for key in sorted(self.shared)})

    def scratch_folder(self) -> str:
        """Return the folder for spill files, which is made on first use."""
        if self._scratch_folder is None:
            self._scratch_folder = self.enter_context(scratch_folder(self.spill_dir))
        return self._scratch_folder

    def finish_write(self, replaced_paths: Iterable[str]) -> None:
        """Let later steps read what a write has replaced."""
        self.output_paths.difference_update(replaced_paths)
        # Later stages depend on the digests of the written files, not on what went into them.
        self._reads = {}

    def require_columns_found(self, skipped: Iterable[ColumnSightings] = ()) -> None:
        """Call this when a stage is complete, with what its skipped shards saw when they ran."""
        for sightings in skipped:
            add_sightings(self._sightings, sightings)
        require_sighted(self._sightings)
        self._sightings = {}

    def run(
        self, title: str, work: StageWork, sink: Sink, tasks: Sequence[TaskArguments]
    ) -> dict[int, Any]:
        """Start the tasks in this order, and return the sink's values by shard."""
        runner = self._task_runner(work, sink)
        values: dict[int, Any] = {}
        show_progress = self.progress or (lambda *_: None)
        num_skipped = work.num_shards - len(tasks)
        show_progress(title, num_skipped, work.num_shards)
        numbered = [(task.shard, task) for task in tasks]
        reports = run_tasks(self.executor, runner, numbered, self.max_attempts)
        try:
            with contextlib.closing(reports):
                for shard, report in reports:
                    values[shard] = report.value
                    self._record(report)
                    show_progress(title, num_skipped + len(values), work.num_shards)
        except TaskFailed as failed:
            raise self._shard_error(
                work, failed.task, failed.error, failed.attempts
            ) from failed.error
        return values

    def stream(self, work: StageWork, opener_arguments: Sequence[Any]) -> Iterator[Any]:
        """Run a stage in this thread, and yield its items as they are made."""
        shared, end = WorkerContext(self.shared), object()
        for shard, argument in enumerate(opener_arguments):
            task = PipelineTask(info=ShardInfo(shard, work.num_shards), context=shared)
            # The task has a context of its own, so that it is not current in the caller's loop.
            context = contextvars.copy_context()
            context.run(task.make_current)
            try:
                items = iter_items(context.run(work.program, argument))
                while (item := context.run(next, items, end)) is not end:
                    yield item
                task.require_fit_to_commit()
            except Exception as error:
                raise self._shard_error(work, shard, error, 1) from error
            finally:
                self._warn(task.warnings)
            add_sightings(self._sightings, task.sightings)
        self.require_columns_found()

    def _task_runner(self, work: StageWork, sink: Sink) -> TaskRunner:
        modules = {} if self.executor.shares_memory else capture_module_state(work.program, sink)
        if self._reads and len(self._reads) > _MAX_TRACKED_READS:
            self._reads = None
            self.why_not_resumable = (
                f"steps before a shuffle chose over {_MAX_TRACKED_READS:,} files to read"
            )
        return TaskRunner(
            program=work.program,
            sink=sink,
            num_shards=work.num_shards,
            context=WorkerContext(self.shared),
            driver_modules=modules,
            earlier_reads=None if self._reads is None else dict(self._reads),
            output_guard=OutputGuard(self.output_paths),
            scratch_folder=None if self.executor.shares_files else self._scratch_folder,
            option_scopes=scope_options(),
        )

    def _record(self, report: TaskReport) -> None:
        self.counters.update(report.counters)
        self._warn(report.warnings)
        add_sightings(self._sightings, report.sightings)
        if report.reads is None or self._reads is None:
            self._reads = None
        else:
            self._reads |= report.reads

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            self._num_warnings += 1
            if self._num_warnings == _MAX_WARNINGS:
                message += "; no more warnings will be shown"
            if self._num_warnings <= _MAX_WARNINGS:
                warnings.warn(message, ShardflowWarning, stacklevel=2)

    def _shard_error(
        self, work: StageWork, index: int, error: BaseException, attempts: int
    ) -> ShardError:
        label = work.label(index)
        shard = f"shard {index} of {work.num_shards}" + (f" ({label})" if label else "")
        tried = f" in {count_noun(attempts, 'attempt')}" if attempts > 1 else ""
        cause = error if isinstance(error, ShardflowError) else f"{type(error).__name__}: {error}"
        job = f"{self.name}: " if self.name else ""
        return ShardError(printable(f"{job}{shard} failed{tried}: {cause}"), index)
