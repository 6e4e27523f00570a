"""Makes every call to Ray. It runs in the process that is attached, which Ray calls the driver."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import ray

from shardflow._executors.messages import error_reply
from shardflow.errors import ShardflowError

# The longest that `submit_and_wait` waits for a task to finish.
_WAIT_SECONDS = 1.0
# How long a cancelled task gets to stop, first when asked and again when forced.
_CANCEL_SECONDS = 5.0


class _SubmittedTask(NamedTuple):
    task: int
    # Ray's generator, which gives the node's name as the task starts, and then the reply.
    stream: Any


class RayDriver:
    """Implements `connection.Driver`, which documents the methods, in this process."""

    def __init__(self) -> None:
        self._build = ""
        self._shared_arguments: tuple[object, ...] = ()
        # The unfinished tasks, by the reference that is ready when the task has ended.
        self._submitted: dict[Any, _SubmittedTask] = {}

    def attach(self, address: str) -> None:
        """Attach to a running cluster. Given an address or "auto", Ray never starts one."""
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            # Its subclasses, such as for a refused token, come from a cluster that was found.
            if address == "auto" and type(error) is ConnectionError:
                raise ConnectionError(str(error)) from None
            raise ShardflowError(
                f"cannot attach to Ray at {address}: {_one_line(error)}"
            ) from error

    def detach(self) -> None:
        ray.shutdown()

    def count_cpus(self) -> int:
        _require_attached()
        return int(ray.cluster_resources().get("CPU", 0))

    def count_free_cpus(self) -> int:
        _require_attached()
        return int(ray.available_resources().get("CPU", 0))

    def begin_run(self, build: str, pool_id: str, setup: bytes) -> None:
        _require_attached()
        self._build = build
        # Ray fetches a bare reference for every task. In a list, it is fetched only on request.
        self._shared_arguments = (build, pool_id, os.urandom(16).hex(), [ray.put(setup)])

    def submit_and_wait(self, tasks: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
        _require_attached()
        remote_function = _remote_function(ray.get_runtime_context().get_job_id())
        for task, argument in tasks:
            stream = remote_function.remote(*self._shared_arguments, argument)
            self._submitted[stream.completed()] = _SubmittedTask(task, stream)
        references = list(self._submitted)
        ray.wait(references, timeout=_WAIT_SECONDS)
        ready = ray.wait(references, num_returns=len(references), timeout=0)[0]
        finished = map(self._submitted.pop, ready)
        return [(task, self._read_reply(stream)) for task, stream in finished]

    def has_running_task(self) -> bool:
        return any(each.stream.next_ready() for each in self._submitted.values())

    def end_run(self) -> None:
        submitted, self._submitted, self._shared_arguments = self._submitted, {}, ()
        running = list(submitted)
        for force in (False, True):
            if running and ray.is_initialized():
                for reference in running:
                    with contextlib.suppress(ray.exceptions.RayError):
                        ray.cancel(submitted[reference].stream, force=force)
                running = ray.wait(running, num_returns=len(running), timeout=_CANCEL_SECONDS)[1]

    def _read_reply(self, stream: Any) -> bytes:
        node = "a node"
        try:
            node = f"the node {ray.get(next(stream))}"
            reply: bytes | str = ray.get(next(stream))
        except ray.exceptions.RayError as error:
            failure = ChildProcessError(_describe_failure(node, error))
            failure.__cause__ = error
            return error_reply(failure)
        if isinstance(reply, bytes):
            return reply
        mismatch = f"{node} has {reply}, but the driver has {self._build}; install the same on both"
        return error_reply(ShardflowError(mismatch))


@functools.lru_cache(maxsize=1)
def _remote_function(ray_job_id: str) -> Any:
    """Return the function that Ray runs for each task. Each Ray job gets a new one.

    A node may go on counting the tasks of a job that has ended, and then delays each task of the
    same function by seconds.
    """

    # This is pickled by value and uses none of our globals, as a node may have any shardflow, or
    # none. It yields the node's name, and then the worker's reply or, if it differs, the build.
    def shardflow_task(
        build: str, pool_id: str, run_id: str, setup: list[Any], argument: bytes
    ) -> Iterator[str | bytes]:
        yield f"{os.uname().nodename} ({ray.util.get_node_ip_address()})"
        try:
            from shardflow._executors.version_check import describe_build

            node_build = describe_build()
        except ImportError as error:
            node_build = f"no shardflow that can run tasks ({error})"
        if node_build != build:
            yield node_build
            return
        from shardflow._executors.ray.node import worker_host

        yield worker_host.run(pool_id, run_id, lambda: ray.get(setup[0]), argument)

    return ray.remote(num_cpus=1, max_retries=0)(shardflow_task)


def _describe_failure(node: str, error: Exception) -> str:
    if isinstance(error, ray.exceptions.NodeDiedError | ray.exceptions.ObjectLostError):
        return f"{node} was lost"
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return f"Ray stopped the task, as {node} ran short of memory"
    if isinstance(error, ray.exceptions.WorkerCrashedError):
        return f"Ray's worker died on {node}, or the node was lost"
    return f"Ray could not run the task on {node}: {_one_line(error)[-400:]}"


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _require_attached() -> None:
    """Guard a call to Ray, which would start a cluster if this process had detached."""
    if not ray.is_initialized():
        raise ShardflowError("ray.shutdown() was called while tasks were running")
