"""The files inside a zip archive, which may itself be in any store."""

import contextlib
import errno
import lzma
import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardflow._storage.remote.backend import Backend, Body, ObjectInfo, changed, not_found_error
from shardflow._storage.remote.download import RemoteFile
from shardflow._storage.urls import is_url, normalize_url, redact_url, split_zip
from shardflow.errors import FormatError, StoreError

_HEADER = struct.Struct("<4s22xHH")
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, struct.error, UnicodeError)

_Member = tuple[ObjectInfo, zipfile.ZipInfo]


class Zip(Backend):
    name = "zip"
    has_ranges = False

    def __init__(self, store_for: Callable[[str], Any]) -> None:
        super().__init__({})
        self._store_for, self._lock = store_for, threading.Lock()
        self._latest: tuple[object, dict[str, _Member]] = (None, {})

    def stat(self, url: str) -> ObjectInfo:
        return self._member(url)[0]

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> Body:
        (entry, member), archive = self._member(url), split_zip(url)[0]
        with _blaming(url), contextlib.ExitStack() as stack:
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
            if first and self._member(url)[0] != entry:
                raise changed(url)
            source = file if first else zipfile.ZipExtFile(file, "r", member)
            closer = stack.pop_all()

        def read(most: int) -> bytes:
            with _blaming(url):
                data: bytes = source.read(most)
            return data

        return Body(entry, first, read, closer.close)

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
        store = self._store_for(archive)
        if is_url(archive):
            return RemoteFile(store.backend, normalize_url(archive), has_checksums=True)
        return store.open(archive)

    def _directory(self, archive: str) -> dict[str, _Member]:
        store = self._store_for(archive)
        stamp = store.stamp(archive)
        with self._lock:
            if self._latest[0] != (archive, stamp):
                # A member with a weak version is read from its start, and so held to its CRC.
                weak = "W/" if is_url(archive) and not store.entry(archive).is_versioned else ""
                members = {}
                for each in self._infos(archive):
                    version = f"{weak}{each.CRC}-{stamp.size}-{stamp.modified}"
                    entry = ObjectInfo(f"zip://{archive}!/{each.filename}", each.file_size, version)
                    members[each.filename] = (entry, each)
                self._latest = ((archive, stamp), members)
            return self._latest[1]

    def _infos(self, archive: str) -> Sequence[zipfile.ZipInfo]:
        with self._open(archive) as file:
            try:
                with zipfile.ZipFile(file) as opened:
                    if len(set(opened.namelist())) < len(opened.infolist()):
                        raise zipfile.BadZipFile("two of its files have one name")
                    return opened.infolist()
            except (*_DAMAGE, NotImplementedError) as error:
                # zipfile takes a failed read for damage.
                if failure := getattr(file, "failure", None):
                    raise failure from None
                fault = f"cannot be read as a zip archive: {error}"
                raise FormatError(f"{redact_url(archive)}: {fault}") from None


@contextlib.contextmanager
def _blaming(url: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, NotImplementedError, OSError) as error:
        if isinstance(error, StoreError) or (isinstance(error, OSError) and error.errno):
            raise
        raise OSError(errno.EIO, f"cannot be unpacked: {error}", redact_url(url)) from None
