"""Pickles functions, results and exceptions, and sends them between a worker and its parent."""

import contextlib
import functools
import io
import operator
import pickle
import socket
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from shardflow.errors import InputError

# A shorter message is joined to its length, to be sent in one call. A longer one is not copied.
_MAX_JOINED_BYTES = 1 << 16
_CachedFunction = type(functools.cache(len))

# For each class that has been pickled by value, whether this process is the one that defined it.
_is_defined_here: "weakref.WeakKeyDictionary[type, bool]" = weakref.WeakKeyDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps a class unchanged when it comes back to the process that defined it.

    cloudpickle alone would replace its methods with copies, which have copies of their globals.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CachedFunction and not _is_importable(value):
            # pickle would send only its name.
            return _cache_again, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        # The sixth item of a reduction is the function that sets the object's state.
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            _is_defined_here.setdefault(value, True)
            return (*reduced[:5], functools.partial(_set_class_state, reduced[5]))
        return reduced


def _is_importable(function: Any) -> bool:
    module, name = function.__module__, getattr(function, "__qualname__", "<")
    with contextlib.suppress(AttributeError, KeyError):
        return module != "__main__" and operator.attrgetter(name)(sys.modules[module]) is function
    return False


def _cache_again(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _set_class_state(set_state: Callable[[type, Any], object], cls: type, state: Any) -> None:
    if not _is_defined_here.setdefault(cls, False):
        set_state(cls, state)


def dumps(value: object) -> bytes:
    """Pickle a value. What a worker cannot import, such as a lambda, is pickled by value."""
    with io.BytesIO() as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()


def dumps_user_value(value: object) -> bytes:
    """Pickle a user's function or item, and say what to do if that is impossible."""
    try:
        return dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"a function or item cannot be sent to the workers ({error}); "
            "make that object inside the function, or use executor='inline'"
        ) from error


def send(channel: socket.socket, message: bytes) -> None:
    """Send a message, preceded by its length."""
    length = len(message).to_bytes(8, "little")
    for part in [length + message] if len(message) < _MAX_JOINED_BYTES else [length, message]:
        channel.sendall(part)


def receive(channel: socket.socket) -> bytearray | None:
    """Return the next message, or None if the other end has closed."""
    length = _receive_exactly(channel, 8)
    return length and _receive_exactly(channel, int.from_bytes(length, "little"))


def _receive_exactly(channel: socket.socket, size: int) -> bytearray | None:
    data = bytearray(size)
    rest = memoryview(data)
    with contextlib.suppress(ConnectionError):
        while rest and (count := channel.recv_into(rest)):
            rest = rest[count:]
    return None if rest else data


class RemoteTraceback(Exception):
    """Shows where in the worker an exception was raised."""


class _PickledError(NamedTuple):
    # Empty if the exception cannot be pickled.
    data: bytes
    summary: str
    traceback: str


def value_reply(value: object) -> bytes:
    """Encode the reply of a task that returned."""
    return dumps((value, None))


def error_reply(error: BaseException) -> bytes:
    """Encode the reply of a task that raised."""
    trace = "".join(traceback.format_exception(error))
    return dumps(
        (None, _PickledError(_dump_error(error), f"{type(error).__name__}: {error}", trace))
    )


def decode_reply(reply: bytes | bytearray) -> tuple[Any, BaseException | None]:
    """Return a task's value and its error.

    An exception that does not survive pickling becomes a `RuntimeError` with the same message.
    """
    value, pickled = pickle.loads(reply)
    if pickled is None:
        return value, None
    error: BaseException = RuntimeError(pickled.summary)
    with contextlib.suppress(Exception):
        error = pickle.loads(pickled.data)
    error.__cause__ = RemoteTraceback(f"in the worker:\n{pickled.traceback.rstrip()}")
    return None, error


def _dump_error(error: BaseException) -> bytes:
    """Pickle an exception, preferring a form that has the same message once it is unpickled."""
    for form in (error, _ErrorWithoutInit(error)):
        with contextlib.suppress(Exception):
            if str(pickle.loads(data := dumps(form))) == str(error):
                return data
    # The messages may differ only by an object's address.
    with contextlib.suppress(Exception):
        return dumps(error)
    return b""


class _ErrorWithoutInit:
    """Pickles an exception whose `__init__` does not accept its `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return _new_error, (type(self._error), self._error.args), vars(self._error)


def _new_error(cls: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    return error
