"""The backend for files on any web server."""

import json
import re
from hashlib import sha256
from urllib.parse import urlsplit

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.http import HttpBackend, Route
from shardflow._storage.urls import redact_url

# The query parameters that change when S3, CloudFront, GCS or Azure signs an address again.
_is_signing_parameter = re.compile(
    r"(X-(Amz|Goog)-[\w-]+|AWSAccessKeyId|Expires|Key-Pair-Id|Policy|Signature|sig|sk?[et])="
).match


class WebBackend(HttpBackend):
    name = "HTTP"
    known_options = ("headers",)
    can_list = has_ranges = False

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        self._headers = {key: str(value) for key, value in options.get("headers", {}).items()}

    def stat(self, url: str) -> ObjectInfo:
        # It asks for one byte, because an address that is signed for GET refuses HEAD.
        size, version, has_ranges = self._connections.probe(url, redact_url(url))
        return ObjectInfo(url, size, version, has_ranges=has_ranges)

    def route(self, url: str) -> Route:
        """A hash of the query is part of the version, as the query may choose the file."""
        pairs = urlsplit(url).query.split("&")
        query = [pair for pair in pairs if pair and not _is_signing_parameter(pair)]
        version = " " + sha256(json.dumps(query).encode()).hexdigest()[:16] if query else ""
        return Route(url, url, "web", self._headers, version=version)
