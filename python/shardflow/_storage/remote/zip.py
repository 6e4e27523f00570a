"""The backend for the files inside a zip archive, which may itself be in any store."""

import contextlib
import errno
import lzma
import os
import struct
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shardflow._storage.local import LocalStore
from shardflow._storage.remote.backend import Backend, Body, ObjectInfo
from shardflow._storage.remote.download import RemoteFile
from shardflow._storage.remote.errors import changed_error, not_found_error
from shardflow._storage.remote.store import RemoteStore
from shardflow._storage.urls import is_url, normalize_url, redact_url, split_zip
from shardflow.errors import FormatError, StoreError

# A member's local header: the signature, and the lengths of the name and of the extra field.
_HEADER = struct.Struct("<4s22xHH")
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    struct.error,
    UnicodeError,
)


class _Member(NamedTuple):
    entry: ObjectInfo
    info: zipfile.ZipInfo


class ZipBackend(Backend):
    """`remote_store` gives the store of an archive that is itself at a URL."""

    name = "zip"
    has_ranges = False

    def __init__(self, remote_store: Callable[[str], RemoteStore]) -> None:
        super().__init__({})
        self._remote_store, self._lock = remote_store, threading.Lock()
        # The name and stamp of the last archive that was read, and its members.
        self._cached: tuple[object, dict[str, _Member]] = (None, {})

    def stat(self, url: str) -> ObjectInfo:
        return self._member(url).entry

    def get(self, url: str, start: int, stop: int | None) -> Body:
        (entry, member), archive = self._member(url), split_zip(url)[0]
        with _translating_errors(url), contextlib.ExitStack() as stack:
            if member.flag_bits & 1:
                raise zipfile.BadZipFile("it is encrypted")
            file = stack.enter_context(self._open(archive))
            # A ZipFile for each member would parse the whole directory each time.
            file.seek(member.header_offset)
            magic, *lengths = _HEADER.unpack(file.read(_HEADER.size))
            if magic != b"PK\3\4":
                raise zipfile.BadZipFile("its header is damaged")
            first = start if member.compress_type == zipfile.ZIP_STORED else 0
            file.seek(sum(lengths) + first, os.SEEK_CUR)
            # A part of a member has no CRC to show that the archive is still the one listed.
            if first and self._member(url).entry != entry:
                raise changed_error(url)
            source = file if first else zipfile.ZipExtFile(file, "r", member)
            opened = stack.pop_all()

        def read(limit: int) -> bytes:
            with _translating_errors(url):
                data: bytes = source.read(limit)
            return data

        weakref.finalize(read, opened.close)
        return Body(entry.size, entry.version, first, read)

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        archive, inside = split_zip(folder)
        below = os.path.join(inside, "") + prefix
        return (each for n, (each, _) in self._directory(archive).items() if n.startswith(below))

    def _member(self, url: str) -> _Member:
        archive, name = split_zip(url)
        members = self._directory(archive)
        if name not in members or name.endswith("/"):
            raise not_found_error(url)
        return members[name]

    def _open(self, archive: str) -> Any:
        if not is_url(archive):
            return open(archive, "rb", buffering=0)
        backend = self._remote_store(archive).backend
        return RemoteFile(
            backend, backend.entry_to_read(normalize_url(archive)), has_checksums=True
        )

    def _directory(self, archive: str) -> dict[str, _Member]:
        remote = self._remote_store(archive) if is_url(archive) else None
        stamp = (remote or LocalStore()).stamp(archive)
        with self._lock:
            if self._cached[0] != (archive, stamp):
                # A member with a weak version is read from its start, so that its CRC is checked.
                weak = "W/" if remote and not remote.entry(archive).is_versioned else ""
                members = {}
                for each in self._read_directory(archive):
                    version = f"{weak}{each.CRC}-{stamp.size}-{stamp.modified}"
                    entry = ObjectInfo(f"zip://{archive}!/{each.filename}", each.file_size, version)
                    members[each.filename] = _Member(entry, each)
                self._cached = ((archive, stamp), members)
            return self._cached[1]

    def _read_directory(self, archive: str) -> Sequence[zipfile.ZipInfo]:
        with self._open(archive) as file:
            try:
                with zipfile.ZipFile(file) as opened:
                    if len(set(opened.namelist())) < len(opened.infolist()):
                        raise zipfile.BadZipFile("two of its files have one name")
                    return opened.infolist()
            except (*_CORRUPTION_ERRORS, NotImplementedError) as error:
                # zipfile reports a failed request as a corrupt archive.
                if failure := getattr(file, "failure", None):
                    raise failure from None
                reason = f"cannot be read as a zip archive: {error}"
                raise FormatError(f"{redact_url(archive)}: {reason}") from None


@contextlib.contextmanager
def _translating_errors(url: str) -> Iterator[None]:
    """Turn a failure to decompress a member into an `OSError` that names it."""
    try:
        yield
    except (*_CORRUPTION_ERRORS, NotImplementedError, OSError) as error:
        if isinstance(error, StoreError) or (isinstance(error, OSError) and error.errno):
            raise
        raise OSError(errno.EIO, f"cannot be unpacked: {error}", redact_url(url)) from None
