"""Worker processes on this machine.

`concurrent.futures` and loky fail every task in flight when one worker dies, and cannot say whose
task it was. Here each worker has a socket of its own, and one task at a time.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import types
from collections.abc import Callable, Generator

from shardflow.errors import InputError
from shardflow.executors import _worker
from shardflow.executors._messages import dumps, receive, restored, send
from shardflow.executors._running import Attempt, Queue, Routine
from shardflow_native._native import _default_threads

_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:];"
    "from shardflow.executors._worker import serve; serve(*map(int, sys.argv[1:3]))"
)
# What a worker gets unless the user has set it.
_ENVIRONMENT = {
    # With one seed, sets are in the same order in every run, and so are outputs.
    "PYTHONHASHSEED": "0",
    # glibc would hand each page's buffer back to the kernel, and fault in the next one.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# How often to look for a dead worker whose socket is kept open by a child of its own.
_LOOK_MS = 500
_GRACE_SECONDS = 5


class _Process:
    def __init__(self, threads: int) -> None:
        self.task: int | None = None
        self.routine: bytes | None = None
        self.parent, self._environment, self._specs = os.getpid(), dict(os.environ), _specs()
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(True)
        watched, self._lifeline = socket.socketpair()
        defaults = _ENVIRONMENT | dict.fromkeys(_THREAD_LIMITS, str(threads))
        with theirs, watched:
            passed = (theirs.fileno(), watched.fileno())
            self.popen = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, passed), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env=defaults | self._environment,
                # Ctrl-C then reaches the driver alone, and the worker's children die with it.
                start_new_session=True,
            )

    def is_current(self) -> bool:
        """False once the driver has changed its environment, or reloaded a module."""
        now = _specs()
        return self._environment == dict(os.environ) and all(
            now.get(name, spec) is spec for name, spec in self._specs.items()
        )

    def start(self, task: int, routine: bytes, argument: bytes) -> None:
        self.task = task
        with contextlib.suppress(OSError):  # if it has died, its reply will show that
            send(self.socket, b"" if routine is self.routine else routine)
            send(self.socket, argument)
        self.routine = routine

    def stop(self) -> None:
        if self.task is None:
            # An idle one may flush the files that a user's function left open.
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                self._lifeline.settimeout(_GRACE_SECONDS)
                self._lifeline.recv(1)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self.socket.close()
        self._lifeline.close()

    def death(self) -> ChildProcessError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(_GRACE_SECONDS)
        self.stop()
        code = self.popen.returncode
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return ChildProcessError(f"the worker {how}{hint}")


class Pool:
    shares_memory = False

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[_Process] = []

    def attempt(self, routine: Routine, queue: Queue) -> Generator[Attempt, None, None]:
        if _worker.is_loading:
            raise InputError(
                "a module runs a pipeline as it is imported, and the workers import it too; "
                "move that call into a function, or under `if __name__ == '__main__':`"
            )
        packed = dumps((os.getcwd(), sys.path, sys.argv, _portable(routine)))
        self._dismiss(lambda process: not process.is_current())
        busy: dict[int, _Process] = {}
        poller = select.poll()
        try:
            while queue or busy:
                started: list[_Process] = []
                while len(started) < len(queue) and len(busy) < self._size:
                    started.append(process := self._take())
                    busy[process.socket.fileno()] = process
                    poller.register(process.socket, select.POLLIN)
                # A large routine blocks until it is read, so all are booting before the first.
                for process in started:
                    task, argument = queue.popleft()
                    process.start(task, packed, _portable(argument))
                ready = {descriptor for descriptor, _ in poller.poll(_LOOK_MS)}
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

    def _dismiss(self, chosen: Callable[[_Process], bool]) -> None:
        # After a fork, they are still the parent's.
        ours = [process for process in self._idle if process.parent == os.getpid()]
        idle = list(filter(chosen, ours))
        self._idle = [process for process in ours if process not in idle]
        for process in idle:
            with contextlib.suppress(OSError):
                process.socket.shutdown(socket.SHUT_WR)  # so that they all wind down at once
        for process in idle:
            process.stop()

    def _take(self) -> _Process:
        while self._idle:
            process = self._idle.pop()
            if process.popen.poll() is None:
                return process
            process.stop()
        return _Process(max(1, _default_threads() // self._size))

    def _outcome(self, process: _Process, *, replied: bool) -> Attempt:
        task = process.task
        assert task is not None
        reply = receive(process.socket) if replied else None
        if reply is None:
            return Attempt(task, error=process.death())
        value, failure = pickle.loads(reply)
        process.task = None
        self._idle.append(process)
        return Attempt(task, value, failure and restored(failure))


def _specs() -> dict[str, object]:
    # A lazy module would load if it were asked for an attribute.
    plain = (pair for pair in list(sys.modules.items()) if type(pair[1]) is types.ModuleType)
    return {name: vars(module).get("__spec__") for name, module in plain}


def _portable(value: object) -> bytes:
    try:
        return dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"a function or item cannot be sent to the workers ({error}); "
            "make that object inside the function, or use executor='inline'"
        ) from error
