"""Results go to stdout, and all else to stderr."""

import contextlib
import errno
import os
import sys
from typing import TextIO

from shardflow._text import printable

FAILED = 1
DRIFT = 2


def emit(text: str) -> None:
    """Print a result in UTF-8, whatever the locale. A reader that has left is no error."""
    if sys.stdout is None:
        return
    try:
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.flush()
            # An unbuffered stdout may take only part of a write.
            data = memoryview(f"{text}\n".encode())
            while data:
                data = data[sys.stdout.buffer.write(data) :]
        else:
            sys.stdout.write(f"{text}\n")
        sys.stdout.flush()
    except OSError as failure:
        _discard(sys.stdout)
        if failure.errno != errno.EPIPE:
            raise OSError(failure.errno, failure.strerror, "standard output") from None


def say(message: str) -> None:
    """Print one line on stderr."""
    if sys.stderr is not None:
        try:
            print(printable(message), file=sys.stderr, flush=True)
        except OSError:
            _discard(sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def error(message: str) -> None:
    say(f"error: {message}")


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _discard(stream: TextIO) -> None:
    """Keep Python from trying the broken stream again, and complaining, at exit."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
