"""What passes between the driver and a worker."""

import contextlib
import pickle
import socket
import traceback

import cloudpickle

# The pickled exception if there is one, its last line, and its traceback.
Failure = tuple[bytes | None, str, str]


class RemoteTraceback(Exception):
    """Shows where in the worker an exception was raised."""


def dumps(value: object) -> bytes:
    """Pickle by value what a worker cannot import: lambdas, and all that a script defines."""
    packed: bytes = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return packed


def send(channel: socket.socket, message: bytes) -> None:
    length = len(message).to_bytes(8, "little")
    for part in [length + message] if len(message) < 1 << 16 else [length, message]:
        channel.sendall(part)


def receive(channel: socket.socket) -> bytearray | None:
    """None if the other end has gone."""
    length = _exactly(channel, 8)
    return length and _exactly(channel, int.from_bytes(length, "little"))


def _exactly(channel: socket.socket, size: int) -> bytearray | None:
    data = bytearray(size)
    rest = memoryview(data)
    with contextlib.suppress(ConnectionError):
        while rest and (count := channel.recv_into(rest)):
            rest = rest[count:]
    return None if rest else data


def described(error: BaseException) -> Failure:
    packed = None
    with contextlib.suppress(Exception):
        packed = dumps(error)
    return packed, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))


def restored(failure: Failure) -> BaseException:
    """Return the exception itself or, if it does not survive pickling, one with its words."""
    packed, summary, trace = failure
    error: BaseException = RuntimeError(summary)
    with contextlib.suppress(Exception):
        error = pickle.loads(packed or b"")
    error.__cause__ = RemoteTraceback(f"in the worker:\n{trace.rstrip()}")
    return error
