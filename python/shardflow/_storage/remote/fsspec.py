"""The backend for every other scheme, through fsspec's file system for it."""

import contextlib
import errno
import itertools
import math
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from shardflow._storage.atomic import temp_path_for
from shardflow._storage.options import PER_HOST_SCHEMES, StorageOptions
from shardflow._storage.remote import errors
from shardflow._storage.remote.backend import Backend, Body, ObjectInfo
from shardflow._storage.urls import bucket_of, redact_url
from shardflow.errors import InputError, StoreError

_BLOCK_BYTES = 4 << 20
# The coarsest resolution of modification times that is allowed for.
_MTIME_RESOLUTION_SECONDS = 2.0
# The keys under which file systems report a version, and a modification time.
_VERSION_KEYS = ("etag", "ETag", "generation")
_TIME_KEYS = ("mtime", "last_modified", "LastModified", "created", "modify")
# Servers limit the logins that one client may have at once.
_MAX_LOGINS = 4


class FsspecBackend(Backend):
    known_options = None
    can_write = True

    def __init__(self, scheme: str, options: StorageOptions) -> None:
        super().__init__(options)
        self.name, self._secrets = scheme, list(_string_values(options))
        try:
            self._kind = _file_system_class(scheme)
        except ImportError as error:
            raise StoreError(f"{self.name}://: {error}") from None
        except ValueError:
            raise InputError(f"{self.name}:// is not a kind of store that fsspec knows") from None
        self._options = {"skip_instance_cache": True, **options}
        # A file system of this kind is one connection, which only one thread can use at a time.
        self._is_per_host = scheme in PER_HOST_SCHEMES
        self._logins = (
            threading.Semaphore(_MAX_LOGINS) if self._is_per_host else contextlib.nullcontext()
        )
        self._idle: dict[str, Any] = {}

    def stat(self, url: str) -> ObjectInfo:
        return _entry(url, self._info(url))

    def get(self, url: str, start: int, stop: int | None) -> Body:
        info, buffered = self._info(url), memoryview(b"")
        if (entry := _entry(url, info)).size is None:
            raise StoreError(f"{redact_url(url)}: the store does not say how large it is")
        blocks = self._blocks(
            entry, start, min(stop or entry.size, entry.size), _unsafe_seconds(info)
        )

        def read(limit: int) -> bytes:
            nonlocal buffered
            buffered = buffered or memoryview(next(blocks, b""))
            piece, buffered = buffered[:limit], buffered[limit:]
            return bytes(piece)

        return Body(entry.size, entry.version, start, read)

    def _blocks(
        self, entry: ObjectInfo, start: int, end: int, unsafe_seconds: float
    ) -> Iterator[bytes]:
        """Yield a range in blocks. fsspec cannot ask for a version, so it is checked after each.

        For `unsafe_seconds` a write might not change the version, so the blocks that can be read in
        that time are read twice and compared.
        """

        def block(first: int) -> bytes:
            last = min(end, first + _BLOCK_BYTES)
            with self._file_system(entry.url) as fs:
                data: bytes = fs.cat_file(self._fs_path(entry.url), start=first, end=last)
            if self.stat(entry.url) != entry:
                raise errors.changed_error(entry.url)
            if len(data) != last - first:
                raise errors.TransientError("the reply was cut short")
            return data

        starts, deadline = range(start, end, _BLOCK_BYTES), time.monotonic() + unsafe_seconds
        early = itertools.takewhile(lambda _: time.monotonic() < deadline, starts)
        digests = {first: sha256(block(first)).digest() for first in early if len(starts) > 1}
        for first in starts:
            data = block(first)
            if first in digests and digests[first] != sha256(data).digest():
                raise errors.changed_error(entry.url)
            yield data

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        """Walk the folders here, because fsspec's `find` skips one that it cannot list."""
        root, pending = os.path.join(self._fs_path(folder), ""), [(folder, self._fs_path(folder))]
        while pending:
            url, fs_path = pending.pop()
            try:
                with self._file_system(url) as fs:
                    fs.invalidate_cache()
                    found = fs.ls(fs_path, detail=True)
            except FileNotFoundError:
                if url == folder:
                    return
                raise
            for info in found:
                name = info["name"].rstrip("/")
                if name.startswith(root) and len(name) > len(fs_path.rstrip("/")):
                    below = os.path.join(folder, name.removeprefix(root))
                    if info["type"] == "file":
                        yield _entry(below, info)
                    elif info["type"] != "directory":
                        yield self.stat(below)
                    elif deep:
                        pending.append((below, name))

    def put(self, url: str, path: str, *, if_absent: bool) -> ObjectInfo:
        target = self._fs_path(url)
        with self._file_system(url) as fs:
            if self._is_per_host:
                # Such a server has real folders, and shows a file while it is being written.
                _make_folders(fs, os.path.dirname(target))
                if fs.isdir(target):
                    raise IsADirectoryError
                if if_absent and fs.exists(target):
                    raise FileExistsError
                temporary = temp_path_for(target, is_locked=False)
                try:
                    fs.put_file(path, temporary)
                    fs.mv(temporary, target)
                except Exception:
                    with contextlib.suppress(Exception):
                        fs.rm_file(temporary)
                    raise
            elif if_absent:
                with open(path, "rb") as file:
                    fs.pipe_file(target, file.read(), mode="create")
            else:
                fs.put_file(path, target)
        return self.retrying(url, lambda: self.stat(url))

    def remove(self, url: str) -> None:
        with self._file_system(url) as fs:
            fs.rm_file(self._fs_path(url))

    def _info(self, url: str) -> Mapping[str, Any]:
        fs_path = self._fs_path(url)
        with self._file_system(url) as fs:
            fs.invalidate_cache()
            info: Mapping[str, Any] = fs.info(fs_path)
        if info["type"] != "file":
            raise errors.not_found_error(url)
        return info

    def _fs_path(self, url: str) -> str:
        """fsspec would parse the name as part of a URL, and so cut it at a question mark."""
        host = bucket_of(url)
        name = url[len(host) + 1 :]
        top: str = self._kind._strip_protocol(f"{redact_url(host)}/x")[:-1]
        fs_path = (top + name).rstrip("/") or top
        is_kept = self._kind._strip_protocol(fs_path).rstrip("/").endswith(name.strip("/"))
        if not is_kept or (self.name == "ftp" and re.search("[\r\n]", name)):
            raise OSError(errno.EINVAL, f"{self.name} cannot take this name", redact_url(url))
        return fs_path

    def _connect(self, host: str) -> Any:
        login, mark, address = host.partition("://")[2].rpartition("@")
        if not (mark and self.name in ("ftp", "sftp", "ssh")):
            return self._kind(**self._kind._get_kwargs_from_urls(host) | self._options)
        # fsspec would neither undo a login's escapes, nor keep it out of its errors.
        given = zip(("username", "password"), map(unquote, login.split(":", 1)), strict=False)
        where = self._kind._get_kwargs_from_urls(f"{self.name}://{address}")
        return self._kind(**where | dict(given) | self._options)

    @contextlib.contextmanager
    def _file_system(self, url: str) -> Iterator[Any]:
        """Lend a file system for this URL's host and login. It connects only when it is needed."""
        with self._logins, self._translating_errors(url):
            idle = self._idle.setdefault(bucket_of(url), [])
            try:
                fs = idle.pop() if self._is_per_host else idle[0]
            except IndexError:
                fs = self._connect(bucket_of(url))
            is_sound = False
            try:
                yield fs
                is_sound = True
            except FileNotFoundError:
                is_sound = True
                raise
            finally:
                if is_sound and (self._is_per_host or not idle):
                    idle.append(fs)

    @contextlib.contextmanager
    def _translating_errors(self, url: str) -> Iterator[None]:
        """Turn a file system's exceptions into ours, with the options' values removed."""
        try:
            yield
        except FileNotFoundError:
            raise errors.not_found_error(url) from None
        except FileExistsError:
            raise errors.exists_error(url) from None
        except IsADirectoryError:
            raise OSError(errno.EISDIR, "a folder has its name", redact_url(url)) from None
        except Exception as error:
            status = getattr(error, "status_code", None) or getattr(error, "status", None)
            if isinstance(error, PermissionError) or status in (401, 403):
                raise errors.denied_error(
                    url, type(error).__name__, is_login=status == 401
                ) from None
            message = f"{type(error).__name__}: {error}".splitlines()[0]
            for secret in self._secrets:
                message = message.replace(secret, "...")
            is_outage = isinstance(error, ConnectionError | TimeoutError)
            kind = errors.StoreUnavailableError if is_outage else StoreError
            raise kind(f"{redact_url(url)}: {message}") from None


