"""Runs work that releases the GIL, such as native code or a request, beside other work."""

import contextvars
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work`, and return a function that waits for its result or raises its error.

    `concurrent.futures` would add 10 ms to a command, and make Ctrl-C wait for the work.
    """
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


def start_thread(run: Callable[[], object]) -> threading.Thread:
    """It has this thread's context, and so its storage options."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    thread.start()
    return thread


def concurrently(
    work: Callable[[T], U],
    items: Sequence[T],
    width: int,
    tick: Callable[[], object] = lambda: None,
) -> Generator[tuple[int, U], None, None]:
    """Yield each item's place and result as it is ready. After an error, no more are begun."""
    from queue import Empty, SimpleQueue

    done: SimpleQueue[tuple[int | None, Any]] = SimpleQueue()
    places, is_wanted = iter(range(len(items))), True

    def run() -> None:
        try:
            while is_wanted and (place := next(places, None)) is not None:
                done.put((place, work(items[place])))
        except BaseException as error:
            done.put((None, error))

    try:
        for _ in range(min(width, len(items))):
            start_thread(run)
        left = len(items)
        while left:
            try:
                place, result = done.get(timeout=0.1)
            except Empty:
                tick()
                continue
            left -= 1
            if place is None:
                raise result
            yield place, result
    finally:
        is_wanted = False
