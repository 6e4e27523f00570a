"""The local executor: a pool of worker processes on this machine.

`concurrent.futures` and loky fail every task in flight when one worker dies, and cannot say whose
task it was. Here each worker has a socket of its own, and one task at a time.
"""

import os
import select
import sys
from collections.abc import Callable, Generator

from shardflow._executors.base import Attempt, TaskFunction, TaskQueue
from shardflow._executors.messages import decode_reply, dumps_user_value
from shardflow._executors.process import WorkerProcess
from shardflow._executors.worker import function_message, require_not_loading
from shardflow._native import default_threads

# How often to check for a dead worker whose socket is kept open by a child of its own.
_POLL_MS = 500


class PoolExecutor:
    """Starts up to `size` workers as they are needed, and keeps them between runs."""

    shares_memory = False
    shares_files = True

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[WorkerProcess] = []

    def width(self) -> int:
        return self._size

    def run(self, function: TaskFunction, queue: TaskQueue) -> Generator[Attempt, None, None]:
        require_not_loading()
        message = function_message(dumps_user_value(function), os.getcwd(), sys.path, sys.argv)
        self._stop_idle(WorkerProcess.is_stale)
        # The busy workers and their tasks' numbers, both by the descriptor of the worker's socket.
        busy: dict[int, WorkerProcess] = {}
        tasks: dict[int, int] = {}
        poller = select.poll()
        try:
            while queue or busy:
                taken: list[WorkerProcess] = []
                while len(taken) < len(queue) and len(busy) < self._size:
                    taken.append(worker := self._take_worker())
                    busy[worker.socket.fileno()] = worker
                    poller.register(worker.socket, select.POLLIN)
                # Sending a large function blocks until it is read, so all are started before that.
                for worker in taken:
                    tasks[worker.socket.fileno()], argument = queue.popleft()
                    worker.submit(message, dumps_user_value(argument))
                ready = [descriptor for descriptor, _ in poller.poll(_POLL_MS)]
                for descriptor in ready or [d for d in busy if not busy[d].is_alive()]:
                    poller.unregister(descriptor)
                    attempt = self._collect(tasks[descriptor], busy[descriptor])
                    del busy[descriptor]
                    yield attempt
        finally:
            for worker in busy.values():
                worker.stop()

    def close(self) -> None:
        self._stop_idle(lambda _: True)

    def _stop_idle(self, should_stop: Callable[[WorkerProcess], bool]) -> None:
        ours = [worker for worker in self._idle if worker.is_ours()]
        stopping = list(filter(should_stop, ours))
        self._idle = [worker for worker in ours if worker not in stopping]
        for worker in stopping:
            worker.ask_to_exit()  # so that they exit in parallel
        for worker in stopping:
            worker.stop()

    def _take_worker(self) -> WorkerProcess:
        while self._idle:
            worker = self._idle.pop()
            if worker.is_alive():
                return worker
            worker.stop()
        return WorkerProcess(max(1, default_threads() // self._size))

    def _collect(self, task: int, worker: WorkerProcess) -> Attempt:
        try:
            reply = worker.reply()
        except ChildProcessError as error:
            return Attempt(task, error=error)
        attempt = Attempt(task, *decode_reply(reply))
        self._idle.append(worker)
        return attempt
