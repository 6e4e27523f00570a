"""What happens on a node of a cluster.

Ray's worker only passes each task on to a process like those of the local executor. So the hash
seed, the folder and the modules are the job's own, and Ray's worker keeps nothing of them.
"""

import functools
import os
import pickle
import select
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from shardflow._executors.base import Routine
from shardflow._executors.messages import described, dumps, receive
from shardflow._executors.process import Process
from shardflow._executors.version_check import build, own_modules
from shardflow.errors import InputError, ShardflowError

# Ray's cancellation is raised only between waits.
_LOOK_MS = 100
# Ray may keep its worker for hours, and ours may hold a model.
_IDLE_SECONDS = 60


class Job(NamedTuple):
    """The driver's surroundings, and the pickled routine."""

    build: str
    modules: dict[str, bytes]
    settings: dict[str, str]
    folder: str
    path: list[str]
    argv: list[str]
    routine: bytes


class _Host:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Process | None = None
        self._timer: threading.Timer | None = None
        self._session = self._stage = ""
        self._packed = b""

    def run(self, session: str, stage: str, fetch: Callable[[], bytes], argument: bytes) -> bytes:
        """Return a worker's reply. Tasks share a process only if they share a `session`."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            try:
                process = self._prepared(session, stage, fetch)
                process.start(0, self._packed, argument)
                reply = _reply(process)
                if reply is None:
                    self._process = None
                    return _failure(process.death())
                process.task = None
            except BaseException:
                self._dismiss()
                raise
            self._timer = threading.Timer(_IDLE_SECONDS, self._expire)
            self._timer.daemon = True
            self._timer.start()
            return bytes(reply)

    def _prepared(self, session: str, stage: str, fetch: Callable[[], bytes]) -> Process:
        if self._process and (session != self._session or self._process.popen.poll() is not None):
            self._dismiss()
        if self._process is None or stage != self._stage:
            job: Job = pickle.loads(fetch())
            self._process = self._process or Process(1, job.settings)
            path = list(dict.fromkeys([*job.path, *sys.path]))
            self._packed = dumps((os.sep, path, job.argv, dumps(_Arrival(job))))
            self._session, self._stage = session, stage
        return self._process

    def _expire(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._dismiss()

    def _dismiss(self) -> None:
        process, self._process, self._packed = self._process, None, b""
        if process:
            process.stop()


host = _Host()


def _reply(process: Process) -> bytearray | None:
    poller = select.poll()
    poller.register(process.socket, select.POLLIN)
    while not poller.poll(_LOOK_MS):
        if process.popen.poll() is not None:
            return None
    return receive(process.socket)


def _failure(error: ChildProcessError) -> bytes:
    return dumps((None, described(ChildProcessError(f"on {_this_node()}, {error}"))))


def _this_node() -> str:
    return f"the node {os.uname().nodename}"


class _Arrival:
    """Is unpickled as the job's routine."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __reduce__(self) -> Any:
        return _load, (self._job,)


def _load(job: Job) -> Routine:
    # The driver's `sys.path` may lead to another pyarrow than Ray's worker found.
    if build() != job.build:
        raise ShardflowError(f"{_this_node()} has {build()}, but the driver has {job.build}")
    is_at_home = _enter(job.folder)
    try:
        routine: Routine = pickle.loads(job.routine)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{_this_node()} cannot import {error.name}; install it there, or send it with "
            "ray.init(runtime_env={'py_modules': [...]})"
        ) from error
    finally:  # another version of a module may also be why the routine did not load
        _require_same(job.modules)
    return routine if is_at_home else functools.partial(_away, routine, job.folder)


def _require_same(modules: dict[str, bytes]) -> None:
    for name, digest in own_modules().items():
        if modules.get(name, digest) != digest:
            raise InputError(
                f"{_this_node()} has another version of {name} than the driver, "
                f"in {sys.modules[name].__file__}"
            )


def _enter(folder: str) -> bool:
    """Without the folder, move to a deleted one, so that no relative path means something else."""
    try:
        os.chdir(folder)
    except OSError:
        with tempfile.TemporaryDirectory() as nowhere:
            os.chdir(nowhere)
        return False
    return True


def _away(routine: Routine, folder: str, argument: Any) -> Any:
    try:
        return routine(argument)
    except FileNotFoundError as error:
        if os.path.isabs(str(error.filename)):
            raise
        raise InputError(
            f"{_this_node()} has no folder {folder}, where relative paths begin: {error}"
        ) from error
