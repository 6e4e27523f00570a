"""What all executors share: the queue, and the retries."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, Protocol

from shardflow._native import default_threads
from shardflow.errors import InputError, ShardflowError

Routine = Callable[[Any], Any]
# Each task's number and argument.
Queue = deque[tuple[int, Any]]


class Attempt(NamedTuple):
    task: int
    value: Any = None
    error: BaseException | None = None


class Executor(Protocol):
    shares_memory: bool
    # Whether every task is sure to see the files that this process does.
    shares_files: bool

    def width(self) -> int:
        """Return how many tasks can run at once, as things are now. It is at least 1."""

    def attempt(self, routine: Routine, queue: Queue) -> Generator[Attempt, None, None]:
        """Empty the queue, which may grow between results. Closing this stops all work."""

    def close(self) -> None: ...


class TaskFailed(Exception):
    """A task failed for the last time, with `error`."""

    def __init__(self, task: int, attempts: int, error: BaseException) -> None:
        self.task, self.attempts, self.error = task, attempts, error


class Inline:
    """Runs each task in the calling thread, where a debugger can follow."""

    shares_memory = True
    shares_files = True

    def width(self) -> int:
        return 1

    def attempt(self, routine: Routine, queue: Queue) -> Generator[Attempt, None, None]:
        while queue:
            task, argument = queue.popleft()
            try:
                outcome = Attempt(task, routine(argument))
            except Exception as error:
                outcome = Attempt(task, error=error)
            yield outcome

    def close(self) -> None:
        pass


def create_executor(name: str, workers: int | None, address: str | None = None) -> Executor:
    """Without `workers`, it has this machine's cores or the cluster's. Nothing is started yet."""
    if name == "ray":
        from shardflow._executors.ray.executor import Ray

        return Ray(workers, address)
    if name not in ("local", "inline"):
        raise InputError(f"executor must be 'local', 'inline' or 'ray', not {name!r}")
    if address is not None:
        raise InputError(f"an address is for the executor 'ray', not {name!r}")
    if name == "inline":
        return Inline()
    from shardflow._executors.pool import Pool

    return Pool(default_threads() if workers is None else workers)


def run_tasks(
    executor: Executor, routine: Routine, tasks: Iterable[tuple[int, Any]], most_attempts: int
) -> Generator[tuple[int, Any], None, None]:
    """Yield each task's number and value once, as it finishes."""
    arguments = dict(tasks)
    queue, failures = deque(arguments.items()), Counter[int]()
    with contextlib.closing(executor.attempt(routine, queue)) as attempts:
        for task, value, error in attempts:
            if error is None:
                yield task, value
                continue
            failures[task] += 1
            # Our own errors would only come again, except a store's outage.
            is_final = isinstance(error, ShardflowError) and not isinstance(error, ConnectionError)
            if failures[task] >= most_attempts or is_final:
                raise TaskFailed(task, failures[task], error)
            queue.appendleft((task, arguments[task]))
