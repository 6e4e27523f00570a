"""One task of a pipeline, and what a user's functions can see of it."""

import pickle
from dataclasses import dataclass, field
from typing import Any

from shardflow._rows.task import Task, current_task
from shardflow.dataset._run.column_watch import ColumnSightings
from shardflow.errors import InputError


@dataclass(frozen=True)
class ShardInfo:
    """Tells the function that you gave to `Dataset.map_shard` which shard it is working on.

    Attributes:
        shard_idx: The number of this shard, counted from 0.
        total_shards: How many shards there are at this step.
    """

    shard_idx: int
    total_shards: int


class WorkerContext:
    """Gives a pipeline's functions the values that were shared with `Context.put`."""

    def __init__(self, pickled: dict[str, bytes]) -> None:
        self._pickled = pickled
        self._values: dict[str, Any] = {}

    def get_shared(self, name: str) -> Any:
        """Return the value that was shared under this name. Each worker unpickles it only once.

        Raises:
            KeyError: Nothing was shared under this name.
        """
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
    """Return the object from which a pipeline's function gets the values of `Context.put`.

    Call its method `get_shared(name)` for a value. Each worker unpickles a value only once. An
    unknown name raises `KeyError`.

    Raises:
        InputError: It was called outside a function that a pipeline is running.
    """
    if current_task() is None:
        raise InputError("worker_context() works only inside a function that a pipeline is running")
    return running_task().context
