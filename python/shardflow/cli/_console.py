"""Results go to stdout, and all else to stderr."""

import contextlib
import errno
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from shardflow._text import printable
from shardflow.errors import redact_secrets

FAILED = 1
DRIFT = 2


def encoded(texts: Iterable[str]) -> Iterator[bytes]:
    """Results are UTF-8, whatever the locale. A name that is not keeps its own bytes."""
    return (text.encode("utf-8", "surrogateescape") for text in texts)


def emit(text: str) -> None:
    emit_pieces(encoded([text]))


def emit_pieces(pieces: Iterable[bytes], ending: bytes = b"\n") -> None:
    """Print a result. A reader that has left is no error."""
    if sys.stdout is None:
        raise OSError(errno.EBADF, "it is closed", "standard output")
    # Making a piece may fail too, and that is no fault of stdout.
    writes = (_succeeds(_write, piece) for piece in itertools.chain(pieces, [ending]))
    if _succeeds(sys.stdout.flush) and all(writes):
        _succeeds(sys.stdout.flush)


def _write(piece: bytes) -> None:
    if not hasattr(sys.stdout, "buffer"):
        sys.stdout.write(piece.decode("utf-8", "surrogateescape"))
        return
    # An unbuffered stdout may take only part of a write.
    data = memoryview(piece)
    while data:
        data = data[sys.stdout.buffer.write(data) :]


def _succeeds(action: Callable[..., None], *arguments: bytes) -> bool:
    """False if the reader has left."""
    try:
        action(*arguments)
    except OSError as failure:
        _discard(sys.stdout)
        if failure.errno != errno.EPIPE:
            raise OSError(failure.errno, failure.strerror, "standard output") from None
        return False
    return True


def say(message: str) -> None:
    """Print one line on stderr."""
    if sys.stderr is not None:
        try:
            print(printable(redact_secrets(message)), file=sys.stderr, flush=True)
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
