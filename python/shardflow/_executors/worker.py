"""The life of one worker process."""

import contextlib
import gc
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from shardflow._executors.messages import described, dumps, receive, send
from shardflow.errors import InputError

# Whether a routine's modules are being imported.
_is_loading = False


def require_not_loading() -> None:
    if _is_loading:
        raise InputError(
            "a module runs a pipeline as it is imported, and the workers import it too; "
            "move that call into a function, or under `if __name__ == '__main__':`"
        )


def serve(descriptor: int, lifeline: int) -> None:
    for each in (descriptor, lifeline):
        os.set_inheritable(each, False)
    threading.Thread(target=_die_with_driver, args=[lifeline], daemon=True).start()
    packed, routine = bytearray(), None
    with socket.socket(fileno=descriptor) as channel:
        channel.setblocking(True)
        while (new := receive(channel)) is not None and (argument := receive(channel)):
            if new:
                packed, routine = new, None
            try:
                routine = routine or _load(packed)
                reply = dumps((routine(pickle.loads(argument)), None))
            except BaseException as error:  # `sys.exit` and a Rust panic fail the task too
                reply = dumps((None, described(error)))
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            with contextlib.suppress(ConnectionError):
                send(channel, reply)


def _load(packed: bytearray) -> Callable[[Any], Any]:
    global _is_loading
    folder, sys.path[:], sys.argv[:], inner = pickle.loads(packed)
    os.chdir(folder)
    _is_loading = True
    try:
        routine: Callable[[Any], Any] = pickle.loads(inner)
    finally:
        _is_loading = False
    if not gc.isenabled():  # it was off for the imports, whose objects need never be looked at
        gc.freeze()
        gc.enable()
    return routine


def _die_with_driver(lifeline: int) -> None:
    os.set_blocking(lifeline, True)
    with contextlib.suppress(ConnectionError):
        os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
