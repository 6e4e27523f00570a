"""The `Executor` interface, the inline executor, and the retry loop that all executors share."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, Protocol

from shardflow.errors import ShardflowError

# The function that a run applies to each task's argument.
TaskFunction = Callable[[Any], Any]
# The number and the argument of each task that is waiting to start.
TaskQueue = deque[tuple[int, Any]]


class Attempt(NamedTuple):
    """The outcome of running a task once: its value, or the error that it raised."""

    task: int
    value: Any = None
    error: BaseException | None = None


class Executor(Protocol):
    """Somewhere to run tasks. An executor never retries a task; `run_tasks` does."""

    # Whether tasks run in this process, so that nothing is pickled.
    shares_memory: bool
    # Whether every task is sure to see the same files as this process.
    shares_files: bool

    def width(self) -> int:
        """Return how many tasks can run at once at the moment, which is at least 1."""

    def run(self, function: TaskFunction, queue: TaskQueue) -> Generator[Attempt, None, None]:
        """Run tasks until the queue is empty, and yield each outcome as it arrives.

        The caller may add to the queue between outcomes. Closing the generator stops all its tasks.
        """

    def close(self) -> None:
        """Release idle workers and connections. The executor can still be used afterwards."""


class TaskFailed(Exception):
    """A task raised `error` and will not be tried again."""

    def __init__(self, task: int, attempts: int, error: BaseException) -> None:
        self.task, self.attempts, self.error = task, attempts, error


class InlineExecutor:
    """Runs each task in the calling thread, where a debugger can follow it."""

    shares_memory = True
    shares_files = True

    def width(self) -> int:
        return 1

    def run(self, function: TaskFunction, queue: TaskQueue) -> Generator[Attempt, None, None]:
        while queue:
            task, argument = queue.popleft()
            try:
                attempt = Attempt(task, function(argument))
            except Exception as error:
                attempt = Attempt(task, error=error)
            yield attempt

    def close(self) -> None:
        pass


def run_tasks(
    executor: Executor, function: TaskFunction, tasks: Iterable[tuple[int, Any]], max_attempts: int
) -> Generator[tuple[int, Any], None, None]:
    """Run numbered tasks, retrying failures, and yield each one's number and value as it ends."""
    arguments = dict(tasks)
    queue, failures = deque(arguments.items()), Counter[int]()
    with contextlib.closing(executor.run(function, queue)) as attempts:
        for task, value, error in attempts:
            if error is None:
                yield task, value
                continue
            failures[task] += 1
            # shardflow's own errors would only be raised again, unless a store was unavailable.
            is_final = isinstance(error, ShardflowError) and not isinstance(error, ConnectionError)
            if failures[task] >= max_attempts or is_final:
                raise TaskFailed(task, failures[task], error)
            queue.appendleft((task, arguments[task]))
