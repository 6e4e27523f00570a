"""Reads ahead in a thread."""

import atexit
import os
import threading
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import Any, NoReturn

_LEAST_CHUNKS = 8
_GRACE_SECONDS = 5

# Each thread, and the queue that tells it how many rows were used or, with None, to stop.
_running: "dict[threading.Thread, SimpleQueue[int | None]]" = {}


def ahead(chunks: Iterator[list[Any]], rows: int) -> Generator[list[Any], None, None]:
    """Keep a few chunks ready, and at least `rows`. An error comes where it belongs."""
    # Unlike a lock, these can be used by a finaliser, and after a fork.
    ready: SimpleQueue[list[Any] | BaseException | None] = SimpleQueue()
    used: SimpleQueue[int | None] = SimpleQueue()
    thread = threading.Thread(target=_fill, args=[chunks, rows, ready, used], daemon=True)
    _running[thread] = used
    try:
        thread.start()
        while (chunk := ready.get() if thread.is_alive() or ready.qsize() else _lost()) is not None:
            if isinstance(chunk, BaseException):
                raise chunk
            used.put(len(chunk))
            yield chunk
    finally:
        used.put(None)


def _lost() -> NoReturn:
    raise RuntimeError("a stream's iterator does not survive a fork; make one in the child")


def _fill(
    chunks: Iterator[list[Any]],
    least_rows: int,
    ready: "SimpleQueue[list[Any] | BaseException | None]",
    used: "SimpleQueue[int | None]",
) -> None:
    waiting = rows = 0
    try:
        for chunk in chunks:
            waiting, rows = waiting + 1, rows + len(chunk)
            ready.put(chunk)
            while used.qsize() or (waiting >= _LEAST_CHUNKS and rows >= least_rows):
                if (count := used.get()) is None:
                    return
                waiting, rows = waiting - 1, rows - count
        ready.put(None)
    except BaseException as error:
        ready.put(error)
    finally:
        _running.pop(threading.current_thread(), None)


@atexit.register
def _stop_all() -> None:
    """A thread that is in Arrow's code as Python ends can abort the process."""
    for thread, used in _running.copy().items():
        used.put(None)
        thread.join(_GRACE_SECONDS)


os.register_at_fork(after_in_child=_running.clear)
