"""Words a store's failures, and says which are worth another attempt."""

import errno
import re
from collections.abc import Mapping

from shardflow._storage.urls import redact_url
from shardflow.errors import StoreError

# A content delivery network sends 520 to 524 when the server behind it fails.
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_RETRYABLE_CODES = (
    *("RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict"),
    *("BadDigest", "Md5Mismatch"),
)
_BAD_LOGIN_CODES = (
    *("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"),
    "AuthenticationFailed",
)


class TransientError(Exception):
    """A request failed, but is worth retrying after at least `wait` seconds."""

    def __init__(self, cause: str, wait: float = 0, *, is_unanswered: bool = False) -> None:
        self.cause, self.wait, self.is_unanswered = cause, wait, is_unanswered


class StaleLoginError(Exception):
    """The store refuses the login. If it still does once that is renewed, `final` is raised."""

    def __init__(self, final: Exception) -> None:
        self.final = final


class StoreUnavailableError(StoreError, ConnectionError):
    """All the retries have failed, but the store may yet come back."""


def error_for_status(url: str, status: int, code: str, headers: Mapping[str, str]) -> Exception:
    """Return the exception for an HTTP reply. Its body is unused, as it may repeat a credential."""
    headers = {name.lower(): value for name, value in headers.items()}
    code = code or headers.get("x-error-code") or headers.get("x-ms-error-code", "")
    summary = f"HTTP {status}" + (f" {code}" if re.fullmatch("[A-Za-z]\\w{0,60}", code) else "")
    if status in _RETRYABLE_STATUSES or code in _RETRYABLE_CODES:
        return TransientError(summary, _requested_wait(headers))
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return no_bucket_error(url)
    if code == "BlobAlreadyExists":
        return exists_error(url)
    if code in ("InvalidObjectState", "BlobArchived"):
        return OSError(errno.EIO, "it is archived, and must be restored first", redact_url(url))
    if status == 401 or code in _BAD_LOGIN_CODES:
        denied = f"{redact_url(url)}: access is denied ({summary}); check the credentials"
        is_certain = status != 401  # a 401 may be about one folder of a web site
        return StaleLoginError(
            StoreError(denied) if is_certain else denied_error(url, summary, is_login=True)
        )
    if status == 403:
        return denied_error(url, summary)
    if status in (404, 410):
        return not_found_error(url)
    if status == 412:
        return changed_error(url)
    if status < 300:  # such as a firewall's challenge, which comes as 202
        reason = f"the reply, {summary}, is not the file's content"
        return OSError(errno.EPROTO, reason, redact_url(url))
    # A blocked object is unreadable. Any other status says nothing about it.
    number = {409: errno.EIO, 451: errno.EIO}.get(status, errno.EPROTO)
    return OSError(number, f"the store says {summary}", redact_url(url))


def _requested_wait(headers: Mapping[str, str]) -> float:
    """Read `Retry-After`, or the time until a quota that is used up begins again."""
    if quota := re.search(r";\s*r=0\s*;\s*t=(\d+)", headers.get("ratelimit", "")):
        return float(quota[1]) + 1
    return float(after) if (after := headers.get("retry-after", "")).isdecimal() else 0


def connection_error(url: str, host: str, error: BaseException) -> Exception:
    """Return the exception for a library's failure to get any reply."""
    if re.search("CERTIFICATE_VERIFY_FAILED|certificate verify failed|doesn't match", str(error)):
        return StoreError(f"{redact_url(url)}: the server's certificate is not trusted")
    return TransientError(f"{host.rpartition('@')[2]} does not answer", is_unanswered=True)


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
