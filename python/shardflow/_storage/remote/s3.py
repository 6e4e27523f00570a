"""The backend for S3 and compatible stores, through botocore. Its options are those of s3fs."""

import base64
import contextlib
import errno
import hashlib
import os
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import bucket, errors, http
from shardflow._storage.remote.backend import ObjectInfo, bucket_and_key
from shardflow._storage.remote.pages import Page
from shardflow._storage.urls import bucket_of
from shardflow.errors import InputError, StoreError

try:
    import botocore.session
    from botocore import UNSIGNED, exceptions
    from botocore.config import Config
except ImportError:
    raise errors.missing_extra_error("s3://", "s3") from None

_OPERATIONS = (
    *("GetObject", "HeadObject", "ListObjectsV2", "PutObject", "DeleteObject"),
    *("CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"),
)
_LOGIN_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
}
_PLAIN_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^,]*/\d{8}/([^/]+)/s3/aws4_request,")
_SIGNATURE_HEADERS = ("authorization", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token")
# The name of an S3 Express bucket ends in this.
_EXPRESS = "--x-s3"

_dry_run = threading.local()


class _NotSent(Exception):
    """Its argument is the request that botocore was about to send."""


class S3Backend(bucket.BucketBackend):
    name = "S3"
    known_options = (
        *("anon", "client_kwargs", "config_kwargs", "endpoint_url", "key", "profile"),
        *("region_name", "requester_pays", "s3_additional_kwargs", "secret", "token", "use_ssl"),
    )

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        self._options = options
        self.renew_login()
        self._extra = {"RequestPayer": "requester"} if options.get("requester_pays") else {}
        self._extra |= options.get("s3_additional_kwargs", {})
        for name in self._extra:
            if not any(name in self._parameters(operation) for operation in _OPERATIONS):
                raise InputError(
                    f"s3://: s3_additional_kwargs has {name!r}, which no request takes"
                )

    def renew_login(self) -> None:
        """Make a new client, because botocore reads a file of credentials only once."""
        options = self._options
        config = {
            "connect_timeout": http.CONNECT_TIMEOUT_SECONDS,
            "read_timeout": http.READ_TIMEOUT_SECONDS,
            "max_pool_connections": bucket.MAX_CONNECTIONS,
            "retries": {"total_max_attempts": 1},
            # Many compatible stores refuse botocore's default checksums, so uploads have an MD5.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            **({"signature_version": UNSIGNED} if options.get("anon") else {}),
        }
        names = _LOGIN_NAMES | {name: name for name in ("endpoint_url", "region_name", "use_ssl")}
        arguments = {theirs: options[ours] for ours, theirs in names.items() if ours in options}
        arguments |= options.get("client_kwargs", {})
        try:
            session = botocore.session.Session(
                profile=options.get("profile") and str(options["profile"])
            )
            client = session.create_client(
                "s3", config=Config(**config | options.get("config_kwargs", {})), **arguments
            )
        except (exceptions.BotoCoreError, TypeError, ValueError) as error:
            raise InputError(f"s3://: {error}") from None
        if arguments.get(_LOGIN_NAMES["key"]) is not None:
            session.set_credentials(*map(arguments.get, _LOGIN_NAMES.values()))
        client.meta.events.register("before-send.s3.GetObject", _stop_dry_run)
        client.meta.events.register("before-parse.s3.ListObjectsV2", _parse_contents)
        self._verify = arguments.get("verify", session.get_config_variable("ca_bundle"))
        self._session, self._client = session, client

    def http_settings(self) -> http.HttpSettings:
        config, verify = self._client.meta.config, self._verify
        own = config.client_cert
        return http.HttpSettings(
            http.authorities(None if isinstance(verify, bool) else verify and os.fspath(verify)),
            config.connect_timeout or http.CONNECT_TIMEOUT_SECONDS,
            config.read_timeout or http.READ_TIMEOUT_SECONDS,
            verifies=verify is not False,
            identity=(own, own) if isinstance(own, str) else own and (own[0], own[1]),
        )

    def proxy(self, scheme: str, host: str) -> str | None:
        if (proxies := self._client.meta.config.proxies) is None:
            return super().proxy(scheme, host)
        return http.with_scheme(proxies[scheme]) if proxies.get(scheme) else None

    def route(self, url: str) -> http.Route:
        """Copy the request that botocore would send, as it knows the regions and the endpoints."""
        _dry_run.is_on = True
        try:
            self._call(url, "get_object")
        except _NotSent as stopped:
            (request,) = stopped.args
        finally:
            _dry_run.is_on = False
        headers = {
            k.lower(): v.decode() if isinstance(v, bytes) else v for k, v in request.headers.items()
        }
        signature, key = headers.get("authorization"), quote(bucket_and_key(url)[1])
        plain = _PLAIN_SIGNATURE.match(signature or "")
        if not request.url.endswith(f"/{key}") or (signature and not plain):
            # Such as S3 Express, which has sessions of its own. botocore then signs each request.
            return http.Route(url, request.url, "etag", headers)
        headers = {
            k: v
            for k, v in headers.items()
            if k.startswith("x-amz-") and k not in _SIGNATURE_HEADERS
        }
        signer = None
        if plain:
            login = self._session.get_credentials().get_frozen_credentials()
            signer = (login.access_key, login.secret_key, plain[1])
            headers |= {"x-amz-security-token": login.token} if login.token else {}
        return http.Route(
            f"{bucket_of(url)}/", request.url.removesuffix(key), "etag", headers, signer=signer
        )

    def refusal(self, url: str, status: int, headers: Mapping[str, str], body: bytes) -> Exception:
        if status in (301, 302, 307) or (status == 400 and re.search(b"(?i)region", body)):
            # The bucket may be in another region, which botocore finds and remembers.
            with contextlib.suppress(Exception):
                self.head(url)
            return errors.TransientError(f"HTTP {status}")
        return super().refusal(url, status, headers, body)

    def head(self, url: str) -> ObjectInfo:
        found = self._call(url, "head_object")
        return ObjectInfo(url, found["ContentLength"], found.get("ETag"))

    def page(self, folder: str, prefix: str, deep: bool, token: str | None, start: str) -> Page:
        if bucket_and_key(folder)[0].endswith(_EXPRESS):
            # Its keys have no order to start in, and its prefixes must be whole folders.
            if start:
                return Page([], None)
            prefix = prefix[: prefix.rfind("/") + 1]
        asked = {"Prefix": prefix, "Delimiter": None if deep else "/", "StartAfter": start or None}
        found = self._call(folder, "list_objects_v2", ContinuationToken=token, **asked)
        token = None if found.get("IsTruncated") is False else found.get("NextContinuationToken")
        if not token and found.get("IsTruncated") is not False:
            raise StoreError(f"{folder}: the listing breaks off; is this an S3 endpoint?")
        top, items = bucket_of(folder), found.get("Contents", ())
        return Page(
            [ObjectInfo(f"{top}/{i['Key']}", i["Size"], i.get("ETag")) for i in items], token
        )

    def reported_sha256(self, entry: ObjectInfo) -> str | None:
        found = self._retried(
            entry.url, "head_object", ChecksumMode="ENABLED", IfMatch=entry.version
        )
        checksum = found.get("ChecksumSHA256", "")
        # The checksum of a multipart upload is a hash of the parts' hashes, not of the content.
        is_whole = found.get("ChecksumType") != "COMPOSITE" and "-" not in found.get("ETag", "")
        return base64.b64decode(checksum).hex() if is_whole and len(checksum) == 44 else None

    def put_whole(self, url: str, data: bytes, if_absent: bool) -> str | None:
        try:
            found = self._call(
                url, "put_object", IfNoneMatch="*" if if_absent else None, **self._body(url, data)
            )
        except OSError as error:
            if if_absent and error.errno == errno.EPROTO:
                lack = (
                    "the store lacks conditional writes (If-None-Match), which a checkpoint needs"
                )
                raise StoreError(f"{url}: {lack}; {error.strerror}") from None
            raise
        version: str | None = found.get("ETag")
        return version

    def put_in_parts(self, url: str, path: str) -> str | None:
        upload = self._retried(
            url, "create_multipart_upload", ChecksumAlgorithm=self._algorithm(url)
        )["UploadId"]

        def send(number: int, data: bytes) -> dict[str, Any]:
            sent = self._call(
                url, "upload_part", UploadId=upload, PartNumber=number, **self._body(url, data)
            )
            names = ("ETag", f"Checksum{str(self._algorithm(url)).upper()}")
            return {"PartNumber": number} | {name: sent[name] for name in names if name in sent}

        try:
            parts = {"Parts": [*self.send_parts(url, path, send).values()]}
            found = self._retried(
                url, "complete_multipart_upload", UploadId=upload, MultipartUpload=parts
            )
        except BaseException:
            with contextlib.suppress(Exception):
                self._call(url, "abort_multipart_upload", UploadId=upload)
            raise
        version: str | None = found.get("ETag")
        return version

    def remove(self, url: str) -> None:
        self._call(url, "delete_object")

    def _algorithm(self, url: str) -> str | None:
        """Return the checksum that botocore is to compute, or None for an MD5."""
        is_express = bucket_and_key(url)[0].endswith(_EXPRESS)
        return self._extra.get("ChecksumAlgorithm", "CRC32" if is_express else None)

    def _body(self, url: str, data: bytes) -> dict[str, Any]:
        if algorithm := self._algorithm(url):
            return {"Body": data, "ChecksumAlgorithm": algorithm}
        md5 = hashlib.md5(data, usedforsecurity=False).digest()
        return {"Body": data, "ContentMD5": base64.b64encode(md5).decode()}

    def _parameters(self, operation: str) -> Any:
        return self._client.meta.service_model.operation_model(operation).input_shape.members

    def _retried(self, url: str, method: str, **arguments: Any) -> Any:
        return self.retrying(url, lambda: self._call(url, method, **arguments))

    def _call(self, url: str, method: str, **arguments: Any) -> Any:
        (name, key), client = bucket_and_key(url), self._client
        known = self._parameters(client.meta.method_to_api_mapping[method])
        if "Key" in known and not key:
            raise errors.not_found_error(url)
        given = {"Bucket": name, "Key": key, **self._extra, **arguments}
        try:
            return getattr(client, method)(
                **{k: v for k, v in given.items() if v is not None and k in known}
            )
        except exceptions.ClientError as error:
            code, about = (
                error.response.get("Error", {}).get("Code"),
                error.response.get("ResponseMetadata", {}),
            )
            status = about.get("HTTPStatusCode", 0)
            found = errors.error_for_status(url, status, code or "", about.get("HTTPHeaders", {}))
            # The reply to a HEAD has no code, so an expired token is a bare 400.
            raise errors.StaleLoginError(found) if code == "400" else found from None
        except exceptions.NoCredentialsError:
            remedy = "for a public bucket, set the storage option anon=true"
            raise StoreError(f"{url}: no credentials were found; {remedy}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise errors.connection_error(
                url, urlsplit(client.meta.endpoint_url).netloc, error
            ) from None
        except (exceptions.IncompleteReadError, botocore.parsers.ResponseParserError):
            raise errors.TransientError("the reply was cut short, or is not S3's") from None
        except exceptions.BotoCoreError as error:
            raise StoreError(f"{url}: {' '.join(str(error).split())}") from None


def _stop_dry_run(request: Any, **_: Any) -> None:
    if getattr(_dry_run, "is_on", False):
        raise _NotSent(request)


def _parse_contents(response_dict: Any, customized_response_dict: Any, **_: Any) -> None:
    """Take the objects out of a page, as botocore's parser needs longer than their downloads."""
    with contextlib.suppress(ElementTree.ParseError, ValueError):
        page = ElementTree.fromstring(response_dict["body"])
        space = page.tag[: page.tag.find("}") + 1]
        items, key, size, tag = (space + name for name in ("Contents", "Key", "Size", "ETag"))
        customized_response_dict["Contents"] = [
            {"Key": i.findtext(key, ""), "Size": int(i.findtext(size, "")), "ETag": i.findtext(tag)}
            for i in page.iterfind(items)
        ]
        page[:] = [child for child in page if child.tag != items]
        response_dict["body"] = ElementTree.tostring(page)
