"""Reads ahead in a thread."""

import atexit
import os
import threading
import time
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import Any, NoReturn

_LEAST_CHUNKS = 8
# Waking the other thread costs as much as decoding a chunk, so quick ones go over together.
_MOST_BUNDLED = 4
_BUNDLING_SECONDS = 0.005
_GRACE_SECONDS = 5

Bundle = list[list[Any]]

# Each thread, and the queue that tells it the chunks and rows used or, with None, to stop.
_running: "dict[threading.Thread, SimpleQueue[tuple[int, int] | None]]" = {}


def ahead(chunks: Iterator[list[Any]], rows: int) -> Generator[list[Any], None, None]:
    """Keep a few chunks ready, and at least `rows`. An error comes where it belongs."""
    # Unlike a lock, these can be used by a finaliser, and after a fork.
    ready: SimpleQueue[Bundle | BaseException | None] = SimpleQueue()
    used: SimpleQueue[tuple[int, int] | None] = SimpleQueue()
    thread = threading.Thread(target=_fill, args=[chunks, rows, ready, used], daemon=True)
    _running[thread] = used
    try:
        thread.start()
        while (got := ready.get() if thread.is_alive() or ready.qsize() else _lost()) is not None:
            if isinstance(got, BaseException):
                raise got
            used.put((len(got), sum(map(len, got))))
            yield from got
    finally:
        used.put(None)


def _lost() -> NoReturn:
    raise RuntimeError("a stream's iterator does not survive a fork; make one in the child")


def _bundled(chunks: Iterator[list[Any]]) -> Iterator[Bundle]:
    bundle: Bundle = []
    due = 0.0
    try:
        for chunk in chunks:
            bundle.append(chunk)
            if len(bundle) == _MOST_BUNDLED or time.monotonic() > due:
                yield bundle
                bundle, due = [], time.monotonic() + _BUNDLING_SECONDS
    except Exception:
        yield from filter(None, [bundle])
        raise
    yield from filter(None, [bundle])


def _fill(
    chunks: Iterator[list[Any]],
    least_rows: int,
    ready: "SimpleQueue[Bundle | BaseException | None]",
    used: "SimpleQueue[tuple[int, int] | None]",
) -> None:
    waiting = rows = 0
    try:
        for bundle in _bundled(chunks):
            waiting, rows = waiting + len(bundle), rows + sum(map(len, bundle))
            ready.put(bundle)
            while used.qsize() or (waiting >= _LEAST_CHUNKS and rows >= least_rows):
                if (counts := used.get()) is None:
                    return
                waiting, rows = waiting - counts[0], rows - counts[1]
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
