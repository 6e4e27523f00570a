"""The HTTP client of the GCS, Azure, Hub and web backends. It does not retry."""

import errno
import json
import os
import re
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from shardflow._storage.remote import backend
from shardflow._storage.remote.backend import ObjectInfo, ResponseBody, TransientError
from shardflow._storage.urls import is_web, redact_url
from shardflow.errors import StoreError

_MAX_REDIRECTS = 10
_MAX_PAGE_BYTES = 256 << 20

Reply = urllib3.BaseHTTPResponse


class Transport:
    def __init__(self) -> None:
        self._settings: dict[str, Any] = {
            "maxsize": backend.MAX_CONNECTIONS,
            "retries": False,
            "timeout": urllib3.Timeout(
                None, backend.CONNECT_TIMEOUT_SECONDS, backend.READ_TIMEOUT_SECONDS
            ),
            "ca_certs": os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
        }
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}

    def send(
        self, name: str, method: str, address: str, headers: Mapping[str, str], body: Any = None
    ) -> Reply:
        """Follow redirects, and raise unless it succeeds. Errors name the URL `name`."""
        for _ in range(_MAX_REDIRECTS):
            reply = self._request(name, method, address, headers, body)
            is_repeatable = method == "GET" or (reply.status in (307, 308) and type(body) is str)
            if not (is_repeatable and (location := reply.get_redirect_location())):
                break
            release(reply)
            address, before = urljoin(address, location), address
            if _origin(address) != _origin(before):
                # Any other header may be a credential.
                headers = {k: v for k, v in headers.items() if k in ("Range", "Accept-Encoding")}
        if reply.status >= 300:
            release(reply)
            code = reply.headers.get("X-Error-Code") or reply.headers.get("x-ms-error-code", "")
            raise backend.error_for_status(
                name, reply.status, code, reply.headers.get("Retry-After")
            )
        return reply

    def json(
        self, name: str, method: str, address: str, headers: Mapping[str, str], body: Any = None
    ) -> tuple[Any, Reply]:
        reply = self.send(name, method, address, headers, body)
        try:
            return json.loads(read_body(reply)), reply
        except ValueError:
            raise TransientError("the reply is not JSON") from None

    def get(
        self,
        name: str,
        address: str,
        headers: Mapping[str, str],
        span: tuple[int, int | None],
        version_of: Callable[[Mapping[str, str]], str | None],
    ) -> ResponseBody:
        """Start to read a range. The bytes are as stored, whatever their `Content-Encoding`."""
        ranged = {"Range": wanted} if (wanted := backend.range_header(*span)) else {}
        reply = self.send(name, "GET", address, {**headers, **ranged})
        try:
            version = version_of(reply.headers)
        except TransientError:
            release(reply)
            raise
        if body := body_of(name, reply, version):
            return body
        # Such as a firewall's challenge, which comes as 202.
        reason = f"the reply, HTTP {reply.status}, is not the file's content"
        raise OSError(errno.EPROTO, reason, redact_url(name))

    def _request(
        self, name: str, method: str, address: str, headers: Mapping[str, str], body: Any
    ) -> Reply:
        try:
            if not is_web(address):
                raise ValueError
            parts, (scheme, host) = urlsplit(address), _origin(address)
            if parts.username is not None:
                login = unquote(f"{parts.username}:{parts.password or ''}")
                headers = {**urllib3.make_headers(basic_auth=login), **headers}
            return self._pool(scheme, host).urlopen(
                method,
                parts._replace(netloc=host, fragment="").geturl(),
                redirect=False,
                body=body,
                headers=headers,
                preload_content=False,
                decode_content=False,
            )
        except urllib3.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StoreError(
                    f"{redact_url(name)}: the server's certificate is not trusted"
                ) from None
            raise TransientError(f"TLS with {host} failed", is_unanswered=True) from None
        except ValueError:
            raise OSError(
                errno.EPROTO, "an address or header is not valid", redact_url(name)
            ) from None
        except urllib3.exceptions.HTTPError:
            raise TransientError(f"{host} does not answer", is_unanswered=True) from None

    def _pool(self, scheme: str, host: str) -> urllib3.PoolManager:
        if (scheme, host) not in self._pools:
            proxy = urllib.request.getproxies().get(scheme)
            pool = urllib3.PoolManager(**self._settings)
            if proxy and not urllib.request.proxy_bypass(host):
                proxy = proxy if "://" in proxy else f"http://{proxy}"
                login = urllib3.util.parse_url(proxy).auth
                shown = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
                pool = urllib3.ProxyManager(proxy, proxy_headers=shown, **self._settings)
            self._pools[scheme, host] = pool
        return self._pools[scheme, host]


def body_of(name: str, reply: Reply, version: str | None) -> ResponseBody | None:
    """Return a reply's body or, if it is not a file's content, release it and return None."""
    part = reply.headers.get("Content-Range") if reply.status == 206 else None
    if reply.status != 200 and not re.fullmatch(r"bytes \d+-\d+/(\d+|\*)", part or ""):
        release(reply)
        return None
    start, size = backend.parse_content_range(part, reply.headers.get("Content-Length"))
    return ResponseBody(
        ObjectInfo(name, size, version), start, reader(reply), lambda: release(reply)
    )


def reader(reply: Reply) -> Callable[[int], bytes]:
    def read(limit: int) -> bytes:
        try:
            return reply.read(limit, decode_content=False)
        except (urllib3.exceptions.HTTPError, OSError):
            raise TransientError("the reply was cut short") from None

    return read


def read_body(reply: Reply) -> bytes:
    read, data = reader(reply), bytearray()
    while len(data) < _MAX_PAGE_BYTES and (piece := read(1 << 20)):
        data += piece
    release(reply)
    return bytes(data)


def release(reply: Reply) -> None:
    """Finish with a reply. Its connection is reused unless much of the body is still unread."""
    if reply.length_remaining is not None and reply.length_remaining <= 16 << 10:
        reply.drain_conn()
    reply.close()
    reply.release_conn()


def _origin(address: str) -> tuple[str, str]:
    parts = urlsplit(address)
    return parts.scheme, parts.netloc.rpartition("@")[2]
