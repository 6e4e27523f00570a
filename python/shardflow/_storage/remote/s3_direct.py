"""A fast path for S3's GET, which uses only botocore's signer and connections.

For a small object, the rest of botocore's client takes more CPU time than everything else. A
bucket's address and signing region are copied from a request that botocore has made successfully.
"""

import re
import threading
from typing import Any, NamedTuple
from urllib.parse import quote

from botocore import exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from shardflow._storage.remote import backend, transport
from shardflow._storage.remote.backend import ResponseBody, TransientError, bucket_and_key

_SCOPE = re.compile(rb"AWS4-HMAC-SHA256 Credential=[^,]*/\d{8}/([^/]+)/s3/aws4_request,")


class _Route(NamedTuple):
    base: str
    # None if requests are not signed.
    region: str | None
    user_agent: Any


class DirectGetter:
    def __init__(self, client: Any) -> None:
        self._routes: dict[str, _Route] = {}
        self._latest = threading.local()
        # These are private to botocore. Without them, every request goes through its client.
        self._credentials: Any = getattr(client, "_get_credentials", None)
        self._session: Any = getattr(getattr(client, "_endpoint", None), "http_session", None)
        client.meta.events.register("before-send.s3", self._record_request)

    def _record_request(self, request: Any, **_: Any) -> None:
        self._latest.request = request

    def learn(self, bucket: str, key: str) -> None:
        """Record the route of the request that just read `key` or, for "", listed the bucket."""
        request = vars(self._latest).pop("request", None)
        if not (request and self._credentials and self._session):
            return
        address, ending = request.url.partition("?")[0], quote(key)
        signature = request.headers.get("Authorization")
        scope = _SCOPE.match(signature) if isinstance(signature, bytes) else None
        if address.endswith(ending) and (scope or signature is None):
            base = address.removesuffix(ending).removesuffix("/")
            agent = request.headers.get("User-Agent", "")
            self._routes[bucket] = _Route(base, scope[1].decode() if scope else None, agent)

    def get(self, url: str, span: str | None, version: str | None) -> ResponseBody | None:
        """Return None to leave it to botocore, which follows regions and explains errors."""
        bucket, key = bucket_and_key(url)
        if not (key and (route := self._routes.get(bucket))):
            return None
        asked = {"Range": span, "If-Match": version, "User-Agent": route.user_agent}
        headers = {name: value for name, value in asked.items() if value}
        request = AWSRequest("GET", f"{route.base}/{quote(key)}", headers, stream_output=True)
        try:
            if route.region:
                credentials = self._credentials().get_frozen_credentials()
                S3SigV4Auth(credentials, "s3", route.region).add_auth(request)
            reply = self._session.send(request.prepare()).raw
        except (exceptions.ConnectionError, exceptions.HTTPClientError):
            host = route.base.split("/")[2].rpartition("@")[2]
            raise TransientError(f"{host} does not answer", is_unanswered=True) from None
        except (exceptions.BotoCoreError, exceptions.ClientError):
            return None
        if body := transport.body_of(url, reply, reply.headers.get("ETag")):
            return body
        error = backend.error_for_status(url, reply.status, "", reply.headers.get("Retry-After"))
        if isinstance(error, TransientError):
            raise error
        return None
