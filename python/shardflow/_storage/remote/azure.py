"""The backend for Azure Blob Storage, through Microsoft's library, with the options of adlfs."""

import base64
import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import quote, urlsplit

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import bucket, errors, http
from shardflow._storage.remote.backend import ObjectInfo, bucket_and_key
from shardflow._storage.remote.pages import Page
from shardflow._storage.urls import bucket_of
from shardflow.errors import InputError, StoreError

try:
    import requests
    from azure.core.exceptions import AzureError, DeserializationError, HttpResponseError
    from azure.storage import blob as sdk
except ImportError:
    raise errors.missing_extra_error("az://", "azure") from None

# Emulators and private clouds refuse the newest version of the API, so they get this one.
_OLD_API = "2021-08-06"
_SCOPE = "https://storage.azure.com/.default"
_DOMAINS = ("blob.core.windows.net", "blob.core.usgovcloudapi.net", "blob.core.chinacloudapi.cn")
# The options that are also read from the environment, as `AZURE_STORAGE_<NAME>`.
_VARIABLES = (
    *("account_key", "account_name", "anon", "client_id", "client_secret", "connection_string"),
    *("sas_token", "tenant_id"),
)
# How a hierarchical namespace, and adlfs, mark the blob that stands for a folder.
_FOLDER_MARKS = ("hdi_isfolder", "is_directory")


class AzureBackend(bucket.BucketBackend):
    name = "Azure"
    known_options = ("account_host", *_VARIABLES, "credential")

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        given = _settings(options)
        self._account, self._endpoint = given.get("account_name"), given.get("endpoint")
        self._key = given.get("account_key") and _checked_key(given["account_key"])
        self._signature = "" if self._key else (given.get("sas_token") or "").removeprefix("?")
        has_login = not (self._key or self._signature or _is_set(given.get("anon")))
        self._login = _Login(given) if has_login else None
        self._session = bucket.configure_session(requests.Session())
        self._containers: dict[str, Any] = {}

    def renew_login(self) -> None:
        if self._login:
            self._login.token = None

    def route(self, url: str) -> http.Route:
        account, endpoint, container = self._locate(url)
        headers, query = {"x-ms-version": _OLD_API}, self._signature
        if self._key:
            # The key stays here, and the extension gets a signature that can only read.
            expiry = datetime.now(timezone.utc) + timedelta(hours=1)
            query = sdk.generate_container_sas(
                account, container, self._key, permission="r", expiry=expiry
            )
        elif self._login:
            headers["Authorization"] = self._login.header(url)
        return http.Route(
            f"{bucket_of(url)}/", f"{endpoint}/{quote(container)}/", "etag", headers, query
        )

    def head(self, url: str) -> ObjectInfo:
        with self._translating_errors(url):
            found = self._blob(url).get_blob_properties()
        if _is_folder(found):
            raise errors.not_found_error(url)
        return ObjectInfo(url, found.size, _version(found.etag))

    def page(self, folder: str, prefix: str, deep: bool, token: str | None, start: str) -> Page:
        container, asked = self._container(folder), {"start_from": start} if start else {}
        with self._translating_errors(folder):
            list_blobs = container.list_blobs if deep else container.walk_blobs
            pages = list_blobs(prefix or None, ["metadata"], **asked).by_page(token)
            blobs = [each for each in next(pages) if isinstance(each, sdk.BlobProperties)]
        top = bucket_of(folder)
        entries = [
            ObjectInfo(f"{top}/{b.name}", b.size, _version(b.etag))
            for b in blobs
            if not _is_folder(b)
        ]
        return Page(entries, pages.continuation_token or None)

    def put_whole(self, url: str, data: bytes, if_absent: bool) -> str | None:
        with self._translating_errors(url):
            sent = self._blob(url).upload_blob(data, overwrite=not if_absent, **_checked(data))
        return _version(sent["etag"])

    def put_in_parts(self, url: str, path: str) -> str | None:
        # The library numbers its blocks, so two writers' could be taken for each other's.
        blob, writer = self._blob(url), os.urandom(12).hex()

        def send(number: int, data: bytes) -> str:
            with self._translating_errors(url):
                blob.stage_block(name := f"{writer}{number:08}", data, **_checked(data))
            return name

        def commit() -> Any:
            with self._translating_errors(url):
                return blob.commit_block_list(names)

        names = [*self.send_parts(url, path, send).values()]
        return _version(self.retrying(url, commit)["etag"])

    def remove(self, url: str) -> None:
        with self._translating_errors(url):
            self._blob(url).delete_blob()

    def _blob(self, url: str) -> Any:
        return self._container(url).get_blob_client(bucket_and_key(url)[1])

    def _container(self, url: str) -> Any:
        if (top := bucket_of(url)) not in self._containers:
            account, endpoint, container = self._locate(url)
            key = {"account_name": account, "account_key": self._key} if self._key else None
            connect, read = bucket.timeouts()

            def authorise(request: Any) -> None:
                if self._login:
                    request.http_request.headers["Authorization"] = self._login.header(top)

            self._containers[top] = sdk.ContainerClient(
                endpoint,
                container,
                key or self._signature or None,
                session=self._session,
                raw_request_hook=authorise,
                retry_total=0,
                connection_timeout=connect,
                connection_verify=self._session.verify,
                read_timeout=read,
                **({"api_version": _OLD_API} if self._endpoint else {}),
            )
        return self._containers[top]

    def _locate(self, url: str) -> tuple[str, str, str]:
        """Return the account, its address, and the container."""
        container, _, host = bucket_and_key(url)[0].partition("@")
        account = host.partition(".")[0] or self._account or ""
        if host and self._account not in (None, account):
            raise InputError(f"{url}: the credentials are for the account {self._account}")
        if not (account or (self._endpoint and not self._key)):
            raise InputError(f"{url}: name the account, with the storage option account_name")
        domain = host.partition(".")[2].replace("dfs.", "blob.", 1) or "blob.core.windows.net"
        # A manifest names its root, and must not be able to send a token elsewhere.
        if not (self._endpoint or domain in _DOMAINS):
            raise InputError(f"{url}: this is not one of Azure's hosts; set account_host to use it")
        if not re.fullmatch("[a-z0-9-]*", account):
            raise InputError(f"{url}: an account's name has only small letters and digits")
        if not container:
            raise errors.no_bucket_error(url)
        return account, self._endpoint or f"https://{account}.{domain}", container

    @contextlib.contextmanager
    def _translating_errors(self, url: str) -> Iterator[None]:
        try:
            yield
        except (DeserializationError, AttributeError):
            raise errors.TransientError("the reply is not Azure's") from None
        except (AzureError, requests.RequestException) as error:
            reply = error.response if isinstance(error, HttpResponseError) else None
            if reply is not None and reply.status_code >= 300:
                raise errors.error_for_status(url, reply.status_code, "", reply.headers) from None
            if isinstance(error, HttpResponseError):
                raise errors.TransientError("the reply was cut short, or is not Azure's") from None
            raise errors.connection_error(
                url, urlsplit(self._locate(url)[1]).netloc, error
            ) from None


