"""Reads and writes documents: the files, such as manifests and plans, that are loaded whole."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, TypeVar

from shardflow import _json
from shardflow._native import prefer_huge_pages
from shardflow._storage.atomic import AtomicFile, errors_naming
from shardflow._storage.paths import StrPath
from shardflow._storage.registry import remote_store
from shardflow._storage.urls import is_url, normalize_url
from shardflow.errors import FormatError

T = TypeVar("T")

MAX_DOCUMENT_BYTES = 4 << 30
# This much is read first, so that a file of the wrong kind is refused without reading it all.
HEAD_BYTES = 4096

PARQUET_MAGIC = b"PAR1"
# The key of a manifest's header in the metadata of a Parquet file.
MANIFEST_KEY = "shardflow.manifest"

_CODEC_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_READ_BYTES = 16 << 20


def read_json(path: StrPath, build: Callable[[Any], T], *, name: str | None = None) -> T:
    """Parse a file that holds a JSON object, and return `build` of that object."""
    return read_document(path, lambda data: build(_json.loads(data)), require_json_opening, name)


def read_document(
    path: StrPath,
    decode: Callable[[bytes], T],
    check: Callable[[bytes], None],
    name: str | None = None,
) -> T:
    """Pass a file's first bytes to `check`, and then return `decode` of all its bytes.

    A `FormatError` from either is prefixed with `name`, or else with the path.
    """
    try:
        return decode(_read(path, check))
    except FormatError as error:
        raise FormatError(f"{name or os.fspath(path)}: {error}") from None


def require_json_opening(head: bytes) -> None:
    """Raise unless these bytes could begin a JSON object."""
    # In any UTF encoding, only a byte order mark, zeros and white space may precede the brace.
    opening = head[:256].lstrip(b"\xef\xbb\xbf\xfe\xff")
    if len(opening) >= 64 and not opening.strip(b"\0"):
        raise FormatError("not JSON: the file begins with zeros")
    if opening.lstrip(b"\0 \t\r\n")[:1] not in (b"", b"{"):
        raise FormatError("not a JSON object")


def compression_of(head: bytes) -> str | None:
    return next((name for magic, name in _CODEC_BY_MAGIC.items() if head.startswith(magic)), None)


def open_document(path: StrPath) -> contextlib.AbstractContextManager[BinaryIO]:
    """Open a document for reading. Unlike a shard, it may be a pipe."""
    name = normalize_url(os.fspath(path))
    return remote_store(name).open(name, whole=True) if is_url(name) else open(name, "rb")


def _read(path: StrPath, check: Callable[[bytes], None]) -> bytes:
    with open_document(path) as file:
        pieces = [file.read(HEAD_BYTES)]
        check(pieces[0])
        size = 0 if is_url(normalize_url(os.fspath(path))) else os.fstat(file.fileno()).st_size
        if HEAD_BYTES < size <= MAX_DOCUMENT_BYTES:
            file.seek(0)  # so that one read gives the whole file, and nothing is copied to join it
            pieces = [_read_into_huge_pages(file, size)]
        total = len(pieces[0])
        while max(size, total) <= MAX_DOCUMENT_BYTES:
            if not (piece := file.read(_READ_BYTES)):
                return b"".join(pieces)
            pieces.append(piece)
            total += len(piece)
    raise FormatError("the file is past the limit of 4 GiB")


def _read_into_huge_pages(file: Any, size: int) -> bytes:
    """Do as `file.read(size)`, but into huge pages, which are quicker to fault in."""
    buffer = bytes(size)
    prefer_huge_pages(buffer)
    # BytesIO copies nothing, in or out, while it is the only owner.
    holder = io.BytesIO(buffer)
    del buffer
    with holder.getbuffer() as view:
        count = file.readinto(view)
    holder.truncate(count)
    return holder.getvalue()


def prepare_output(path: StrPath) -> None:
    """Make the file's folder, and fail now if a write would fail later."""
    if is_url(path := normalize_url(os.fspath(path))):
        remote_store(path).prepare(path)
        return
    with errors_naming(path):
        if not _is_stream(path):
            with AtomicFile(os.path.realpath(path)):
                pass


def write_atomically(path: StrPath, pieces: Iterable[bytes]) -> None:
    """Write a file so that even a crash leaves the old one or the new one, whole.

    A symbolic link is written through, and the old file's mode is kept.
    """
    path = normalize_url(os.fspath(path))
    store = remote_store(path) if is_url(path) else None
    with errors_naming(path):
        if not store and _is_stream(path):
            with open(path, "wb") as stream:
                stream.writelines(pieces)
            return
        with store.open_atomic(path) if store else AtomicFile(os.path.realpath(path)) as file:
            for piece in pieces:
                file.write(piece)
            file.commit()


def _is_stream(path: StrPath) -> bool:
    """Return whether it is a pipe or a device, which a rename would destroy. Refuse a folder."""
    if os.path.isdir(path) or os.fspath(path).endswith("/") or not os.fspath(path):
        raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file")
    return os.path.exists(path) and not os.path.isfile(path)
