"""The backend for the Hugging Face Hub. A URL is pinned to a commit, whose files never change."""

import errno
import functools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote.backend import (
    Backend,
    ObjectInfo,
    ResponseBody,
    missing_extra_error,
    not_found_error,
)
from shardflow._storage.remote.transport import Transport
from shardflow.errors import InputError, StoreError

_URL = re.compile(
    r"hf://(?:(?P<kind>datasets|spaces)/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.DOTALL,
)
_is_commit = re.compile("[0-9a-f]{40}").fullmatch


class _HubPath(NamedTuple):
    """The parts of an `hf://` URL."""

    # "datasets/" or "spaces/", or "" for a model.
    kind: str
    repository: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> "_HubPath":
        parts = _URL.fullmatch(url)
        if parts is None or parts["repository"].startswith(("datasets/", "spaces/")):
            raise InputError(f"{url}: write hf://datasets/OWNER/NAME[@REVISION][/PATH]")
        kind, revision = parts["kind"], unquote(parts["revision"] or "main")
        return cls(f"{kind}/" if kind else "", parts["repository"], revision, parts["path"] or "")

    def url(self, path: str) -> str:
        return f"hf://{self.kind}{self.repository}@{self.revision}{path and '/'}{path}"


class HubBackend(Backend):
    name = "the Hugging Face Hub"
    known_options = ("endpoint", "token")

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        endpoint = options.get("endpoint") or os.environ.get("HF_ENDPOINT")
        self._endpoint = (endpoint or "https://huggingface.co").rstrip("/")
        token = _token(options.get("token"))
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._transport = Transport()

    def pinned(self, url: str) -> str:
        location = _HubPath.of(url)
        if _is_commit(location.revision):
            return url
        try:
            found, _ = self.retrying(
                url, lambda: self._get_json(url, self._api(location, "revision"))
            )
        except FileNotFoundError:
            raise StoreError(f"{url}: the Hub has no such repository or revision") from None
        if not (isinstance(found, dict) and _is_commit(str(found.get("sha")))):
            raise StoreError(f"{url}: the Hub's reply names no commit")
        return location._replace(revision=found["sha"]).url(location.path)

    def lasting(self, url: str) -> str:
        location = _HubPath.of(url)
        return location._replace(revision="").url(location.path)

    def stat(self, url: str) -> ObjectInfo:
        location = _HubPath.of(self.pinned(url))
        form = {**self._headers, "Content-Type": "application/x-www-form-urlencoded"}
        address, asked = self._api(location, "paths-info"), urlencode({"paths": location.path})
        found = self._transport.json(url, "POST", address, form, asked)[0] if location.path else []
        for item in found:
            if item["type"] == "file" and item["path"] == location.path:
                return _entry(location, item)
        raise not_found_error(url)

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> ResponseBody:
        location = _HubPath.of(self.pinned(url))
        address = (
            f"{self._endpoint}/{location.kind}{location.repository}/resolve/{location.revision}"
        )
        headers = {**self._headers, "Accept-Encoding": "identity"}
        body = self._transport.get(
            url, f"{address}/{quote(location.path)}", headers, (start, stop), lambda _: None
        )
        found = body.entry._replace(
            url=location.url(location.path), version=version or location.revision
        )
        return body._replace(entry=found)

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        location = _HubPath.of(self.pinned(folder))
        below = quote(f"/{location.path}".rstrip("/"))
        first = f"{self._api(location, 'tree')}{below}?recursive={str(deep).lower()}"
        address: str | None = first
        while address:
            try:
                items, link = self.retrying(
                    folder, functools.partial(self._get_json, folder, address)
                )
            except FileNotFoundError:
                if address == first:
                    return
                raise OSError(errno.EIO, "a page of the listing is missing", folder) from None
            yield from (_entry(location, item) for item in items if item["type"] == "file")
            following = re.search(r'<([^>]*)>\s*;\s*rel="?next', link)
            # A mirror passes on the Hub's own address, to which its token must not go.
            address = following and f"{first.partition('?')[0]}?{following[1].partition('?')[2]}"

    def _api(self, location: _HubPath, route: str) -> str:
        repository = f"{location.kind or 'models/'}{location.repository}"
        return f"{self._endpoint}/api/{repository}/{route}/{quote(location.revision, safe='')}"

    def _get_json(self, url: str, address: str) -> tuple[Any, str]:
        found, reply = self._transport.json(url, "GET", address, self._headers)
        return found, reply.headers.get("Link", "")


def _token(given: object) -> str | None:
    """Choose the token to send, by the same rules as huggingface_hub."""
    try:
        from huggingface_hub import get_token
    except ImportError:
        raise missing_extra_error("hf://", "hf") from None
    if given is None:
        setting = os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")
        return None if setting.upper() in ("1", "ON", "YES", "TRUE") else get_token()
    if given is False:
        return None
    token = get_token() if given is True else given
    if token is None:
        raise StoreError("hf://: token=true, but there is no token; log in, or set HF_TOKEN")
    # A manifest on the Hub is read before its root can show that there is a second store.
    if not isinstance(token, str) or token.startswith("ya29."):
        raise InputError(
            "hf://: this token is not the Hub's; put it under a scheme, as in gs.token"
        )
    return token


def _entry(location: _HubPath, item: dict[str, Any]) -> ObjectInfo:
    # `oid` is Git's SHA-1. A gated repository shows stars instead of its digests.
    digest = (item.get("lfs") or {}).get("oid", "")
    sha256 = digest if re.fullmatch("[0-9a-f]{64}", digest) else None
    version = item["oid"] if _is_commit(item["oid"]) else location.revision
    return ObjectInfo(location.url(item["path"]), item["size"], version, sha256)