class _Login:
    """The one token that the library's requests and the extension's share."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._source, self._lock = given.get("credential") or _credential(given), threading.Lock()
        self.token: Any = None

    def header(self, url: str) -> str:
        with self._lock:
            if (token := self.token) is None or token.expires_on < time.time() + 120:
                try:
                    token = self.token = self._source.get_token(_SCOPE)
                except Exception as error:
                    remedy = "log in, or for a public container set the storage option anon=true"
                    reason = f"no token was given ({type(error).__name__})"
                    if token is None:
                        raise StoreError(f"{url}: {reason}; {remedy}") from None
                    raise errors.TransientError(reason, wait=10) from None
            return f"Bearer {token.token}"


def _settings(options: StorageOptions) -> dict[str, Any]:
    """Merge the options with the environment. A login in the options hides any in the latter."""
    logins = {"account_key", "anon", "client_id", "connection_string", "credential", "sas_token"}
    has_login = any(_is_set(options.get(name)) for name in logins)
    names = [name for name in _VARIABLES if not (has_login and name in logins)]
    given: dict[str, Any] = {n: os.environ.get(f"AZURE_STORAGE_{n.upper()}") or None for n in names}
    given |= {name: value for name, value in options.items() if value is not None}
    if host := given.get("account_host"):
        given["endpoint"] = http.with_scheme(host, "https")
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


def _is_set(value: object) -> bool:
    return str(value or "").lower() not in ("", "0", "false")


def _checked_key(key: str) -> str:
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise InputError("Azure's account key is not in base 64") from None
    return key


def _credential(given: Mapping[str, Any]) -> Any:
    try:
        import azure.identity
    except ImportError:
        raise errors.missing_extra_error("az://", "azure") from None
    if given.get("client_secret"):
        names = ("tenant_id", "client_id", "client_secret")
        return azure.identity.ClientSecretCredential(*map(given.get, names))
    return azure.identity.DefaultAzureCredential()


def _checked(data: bytes) -> dict[str, Any]:
    """Return the arguments that send a body with its MD5, and allow for a slow line."""
    return {"validate_content": True, "connection_timeout": bucket.timeouts(data)[0]}


def _is_folder(blob: Any) -> bool:
    marks = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    return any(marks.get(mark) == "true" for mark in _FOLDER_MARKS)


def _version(tag: str | None) -> str | None:
    """Return the ETag in quotes, which a header has and a listing lacks."""
    return '"' + tag.strip('"') + '"' if tag else None
