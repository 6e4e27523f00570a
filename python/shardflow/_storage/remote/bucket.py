"""What S3, GCS and Azure have in common: listings in pages, and uploads in parts."""

import contextlib
import errno
import functools
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shardflow._storage.remote import http
from shardflow._storage.remote.backend import ObjectInfo, bucket_and_key
from shardflow._storage.remote.errors import exists_error, no_bucket_error, not_found_error
from shardflow._storage.remote.pages import Page, list_in_parallel
from shardflow._threads import concurrently
from shardflow.errors import StoreError

T = TypeVar("T")

MAX_CONNECTIONS = 256
# A larger file goes up in parts.
MAX_SINGLE_UPLOAD_BYTES = 32 << 20
PART_BYTES = 16 << 20
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 8
# Each upload in flight is held in memory, so this many bound it however many files there are.
_MAX_UPLOADS = 16
# The libraries give the sending of a whole body the time that a connection has. This rate sets it.
_SLOWEST_BYTES_PER_SECOND = 32 << 10


class BucketBackend(http.HttpBackend):
    """Each abstract method makes one attempt, except `put_in_parts`."""

    can_write = True

    @abstractmethod
    def head(self, url: str) -> ObjectInfo: ...

    @abstractmethod
    def page(self, folder: str, prefix: str, deep: bool, token: str | None, start: str) -> Page:
        """List keys that begin with `prefix`: those after `token`, or else from about `start`."""

    @abstractmethod
    def put_whole(self, url: str, data: bytes, if_absent: bool) -> str | None:
        """Upload an object with a checksum, and return its version."""

    @abstractmethod
    def put_in_parts(self, url: str, path: str) -> str | None:
        """Upload a file through `send_parts`, and return its version."""

    def stat(self, url: str) -> ObjectInfo:
        if not bucket_and_key(url)[1]:
            raise not_found_error(url)
        return self.head(url)

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        key = os.path.join(bucket_and_key(folder)[1], "") + prefix

        def fetch(token: str | None, start: str) -> Page:
            with _as_missing_bucket(folder):
                page = self.retrying(folder, lambda: self.page(folder, key, deep, token, start))
            if token and page.token == token:
                raise StoreError(f"{folder}: the listing breaks off; is this endpoint {self.name}?")
            return page

        return list_in_parallel(fetch, key)

    def put(self, url: str, path: str, *, if_absent: bool) -> ObjectInfo:
        size = os.path.getsize(path)
        with _as_missing_bucket(url):
            if size > MAX_SINGLE_UPLOAD_BYTES and not if_absent:
                return ObjectInfo(url, size, self.put_in_parts(url, path))
            try:
                send = functools.partial(self.put_whole, url, if_absent=if_absent)
                return ObjectInfo(url, size, self._upload(url, path, 0, size, send))
            except OSError as error:
                raise exists_error(url) if error.errno == errno.ESTALE else error from None

    def send_parts(self, url: str, path: str, send: Callable[[int, bytes], T]) -> "dict[int, T]":
        """Call `send` with each part's number, from 1, and its bytes. Return the results."""
        size = os.path.getsize(path)
        length = max(PART_BYTES, size // _MAX_PARTS + 1)

        def send_part(index: int) -> T:
            return self._upload(
                url, path, index * length, length, lambda data: send(index + 1, data)
            )

        done = concurrently(send_part, range(-(-size // length)), _PARTS_AT_ONCE)
        return dict(sorted((index + 1, result) for index, result in done))

    def _upload(
        self, url: str, path: str, start: int, length: int, send: Callable[[bytes], T]
    ) -> T:
        with self._upload_slots if length > 1 << 20 else contextlib.nullcontext():
            with open(path, "rb") as file:
                file.seek(start)
                data = file.read(length)
            return self.retrying(url, lambda: send(data))

    @functools.cached_property
    def _upload_slots(self) -> threading.Semaphore:
        return threading.Semaphore(_MAX_UPLOADS)


def timeouts(body: bytes = b"") -> tuple[float, float]:
    """Return the seconds allowed for connecting and sending, and for each read."""
    sending = len(body) / _SLOWEST_BYTES_PER_SECOND
    return http.CONNECT_TIMEOUT_SECONDS + sending, http.READ_TIMEOUT_SECONDS


def configure_session(session: Any) -> Any:
    """Give a session of `requests` room for all our threads, and the system's authorities."""
    from requests.adapters import HTTPAdapter

    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=MAX_CONNECTIONS))
    files = http.authorities()
    session.verify = files[0] if len(files) in (1, 2) else True
    return session


@contextlib.contextmanager
def _as_missing_bucket(url: str) -> Iterator[None]:
    """A listing or an upload needs no object to exist, so what is not found is the bucket."""
    try:
        yield
    except FileNotFoundError as error:
        raise no_bucket_error(url) if "://" in str(error.filename) else error from None
