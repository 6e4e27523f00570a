"""The `Backend` interface that each kind of store implements, with its retries and its errors."""

import errno
import itertools
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from shardflow._storage.options import StorageOptions
from shardflow._storage.urls import redact_url
from shardflow.errors import InputError, StoreError

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 5.0
READ_TIMEOUT_SECONDS = 30.0
MAX_CONNECTIONS = 256

_MAX_ATTEMPTS = 8
# A store that has never answered gets fewer, because its address is probably wrong.
_MAX_UNANSWERED_ATTEMPTS = 3
# The wait before a retry doubles each time, between these bounds.
_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 30.0
# A content delivery network sends 520 to 524 when the server behind it fails.
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)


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

    @property
    def is_versioned(self) -> bool:
        """Whether the version is sure to show a change."""
        return self.version is not None and not self.version.startswith("W/")


class ResponseBody(NamedTuple):
    """An object's bytes from the offset `start`, as they arrive. `read` returns b"" at the end."""

    entry: ObjectInfo
    start: int
    read: Callable[[int], bytes]
    close: Callable[[], object]


class TransientError(Exception):
    """A request failed, but is worth retrying after at least `wait` seconds."""

    def __init__(self, cause: str, wait: float = 0, *, is_unanswered: bool = False) -> None:
        self.cause, self.wait, self.is_unanswered = cause, wait, is_unanswered


class StoreUnavailableError(StoreError, ConnectionError):
    """All the retries have failed, but the store may yet come back."""


class RangePastEndError(Exception):
    """The range begins after the object's last byte."""


class Backend(ABC):
    """Makes the requests for one kind of store.

    A subclass implements `stat` and `get`, and also `list` if `can_list`, and `put` and `remove` if
    `can_write`. `stat`, `get` and `remove` make one attempt, and raise `TransientError` if another
    might succeed. A `StoreError` is about the whole store, and any other `OSError` about one
    object.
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

    def pinned(self, url: str) -> str:
        """Return a URL that will keep its present meaning, such as with a commit for a branch."""
        return url

    def lasting(self, url: str) -> str:
        """Return a redacted URL that is the same for every revision of an object."""
        return redact_url(url)

    @abstractmethod
    def stat(self, url: str) -> ObjectInfo:
        """Return an object's size and version."""

    @abstractmethod
    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
        """Start to read a range of an object, if possible only of this `version`.

        The caller must check the result, which may begin before `start` and have any version.
        """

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
            raise self._read_only_error(url)

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        """Upload a file, which must appear whole or not at all. The backend retries it itself.

        With `if_absent`, raise `FileExistsError` instead of replacing an object.
        """
        raise self._read_only_error(url)

    def remove(self, url: str) -> None:
        """Delete an object. If it is missing, either do nothing or raise `FileNotFoundError`."""
        raise self._read_only_error(url)

    def retrying(self, url: str, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it raises no `TransientError`, waiting longer each time."""
        for count in itertools.count(1):
            try:
                result = attempt()
            except TransientError as error:
                self._back_off(url, error, count)
            else:
                self._has_answered = True
                return result
        raise AssertionError

    def _read_only_error(self, url: str) -> InputError:
        return InputError(f"{redact_url(url)}: {self.name} is for reading only")

    def _back_off(self, url: str, error: TransientError, count: int) -> None:
        """Wait before another try, or raise if there have been enough."""
        never_answered = error.is_unanswered and not self._has_answered
        if count < (_MAX_UNANSWERED_ATTEMPTS if never_answered else _MAX_ATTEMPTS):
            jitter = random.SystemRandom().uniform(0.5, 1)
            pause = _FIRST_BACKOFF_SECONDS * 2 ** (count - 1) * jitter
            time.sleep(min(max(pause, error.wait), _MAX_BACKOFF_SECONDS))
        elif error.is_unanswered:
            raise StoreUnavailableError(
                f"{redact_url(url)}: cannot reach the store: {error.cause}"
            ) from None
        else:
            raise StoreUnavailableError(
                f"{redact_url(url)}: {error.cause}, in {count} tries"
            ) from None


def error_for_status(url: str, status: int, code: str = "", retry_after: Any = None) -> Exception:
    """Return the exception for an HTTP error. The body is unused, as it may repeat a credential."""
    summary = f"HTTP {status}" + (f" {code}" if code and code != str(status) else "")
    if status in _RETRYABLE_STATUSES:
        return TransientError(summary, float(retry_after) if str(retry_after).isdecimal() else 0)
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return no_bucket_error(url)
    if code == "BlobAlreadyExists":
        return exists_error(url)
    if status in (401, 403):
        return denied_error(url, summary, is_login=status == 401 or code == "AuthenticationFailed")
    if status in (404, 410):
        return not_found_error(url)
    if status == 412:
        return changed_error(url)
    if status == 416:
        return RangePastEndError()
    # An archived or blocked object is unreadable. Any other status says nothing about it.
    number = errno.EIO if status in (409, 451) else errno.EPROTO
    return OSError(number, f"the store says {summary}", redact_url(url))


def denied_error(url: str, detail: str, *, is_login: bool = False) -> OSError:
    """Use EPERM for a refused or expired login, and EACCES if only this object is forbidden."""
    number = errno.EPERM if is_login else errno.EACCES
    return OSError(number, f"access is denied ({detail}); check the credentials", redact_url(url))


def not_found_error(url: str) -> OSError:
    return OSError(errno.ENOENT, "No such file or directory", redact_url(url))


def changed_error(url: str) -> OSError:
    return OSError(errno.ESTALE, "changed while reading", redact_url(url))


def exists_error(url: str) -> OSError:
    return OSError(errno.EEXIST, "File exists", redact_url(url))


def no_bucket_error(url: str) -> StoreError:
    return StoreError(f"{redact_url(url)}: there is no such bucket")


def missing_extra_error(name: str, extra: str) -> StoreError:
    return StoreError(f"{name} needs the `{extra}` extra: pip install 'shardflow[{extra}]'")


def range_header(start: int, stop: int | None) -> str | None:
    return f"bytes={start}-{'' if stop is None else stop - 1}" if start or stop else None


def parse_content_range(content_range: str | None, length: Any) -> tuple[int, int | None]:
    """Return the offset at which a response starts, and the size of the whole object."""
    if not content_range:
        return 0, int(length) if str(length).isdecimal() else None
    span, _, size = content_range.removeprefix("bytes").partition("/")
    return int(span.partition("-")[0]), int(size) if size.isdecimal() else None


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key
