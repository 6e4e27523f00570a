"""The backend for S3 and compatible stores, through botocore. Its options are those of s3fs."""

import base64
import contextlib
import errno
import functools
import os
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import urlsplit

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import backend
from shardflow._storage.remote.backend import (
    Backend,
    ObjectInfo,
    ResponseBody,
    TransientError,
    bucket_and_key,
)
from shardflow._storage.urls import bucket_of
from shardflow.errors import InputError, StoreError

try:
    import botocore.session
    import urllib3
    from botocore import UNSIGNED, exceptions
    from botocore.config import Config

    from shardflow._storage.remote.s3_direct import DirectGetter
except ImportError:
    raise backend.missing_extra_error("s3://", "s3") from None

# Only an object that is sent in one piece can have a SHA-256 of the whole.
_MAX_SINGLE_PUT_BYTES = 1 << 30
_PART_BYTES = 64 << 20
_MAX_PARTS = 10_000
_RETRYABLE_CODES = ("RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict")
_BAD_LOGIN_CODES = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")


class S3Backend(Backend):
    name = "S3"
    can_write = True
    known_options = (
        *("anon", "client_kwargs", "config_kwargs", "endpoint_url", "key", "profile"),
        *("region_name", "requester_pays", "s3_additional_kwargs", "secret", "token", "use_ssl"),
    )

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        config = {
            "connect_timeout": backend.CONNECT_TIMEOUT_SECONDS,
            "read_timeout": backend.READ_TIMEOUT_SECONDS,
            "max_pool_connections": backend.MAX_CONNECTIONS,
            "retries": {"total_max_attempts": 1},
            # Many compatible stores refuse botocore's default checksums, and we hash anyway.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            **({"signature_version": UNSIGNED} if options.get("anon") else {}),
        }
        names = {"key": "aws_access_key_id", "secret": "aws_secret_access_key"}
        names |= {"token": "aws_session_token"}
        names |= {name: name for name in ("endpoint_url", "region_name", "use_ssl")}
        client = {theirs: options[ours] for ours, theirs in names.items() if ours in options}
        try:
            self._client = botocore.session.Session(profile=options.get("profile")).create_client(
                "s3",
                config=Config(**config | options.get("config_kwargs", {})),
                **client | options.get("client_kwargs", {}),
            )
        except (exceptions.BotoCoreError, TypeError, ValueError) as error:
            raise InputError(f"s3://: {error}") from None
        self._extra_arguments = (
            {"RequestPayer": "requester"} if options.get("requester_pays") else {}
        )
        self._extra_arguments |= options.get("s3_additional_kwargs", {})
        self._direct = DirectGetter(self._client)

    def stat(self, url: str) -> ObjectInfo:
        found = self._call(url, "head_object")
        return ObjectInfo(url, found["ContentLength"], found.get("ETag"))

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
        span = backend.range_header(start, stop)
        if not self._extra_arguments and (body := self._direct.get(url, span, version)):
            return body
        found = self._call(url, "get_object", Range=span, IfMatch=version)
        self._direct.learn(*bucket_and_key(url))
        first, size = backend.parse_content_range(
            found.get("ContentRange"), found.get("ContentLength")
        )

        def read(limit: int) -> bytes:
            try:
                data: bytes = found["Body"].read(limit)
            except (exceptions.BotoCoreError, urllib3.exceptions.HTTPError, OSError):
                raise TransientError("the reply was cut short") from None
            return data

        return ResponseBody(
            ObjectInfo(url, size, found.get("ETag")), first, read, found["Body"].close
        )

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        key = os.path.join(bucket_and_key(folder)[1], "")
        bucket_url, token = bucket_of(folder), None
        asked = {"Prefix": key + prefix, "Delimiter": None if deep else "/"}
        while True:
            page = self._retried(folder, "list_objects_v2", ContinuationToken=token, **asked)
            self._direct.learn(bucket_and_key(folder)[0], "")
            for item in page.get("Contents", ()):
                yield ObjectInfo(f"{bucket_url}/{item['Key']}", item["Size"], item.get("ETag"))
            if page.get("IsTruncated") is False:
                return
            token, before = page.get("NextContinuationToken"), token
            if token in (None, before):
                raise StoreError(f"{folder}: the listing breaks off; is this an S3 endpoint?")

    def reported_sha256(self, entry: ObjectInfo) -> str | None:
        found = self._retried(
            entry.url, "head_object", ChecksumMode="ENABLED", IfMatch=entry.version
        )
        checksum = found.get("ChecksumSHA256", "")
        # The checksum of a multipart upload is a hash of the parts' hashes, not of the content.
        is_whole = found.get("ChecksumType") != "COMPOSITE" and "-" not in found.get("ETag", "")
        return base64.b64decode(checksum).hex() if is_whole and len(checksum) == 44 else None

    def put(self, url: str, file: IO[bytes], size: int, *, if_absent: bool) -> ObjectInfo:
        def attempt() -> Any:
            file.seek(0)
            condition = "*" if if_absent else None
            return self._call(url, "put_object", Body=file, IfNoneMatch=condition)

        try:
            is_small = size <= _MAX_SINGLE_PUT_BYTES
            found = self.retrying(url, attempt) if is_small else self._put_parts(url, file, size)
        except OSError as error:
            raise backend.exists_error(url) if error.errno == errno.ESTALE else error from None
        return ObjectInfo(url, size, found.get("ETag"))

    def remove(self, url: str) -> None:
        self._call(url, "delete_object")

    def _put_parts(self, url: str, file: IO[bytes], size: int) -> Any:
        upload = self._retried(url, "create_multipart_upload")["UploadId"]
        parts: Any = []
        send = functools.partial(self._retried, url, UploadId=upload)
        try:
            file.seek(0)
            while data := file.read(max(_PART_BYTES, size // _MAX_PARTS + 1)):
                number = {"PartNumber": len(parts) + 1}
                parts.append(number | {"ETag": send("upload_part", Body=data, **number)["ETag"]})
            return send("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except BaseException:
            with contextlib.suppress(Exception):
                self._call(url, "abort_multipart_upload", UploadId=upload)
            raise

    def _retried(self, url: str, method: str, **arguments: Any) -> Any:
        return self.retrying(url, lambda: self._call(url, method, **arguments))

    def _call(self, url: str, method: str, **arguments: Any) -> Any:
        (bucket, key), meta = bucket_and_key(url), self._client.meta
        known = meta.service_model.operation_model(meta.method_to_api_mapping[method]).input_shape
        if "Key" in known.members and not key:
            raise backend.not_found_error(url)
        given = {"Bucket": bucket, "Key": key, **self._extra_arguments, **arguments}
        try:
            return getattr(self._client, method)(
                **{k: v for k, v in given.items() if v is not None and k in known.members}
            )
        except exceptions.ClientError as error:
            raise _translate_error(url, error.response) from None
        except exceptions.NoCredentialsError:
            remedy = "for a public bucket, set the storage option anon=true"
            raise StoreError(f"{url}: no credentials were found; {remedy}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StoreError(f"{url}: the server's certificate is not trusted") from None
            host = urlsplit(meta.endpoint_url).netloc.rpartition("@")[2]
            raise TransientError(f"{host} does not answer", is_unanswered=True) from None
        except (exceptions.IncompleteReadError, botocore.parsers.ResponseParserError):
            raise TransientError("the reply was cut short, or is not S3's") from None
        except exceptions.BotoCoreError as error:
            raise StoreError(f"{url}: {' '.join(str(error).split())}") from None


def _translate_error(url: str, reply: dict[str, Any]) -> Exception:
    code, metadata = reply.get("Error", {}).get("Code", ""), reply.get("ResponseMetadata", {})
    if code in _BAD_LOGIN_CODES:
        return StoreError(f"{url}: access is denied ({code}); check the credentials")
    retry_after = metadata.get("HTTPHeaders", {}).get("retry-after")
    error = backend.error_for_status(url, metadata.get("HTTPStatusCode", 0), code, retry_after)
    if code in _RETRYABLE_CODES and not isinstance(error, TransientError):
        return TransientError(code)
    return error
