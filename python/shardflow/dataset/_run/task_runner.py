"""The function that an executor calls for each task, and what passes to and from it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardflow._rows.chunks import Chunks
from shardflow._rows.task import InputStamps
from shardflow._storage.options import OptionScopes, using_scopes
from shardflow._storage.overwrite import OutputGuard
from shardflow.dataset._run.column_watch import ColumnSightings
from shardflow.dataset._run.module_state import ModuleState, require_same_globals
from shardflow.dataset._run.shared_folders import require_shared_scratch
from shardflow.dataset._run.steps import Program
from shardflow.dataset._run.task import PipelineTask, ShardInfo, WorkerContext

# Consumes a shard's chunks, given an argument of its own. Its return value goes to the driver.
Sink = Callable[[Chunks, Any], Any]


class TaskArguments(NamedTuple):
    """What differs between the tasks of a stage."""

    shard: int
    for_opener: Any
    for_sink: Any


class TaskReport(NamedTuple):
    """What a task that has succeeded sends to the driver."""

    # The sink's return value.
    value: Any
    counters: Counter[str]
    warnings: list[str]
    reads: InputStamps
    sightings: ColumnSightings


@dataclass(kw_only=True)
class TaskRunner:
    """What is the same for all the tasks of a stage. Calling it runs one of them."""

    program: Program
    sink: Sink
    num_shards: int
    context: WorkerContext
    driver_modules: ModuleState
    # The files that steps of earlier stages chose to read, on which this stage's results depend.
    earlier_reads: InputStamps
    output_guard: OutputGuard
    # The job's scratch folder, if it has one and a worker might be unable to see it.
    scratch_folder: str | None
    option_scopes: OptionScopes

    def __call__(self, arguments: TaskArguments) -> TaskReport:
        require_shared_scratch(self.scratch_folder)
        require_same_globals(self.driver_modules)
        reads = self.earlier_reads
        task = PipelineTask(
            info=ShardInfo(arguments.shard, self.num_shards),
            context=self.context,
            reads=None if reads is None else dict(reads),
            output_guard=self.output_guard,
        )
        with using_scopes(self.option_scopes), task.running():
            value = self.sink(self.program(arguments.for_opener), arguments.for_sink)
            task.require_fit_to_commit()
        return TaskReport(value, task.counters, task.warnings, task.reads, task.sightings)
