"""What passes between the driver and a worker."""

import contextlib
import functools
import io
import pickle
import socket
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from shardflow.errors import InputError

# The pickled exception if there is one, its last line, and its traceback.
Failure = tuple[bytes | None, str, str]


class RemoteTraceback(Exception):
    """Shows where in the worker an exception was raised."""


# For each class that has travelled by value, whether it was defined in this process.
_is_native: "weakref.WeakKeyDictionary[type, bool]" = weakref.WeakKeyDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            _is_native.setdefault(value, True)
            return (*reduced[:5], functools.partial(_fill_class, reduced[5]))
        return reduced


def _fill_class(fill: Callable[[type, Any], object], cls: type, state: Any) -> None:
    """cloudpickle would give a class that comes home copies of its methods and their globals."""
    if not _is_native.setdefault(cls, False):
        fill(cls, state)


def dumps(value: object) -> bytes:
    """Pickle by value what a worker cannot import: lambdas, and all that a script defines."""
    with io.BytesIO() as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()


def portable(value: object) -> bytes:
    try:
        return dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"a function or item cannot be sent to the workers ({error}); "
            "make that object inside the function, or use executor='inline'"
        ) from error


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


class _WithoutInit:
    """Pickles an exception whose `__init__` does not take its `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return _blank_error, (type(self._error), self._error.args), vars(self._error)


def _blank_error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


def described(error: BaseException) -> Failure:
    packed = None
    for form in (error, _WithoutInit(error)):
        with contextlib.suppress(Exception):
            if packed is None and str(pickle.loads(attempt := dumps(form))) == str(error):
                packed = attempt
    if packed is None:
        with contextlib.suppress(Exception):  # its words may only differ by an address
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
