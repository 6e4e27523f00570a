"""Starts, feeds and stops one worker process. `worker.py` is the worker's side."""

import contextlib
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
import types
from collections.abc import Mapping

from shardflow._executors.messages import receive, send

_BOOTSTRAP = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:];"
    "from shardflow._executors.worker import serve; serve(*map(int, sys.argv[1:3]))"
)
# A worker gets these variables unless the user has set them.
_DEFAULT_ENVIRONMENT = {
    # A fixed seed gives sets, and so outputs, the same order in every run.
    "PYTHONHASHSEED": "0",
    # By default glibc returns each large buffer to the kernel, and then faults in the next one.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# How long a worker may take to exit before it is killed.
_EXIT_SECONDS = 5
# The longest uninterrupted wait for a reply. Ray can cancel a task only between two waits.
_POLL_MS = 100


class WorkerProcess:
    """A child process that runs one task at a time.

    `threads` limits the thread pools of numerical libraries. `environment` overrides the variables
    that the worker inherits.
    """

    def __init__(self, threads: int, environment: Mapping[str, str] | None = None) -> None:
        self._is_busy = False
        self._function: bytes | None = None
        self._parent_pid = os.getpid()
        self._environment, self._module_specs = dict(os.environ), _module_specs()
        self.socket, child_socket = socket.socketpair()
        self.socket.setblocking(True)
        # Nothing is sent on this pair. Each side learns that the other has gone when it closes.
        child_lifeline, self._lifeline = socket.socketpair()
        defaults = _DEFAULT_ENVIRONMENT | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        with child_socket, child_lifeline:
            passed = (child_socket.fileno(), child_lifeline.fileno())
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, passed), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env={**defaults, **self._environment, **(environment or {})},
                # Ctrl-C then reaches only the parent, and the worker's children can die with it.
                start_new_session=True,
            )

    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def is_ours(self) -> bool:
        """Return False in a fork of the process that started the worker."""
        return self._parent_pid == os.getpid()

    def is_stale(self) -> bool:
        """Return whether the parent has since changed its environment or reloaded a module."""
        specs = _module_specs()
        return self._environment != dict(os.environ) or any(
            specs.get(name, spec) is not spec for name, spec in self._module_specs.items()
        )

    def submit(self, function: bytes, argument: bytes) -> None:
        """Start a task. `function` is from `function_message`, and is sent only if it is new."""
        self._is_busy = True
        with contextlib.suppress(OSError):  # `reply` reports a worker that has died
            send(self.socket, b"" if function is self._function else function)
            send(self.socket, argument)
        self._function = function

    def reply(self, timeout: float = math.inf) -> bytearray:
        """Wait for the task's reply. Raise `ChildProcessError` if the worker dies first."""
        poller, deadline = select.poll(), time.monotonic() + timeout
        poller.register(self.socket, select.POLLIN)
        # A dead worker's socket stays open if a child of the worker still holds it.
        while not (is_readable := poller.poll(_POLL_MS)) and self.is_alive():
            if time.monotonic() > deadline:
                raise TimeoutError
        if not is_readable or (reply := receive(self.socket)) is None:
            raise self._reap()
        self._is_busy = False
        return reply

    def ask_to_exit(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        """End the worker. An idle one gets time to flush files that a user's function left open."""
        if not self._is_busy:
            self.ask_to_exit()
            with contextlib.suppress(OSError):
                self._lifeline.settimeout(_EXIT_SECONDS)
                self._lifeline.recv(1)
        self.kill()

    def kill(self) -> None:
        """End the worker and its children at once."""
        if self._lifeline.fileno() < 0:
            return  # It has been killed already, and its process id may have been reused.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()
        self.socket.close()
        self._lifeline.close()

    def _reap(self) -> ChildProcessError:
        """Clean up after a worker that has died, and return an error that says how it did."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(_EXIT_SECONDS)
        self.kill()
        code = self._popen.returncode
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return ChildProcessError(f"the worker {how}{hint}")


def _module_specs() -> dict[str, object]:
    """Return each imported module's `__spec__`, which a reload replaces."""
    # Subclasses are skipped, because a lazy module would load if asked for an attribute.
    plain = (pair for pair in list(sys.modules.items()) if type(pair[1]) is types.ModuleType)
    return {name: vars(module).get("__spec__") for name, module in plain}
