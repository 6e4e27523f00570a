"""Reads and writes manifests, checkpoints and plans."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from shardflow import _json
from shardflow._native import prefer_huge_pages
from shardflow._storage.atomic import AtomicFile, errors_naming
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import is_url, normalize_url
from shardflow.errors import FormatError

if TYPE_CHECKING:
    from shardflow._storage.remote.store import RemoteStore

T = TypeVar("T")

MAX_DOCUMENT_BYTES = 4 << 30
# The bytes by which a file of the wrong kind is refused before the rest is read.
HEAD_BYTES = 4096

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


def open_document(path: StrPath) -> contextlib.AbstractContextManager[BinaryIO]:
    """Unlike a shard, it may be a pipe."""
    name = normalize_url(os.fspath(path))
    return store.open(name, whole=True) if (store := _remote(name)) else open(name, "rb")


def _remote(name: str) -> "RemoteStore | None":
    if not is_url(name):
        return None
    from shardflow._storage.registry import remote_store

    return remote_store(name)


def _read(path: StrPath, check: Callable[[bytes], None]) -> bytes:
    with open_document(path) as file:
        pieces = [file.read(HEAD_BYTES)]
        check(pieces[0])
        size = 0 if is_url(normalize_url(os.fspath(path))) else os.fstat(file.fileno()).st_size
        if HEAD_BYTES < size <= MAX_DOCUMENT_BYTES:
            file.seek(0)  # one read then gives the whole, with nothing to join
            pieces = [_first_bytes(file, size)]
        total = len(pieces[0])
        while max(size, total) <= MAX_DOCUMENT_BYTES:
            if not (piece := file.read(_PIECE)):
                return b"".join(pieces)
            pieces.append(piece)
            total += len(piece)
    raise FormatError("the file is past the limit of 4 GiB")


def _first_bytes(file: Any, size: int) -> bytes:
    """As `file.read(size)`, but into huge pages, which are quicker to fault in."""
    room = bytes(size)
    prefer_huge_pages(room)
    # BytesIO copies nothing, in or out, while it is the only owner.
    holder = io.BytesIO(room)
    del room
    with holder.getbuffer() as view:
        count = file.readinto(view)
    holder.truncate(count)
    return holder.getvalue()


def prepare_output(path: StrPath) -> None:
    """Make the file's folder, and fail now if a write would fail later."""
    if store := _remote(path := normalize_url(os.fspath(path))):
        store.prepare(path)
        return
    with errors_naming(path):
        if not _is_stream(path):
            with AtomicFile(os.path.realpath(path)):
                pass


def write_atomically(path: StrPath, pieces: Iterable[bytes]) -> None:
    """Leave the old file or the new, whole, even after a crash. Links and the mode are kept."""
    store = _remote(path := normalize_url(os.fspath(path)))
    with errors_naming(path):
        if not store and _is_stream(path):
            with open(path, "wb") as stream:
                stream.writelines(pieces)
            return
        with store.draft(path) if store else AtomicFile(os.path.realpath(path)) as draft:
            for piece in pieces:
                draft.write(piece)
            draft.commit()


def _is_stream(path: StrPath) -> bool:
    """A pipe or device, which a rename would destroy."""
    if os.path.isdir(path) or os.fspath(path).endswith("/") or not os.fspath(path):
        raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file")
    return os.path.exists(path) and not os.path.isfile(path)
