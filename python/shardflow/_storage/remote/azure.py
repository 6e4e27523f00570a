"""The backend for Azure Blob Storage, through its REST API. Its options are those of adlfs.

adlfs itself is not used: it takes a missing page of a listing for an empty one, and cuts a name
at `#`.
"""

import base64
import contextlib
import email.utils
import errno
import functools
import hmac
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import backend
from shardflow._storage.remote.backend import (
    Backend,
    ObjectInfo,
    ResponseBody,
    TransientError,
    bucket_and_key,
)
from shardflow._storage.remote.transport import Reply, Transport, read_body, release
from shardflow._storage.urls import bucket_of
from shardflow.errors import InputError, StoreError

_API = "2021-08-06"
_SCOPE = "https://storage.azure.com/.default"
_DOMAINS = ("blob.core.windows.net", "blob.core.usgovcloudapi.net", "blob.core.chinacloudapi.cn")
_BLOCK_BYTES = 32 << 20
_MAX_BLOCKS = 50_000
# The standard headers that a shared key signs, in their order.
_SIGNED_HEADERS = (
    *("Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type"),
    *("Date", "If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range"),
)
# The options that are also read from the environment, as `AZURE_STORAGE_<NAME>`.
_VARIABLES = (
    *("account_key", "account_name", "anon", "client_id", "client_secret", "connection_string"),
    *("sas_token", "tenant_id"),
)
# How a hierarchical namespace, and adlfs, mark the blob that stands for a folder.
_FOLDER_MARKS = ("hdi_isfolder", "is_directory")