def _file_system_class(scheme: str) -> Any:
    import fsspec

    usual = fsspec.get_filesystem_class(scheme)
    if usual.__module__ == "fsspec.implementations.ftp":
        from shardflow._storage.remote.ftp import FtpFileSystem

        return FtpFileSystem
    if usual.__module__ == "fsspec.implementations.sftp":
        from shardflow._storage.remote.sftp import SftpFileSystem

        return SftpFileSystem
    return usual


def _make_folders(fs: Any, folder: str) -> None:
    """Unlike fsspec's `makedirs`, this allows for another thread that makes the same folder."""
    if folder.strip("/") and not fs.isdir(folder):
        _make_folders(fs, os.path.dirname(folder))
        try:
            fs.mkdir(folder, create_parents=False)
        except Exception:
            fs.invalidate_cache()
            if not fs.isdir(folder):
                raise


def _entry(url: str, info: Mapping[str, Any]) -> ObjectInfo:
    versions = [str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)]
    versions += [f"W/{info[key]}" for key in _TIME_KEYS if info.get(key)]
    return ObjectInfo(url, info["size"], next(iter(versions), None))


def _unsafe_seconds(info: Mapping[str, Any]) -> float:
    """Return for how many seconds the object could be replaced and keep its version."""
    if _entry("", info).is_versioned:
        return 0
    written = next((info[key] for key in _TIME_KEYS if info.get(key)), None)
    if written is None:
        return math.inf
    seconds = written.timestamp() if isinstance(written, datetime) else written
    # A day allows for the store's clock and time zone.
    is_old = isinstance(seconds, int | float) and seconds < time.time() - 86_400
    return 0 if is_old else _MTIME_RESOLUTION_SECONDS


def _string_values(options: Mapping[str, Any]) -> Iterator[str]:
    for value in options.values():
        if isinstance(value, Mapping):
            yield from _string_values(value)
        elif isinstance(value, str) and len(value) > 3:
            yield value
