"""Plain HTTP requests, each one try."""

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
from shardflow._storage.remote.backend import Body, ObjectInfo, Transient
from shardflow._storage.urls import is_web, redact_url
from shardflow.errors import StoreError

_MOST_REDIRECTS = 10
_LONGEST_PAGE = 256 << 20

Reply = urllib3.BaseHTTPResponse


class Transport:
    def __init__(self) -> None:
        self._settings: dict[str, Any] = {
            "maxsize": backend.MOST_CONNECTIONS,
            "retries": False,
            "timeout": urllib3.Timeout(None, backend.CONNECT_SECONDS, backend.SILENCE_SECONDS),
            "ca_certs": os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
        }
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}

    def send(
        self, name: str, method: str, address: str, headers: Mapping[str, str], body: Any = None
    ) -> Reply:
        """Follow redirects, and raise unless it succeeds. Errors speak of `name`."""
        for _ in range(_MOST_REDIRECTS):
            reply = self._once(name, method, address, headers, body)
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
            raise backend.refusal(name, reply.status, code, reply.headers.get("Retry-After"))
        return reply

    def json(
        self, name: str, method: str, address: str, headers: Mapping[str, str], body: Any = None
    ) -> tuple[Any, Reply]:
        reply = self.send(name, method, address, headers, body)
        try:
            return json.loads(contents(reply)), reply
        except ValueError:
            raise Transient("the reply is not JSON") from None

    def get(
        self,
        name: str,
        address: str,
        headers: Mapping[str, str],
        span: tuple[int, int | None],
        version_of: Callable[[Mapping[str, str]], str | None],
    ) -> Body:
        """The bytes are as they are stored, whatever their `Content-Encoding`."""
        ranged = {"Range": wanted} if (wanted := backend.range_header(*span)) else {}
        reply = self.send(name, "GET", address, {**headers, **ranged})
        try:
            version = version_of(reply.headers)
        except Transient:
            release(reply)
            raise
        if body := body_of(name, reply, version):
            return body
        # Such as a firewall's challenge, which comes as 202.
        fault = f"the reply, HTTP {reply.status}, is not the file's content"
        raise OSError(errno.EPROTO, fault, redact_url(name))

    def _once(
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
            raise Transient(f"TLS with {host} failed", is_unanswered=True) from None
        except ValueError:
            raise OSError(
                errno.EPROTO, "an address or header is not valid", redact_url(name)
            ) from None
        except urllib3.exceptions.HTTPError:
            raise Transient(f"{host} does not answer", is_unanswered=True) from None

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


def body_of(name: str, reply: Reply, version: str | None) -> Body | None:
    """A reply that is not a file's content is released."""
    part = reply.headers.get("Content-Range") if reply.status == 206 else None
    if reply.status != 200 and not re.fullmatch(r"bytes \d+-\d+/(\d+|\*)", part or ""):
        release(reply)
        return None
    start, size = backend.extent(part, reply.headers.get("Content-Length"))
    return Body(ObjectInfo(name, size, version), start, reader(reply), lambda: release(reply))


def reader(reply: Reply) -> Callable[[int], bytes]:
    def read(most: int) -> bytes:
        try:
            return reply.read(most, decode_content=False)
        except (urllib3.exceptions.HTTPError, OSError):
            raise Transient("the reply was cut short") from None

    return read


def contents(reply: Reply) -> bytes:
    read, data = reader(reply), bytearray()
    while len(data) < _LONGEST_PAGE and (piece := read(1 << 20)):
        data += piece
    release(reply)
    return bytes(data)


def release(reply: Reply) -> None:
    """Keep the connection, unless much is still to come on it."""
    if reply.length_remaining is not None and reply.length_remaining <= 16 << 10:
        reply.drain_conn()
    reply.close()
    reply.release_conn()


def _origin(address: str) -> tuple[str, str]:
    parts = urlsplit(address)
    return parts.scheme, parts.netloc.rpartition("@")[2]
