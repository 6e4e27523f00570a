"""Joins a running Ray cluster, and leaves it again.

Left to itself, `ray.init` starts a cluster if it finds none, tries a dead address for minutes, and
prints on stdout. No public setting prevents these, so this file alone uses Ray's private names.
"""

import contextlib
import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray._private import ray_constants, services, utils, worker

from shardflow.errors import InputError, ShardflowError

_ANSWER_SECONDS = 5
# HTTP/2's greeting and empty settings. A gRPC server answers with a frame of its own settings.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SETTINGS = b"\4"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REMEDY = "start one with `ray start --head`, or give its address, or set RAY_ADDRESS"


class _Connection:
    """A process has one connection to Ray, which its executors share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        # The process and Ray's job, if the connection is ours to end.
        self._owned: tuple[int, str] | None = None
        self._undo = contextlib.ExitStack()

    def join(self, user: object, address: str | None) -> None:
        with self._lock:
            if ray.is_initialized():
                _require_same_cluster(address)
            else:
                self._undo.close()
                with contextlib.ExitStack() as undo:
                    undo.enter_context(_quiet())
                    _attach(address or os.environ.get("RAY_ADDRESS") or "auto")
                    self._owned, self._undo = _identity(), undo.pop_all()
            self._users.add(user)

    def leave(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if self._owned and not self._users:
                with self._undo:
                    if ray.is_initialized() and self._owned == _identity():
                        ray.shutdown()
                self._owned = None


connection = _Connection()


def _identity() -> tuple[int, str]:
    return os.getpid(), ray.get_runtime_context().get_job_id()


def _attach(address: str) -> None:
    if address == "auto":
        try:
            address = services.get_ray_address_from_environment("auto", None)
        except ConnectionError:
            raise ShardflowError(f"no Ray cluster is running here; {_REMEDY}") from None
    host, port = _split(address)
    try:
        _greet(host, port)
    except OSError as error:
        raise ShardflowError(
            f"no Ray cluster answers at {address} ({error.strerror or error}); {_REMEDY}"
        ) from None
    if hasattr(services, "find_node_ids") and not services.find_node_ids():
        raise ShardflowError(
            f"this machine is not a node of a Ray cluster; run the job on one, or first run "
            f"`ray start --address {address} --num-cpus 0`"
        )
    with contextlib.ExitStack() as stack:
        stack.enter_context(_handlers_kept())
        # The server has just answered, so if it now fails, it is not Ray's head.
        stack.enter_context(_replaced(ray_constants, "NUM_REDIS_GET_RETRIES", 1))
        # Ray's list of jobs would show the command line, with any keys and signed URLs.
        stack.enter_context(_replaced(utils, "get_entrypoint_name", _program))
        if host in _LOOPBACK:
            # Ray would swap it for this machine's address on the route to a public DNS server.
            stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            ray.shutdown()
            cause = " ".join(str(error).split())
            raise ShardflowError(f"cannot attach to Ray at {address}: {cause}") from error


def _program() -> str:
    return f"shardflow in {os.path.basename(sys.argv[0])}"


def _split(address: str) -> tuple[str, int]:
    if address == "local":
        raise InputError(f"the address 'local' asks for a new Ray cluster; {_REMEDY}")
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) >= 1 << 16:
        raise InputError(
            f"a Ray address must be the head's host:port, as `ray start` prints it, not {address!r}"
        )
    return host.strip("[]"), int(port)


def _greet(host: str, port: int) -> None:
    deadline = time.monotonic() + _ANSWER_SECONDS
    with socket.create_connection((host, port), _ANSWER_SECONDS) as channel:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        channel.settimeout(max(0.1, deadline - time.monotonic()))
        channel.sendall(_GREETING)
        if channel.recv(9)[3:4] != _SETTINGS:
            raise ConnectionError("another kind of server does")


def _require_same_cluster(address: str | None) -> None:
    if address is None or address == "auto":
        return
    current = ray.get_runtime_context().gcs_address
    (host, port), (their_host, their_port) = _split(address), _split(current)
    here = {ray.util.get_node_ip_address(), *_LOOPBACK}
    ours, theirs = _addresses(host), _addresses(their_host)
    if port != their_port or not (ours & theirs or (ours & here and theirs & here)):
        raise InputError(f"this process is attached to the Ray cluster at {current}, not {address}")


def _addresses(host: str) -> set[str]:
    try:
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except OSError:
        return {host}


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Ray prints its news of nodes on stdout, even without `log_to_driver`."""

    def on_stderr(data: dict[str, Any], *_: object, **__: object) -> None:
        for line in data["lines"]:
            print(f"ray: {line}", file=sys.stderr)

    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with _replaced(worker, "print_to_stdstream", on_stderr):
            yield
    finally:
        logger.setLevel(level)


@contextlib.contextmanager
def _handlers_kept() -> Iterator[None]:
    """Ray takes SIGTERM, and faulthandler would take the SIGBUS that our scanner recovers from."""
    had_faulthandler, on_term = faulthandler.is_enabled(), signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if not had_faulthandler:
            faulthandler.disable()
        if on_term is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)


@contextlib.contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name, None)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)
