"""Connects to a running Ray cluster, through the user's own session or through a child process.

shardflow never calls `ray.init` in the user's process. That call publishes the command line, with
any keys and signed URLs, in the cluster's list of jobs. It also takes over signal handlers, prints
on stdout and can wait for minutes on a wrong address. A child process has a command line, handlers,
streams and an environment of its own, and can be killed at a deadline.
"""

import contextlib
import functools
import math
import os
import socket
import sys
import threading
from collections.abc import Callable
from operator import methodcaller
from typing import Any, Protocol, cast

from shardflow._executors.messages import decode_reply, dumps
from shardflow._executors.process import WorkerProcess
from shardflow._executors.worker import function_message
from shardflow._threads import in_background
from shardflow.errors import InputError, ShardflowError

# How long the head's port may take to accept a connection, and then `ray.init` to return.
_CONNECT_SECONDS = 5
_ATTACH_SECONDS = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REMEDY = "start one with `ray start --head`, or give its address, or set RAY_ADDRESS"
_DRIVER_ENVIRONMENT = {
    # Without this, Ray replaces a loopback address with this machine's address on the route to a
    # public DNS server. The driver's own address is its node's in either case.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # By default Ray tries a dead address 20 times.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    # Its messages go to stderr, which may not be a terminal.
    "RAY_COLOR_PREFIX": "0",
}


class Driver(Protocol):
    """What the executor asks of Ray. A driver serves one run at a time."""

    def count_cpus(self) -> int: ...

    def count_free_cpus(self) -> int: ...

    def begin_run(self, build: str, pool_id: str, setup: bytes) -> None:
        """Store the pickled `WorkerSetup` that all the tasks of a run share."""

    def submit_and_wait(self, tasks: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
        """Submit numbered, pickled arguments. Wait briefly, and return the replies that are in."""

    def has_running_task(self) -> bool:
        """Return whether a node has started any of the unfinished tasks."""

    def end_run(self) -> None:
        """Cancel the unfinished tasks, and wait for them, so that their files can be removed."""


def session_driver(address: str | None) -> Driver | None:
    """Return a driver in the session that the user opened with `ray.init`, if there is one."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    if address is not None and address != "auto":
        current = ray.get_runtime_context().gcs_address
        if not _is_same_server(address, current, ray.util.get_node_ip_address()):
            raise InputError(
                f"this process is attached to the Ray cluster at {current}, not {address}"
            )
    from shardflow._executors.ray.driver import RayDriver

    return RayDriver()


class DriverProcess:
    """A `Driver` that forwards each call to a `RayDriver` in a child process."""

    def __init__(self, address: str | None) -> None:
        if not address or address == "auto":
            address = os.environ.get("RAY_ADDRESS") or "auto"
        self._address = address
        if address != "auto":
            _require_open_port(address)
        self._lock = threading.Lock()
        self._function = function_message(dumps(_call_in_child), os.getcwd(), sys.path, [""])
        self.process = WorkerProcess(1, _DRIVER_ENVIRONMENT)
        try:
            self._attach(address)
        except BaseException:
            self.process.kill()
            raise

    def count_cpus(self) -> int:
        return int(self._call(methodcaller("count_cpus")))

    def count_free_cpus(self) -> int:
        return int(self._call(methodcaller("count_free_cpus")))

    def begin_run(self, build: str, pool_id: str, setup: bytes) -> None:
        self._call(methodcaller("begin_run", build, pool_id, setup))

    def submit_and_wait(self, tasks: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
        return cast(list[tuple[int, bytes]], self._call(methodcaller("submit_and_wait", tasks)))

    def has_running_task(self) -> bool:
        return bool(self._call(methodcaller("has_running_task")))

    def end_run(self) -> None:
        if self.process.is_alive():
            self._call(methodcaller("end_run"))

    def close(self) -> None:
        try:
            if self.process.is_alive():
                with contextlib.suppress(ShardflowError, TimeoutError):
                    self._call(methodcaller("detach"), _CONNECT_SECONDS)
        finally:
            self.process.kill()

    def _attach(self, address: str) -> None:
        self._call(id)  # This imports Ray, which should not count against the deadline.
        try:
            self._call(functools.partial(_attach_quietly, address), _ATTACH_SECONDS)
        except ConnectionError:
            raise ShardflowError(f"no Ray cluster is running here; {_REMEDY}") from None
        except TimeoutError:
            raise ShardflowError(
                f"cannot attach to Ray at {address} in {_ATTACH_SECONDS:g} s; check that its head "
                "is there and that this machine is one of its nodes, as it is after "
                "`ray start --address HOST:PORT --num-cpus 0`"
            ) from None

    def _call(self, call: Callable[[Any], object], timeout: float = math.inf) -> Any:
        """Apply `call` to the child's `RayDriver`, and return its result or raise its error."""

        def exchange() -> bytearray:
            with self._lock:
                self.process.submit(self._function, dumps(call))
                return self.process.reply(timeout)

        try:
            # In a thread, Ctrl-C cannot cut a message short, so `end_run` can still be sent.
            value, error = decode_reply(in_background(exchange)())
        except ChildProcessError as death:
            raise ShardflowError(
                f"the connection to Ray at {self._address} was lost ({death}); see `ray status`"
            ) from None
        if error is not None:
            raise error
        return value


def _call_in_child(call: Callable[[Any], object]) -> object:
    return call(_child_driver())


@functools.cache
def _child_driver() -> Driver:
    from shardflow._executors.ray.driver import RayDriver

    return RayDriver()


def _attach_quietly(address: str, driver: Any) -> None:
    """Attach in the child. Ray's logs of failed tries are dropped, and later ones go to stderr."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as null:
        for descriptor in (1, 2):
            os.dup2(null.fileno(), descriptor)
    driver.attach(address)
    for descriptor in (1, 2):
        os.dup2(stderr, descriptor)


def _parse_address(address: str) -> tuple[str, int]:
    if address == "local":
        raise InputError(f"the address 'local' asks for a new Ray cluster; {_REMEDY}")
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) >= 1 << 16:
        raise InputError(
            f"a Ray address must be the head's host:port, as `ray start` prints it, not {address!r}"
        )
    return host.strip("[]"), int(port)


def _require_open_port(address: str) -> None:
    """Report a mistyped address at once, and with its cause, which Ray would not give."""
    try:
        socket.create_connection(_parse_address(address), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ShardflowError(
            f"no Ray cluster answers at {address} ({error.strerror or error}); {_REMEDY}"
        ) from None


def _is_same_server(first: str, second: str, own_ip: str) -> bool:
    (first_host, first_port), (second_host, second_port) = map(_parse_address, (first, second))
    first_ips, second_ips = _resolve(first_host), _resolve(second_host)
    own_ips = {own_ip, *_LOOPBACK}
    is_same_host = first_ips & second_ips or (first_ips & own_ips and second_ips & own_ips)
    return first_port == second_port and bool(is_same_host)


def _resolve(host: str) -> set[str]:
    try:
        return {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except OSError:
        return {host}