class AzureBackend(Backend):
    name = "Azure"
    can_write = True
    known_options = ("account_host", *_VARIABLES, "credential")

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        given = _settings(options)
        self._account, self._endpoint = given.get("account_name"), given.get("endpoint")
        self._key = _decode_key(given["account_key"]) if given.get("account_key") else None
        self._signature = "" if self._key else (given.get("sas_token") or "").removeprefix("?")
        is_anonymous = str(given.get("anon") or "").lower() not in ("", "0", "false")
        self._login: Any = None if self._key or self._signature or is_anonymous else _login(given)
        self._token: Any = None
        self._transport, self._lock = Transport(), threading.Lock()

    def stat(self, url: str) -> ObjectInfo:
        if not bucket_and_key(url)[1]:
            raise backend.not_found_error(url)
        release(reply := self._send(url, "HEAD"))
        found = reply.headers
        if any(found.get(f"x-ms-meta-{mark}") == "true" for mark in _FOLDER_MARKS):
            raise backend.not_found_error(url)
        return ObjectInfo(url, int(found["Content-Length"]), _version(found))

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
        asked = {"If-Match": version, "Range": backend.range_header(start, stop)}
        address, headers = self._signed(url, "GET", {k: v for k, v in asked.items() if v}, {})
        return self._transport.get(url, address, headers, (start, stop), _version)

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        key, bucket_url = os.path.join(bucket_and_key(folder)[1], "") + prefix, bucket_of(folder)
        query = {"restype": "container", "comp": "list", "include": "metadata"}
        query |= ({"prefix": key} if key else {}) | ({} if deep else {"delimiter": "/"})
        while True:
            page = self.retrying(folder, functools.partial(self._page, folder, query))
            for blob in page.iterfind("Blobs/Blob"):
                marks = {(each.tag.lower(), each.text) for each in blob.iterfind("Metadata/*")}
                if marks.isdisjoint((mark, "true") for mark in _FOLDER_MARKS):
                    yield _entry(bucket_url, blob)
            if not (marker := page.findtext("NextMarker")):
                return
            if marker == query.get("marker"):
                raise StoreError(f"{folder}: the listing breaks off; is this an Azure endpoint?")
            query["marker"] = marker

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        def send(data: bytes, headers: dict[str, str], **query: str) -> Reply:
            headers = {"Content-Length": str(len(data)), **headers}
            reply = self.retrying(url, lambda: self._send(url, "PUT", headers, query, data))
            release(reply)
            return reply

        condition = {"If-None-Match": "*"} if if_absent else {}
        file.seek(0)
        try:
            if size <= _BLOCK_BYTES:
                reply = send(file.read(), {"x-ms-blob-type": "BlockBlob", **condition})
            else:
                names = ""
                while data := file.read(max(_BLOCK_BYTES, size // _MAX_BLOCKS + 1)):
                    # Random, so that two writers' blocks are never taken for each other's.
                    name = base64.b64encode(os.urandom(16).hex().encode()).decode()
                    send(data, {}, comp="block", blockid=name)
                    names += f"<Latest>{name}</Latest>"
                listed = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{names}</BlockList>'
                reply = send(listed.encode(), condition, comp="blocklist")
        except OSError as error:
            raise backend.exists_error(url) if error.errno == errno.ESTALE else error from None
        return ObjectInfo(url, size, _version(reply.headers))

    def remove(self, url: str) -> None:
        release(self._send(url, "DELETE"))

    def _page(self, folder: str, query: dict[str, str]) -> ElementTree.Element:
        address, headers = self._signed(bucket_of(folder), "GET", {}, query)
        data = read_body(self._transport.send(folder, "GET", address, headers))
        with contextlib.suppress(ElementTree.ParseError):
            if (page := ElementTree.fromstring(data)).tag == "EnumerationResults":
                return page
        raise TransientError("the reply was cut short, or is not Azure's")

    def _send(
        self,
        url: str,
        method: str,
        headers: dict[str, str] | None = None,
        query: dict[str, str] | None = None,
        body: bytes | None = None,
    ) -> Reply:
        address, headers = self._signed(url, method, headers or {}, query or {})
        return self._transport.send(url, method, address, headers, body)

    def _signed(
        self, url: str, method: str, headers: dict[str, str], query: dict[str, str]
    ) -> tuple[str, dict[str, str]]:
        authority, key = bucket_and_key(url)
        container, _, host = authority.partition("@")
        account = host.partition(".")[0] or self._account
        if host and self._account not in (None, account):
            raise InputError(f"{url}: the credentials are for the account {self._account}")
        if not (account or (self._endpoint and not self._key)):
            raise InputError(f"{url}: name the account, with the storage option account_name")
        domain = host.partition(".")[2].replace("dfs.", "blob.", 1) or "blob.core.windows.net"
        # A manifest names its root, and must not be able to send a token elsewhere.
        if not (self._endpoint or domain in _DOMAINS):
            raise InputError(f"{url}: this is not one of Azure's hosts; set account_host to use it")
        if not re.fullmatch("[a-z0-9-]*", account or ""):
            raise InputError(f"{url}: an account's name has only small letters and digits")
        endpoint = self._endpoint or f"https://{account}.{domain}"
        address = f"{endpoint}/{quote(container)}{key and '/'}{quote(key)}"
        headers = {
            **headers,
            "x-ms-date": email.utils.formatdate(usegmt=True),
            "x-ms-version": _API,
        }
        if self._key:
            lines = [method, *(headers.get(name, "") for name in _SIGNED_HEADERS)]
            lines[3] = lines[3].lstrip("0")
            lines += [f"{k}:{v}" for k, v in sorted(headers.items()) if k.startswith("x-ms-")]
            lines += [f"/{account}{urlsplit(address).path}"]
            lines += [f"{k}:{v}" for k, v in sorted(query.items())]
            signature = base64.b64encode(
                hmac.digest(self._key, "\n".join(lines).encode(), "sha256")
            )
            headers["Authorization"] = f"SharedKey {account}:{signature.decode()}"
        elif self._login is not None:
            headers["Authorization"] = f"Bearer {self._bearer(url)}"
        parts = filter(None, [urlencode(query, quote_via=quote), self._signature])
        return f"{address}?{'&'.join(parts)}".removesuffix("?"), headers

    def _bearer(self, url: str) -> str:
        with self._lock:
            if self._token is None or self._token.expires_on < time.time() + 120:
                try:
                    self._token = self._login.get_token(_SCOPE)
                except Exception as error:
                    remedy = "log in, or for a public container set the storage option anon=true"
                    reason = f"no token was given ({type(error).__name__})"
                    raise StoreError(f"{url}: {reason}; {remedy}") from None
            return str(self._token.token)


def _settings(options: StorageOptions) -> dict[str, Any]:
    """Merge the options with the environment. A login in the options hides any in the latter."""
    logins = {"account_key", "anon", "client_id", "connection_string", "credential", "sas_token"}
    names = [n for n in _VARIABLES if n not in logins or not logins & {*options}]
    given: dict[str, Any] = {n: os.environ.get(f"AZURE_STORAGE_{n.upper()}") or None for n in names}
    given |= options
    if host := given.get("account_host"):
        given["endpoint"] = (host if "://" in host else f"https://{host}").rstrip("/")
    if text := given.get("connection_string"):
        pairs = (part.partition("=") for part in text.split(";"))
        parts = {key.strip().lower(): value for key, _, value in pairs}
        account, suffix = parts.get("accountname"), parts.get("endpointsuffix", "core.windows.net")
        usual = account and f"https://{account}.blob.{suffix}"
        if not (endpoint := parts.get("blobendpoint") or usual):
            raise InputError("Azure's connection string has neither AccountName nor BlobEndpoint")
        if options.get("account_name", account) != account and account:
            raise InputError(f"Azure's connection string is for another account, {account}")
        given = {"account_name": account, "endpoint": endpoint.rstrip("/"), "anon": True}
        given["account_key"] = parts.get("accountkey")
        given["sas_token"] = parts.get("sharedaccesssignature")
    return given


def _decode_key(key: str) -> bytes:
    try:
        return base64.b64decode(key, validate=True)
    except ValueError:
        raise InputError("Azure's account key is not in base 64") from None


def _login(given: Mapping[str, Any]) -> Any:
    if given.get("credential") is not None:
        return given["credential"]
    try:
        import azure.identity
    except ImportError:
        raise backend.missing_extra_error("az://", "azure") from None
    if given.get("client_secret"):
        names = ("tenant_id", "client_id", "client_secret")
        return azure.identity.ClientSecretCredential(*map(given.get, names))
    return azure.identity.DefaultAzureCredential()


def _entry(bucket_url: str, blob: ElementTree.Element) -> ObjectInfo:
    name = blob.findtext("Name", "")
    if blob.find("Name[@Encoded='true']") is not None:
        name = unquote(name)
    size, tag = (blob.findtext(f"Properties/{key}", "") for key in ("Content-Length", "Etag"))
    return ObjectInfo(f"{bucket_url}/{name}", int(size), _version({"ETag": tag}))


def _version(headers: Mapping[str, str]) -> str | None:
    """Return the ETag in quotes, which a header has and a listing lacks."""
    tag = headers.get("ETag", "").strip('"')
    return f'"{tag}"' if tag else None
