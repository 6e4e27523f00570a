"""Reads and writes manifests, checkpoints and plans."""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, TypeVar

from shardflow import _json
from shardflow._background import in_background
from shardflow.errors import FormatError
from shardflow.storage._paths import StrPath

T = TypeVar("T")

TEMPORARY_FILES = ".*.shardflow-tmp"

LARGEST_DOCUMENT = 4 << 30
# The bytes by which a file of the wrong kind is refused before the rest is read.
HEAD = 4096

_PIECE = 16 << 20


def read_json(path: StrPath, build: Callable[[Any], T], *, name: str | None = None) -> T:
    """Parse a file that holds an object, and pass it to `build`."""
    return read_document(path, lambda data: build(_json.loads(data)), require_json_opening, name)


def read_document(
    path: StrPath,
    decode: Callable[[bytes], T],
    check: Callable[[bytes], None],
    name: str | None = None,
) -> T:
    """Pass a file's first bytes to `check`, then all to `decode`. A `FormatError` names it."""
    try:
        return decode(_read(path, check))
    except FormatError as error:
        raise FormatError(f"{name or os.fspath(path)}: {error}") from None


def require_json_opening(head: bytes) -> None:
    # Whatever the encoding, only marks, zeros and white space may precede the opening brace.
    opening = head[:256].lstrip(b"\xef\xbb\xbf\xfe\xff")
    if len(opening) >= 64 and not opening.strip(b"\0"):
        raise FormatError("not JSON: the file begins with zeros")
    if opening.lstrip(b"\0 \t\r\n")[:1] not in (b"", b"{"):
        raise FormatError("not a JSON object")


def _read(path: StrPath, check: Callable[[bytes], None]) -> bytes:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        pieces = [file.read(HEAD)]
        check(pieces[0])
        if size > HEAD:
            file.seek(0)  # one read then gives the whole, with nothing to join
            pieces.clear()
        total = sum(map(len, pieces))
        while max(size, total) <= LARGEST_DOCUMENT:
            pieces.append(file.read(size - total if size > total else _PIECE))
            total += len(pieces[-1])
            if not pieces[-1]:
                return b"".join(pieces[:-1])
    raise FormatError("the file is past the limit of 4 GiB")


def prepare_output(path: StrPath) -> None:
    """Make the file's folder, and fail now if a write would fail later."""
    with naming(path):
        if not _is_stream(path):
            with _temporary_sibling(os.path.realpath(path)):
                pass


def write_atomically(path: StrPath, pieces: Iterable[bytes]) -> None:
    """Leave the old file or the new, whole, even after a crash. Links and the mode are kept."""
    with naming(path):
        if _is_stream(path):
            with open(path, "wb") as stream:
                stream.writelines(pieces)
            return
        target = os.path.realpath(path)
        with _temporary_sibling(target) as (temporary, descriptor):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(target).st_mode))
            with open(descriptor, "wb", closefd=False) as file:
                _write_while_syncing(file, pieces)
            os.fsync(descriptor)
            os.replace(temporary, target)
        sync_folder(os.path.dirname(target))


def _write_while_syncing(file: BinaryIO, pieces: Iterable[bytes]) -> None:
    """Keep the disk busy while the rest is made, so that the last sync has little to wait for."""
    syncs: list[Callable[[], None]] = []
    unsynced = 0
    try:
        for piece in pieces:
            unsynced += file.write(piece)
            if unsynced >= _PIECE:
                syncs.append(in_background(functools.partial(os.fsync, file.fileno())))
                unsynced = 0
    finally:
        for wait in syncs:
            wait()  # a failure is reported only once, so none may be dropped


def _is_stream(path: StrPath) -> bool:
    """A pipe or device, which a rename would destroy."""
    if os.path.isdir(path) or os.fspath(path).endswith("/") or not os.fspath(path):
        raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file")
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _temporary_sibling(target: str) -> Iterator[tuple[str, int]]:
    folder = os.path.dirname(target)
    with contextlib.suppress(FileExistsError):  # a file is in the way, which `open` says better
        os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, TEMPORARY_FILES.replace("*", os.urandom(8).hex()))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        yield path, descriptor
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        os.close(descriptor)


def sync_folder(folder: str) -> None:
    # Some file systems cannot sync a folder. The new file is in place all the same.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def naming(path: StrPath) -> Iterator[None]:
    """Make errors name the user's file, not a temporary one or none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
