"""Prints results on stdout with `emit`, and everything else on stderr with `say`."""

import contextlib
import errno
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from shardflow._text import printable
from shardflow.errors import redact_secrets

# The exit codes for a command that could not do its job, and for one that found a difference.
FAILED = 1
DRIFT = 2


def encoded(texts: Iterable[str]) -> Iterator[bytes]:
    """Encode a result as UTF-8, whatever the locale. A name that is not UTF-8 keeps its bytes."""
    return (text.encode("utf-8", "surrogateescape") for text in texts)


def emit(text: str) -> None:
    emit_pieces(encoded([text]))


def emit_paths(paths: Iterable[str]) -> None:
    emit_pieces(encoded(f"{printable(path)}\n" for path in paths), b"")


def emit_pieces(chunks: Iterable[bytes], ending: bytes = b"\n") -> None:
    """Print a result, stopping quietly if the reader closes the pipe, as `head` does."""
    if sys.stdout is None:
        raise OSError(errno.EBADF, "it is closed", "standard output")
    if not _try_stdout(sys.stdout.flush):
        return
    # Only the writes are guarded, since an error in making a chunk is no fault of stdout.
    for chunk in itertools.chain(chunks, [ending]):
        if not _try_stdout(_write, chunk):
            return
    _try_stdout(sys.stdout.flush)


def _write(chunk: bytes) -> None:
    if not hasattr(sys.stdout, "buffer"):  # a caller of `run` may have put a StringIO there
        sys.stdout.write(chunk.decode("utf-8", "surrogateescape"))
        return
    # An unbuffered stdout may take only part of a write.
    data = memoryview(chunk)
    while data:
        data = data[sys.stdout.buffer.write(data) :]


def _try_stdout(action: Callable[..., None], *arguments: bytes) -> bool:
    """Write to or flush stdout, and return False if the reader has closed the pipe."""
    try:
        action(*arguments)
    except OSError as failure:
        _discard(sys.stdout)
        if failure.errno != errno.EPIPE:
            raise OSError(failure.errno, failure.strerror, "standard output") from None
        return False
    return True


def say(message: str) -> None:
    """Print one line on stderr, without any secrets or escape codes."""
    if sys.stderr is not None:
        try:
            print(printable(redact_secrets(message)), file=sys.stderr, flush=True)
        except OSError:
            _discard(sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def error(message: str) -> None:
    say(f"error: {message}")


def stderr_is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _discard(stream: TextIO) -> None:
    """Send a broken stream to /dev/null, or Python would flush it at exit and complain."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())
