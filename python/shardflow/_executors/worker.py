"""The main loop of a worker process. `process.py` is the parent's side.

For each task the parent sends two messages: the function, which is empty if it has not changed,
and the argument. The worker sends one reply.
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import sys
import threading

from shardflow._executors.base import TaskFunction
from shardflow._executors.messages import dumps, error_reply, receive, send, value_reply
from shardflow.errors import InputError

# True while this worker unpickles a function, which imports the modules that it uses.
_is_loading = False


def require_not_loading() -> None:
    """Refuse to start workers from a module that a worker is importing, which would never end."""
    if _is_loading:
        raise InputError(
            "a module runs a pipeline as it is imported, and the workers import it too; "
            "move that call into a function, or under `if __name__ == '__main__':`"
        )


def function_message(pickled: bytes, folder: str, path: list[str], argv: list[str]) -> bytes:
    """Bundle a pickled function with the working folder, `sys.path` and `sys.argv` to use."""
    return dumps((folder, path, argv, pickled))


def serve(descriptor: int, lifeline: int) -> None:
    """Run the tasks that arrive on the socket `descriptor`, until the parent closes it."""
    for each in (descriptor, lifeline):
        os.set_inheritable(each, False)
    threading.Thread(target=_die_with_parent, args=[lifeline], daemon=True).start()
    message, function = bytearray(), None
    with socket.socket(fileno=descriptor) as channel:
        channel.setblocking(True)
        while (new := receive(channel)) is not None and (argument := receive(channel)):
            if new:
                message, function = new, None
            try:
                function = function or _load_function(message)
                reply = value_reply(function(pickle.loads(argument)))
            except BaseException as error:  # `sys.exit` and a Rust panic fail the task too
                reply = error_reply(error)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            with contextlib.suppress(ConnectionError):
                send(channel, reply)


def _load_function(message: bytearray) -> TaskFunction:
    global _is_loading
    folder, sys.path[:], sys.argv[:], pickled = pickle.loads(message)
    os.chdir(folder)
    _is_loading = True
    try:
        function: TaskFunction = pickle.loads(pickled)
    finally:
        _is_loading = False
    # The worker starts with the collector off, because what its imports create is never garbage.
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    return function


def _die_with_parent(lifeline: int) -> None:
    """Kill this worker and its children once the parent's end of the socket `lifeline` closes."""
    os.set_blocking(lifeline, True)
    with contextlib.suppress(ConnectionError):
        os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
