"""Thread helpers for work that releases the GIL, such as native code or a network request.

`concurrent.futures` is avoided: importing it adds 10 ms to a command, and it makes Ctrl-C wait for
the work to finish.
"""

import contextvars
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class unlocked_cached_property(Generic[T]):
    """`functools.cached_property` as it is from Python 3.12, for a value that takes I/O to get.

    Before that, it holds one lock for all instances, so threads would take turns at their requests.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: object = None) -> T:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def start_thread(run: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread that inherits this thread's context, and so its storage options."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    thread.start()
    return thread


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work`, and return a function that waits for its result or raises its error."""
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    def wait() -> T:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    thread = start_thread(run)
    return wait


def map_in_threads(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Map quick calls that may wait on a network, such as `stat`, many chunks at a time."""
    chunks = [items[start : start + 256] for start in range(0, len(items), 256)]
    found = dict(concurrently(lambda chunk: list(map(work, chunk)), chunks, 32))
    return [each for number in range(len(chunks)) for each in found[number]]


def concurrently(
    work: Callable[[T], U],
    items: Sequence[T],
    threads: int,
    on_idle: Callable[[], object] = lambda: None,
) -> Generator[tuple[int, U], None, None]:
    """Apply `work` to each item, and yield the item's index and result as soon as it is ready.

    No more items are started after an error. `on_idle` is called for every tenth of a second that
    passes without a result.
    """
    from queue import Empty, SimpleQueue

    # An error is queued with None for its index.
    done: SimpleQueue[tuple[int | None, Any]] = SimpleQueue()
    indices, is_stopped = iter(range(len(items))), False

    def run() -> None:
        try:
            while not is_stopped and (index := next(indices, None)) is not None:
                done.put((index, work(items[index])))
        except BaseException as error:
            done.put((None, error))

    try:
        for _ in range(min(threads, len(items))):
            start_thread(run)
        remaining = len(items)
        while remaining:
            try:
                index, result = done.get(timeout=0.1)
            except Empty:
                on_idle()
                continue
            remaining -= 1
            if index is None:
                raise result
            yield index, result
    finally:
        is_stopped = True
