"""Hashes the pieces of many downloads on one thread, each download in a SIMD lane."""

import contextlib
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

from shardflow._native import Sha256
from shardflow._threads import start_thread

# The lanes of the widest SHA-256 kernel.
_MAX_LANES = 16
# How long to wait for the lanes to fill. Each download fetches its next piece meanwhile.
_GATHER_SECONDS = 0.004
# A smaller piece is hashed by its own thread, which saves handing it over.
_MIN_SHARED_BYTES = 64 << 10

# A download's hash, its next piece, and where to report that the piece is hashed.
_Job = tuple[Sha256, bytes, "SimpleQueue[BaseException | None]"]


class Hasher:
    """The hashing thread. It is used only while there are more downloads than cores."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._active: set[int] = set()
        self._is_closed = False
        start_thread(self._run)

    def close(self) -> None:
        self._is_closed = True
        self._jobs.put(None)

    @contextlib.contextmanager
    def feeding(self, state: Sha256) -> Iterator[Callable[[bytes], None]]:
        """Yield a function that adds a piece to `state`. All are hashed when the block ends."""
        done: SimpleQueue[BaseException | None] = SimpleQueue()
        is_pending = False

        def wait() -> None:
            nonlocal is_pending
            while is_pending and not self._is_closed:
                with contextlib.suppress(Empty):
                    if error := done.get(timeout=1):
                        raise error
                    is_pending = False
            if self._is_closed:
                raise InterruptedError

        def feed(piece: bytes) -> None:
            nonlocal is_pending
            wait()
            if len(piece) >= _MIN_SHARED_BYTES:
                self._active.add(id(state))
            if is_pending := len(piece) >= _MIN_SHARED_BYTES and len(self._active) > self._cores:
                self._jobs.put((state, piece, done))
            else:
                Sha256.update_all([(state, piece)])

        try:
            yield feed
            wait()
        finally:
            self._active.discard(id(state))

    def _run(self) -> None:
        while first := self._jobs.get():
            jobs, deadline = [first], time.monotonic() + _GATHER_SECONDS
            with contextlib.suppress(Empty):
                while len(jobs) < min(_MAX_LANES, len(self._active)):
                    if not (job := self._jobs.get(timeout=max(0, deadline - time.monotonic()))):
                        return
                    jobs.append(job)
            error = None
            try:
                Sha256.update_all([(state, piece) for state, piece, _ in jobs])
            except BaseException as caught:
                error = caught
            for _, _, done in jobs:
                done.put(error)
