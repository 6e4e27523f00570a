"""The backend for Google Cloud Storage, through Google's library, with the options of gcsfs."""

import base64
import contextlib
import os
import threading
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import bucket, errors, http
from shardflow._storage.remote.backend import ObjectInfo, bucket_and_key
from shardflow._storage.remote.pages import Page
from shardflow._storage.urls import bucket_of
from shardflow.errors import InputError, StoreError

try:
    import google.auth
    import google_crc32c
    import requests
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
    from google.auth.transport.requests import Request
    from google.cloud import storage
    from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
    from google.cloud.storage.transfer_manager import XMLMPUContainer
    from google.oauth2.credentials import Credentials
except ImportError:
    raise errors.missing_extra_error("gs://", "gcs") from None

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
# With this between tries, a token service may be away for over a minute.
_TOKEN_RETRY_SECONDS = 10


class GcsBackend(bucket.BucketBackend):
    name = "Google Cloud Storage"
    known_options = ("endpoint_url", "project", "requester_pays", "token")

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        self._endpoint = http.with_scheme(
            options.get("endpoint_url") or emulator or "https://storage.googleapis.com"
        )
        payer = options.get("requester_pays")
        self._payer = options.get("project") if payer is True else payer or None
        self._token = options.get("token") or (emulator and "anon")
        # A manifest in a bucket is read before its root can show that there is a second store.
        if str(self._token).startswith("hf_"):
            raise InputError(
                "gs://: this token is the Hub's; put it under a scheme, as in hf.token"
            )
        self._credentials, self._lock = _credentials(self._token), threading.Lock()
        self._is_refused = False
        # The session adds the login, so that uploads and downloads renew it in one way.
        self._session = bucket.configure_session(requests.Session())
        self._session.auth = self._authorise
        self._client = storage.Client(
            None,
            AnonymousCredentials(),
            self._session,
            client_options={"api_endpoint": self._endpoint},
        )

    def renew_login(self) -> None:
        self._credentials, self._is_refused = _credentials(self._token), True

    def route(self, url: str) -> http.Route:
        address = f"{self._endpoint}/download/storage/v1/b/{quote(bucket_and_key(url)[0])}/o/"
        query = {"alt": "media"} | ({"userProject": self._payer} if self._payer else {})
        # Unless gzip is accepted, an object that is stored gzipped is decompressed on the way.
        with self._translating_errors(url):
            headers = {**self._login_headers(), "Accept-Encoding": "gzip"}
        return http.Route(f"{bucket_of(url)}/", address, "gcs", headers, urlencode(query))

    def head(self, url: str) -> ObjectInfo:
        with self._translating_errors(url):
            (blob := self._blob(url)).reload(timeout=bucket.timeouts(), retry=None)
        return ObjectInfo(url, blob.size, str(blob.generation))

    def page(self, folder: str, prefix: str, deep: bool, token: str | None, start: str) -> Page:
        with self._translating_errors(folder):
            listing = self._client.list_blobs(
                self._bucket(folder),
                prefix=prefix or None,
                delimiter=None if deep else "/",
                page_token=token,
                start_offset=start or None,
                fields="items(name,size,generation),nextPageToken",
                timeout=bucket.timeouts(),
                retry=None,
            )
            top, blobs = bucket_of(folder), next(listing.pages)
            entries = [ObjectInfo(f"{top}/{b.name}", b.size, str(b.generation)) for b in blobs]
        return Page(entries, listing.next_page_token or None)

    def put_whole(self, url: str, data: bytes, if_absent: bool) -> str:
        # With the checksum among the metadata, Google refuses wrong bytes before they get a name.
        blob = self._blob(url)
        blob.crc32c = _crc32c(data)
        with self._translating_errors(url):
            blob.upload_from_string(
                data,
                "application/octet-stream",
                if_generation_match=0 if if_absent else None,
                checksum=None,
                timeout=bucket.timeouts(data),
                retry=None,
            )
        return str(blob.generation)

    def put_in_parts(self, url: str, path: str) -> str | None:
        """The library's own function for this cannot be interrupted, so its steps are used."""
        address = f"{self._endpoint}/{quote(url.partition('://')[2])}"
        headers = {"x-goog-user-project": str(self._payer)} if self._payer else {}
        upload = XMLMPUContainer(address, path, headers=headers, retry=None)

        def step(method: Any, *arguments: str) -> None:
            with self._translating_errors(url):
                method(self._session, *arguments, timeout=bucket.timeouts())

        def send(number: int, data: bytes) -> str:
            query = {"partNumber": number, "uploadId": upload.upload_id}
            checked = headers | {"x-goog-hash": f"crc32c={_crc32c(data)}"}
            with self._translating_errors(url):
                reply = self._session.put(
                    address, data, params=query, headers=checked, timeout=bucket.timeouts(data)
                )
            if reply.status_code != 200:
                raise self.refusal(url, reply.status_code, reply.headers, reply.content)
            return str(reply.headers["ETag"])

        self.retrying(url, lambda: step(upload.initiate, "application/octet-stream"))
        try:
            for number, tag in self.send_parts(url, path, send).items():
                upload.register_part(number, tag)
            self.retrying(url, lambda: step(upload.finalize))
        except BaseException:
            with contextlib.suppress(Exception):
                step(upload.cancel)
            raise
        return self.retrying(url, lambda: self.head(url)).version

    def remove(self, url: str) -> None:
        with self._translating_errors(url):
            self._blob(url).delete(timeout=bucket.timeouts(), retry=None)

    def _bucket(self, url: str) -> Any:
        try:
            return self._client.bucket(bucket_and_key(url)[0], user_project=self._payer)
        except (IndexError, ValueError):
            raise errors.no_bucket_error(url) from None

    def _blob(self, url: str) -> Any:
        return self._bucket(url).blob(bucket_and_key(url)[1])

    def _authorise(self, request: Any) -> Any:
        request.headers.update(self._login_headers())
        return request

    def _login_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        with self._lock:
            if (login := self._credentials) is None:
                return headers
            if self._is_refused or not login.valid:
                try:
                    login.refresh(Request())
                except GoogleAuthError:
                    # A token is renewed minutes early, so an outage need not be noticed.
                    now = datetime.now(timezone.utc).replace(tzinfo=None)
                    if not login.token or (login.expiry or datetime.max) <= now:
                        raise
                self._is_refused = False
            login.apply(headers)
        return headers

    @contextlib.contextmanager
    def _translating_errors(self, url: str) -> Iterator[None]:
        try:
            yield
        except (GoogleAPICallError, InvalidResponse) as error:
            reply = error.response
            raise self.refusal(url, reply.status_code, reply.headers, reply.content) from None
        except GoogleAuthError as error:
            causes = (error, error.__cause__, *error.args)
            if error.retryable or any(isinstance(cause, TransportError) for cause in causes):
                raise errors.TransientError(
                    "the token service does not answer", _TOKEN_RETRY_SECONDS
                ) from None
            raise StoreError(f"{url}: Google refuses the credentials; log in again") from None
        except (requests.JSONDecodeError, DataCorruption):
            raise errors.TransientError("the reply is not Google's") from None
        except requests.RequestException as error:
            raise errors.connection_error(url, urlsplit(self._endpoint).netloc, error) from None


def _crc32c(data: bytes) -> str:
    return base64.b64encode(google_crc32c.Checksum(data).digest()).decode()


def _credentials(token: Any) -> Any:
    """Return credentials for a `token` as gcsfs takes it, or None for anonymous access."""
    if token == "anon":
        return None
    try:
        if token in (None, "", "google_default", "cloud"):
            return google.auth.default(_SCOPES)[0]
        if isinstance(token, dict):
            return google.auth.load_credentials_from_dict(token, _SCOPES)[0]
        if isinstance(token, str) and (os.path.exists(token) or token.endswith(".json")):
            return google.auth.load_credentials_from_file(token, _SCOPES)[0]
    except DefaultCredentialsError:
        if not token and not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            return None
        raise StoreError(
            "gs://: the credentials are missing, or not in a form of Google's"
        ) from None
    return Credentials(token) if isinstance(token, str) else token
