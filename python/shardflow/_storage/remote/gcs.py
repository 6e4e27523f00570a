"""The backend for Google Cloud Storage, through its JSON API."""

import errno
import functools
import itertools
import json
import os
import threading
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote, urlencode

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import backend
from shardflow._storage.remote.backend import (
    Backend,
    ObjectInfo,
    ResponseBody,
    TransientError,
    bucket_and_key,
)
from shardflow._storage.remote.transport import Transport, release
from shardflow._storage.urls import bucket_of
from shardflow.errors import InputError, StoreError

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


class GcsBackend(Backend):
    name = "Google Cloud Storage"
    can_write = True
    known_options = ("endpoint_url", "project", "requester_pays", "token")

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        endpoint = options.get("endpoint_url") or emulator or "https://storage.googleapis.com"
        self._endpoint = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")
        payer = options.get("requester_pays")
        self._payer = options.get("project") if payer is True else payer or None
        # A manifest in a bucket is read before its root can show that there is a second store.
        if str(options.get("token")).startswith("hf_"):
            raise InputError(
                "gs://: this token is the Hub's; put it under a scheme, as in hf.token"
            )
        self._credentials = _credentials(options.get("token") or (emulator and "anon"))
        self._transport, self._lock = Transport(), threading.Lock()

    def stat(self, url: str) -> ObjectInfo:
        if not bucket_and_key(url)[1]:
            raise backend.not_found_error(url)
        return _entry(url, self._get_json(url, self._object(url)))

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
        # Unless gzip is accepted, an object that is stored gzipped is decompressed on the way.
        headers = {**self._headers(url), "Accept-Encoding": "gzip"}
        address = self._object(url, "/download", alt="media", ifGenerationMatch=version)
        body = self._transport.get(
            url, address, headers, (start, stop), lambda found: found.get("x-goog-generation")
        )
        if body.entry.version is None and version is None:
            body.close()
            return self.get(url, start, stop, self.stat(url).version)
        return body._replace(entry=body.entry._replace(version=body.entry.version or version))

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        key, token = os.path.join(bucket_and_key(folder)[1], "") + prefix, None
        while True:
            address = self._address(
                folder,
                prefix=key or None,
                delimiter=None if deep else "/",
                fields="items(name,size,generation),nextPageToken",
                pageToken=token,
            )
            try:
                page = self.retrying(folder, functools.partial(self._get_json, folder, address))
            except FileNotFoundError:
                raise backend.no_bucket_error(folder) from None
            yield from (_entry(folder, item) for item in page.get("items", ()))
            if not (token := page.get("nextPageToken")):
                return

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        condition, boundary = 0 if if_absent else None, os.urandom(16).hex()
        address = self._address(url, "/upload", uploadType="multipart", ifGenerationMatch=condition)
        part, about = (
            f"--{boundary}\r\nContent-Type: application/",
            {"name": bucket_and_key(url)[1]},
        )
        before = f"{part}json\r\n\r\n{json.dumps(about)}\r\n{part}octet-stream\r\n\r\n".encode()
        after = f"\r\n--{boundary}--".encode()
        kind = {
            "Content-Length": str(len(before) + size + len(after)),
            "Content-Type": f'multipart/related; boundary="{boundary}"',
        }

        def attempt() -> Any:
            file.seek(0)
            pieces = itertools.chain([before], iter(lambda: file.read(1 << 20), b""), [after])
            return self._transport.json(url, "POST", address, self._headers(url) | kind, pieces)[0]

        try:
            return _entry(url, self.retrying(url, attempt))
        except FileNotFoundError:
            raise backend.no_bucket_error(url) from None
        except OSError as error:
            raise backend.exists_error(url) if error.errno == errno.ESTALE else error from None

    def remove(self, url: str) -> None:
        release(self._transport.send(url, "DELETE", self._object(url), self._headers(url)))

    def _object(self, url: str, service: str = "", **query: Any) -> str:
        return self._address(url, service, "/" + quote(bucket_and_key(url)[1], safe=""), **query)

    def _address(self, url: str, service: str = "", tail: str = "", **query: Any) -> str:
        given = {k: v for k, v in (query | {"userProject": self._payer}).items() if v is not None}
        bucket = f"{self._endpoint}{service}/storage/v1/b/{quote(bucket_and_key(url)[0])}"
        return f"{bucket}/o{tail}?{urlencode(given, quote_via=quote)}".removesuffix("?")

    def _get_json(self, url: str, address: str) -> Any:
        return self._transport.json(url, "GET", address, self._headers(url))[0]

    def _headers(self, url: str) -> dict[str, str]:
        headers: dict[str, str] = {}
        if self._credentials is not None:
            from google.auth import exceptions
            from google.auth.transport.requests import Request

            try:
                with self._lock:
                    if not self._credentials.valid:
                        self._credentials.refresh(Request())
                    self._credentials.apply(headers)
            except exceptions.TransportError:
                raise TransientError(
                    "the token service does not answer", is_unanswered=True
                ) from None
            except exceptions.GoogleAuthError:
                raise StoreError(f"{url}: Google refuses the credentials; log in again") from None
        return headers


def _entry(url: str, item: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(
        f"{bucket_of(url)}/{item['name']}", int(item["size"]), str(item["generation"])
    )


def _credentials(token: Any) -> Any:
    """Return credentials for a `token` as gcsfs takes it, or None for anonymous access."""
    if token == "anon":
        return None
    try:
        import google.auth
        from google.oauth2.credentials import Credentials
    except ImportError:
        raise backend.missing_extra_error("gs://", "gcs") from None
    is_default = token in (None, "", "google_default", "cloud")
    try:
        if is_default:
            return google.auth.default(_SCOPES)[0]
        if isinstance(token, dict):
            return google.auth.load_credentials_from_dict(token, _SCOPES)[0]
        if isinstance(token, str) and (os.path.exists(token) or token.endswith(".json")):
            return google.auth.load_credentials_from_file(token, _SCOPES)[0]
    except google.auth.exceptions.DefaultCredentialsError:
        if not token and not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            return None
        raise StoreError(
            "gs://: the credentials are missing, or not in a form of Google's"
        ) from None
    return Credentials(token) if isinstance(token, str) else token
