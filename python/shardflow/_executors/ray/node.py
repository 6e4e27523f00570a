"""Runs a task on a node of the cluster.

Ray's worker only passes each task on to a `WorkerProcess`, like those of the local executor. That
process has the user's hash seed, working folder and modules, and leaves no state in Ray's worker.
"""

import functools
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from shardflow._executors.base import TaskFunction
from shardflow._executors.messages import dumps, error_reply
from shardflow._executors.process import WorkerProcess
from shardflow._executors.version_check import describe_build, user_module_digests
from shardflow._executors.worker import function_message
from shardflow.errors import InputError, ShardflowError

# An idle worker process is stopped after this long. It may hold a model in memory, and Ray may keep
# its own worker for hours.
_IDLE_SECONDS = 60


class WorkerSetup(NamedTuple):
    """The pickled task function, and what a node needs to run it as the user's process would."""

    build: str
    module_digests: dict[str, bytes]
    environment: dict[str, str]
    folder: str
    path: list[str]
    argv: list[str]
    function: bytes


class _WorkerHost:
    """Keeps the worker process of one Ray worker alive between tasks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None
        self._idle_timer: threading.Timer | None = None
        self._pool_id = self._run_id = ""
        self._function = b""

    def run(
        self, pool_id: str, run_id: str, fetch_setup: Callable[[], bytes], argument: bytes
    ) -> bytes:
        """Run one task, and return the worker's reply.

        Tasks share a process only if they have the same `pool_id`. The pickled `WorkerSetup` is
        fetched only for a new process or a new `run_id`.
        """
        with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            try:
                worker = self._prepare_worker(pool_id, run_id, fetch_setup)
                worker.submit(self._function, argument)
                reply = worker.reply()
            except ChildProcessError as error:
                self._stop_worker()
                return error_reply(ChildProcessError(f"on {_this_node()}, {error}"))
            except BaseException:
                self._stop_worker()
                raise
            self._idle_timer = threading.Timer(_IDLE_SECONDS, self._stop_if_still_idle)
            self._idle_timer.daemon = True
            self._idle_timer.start()
            return bytes(reply)

    def _prepare_worker(
        self, pool_id: str, run_id: str, fetch_setup: Callable[[], bytes]
    ) -> WorkerProcess:
        if self._worker and (pool_id != self._pool_id or not self._worker.is_alive()):
            self._stop_worker()
        if self._worker is None or run_id != self._run_id:
            setup: WorkerSetup = pickle.loads(fetch_setup())
            self._worker = self._worker or WorkerProcess(1, setup.environment)
            path = list(dict.fromkeys([*setup.path, *sys.path]))
            self._function = function_message(
                dumps(_CheckedFunction(setup)), os.sep, path, setup.argv
            )
            self._pool_id, self._run_id = pool_id, run_id
        return self._worker

    def _stop_if_still_idle(self) -> None:
        with self._lock:
            if self._idle_timer is threading.current_thread():
                self._stop_worker()

    def _stop_worker(self) -> None:
        worker, self._worker, self._function = self._worker, None, b""
        if worker:
            worker.stop()


worker_host = _WorkerHost()


def _this_node() -> str:
    return f"the node {os.uname().nodename}"


class _CheckedFunction:
    """Unpickles as the task function, once the worker has been checked against the setup."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup

    def __reduce__(self) -> Any:
        return _load_function, (self._setup,)


def _load_function(setup: WorkerSetup) -> TaskFunction:
    # The user's `sys.path` may lead to another pyarrow than the one that Ray's worker found.
    if (build := describe_build()) != setup.build:
        raise ShardflowError(f"{_this_node()} has {build}, but the driver has {setup.build}")
    has_folder = _enter_folder(setup.folder)
    try:
        function: TaskFunction = pickle.loads(setup.function)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{_this_node()} cannot import {error.name}; install it there, or send it with "
            "ray.init(runtime_env={'py_modules': [...]})"
        ) from error
    finally:  # another version of a module may also be why the function did not load
        _require_same_modules(setup.module_digests)
    if has_folder:
        return function
    return functools.partial(_run_without_folder, function, setup.folder)


def _require_same_modules(expected: dict[str, bytes]) -> None:
    for name, digest in user_module_digests().items():
        if expected.get(name, digest) != digest:
            raise InputError(
                f"{_this_node()} has another version of {name} than the driver, "
                f"in {sys.modules[name].__file__}"
            )


def _enter_folder(folder: str) -> bool:
    """Change to the folder, and return whether this node has it.

    If it does not, change to a deleted folder, so that no relative path names some other file.
    """
    try:
        os.chdir(folder)
    except OSError:
        with tempfile.TemporaryDirectory() as deleted:
            os.chdir(deleted)
        return False
    return True


def _run_without_folder(function: TaskFunction, folder: str, argument: Any) -> Any:
    """Run a task, and blame the missing working folder if a relative path is not found."""
    try:
        return function(argument)
    except FileNotFoundError as error:
        if os.path.isabs(str(error.filename)):
            raise
        raise InputError(
            f"{_this_node()} has no folder {folder}, where relative paths begin: {error}"
        ) from error
