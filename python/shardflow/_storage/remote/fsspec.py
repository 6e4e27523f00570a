"""The backend for every other scheme, through fsspec's file system for it."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from hashlib import sha256
from typing import IO, Any

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import backend
from shardflow._storage.remote.backend import Backend, ObjectInfo, ResponseBody
from shardflow._storage.urls import redact_url
from shardflow.errors import InputError, StoreError

_BLOCK_BYTES = 4 << 20
# The coarsest resolution of modification times that is allowed for.
_MTIME_RESOLUTION_SECONDS = 2.0
# The keys under which file systems report a version, and a modification time.
_VERSION_KEYS = ("etag", "ETag", "generation")
_TIME_KEYS = ("mtime", "last_modified", "LastModified", "created")


class FsspecBackend(Backend):
    known_options = None
    can_write = True

    def __init__(self, bucket: str, options: StorageOptions) -> None:
        import fsspec

        super().__init__(options)
        self.name, self._secrets = bucket.partition(":")[0], list(_string_values(options))
        try:
            fsspec.get_filesystem_class(self.name)
        except ImportError as error:
            raise StoreError(f"{self.name}://: {error}") from None
        except ValueError:
            raise InputError(f"{self.name}:// is not a kind of store that fsspec knows") from None
        uncached = {"skip_instance_cache": True, "use_listings_cache": False}
        with self._translating_errors(bucket):
            self._fs = fsspec.core.url_to_fs(bucket, **uncached | dict(options))[0]

    def stat(self, url: str) -> ObjectInfo:
        return _entry(url, self._info(url))

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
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

        return ResponseBody(entry, start, read, lambda: None)

    def _blocks(
        self, entry: ObjectInfo, start: int, end: int, unsafe_seconds: float
    ) -> Iterator[bytes]:
        """Yield a range in blocks. fsspec cannot ask for a version, so it is checked after each.

        For `unsafe_seconds` a write might not change the version, so the blocks that can be read in
        that time are read twice and compared.
        """

        def block(first: int) -> bytes:
            last = min(end, first + _BLOCK_BYTES)
            with self._translating_errors(entry.url):
                data: bytes = self._fs.cat_file(self._fs_path(entry.url), start=first, end=last)
            if self.stat(entry.url) != entry:
                raise backend.changed_error(entry.url)
            if len(data) != last - first:
                raise backend.TransientError("the reply was cut short")
            return data

        starts, deadline = range(start, end, _BLOCK_BYTES), time.monotonic() + unsafe_seconds
        early = itertools.takewhile(lambda _: time.monotonic() < deadline, starts)
        digests = {first: sha256(block(first)).digest() for first in early if len(starts) > 1}
        for first in starts:
            data = block(first)
            if first in digests and digests[first] != sha256(data).digest():
                raise backend.changed_error(entry.url)
            yield data

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        """Walk the folders here, because fsspec's `find` skips one that it cannot list."""
        self._fs.invalidate_cache()
        root, pending = os.path.join(self._fs_path(folder), ""), [(folder, self._fs_path(folder))]
        while pending:
            url, fs_path = pending.pop()
            try:
                with self._translating_errors(url):
                    found = self._fs.ls(fs_path, detail=True)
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

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        with self._translating_errors(url):
            if if_absent:
                file.seek(0)
                self._fs.pipe_file(self._fs_path(url), file.read(), mode="create")
            else:
                self._fs.put_file(file.name, self._fs_path(url))
        return self.retrying(url, lambda: self.stat(url))

    def remove(self, url: str) -> None:
        with self._translating_errors(url):
            self._fs.rm_file(self._fs_path(url))

    def _info(self, url: str) -> Mapping[str, Any]:
        with self._translating_errors(url):
            self._fs.invalidate_cache()
            info: Mapping[str, Any] = self._fs.info(self._fs_path(url))
        if info["type"] != "file":
            raise backend.not_found_error(url)
        return info

    def _fs_path(self, url: str) -> str:
        fs_path: str = self._fs._strip_protocol(url)
        return fs_path

    @contextlib.contextmanager
    def _translating_errors(self, url: str) -> Iterator[None]:
        """Turn a file system's exceptions into ours, with the options' values removed."""
        try:
            yield
        except FileNotFoundError:
            raise backend.not_found_error(url) from None
        except FileExistsError:
            raise backend.exists_error(url) from None
        except Exception as error:
            status = getattr(error, "status_code", None) or getattr(error, "status", None)
            if isinstance(error, PermissionError) or status in (401, 403):
                raise backend.denied_error(
                    url, type(error).__name__, is_login=status == 401
                ) from None
            message = f"{type(error).__name__}: {error}".splitlines()[0]
            for secret in self._secrets:
                message = message.replace(secret, "...")
            is_outage = isinstance(error, ConnectionError | TimeoutError)
            kind = backend.StoreUnavailableError if is_outage else StoreError
            raise kind(f"{redact_url(url)}: {message}") from None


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
