"""Worker processes on this machine.

`concurrent.futures` and loky fail every task in flight when one worker dies, and cannot say whose
task it was. Here each worker has a socket of its own, and one task at a time.
"""

import contextlib
import os
import pickle
import select
import socket
import sys
from collections.abc import Callable, Generator

from shardflow._executors.base import Attempt, Queue, Routine
from shardflow._executors.messages import dumps, portable, receive, restored
from shardflow._executors.process import LOOK_MS, Process
from shardflow._executors.worker import require_not_loading
from shardflow._native import default_threads


class Pool:
    shares_memory = False
    shares_files = True

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[Process] = []

    def width(self) -> int:
        return self._size

    def attempt(self, routine: Routine, queue: Queue) -> Generator[Attempt, None, None]:
        require_not_loading()
        packed = dumps((os.getcwd(), sys.path, sys.argv, portable(routine)))
        self._dismiss(lambda process: not process.is_current())
        busy: dict[int, Process] = {}
        poller = select.poll()
        try:
            while queue or busy:
                started: list[Process] = []
                while len(started) < len(queue) and len(busy) < self._size:
                    started.append(process := self._take())
                    busy[process.socket.fileno()] = process
                    poller.register(process.socket, select.POLLIN)
                # A large routine blocks until it is read, so all are booting before the first.
                for process in started:
                    task, argument = queue.popleft()
                    process.start(task, packed, portable(argument))
                ready = {descriptor for descriptor, _ in poller.poll(LOOK_MS)}
                for descriptor in ready or [d for d in busy if busy[d].popen.poll() is not None]:
                    poller.unregister(descriptor)
                    outcome = self._outcome(busy[descriptor], replied=bool(ready))
                    del busy[descriptor]
                    yield outcome
        finally:
            for process in busy.values():
                process.stop()

    def close(self) -> None:
        self._dismiss(lambda _: True)

    def _dismiss(self, chosen: Callable[[Process], bool]) -> None:
        # After a fork, they are still the parent's.
        ours = [process for process in self._idle if process.parent == os.getpid()]
        idle = list(filter(chosen, ours))
        self._idle = [process for process in ours if process not in idle]
        for process in idle:
            with contextlib.suppress(OSError):
                process.socket.shutdown(socket.SHUT_WR)  # so that they all wind down at once
        for process in idle:
            process.stop()

    def _take(self) -> Process:
        while self._idle:
            process = self._idle.pop()
            if process.popen.poll() is None:
                return process
            process.stop()
        return Process(max(1, default_threads() // self._size))

    def _outcome(self, process: Process, *, replied: bool) -> Attempt:
        task = process.task
        assert task is not None
        reply = receive(process.socket) if replied else None
        if reply is None:
            return Attempt(task, error=process.death())
        value, failure = pickle.loads(reply)
        process.task = None
        self._idle.append(process)
        return Attempt(task, value, failure and restored(failure))
