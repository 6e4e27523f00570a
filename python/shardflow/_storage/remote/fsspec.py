"""Any other store for which fsspec has a file system."""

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
from shardflow._storage.remote.backend import Backend, Body, ObjectInfo
from shardflow._storage.urls import redact_url
from shardflow.errors import InputError, StoreError

_BLOCK = 4 << 20
_COARSEST_TICK = 2.0
_VERSIONS = ("etag", "ETag", "generation")
_TIMES = ("mtime", "last_modified", "LastModified", "created")


class Other(Backend):
    known_options = None

    def __init__(self, top: str, options: StorageOptions) -> None:
        import fsspec

        super().__init__(options)
        self.name, self._secrets = top.partition(":")[0], list(_texts(options))
        try:
            fsspec.get_filesystem_class(self.name)
        except ImportError as error:
            raise StoreError(f"{self.name}://: {error}") from None
        except ValueError:
            raise InputError(f"{self.name}:// is not a kind of store that fsspec knows") from None
        fresh = {"skip_instance_cache": True, "use_listings_cache": False}
        with self._worded(top):
            self._system = fsspec.core.url_to_fs(top, **fresh | dict(options))[0]

    def stat(self, url: str) -> ObjectInfo:
        return _entry(url, self._about(url))

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> Body:
        about, held = self._about(url), memoryview(b"")
        if (entry := _entry(url, about)).size is None:
            raise StoreError(f"{redact_url(url)}: the store does not say how large it is")
        blocks = self._blocks(entry, start, min(stop or entry.size, entry.size), _doubt(about))

        def read(most: int) -> bytes:
            nonlocal held
            held = held or memoryview(next(blocks, b""))
            piece, held = held[:most], held[most:]
            return bytes(piece)

        return Body(entry, start, read, lambda: None)

    def _blocks(self, entry: ObjectInfo, start: int, end: int, doubt: float) -> Iterator[bytes]:
        """fsspec cannot pin a read, so each is checked afterwards.

        For `doubt` seconds a write might not show, so what can be read by then is read twice.
        """

        def block(first: int) -> bytes:
            last = min(end, first + _BLOCK)
            with self._worded(entry.url):
                data: bytes = self._system.cat_file(self._inner(entry.url), start=first, end=last)
            if self.stat(entry.url) != entry:
                raise backend.changed(entry.url)
            if len(data) != last - first:
                raise backend.Transient("the reply was cut short")
            return data

        starts, deadline = range(start, end, _BLOCK), time.monotonic() + doubt
        early = itertools.takewhile(lambda _: time.monotonic() < deadline, starts)
        digests = {first: sha256(block(first)).digest() for first in early if len(starts) > 1}
        for first in starts:
            data = block(first)
            if first in digests and digests[first] != sha256(data).digest():
                raise backend.changed(entry.url)
            yield data

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        """fsspec's own `find` passes over a folder that it cannot list."""
        self._system.invalidate_cache()
        lead, waiting = os.path.join(self._inner(folder), ""), [(folder, self._inner(folder))]
        while waiting:
            url, inner = waiting.pop()
            try:
                with self._worded(url):
                    found = self._system.ls(inner, detail=True)
            except FileNotFoundError:
                if url == folder:
                    return
                raise
            for about in found:
                name = about["name"].rstrip("/")
                if name.startswith(lead) and len(name) > len(inner.rstrip("/")):
                    below = os.path.join(folder, name.removeprefix(lead))
                    if about["type"] == "file":
                        yield _entry(below, about)
                    elif about["type"] != "directory":
                        yield self.stat(below)
                    elif deep:
                        waiting.append((below, name))

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        with self._worded(url):
            if if_absent:
                file.seek(0)
                self._system.pipe_file(self._inner(url), file.read(), mode="create")
            else:
                self._system.put_file(file.name, self._inner(url))
        return self.retrying(url, lambda: self.stat(url))

    def remove(self, url: str) -> None:
        with self._worded(url):
            self._system.rm_file(self._inner(url))

    def _about(self, url: str) -> Mapping[str, Any]:
        with self._worded(url):
            self._system.invalidate_cache()
            about: Mapping[str, Any] = self._system.info(self._inner(url))
        if about["type"] != "file":
            raise backend.not_found_error(url)
        return about

    def _inner(self, url: str) -> str:
        inner: str = self._system._strip_protocol(url)
        return inner

    @contextlib.contextmanager
    def _worded(self, url: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise backend.not_found_error(url) from None
        except FileExistsError:
            raise backend.taken(url) from None
        except Exception as error:
            status = getattr(error, "status_code", None) or getattr(error, "status", None)
            if isinstance(error, PermissionError) or status in (401, 403):
                raise backend.denied(url, type(error).__name__, is_login=status == 401) from None
            said = f"{type(error).__name__}: {error}".splitlines()[0]
            for secret in self._secrets:
                said = said.replace(secret, "...")
            is_outage = isinstance(error, ConnectionError | TimeoutError)
            kind = backend.Unavailable if is_outage else StoreError
            raise kind(f"{redact_url(url)}: {said}") from None


def _entry(url: str, about: Mapping[str, Any]) -> ObjectInfo:
    versions = [str(about[key]).strip('"') for key in _VERSIONS if about.get(key)]
    versions += [f"W/{about[key]}" for key in _TIMES if about.get(key)]
    return ObjectInfo(url, about["size"], next(iter(versions), None))


def _doubt(about: Mapping[str, Any]) -> float:
    """Return for how many seconds the object could be replaced and keep its version."""
    if _entry("", about).is_versioned:
        return 0
    written = next((about[key] for key in _TIMES if about.get(key)), None)
    if written is None:
        return math.inf
    seconds = written.timestamp() if isinstance(written, datetime) else written
    # A day allows for the store's clock and time zone.
    is_old = isinstance(seconds, int | float) and seconds < time.time() - 86_400
    return 0 if is_old else _COARSEST_TICK


def _texts(options: Mapping[str, Any]) -> Iterator[str]:
    for value in options.values():
        if isinstance(value, Mapping):
            yield from _texts(value)
        elif isinstance(value, str) and len(value) > 3:
            yield value
