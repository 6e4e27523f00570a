"""Tasks on a Ray cluster. Ray places them; the queue and the retries are ours."""

import contextlib
import functools
import os
import pickle
import sys
import time
import warnings
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from shardflow._executors.base import Attempt, Queue, Routine
from shardflow._executors.messages import dumps, portable, restored
from shardflow._executors.ray.node import Job
from shardflow._executors.version_check import build, own_modules
from shardflow._executors.worker import require_not_loading
from shardflow.errors import ShardflowError, ShardflowWarning

try:
    import ray
except ImportError as error:
    raise ShardflowError(
        f"the executor 'ray' needs Ray ({error}): pip install 'shardflow[ray]'"
    ) from error

from shardflow._executors.ray.connection import connection

_LOOK_SECONDS = 1.0
_PATIENCE_SECONDS = 20.0
_GRACE_SECONDS = 5.0
# Tasks that wait for a CPU hide the driver's delay, and are what makes an autoscaler add nodes.
_SENT_PER_CPU = 2
_FEWEST_SENT = 8
# What a time or a URL means depends on these. Credentials are each node's own, so a node must
# also hear that its token is not to go to the driver's endpoint.
_PASSED_ON = (
    *("TZ", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_ACCOUNT_NAME"),
    *("HF_ENDPOINT", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "STORAGE_EMULATOR_HOST"),
)


class _Sent(NamedTuple):
    task: int
    # Gives the node's name as the task starts, and then the reply.
    stream: Any


class Ray:
    shares_memory = False
    shares_files = False

    def __init__(self, workers: int | None, address: str | None) -> None:
        self._workers, self._address = workers, address
        self._session = ""
        self._surroundings: dict[str, object] = {}

    def width(self) -> int:
        connection.join(self, self._address)
        cpus = max(1, _cpus())
        return min(cpus, self._workers or cpus)

    def attempt(self, routine: Routine, queue: Queue) -> Generator[Attempt, None, None]:
        require_not_loading()
        if not queue:
            return
        job = self._job(routine)
        connection.join(self, self._address)
        # Inside a list, Ray leaves it to be fetched by a worker that does not have it yet.
        common = (job.build, self._session, os.urandom(16).hex(), [ray.put(dumps(job))])
        sent: dict[Any, _Sent] = {}
        watch, relay = _Watch(), _relay(ray.get_runtime_context().get_job_id())
        try:
            while queue or sent:
                _require_attached()
                most = self._workers or max(_FEWEST_SENT, _SENT_PER_CPU * watch.cpus())
                while queue and len(sent) < most:
                    task, argument = queue.popleft()
                    stream = relay.remote(*common, portable(argument))
                    sent[stream.completed()] = _Sent(task, stream)
                if not ray.wait(list(sent), timeout=_LOOK_SECONDS)[0]:
                    watch.idle(list(sent.values()))
                    continue
                for done in ray.wait(list(sent), num_returns=len(sent), timeout=0)[0]:
                    _require_attached()
                    yield _outcome(sent.pop(done))
                watch.moved()
        finally:
            _cancel(sent)

    def close(self) -> None:
        self._session, self._surroundings = "", {}
        connection.leave(self)

    def _job(self, routine: Routine) -> Job:
        """Begin a new session, and so new processes, if theirs would be out of date."""
        settings = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}
        settings |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        modules = own_modules()
        now: dict[str, object] = {**modules, "": settings}
        if not self._session or any(now.get(k, v) != v for k, v in self._surroundings.items()):
            self._session = os.urandom(16).hex()
        self._surroundings |= now
        path = list(map(os.fspath, sys.path))
        return Job(build(), modules, settings, os.getcwd(), path, sys.argv, portable(routine))


class _Watch:
    """Follows the cluster's size, and says so if it starts none of our tasks."""

    def __init__(self) -> None:
        self._cpus, self._recount = 0, 0.0
        self.moved()

    def cpus(self) -> int:
        if time.monotonic() >= self._recount:
            self._cpus, self._recount = _cpus(), time.monotonic() + _LOOK_SECONDS
        return self._cpus

    def moved(self) -> None:
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS

    def idle(self, sent: list[_Sent]) -> None:
        if time.monotonic() < self._warn_at:
            return
        if any(each.stream.next_ready() for each in sent):
            self.moved()
            return
        self._warn_at = float("inf")
        free = int(ray.available_resources().get("CPU", 0))
        message = (
            f"Ray has started no task for {_PATIENCE_SECONDS:g} s: {free} of the cluster's "
            f"{self.cpus()} CPUs are free. Still waiting; see `ray status`"
        )
        warnings.warn(message, ShardflowWarning, stacklevel=2)


@functools.lru_cache(maxsize=1)
def _relay(ray_job: str) -> Any:
    """Make a new function for each of Ray's jobs.

    A node may go on counting the tasks of a job that has left, and then delays each task of the
    same function by seconds.
    """

    # It travels by value and uses no global of ours, as a node may have any shardflow, or none.
    def shardflow_task(
        build: str, session: str, stage: str, job: list[Any], argument: bytes
    ) -> Iterator[str | bytes]:
        yield f"{os.uname().nodename} ({ray.util.get_node_ip_address()})"
        try:
            from shardflow._executors import version_check

            found = version_check.build()
        except ImportError as error:
            found = f"no shardflow that can run tasks ({error})"
        if found != build:
            yield found
            return
        from shardflow._executors.ray.node import host

        yield host.run(session, stage, lambda: ray.get(job[0]), argument)

    return ray.remote(num_cpus=1, max_retries=0)(shardflow_task)


def _outcome(sent: _Sent) -> Attempt:
    node = "a node"
    try:
        node = f"the node {ray.get(next(sent.stream))}"
        reply = ray.get(next(sent.stream))
    except ray.exceptions.RayError as error:
        return Attempt(sent.task, error=_loss(node, error))
    if isinstance(reply, str):
        refusal = f"{node} has {reply}, but the driver has {build()}; install the same on both"
        return Attempt(sent.task, error=ShardflowError(refusal))
    value, failure = pickle.loads(reply)
    return Attempt(sent.task, value, failure and restored(failure))


def _loss(node: str, error: Exception) -> Exception:
    kinds = ray.exceptions
    if isinstance(error, kinds.NodeDiedError | kinds.ObjectLostError):
        what = f"{node} was lost"
    elif isinstance(error, kinds.OutOfMemoryError):
        what = f"Ray stopped the task, as {node} ran short of memory"
    elif isinstance(error, kinds.WorkerCrashedError):
        what = f"Ray's worker died on {node}, or the node was lost"
    else:
        what = f"Ray could not run the task on {node}: {' '.join(str(error).split())[-400:]}"
    loss = ChildProcessError(what)
    loss.__cause__ = error
    return loss


def _cancel(sent: dict[Any, _Sent]) -> None:
    """Return once their processes have gone, as only then can their drafts be removed."""
    running = list(sent)
    for force in (False, True):
        if running and ray.is_initialized():
            for done in running:
                with contextlib.suppress(ray.exceptions.RayError):
                    ray.cancel(sent[done].stream, force=force)
            running = ray.wait(running, num_returns=len(running), timeout=_GRACE_SECONDS)[1]


def _cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _require_attached() -> None:
    """Any call to Ray would now start a cluster."""
    if not ray.is_initialized():
        raise ShardflowError("ray.shutdown() was called while tasks were running")
