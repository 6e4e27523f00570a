"""The `Backend` interface that each kind of store implements, and its rule for retries."""

import functools
import itertools
import random
import threading
import time
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from shardflow._native import Connections, Download
from shardflow._storage.options import StorageOptions
from shardflow._storage.remote.errors import StaleLoginError, StoreUnavailableError, TransientError
from shardflow._storage.urls import bucket_of, redact_url
from shardflow.errors import InputError, ShardflowWarning, StoreError

T = TypeVar("T")

_MAX_ATTEMPTS = 8
# A store that has never answered gets fewer, because its address is probably wrong.
_MAX_UNANSWERED_ATTEMPTS = 3
_MAX_LOGIN_ATTEMPTS = 3
# The wait before a retry doubles each time.
_FIRST_BACKOFF_SECONDS = 0.2
# A store may ask for a longer wait, which is announced. The Hub's quotas last five minutes.
_MAX_SILENT_WAIT_SECONDS = 30.0
_MAX_WAIT_SECONDS = 600.0


class ObjectInfo(NamedTuple):
    """What a store says about one object."""

    url: str
    # If the server does not give the size, this is None until the whole object has been read.
    size: int | None
    # An ETag or the like, which changes when the bytes do. A weak one, which begins with `W/`, may
    # miss a change.
    version: str | None
    # The hash of the content, if the store's listing reports it.
    sha256: str | None = None
    # Whether a server that need not heed ranges has been seen to.
    has_ranges: bool = False

    @property
    def is_versioned(self) -> bool:
        """Whether the version is sure to show a change."""
        return self.version is not None and not self.version.startswith("W/")


class Body(NamedTuple):
    """An object's bytes from the offset `start`. `read` returns b"" at the end."""

    size: int | None
    version: str | None
    start: int
    read: Callable[[int], bytes]


class Backend(ABC):
    """Makes the requests for one kind of store.

    A subclass implements `stat`, and also `list` if `can_list`, and `put` and `remove` if
    `can_write`. Unless it is an `HttpBackend`, it implements `get`. `stat`, `get` and `remove` make
    one attempt, and raise `TransientError` if another might succeed. A `StoreError` is about the
    whole store, and any other `OSError` about one object.
    """

    # What messages call this kind of store.
    name = ""
    # The storage options that it accepts, or None for any.
    known_options: tuple[str, ...] | None = ()
    can_list = True
    can_write = False
    # Whether reading a range is sure to cost no more than the bytes in it.
    has_ranges = True

    def __init__(self, options: StorageOptions) -> None:
        known = self.known_options
        if unknown := sorted(set(options) - set(options if known is None else known)):
            raise InputError(
                f"{self.name} has no storage option {unknown[0]!r}, only {', '.join(known or ())}; "
                "an option for one kind of store goes under its scheme, as in s3.anon"
            )
        self._has_answered = False
        self._renewal_lock = threading.Lock()
        self._renewed = self._quiet_until = 0.0

    def pinned(self, url: str) -> str:
        """Return a URL that will keep its present meaning, such as with a commit for a branch."""
        return url

    def lasting(self, url: str) -> str:
        """Return a redacted URL that is the same for every revision of an object."""
        return redact_url(url)

    @abstractmethod
    def stat(self, url: str) -> ObjectInfo:
        """Return an object's size and version."""

    def entry_to_read(self, url: str) -> ObjectInfo:
        """Return as much as must be known of an object before its first byte is requested."""
        return ObjectInfo(url, None, None)

    def download(self, entry: ObjectInfo, start: int = 0, stop: int | None = None) -> Download:
        """Return a reader of a range, which resumes after a cut and keeps to one version."""
        return Download(self._connections, entry, redact_url(entry.url), start, stop)

    def get(self, url: str, start: int, stop: int | None) -> Body:
        """Start to read a range. The result may begin before `start`, and have any version."""
        raise NotImplementedError

    def http_settings(self) -> Any:
        """Return the extension's settings, or None if it is to call `get`."""
        return None

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        """Yield the objects in a folder whose names start with `prefix`, and possibly others.

        With `deep`, those in subfolders are included. The backend retries each page itself.
        """
        remedy = "name the files, with braces or a list"
        raise InputError(f"{redact_url(folder)}: {self.name} has no listing; {remedy}")

    def reported_sha256(self, entry: ObjectInfo) -> str | None:
        """Return the SHA-256 that the store has recorded for an object, if it has one."""
        return entry.sha256

    def require_writable(self, url: str) -> None:
        if not self.can_write:
            raise InputError(f"{redact_url(url)}: {self.name} is for reading only")

    def put(self, url: str, path: str, *, if_absent: bool) -> ObjectInfo:
        """Upload a file, which must appear whole or not at all. The backend retries it itself.

        With `if_absent`, raise `FileExistsError` instead of replacing an object.
        """
        self.require_writable(url)
        raise NotImplementedError

    def remove(self, url: str) -> None:
        """Delete an object. If it is missing, either do nothing or raise `FileNotFoundError`."""
        self.require_writable(url)
        raise NotImplementedError

    def renew_login(self) -> None:  # noqa: B027
        """Look for credentials again, as the store has refused the last."""

    def retrying(self, url: str, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it succeeds or its error is final, waiting longer each time."""
        for count in itertools.count(1):
            try:
                result = attempt()
            except (TransientError, StaleLoginError) as error:
                time.sleep(self.pause_before_retry(url, error, count))
            else:
                self._has_answered = True
                return result
        raise AssertionError

    def pause_before_retry(
        self, url: str, error: BaseException, count: int, has_answered: bool = False
    ) -> float:
        """Return the seconds to wait after `count` attempts, or raise if that was the last."""
        if isinstance(error, StaleLoginError):
            if count >= _MAX_LOGIN_ATTEMPTS:
                raise error.final from None
            with self._renewal_lock:
                # Many requests are refused together, and one renewal serves them all.
                if time.monotonic() > self._renewed + 1:
                    self.renew_login()
                    self._renewed = time.monotonic()
            return 0
        if not isinstance(error, TransientError):
            raise error
        never_answered = error.is_unanswered and not (has_answered or self._has_answered)
        if count >= (_MAX_UNANSWERED_ATTEMPTS if never_answered else _MAX_ATTEMPTS):
            cause = f"{error.cause}, in {count} tries"
            cause = f"cannot reach the store: {error.cause}" if error.is_unanswered else cause
            raise StoreUnavailableError(f"{redact_url(url)}: {cause}") from None
        jitter = random.SystemRandom().uniform(0.5, 1)
        pause = min(
            max(_FIRST_BACKOFF_SECONDS * 2 ** (count - 1) * jitter, error.wait), _MAX_WAIT_SECONDS
        )
        if pause > _MAX_SILENT_WAIT_SECONDS and time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + pause
            message = (
                f"{bucket_of(redact_url(url))}: {error.cause}; waiting {pause:.0f} s, as asked"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=1)
        return float(pause)

    def failure(self, url: str, kind: str, cause: str) -> Exception:
        """Return the exception for a download that has failed with no status to tell why."""
        if kind == "unusable":
            return StoreError(f"{redact_url(url)}: {cause}")
        return TransientError(cause, kind == "unsettled", is_unanswered=kind == "unanswered")

    @functools.cached_property
    def _connections(self) -> Connections:
        # The garbage collector cannot follow a reference from the extension, so it is a weak one.
        return Connections(weakref.proxy(self))


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key
