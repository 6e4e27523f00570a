"""Reads chunks of rows ahead of the consumer, in a background thread."""

import atexit
import os
import threading
import time
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple

# This bounds the memory that prefetching takes, unless the consumer asks for more rows.
_CHUNKS_AHEAD = 8
# Waking the other thread was measured to cost as much as decoding a chunk, so chunks that are
# decoded in quick succession are handed over together, as a bundle.
_MAX_BUNDLE_CHUNKS = 4
_MAX_BUNDLE_SECONDS = 0.005
# How long the interpreter's exit waits for each thread that is in the middle of a read.
_EXIT_TIMEOUT_SECONDS = 5

_Bundle = list[list[Any]]


class _Consumed(NamedTuple):
    chunks: int
    rows: int


# The thread sends bundles, and then its error or None. The consumer reports what it has consumed,
# or sends None to stop the thread. Unlike a lock, a SimpleQueue is safe in a finaliser and after
# a fork.
_ReadyQueue = SimpleQueue[_Bundle | BaseException | None]
_ConsumedQueue = SimpleQueue[_Consumed | None]

_running: dict[threading.Thread, _ConsumedQueue] = {}


def prefetch(chunks: Iterator[list[Any]], min_rows: int) -> Generator[list[Any], None, None]:
    """Yield the chunks, while a thread keeps a few more ready, with at least `min_rows` in all.

    An error is raised only after the chunks that came before it.
    """
    ready: _ReadyQueue = SimpleQueue()
    consumed: _ConsumedQueue = SimpleQueue()
    thread = threading.Thread(target=_fill, args=[chunks, min_rows, ready, consumed], daemon=True)
    # A thread cannot remove itself, as it frees its readers only after its last line has run.
    for ended in [each for each in _running.copy() if not each.is_alive()]:
        _running.pop(ended, None)
    try:
        thread.start()
        _running[thread] = consumed
        while thread.is_alive() or ready.qsize():
            if (bundle := ready.get()) is None:
                return
            if isinstance(bundle, BaseException):
                raise bundle
            consumed.put(_Consumed(len(bundle), sum(map(len, bundle))))
            yield from bundle
        raise RuntimeError("a stream's iterator does not survive a fork; make one in the child")
    finally:
        consumed.put(None)


def _fill(
    chunks: Iterator[list[Any]], min_rows: int, ready: _ReadyQueue, consumed: _ConsumedQueue
) -> None:
    """Run in the thread, and pause whenever enough is ready."""
    ready_chunks = ready_rows = 0
    try:
        for bundle in _bundle(chunks):
            ready_chunks += len(bundle)
            ready_rows += sum(map(len, bundle))
            ready.put(bundle)
            while consumed.qsize() or (ready_chunks >= _CHUNKS_AHEAD and ready_rows >= min_rows):
                if (report := consumed.get()) is None:
                    return
                ready_chunks -= report.chunks
                ready_rows -= report.rows
        ready.put(None)
    except BaseException as error:
        ready.put(error)


def _bundle(chunks: Iterator[list[Any]]) -> Iterator[_Bundle]:
    bundle: _Bundle = []
    deadline = 0.0
    try:
        for chunk in chunks:
            bundle.append(chunk)
            if len(bundle) == _MAX_BUNDLE_CHUNKS or time.monotonic() > deadline:
                yield bundle
                bundle, deadline = [], time.monotonic() + _MAX_BUNDLE_SECONDS
    except Exception:
        if bundle:
            yield bundle
        raise
    if bundle:
        yield bundle


@atexit.register
def _stop_all() -> None:
    """Stop the threads, as one that is in Arrow's code when Python exits can abort the process."""
    for thread, consumed in _running.copy().items():
        consumed.put(None)
        thread.join(_EXIT_TIMEOUT_SECONDS)


os.register_at_fork(after_in_child=_running.clear)
