"""One task of a pipeline, and what a user's functions can see of it."""

import pickle
from dataclasses import dataclass, field
from typing import Any

from shardflow._rows.task import Task, current_task
from shardflow.dataset._run.column_watch import ColumnSightings
from shardflow.errors import InputError


@dataclass(frozen=True)
class ShardInfo:
    """Tells the function of `map_shard` which shard it has."""

    shard_idx: int
    total_shards: int


class WorkerContext:
    """The values that `Context.put` shared."""

    def __init__(self, pickled: dict[str, bytes]) -> None:
        self._pickled = pickled
        self._values: dict[str, Any] = {}

    def get_shared(self, name: str) -> Any:
        """Return the value, which is unpickled once in each worker."""
        if name not in self._values:
            if name not in self._pickled:
                raise KeyError(f"nothing was put under {name!r}; there is {sorted(self._pickled)}")
            self._values[name] = pickle.loads(self._pickled[name])
        return self._values[name]


@dataclass(kw_only=True)
class PipelineTask(Task):
    """Adds what a pipeline's steps need to the state that readers and writers use."""

    info: ShardInfo
    context: WorkerContext
    sightings: ColumnSightings = field(default_factory=dict)


def running_task() -> PipelineTask:
    """Return the current task, for code that only ever runs in one."""
    task = current_task()
    assert isinstance(task, PipelineTask)
    return task


def worker_context() -> WorkerContext:
    """Return the shared values, from inside a pipeline's function."""
    if current_task() is None:
        raise InputError("worker_context() works only inside a function that a pipeline is running")
    return running_task().context
