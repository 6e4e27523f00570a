"""One worker process, as seen from the process that starts it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import types
from collections.abc import Mapping

from shardflow._executors.messages import send

_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:];"
    "from shardflow._executors.worker import serve; serve(*map(int, sys.argv[1:3]))"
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
LOOK_MS = 500
_GRACE_SECONDS = 5


class Process:
    def __init__(self, threads: int, settings: Mapping[str, str] | None = None) -> None:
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
                env={**defaults, **self._environment, **(settings or {})},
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


def _specs() -> dict[str, object]:
    # A lazy module would load if it were asked for an attribute.
    plain = (pair for pair in list(sys.modules.items()) if type(pair[1]) is types.ModuleType)
    return {name: vars(module).get("__spec__") for name, module in plain}
