"""The backend for files on any web server."""

import email.utils
import functools
import json
import re
from collections.abc import Mapping
from hashlib import sha256
from urllib.parse import urlsplit

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote.backend import (
    Backend,
    ObjectInfo,
    RangePastEndError,
    ResponseBody,
    TransientError,
)
from shardflow._storage.remote.transport import Transport

# The query parameters that change when S3, CloudFront, GCS or Azure signs an address again.
_is_signing_parameter = re.compile(
    r"(X-(Amz|Goog)-[\w-]+|AWSAccessKeyId|Expires|Key-Pair-Id|Policy|Signature|sig|sk?[et])="
).match


class WebBackend(Backend):
    name = "HTTP"
    known_options = ("headers",)
    can_list = has_ranges = False

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        self._transport = Transport()
        given = {key: str(value) for key, value in options.get("headers", {}).items()}
        self._headers = {"Accept-Encoding": "identity", **given}

    def stat(self, url: str) -> ObjectInfo:
        # An address that is signed for GET refuses HEAD.
        try:
            body = self.get(url, 0, 1, None)
        except RangePastEndError:
            body = self.get(url, 0, None, None)
        body.close()
        return body.entry

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
        version_of = functools.partial(_version, url)
        return self._transport.get(url, url, self._headers, (start, stop), version_of)


def _version(url: str, headers: Mapping[str, str]) -> str | None:
    """Return the ETag or the time, plus a hash of the query, which may choose the file."""
    modified = headers.get("Last-Modified")
    if _is_unsettled(headers):
        raise TransientError("the file keeps being written", wait=1)
    version = headers.get("ETag") or (modified and f"W/{modified}")
    query = [
        pair for pair in urlsplit(url).query.split("&") if pair and not _is_signing_parameter(pair)
    ]
    if version and query:
        version += " " + sha256(json.dumps(query).encode()).hexdigest()[:16]
    return version


def _is_unsettled(headers: Mapping[str, str]) -> bool:
    """Return whether the file could still change and keep its ETag.

    nginx builds an ETag from the time and the size, so it is strong only once that second is over.
    """
    modified = headers.get("Last-Modified")
    parts = email.utils.parsedate_tz(modified) if modified == headers.get("Date") else None
    return bool(parts and headers.get("ETag", "").startswith(f'"{email.utils.mktime_tz(parts):x}-'))
