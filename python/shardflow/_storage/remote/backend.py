"""What each kind of store must do, and how it says that it could not."""

import errno
import itertools
import random
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from shardflow._storage.options import StorageOptions
from shardflow._storage.urls import redact_url
from shardflow.errors import InputError, StoreError

T = TypeVar("T")

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 30.0
MOST_CONNECTIONS = 256

_ATTEMPTS = 8
# For a store that has never answered.
_FIRST_ATTEMPTS = 3
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 30.0
# Those from 520 are a delivery network's, when the server behind it fails.
_BUSY = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)


class ObjectInfo(NamedTuple):
    url: str
    # None until a server that does not say has sent it all.
    size: int | None
    # Differs once the bytes do. One that begins with `W/` only probably does.
    version: str | None
    # If a listing reports it.
    sha256: str | None = None

    @property
    def is_versioned(self) -> bool:
        return self.version is not None and not self.version.startswith("W/")


class Body(NamedTuple):
    """A reply that is arriving. `read` gives nothing at its end."""

    entry: ObjectInfo
    start: int
    read: Callable[[int], bytes]
    close: Callable[[], object]


class Transient(Exception):
    """Worth another try, after at least `wait` seconds."""

    def __init__(self, cause: str, wait: float = 0, *, is_unanswered: bool = False) -> None:
        self.cause, self.wait, self.is_unanswered = cause, wait, is_unanswered


class Unavailable(StoreError, ConnectionError):
    """The tries are used up, but the store may yet come back."""


class PastEnd(Exception):
    """The range begins after the object's last byte."""


class Backend:
    """`OSError`s are about one object, and a `StoreError` about all."""

    name = ""
    known_options: tuple[str, ...] | None = ()
    can_list = True
    # Whether a range is sure to cost no more than its own bytes.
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
        """Return a URL that goes on meaning what this one does now."""
        return url

    def lasting(self, url: str) -> str:
        """Return what all of an object's pinned URLs have in common."""
        return redact_url(url)

    def stat(self, url: str) -> ObjectInfo:
        """One try."""
        raise NotImplementedError

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> Body:
        """One try. The reply may begin before `start`, and have any version."""
        raise NotImplementedError

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        """Yield at least the objects whose names begin so. Each page has its own tries."""
        raise InputError(
            f"{redact_url(folder)}: {self.name} has no listing; name the files, with braces or a list"
        )

    def reported_sha256(self, entry: ObjectInfo) -> str | None:
        return entry.sha256

    def require_writable(self, url: str) -> None:
        if type(self).put is Backend.put:
            raise InputError(f"{redact_url(url)}: {self.name} is for reading only")

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        """Make the object appear whole or not at all. It has its own tries."""
        raise NotImplementedError

    def remove(self, url: str) -> None:
        raise NotImplementedError

    def retrying(self, url: str, attempt: Callable[[], T]) -> T:
        for count in itertools.count(1):
            try:
                result = attempt()
            except Transient as fault:
                self.pause(url, fault, count)
            else:
                self._has_answered = True
                return result
        raise AssertionError

    def pause(self, url: str, fault: Transient, count: int) -> None:
        """Wait before another try, or raise if there have been enough."""
        is_unknown = fault.is_unanswered and not self._has_answered
        if count < (_FIRST_ATTEMPTS if is_unknown else _ATTEMPTS):
            pause = _FIRST_PAUSE * 2 ** (count - 1) * random.SystemRandom().uniform(0.5, 1)
            time.sleep(min(max(pause, fault.wait), _LONGEST_PAUSE))
        elif fault.is_unanswered:
            raise Unavailable(f"{redact_url(url)}: cannot reach the store: {fault.cause}") from None
        else:
            raise Unavailable(f"{redact_url(url)}: {fault.cause}, in {count} tries") from None


def refusal(url: str, status: int, code: str = "", retry_after: Any = None) -> Exception:
    """Word a reply by its status and code alone, as its text may repeat a credential."""
    said = f"HTTP {status}" + (f" {code}" if code and code != str(status) else "")
    if status in _BUSY:
        return Transient(said, float(retry_after) if str(retry_after).isdecimal() else 0)
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return no_bucket(url)
    if code == "BlobAlreadyExists":
        return taken(url)
    if status in (401, 403):
        return denied(url, said, is_login=status == 401 or code == "AuthenticationFailed")
    if status in (404, 410):
        return not_found_error(url)
    if status == 412:
        return changed(url)
    if status == 416:
        return PastEnd()
    # An archived or blocked object is unreadable. Any other reply says nothing of the object.
    number = errno.EIO if status in (409, 451) else errno.EPROTO
    return OSError(number, f"the store says {said}", redact_url(url))


def denied(url: str, detail: str, *, is_login: bool = False) -> OSError:
    """A login that is refused, as when it expires, is no fault of the object."""
    number = errno.EPERM if is_login else errno.EACCES
    return OSError(number, f"access is denied ({detail}); check the credentials", redact_url(url))


def not_found_error(url: str) -> OSError:
    return OSError(errno.ENOENT, "No such file or directory", redact_url(url))


def changed(url: str) -> OSError:
    return OSError(errno.ESTALE, "changed while reading", redact_url(url))


def taken(url: str) -> OSError:
    return OSError(errno.EEXIST, "File exists", redact_url(url))


def no_bucket(url: str) -> StoreError:
    return StoreError(f"{redact_url(url)}: there is no such bucket")


def needs_extra(name: str, extra: str) -> StoreError:
    return StoreError(f"{name} needs the `{extra}` extra: pip install 'shardflow[{extra}]'")


def range_header(start: int, stop: int | None) -> str | None:
    return f"bytes={start}-{'' if stop is None else stop - 1}" if start or stop else None


def extent(content_range: str | None, length: Any) -> tuple[int, int | None]:
    """Return where a reply starts, and the size of the whole."""
    if not content_range:
        return 0, int(length) if str(length).isdecimal() else None
    span, _, size = content_range.removeprefix("bytes").partition("/")
    return int(span.partition("-")[0]), int(size) if size.isdecimal() else None


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key
