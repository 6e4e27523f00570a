"""The Hugging Face Hub. A URL is pinned to a commit, whose files never change."""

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
    Body,
    ObjectInfo,
    needs_extra,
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


class _Place(NamedTuple):
    # With its slash. Models have none.
    kind: str
    repository: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> "_Place":
        parts = _URL.fullmatch(url)
        if parts is None or parts["repository"].startswith(("datasets/", "spaces/")):
            raise InputError(f"{url}: write hf://datasets/OWNER/NAME[@REVISION][/PATH]")
        kind, revision = parts["kind"], unquote(parts["revision"] or "main")
        return cls(f"{kind}/" if kind else "", parts["repository"], revision, parts["path"] or "")

    def url(self, path: str) -> str:
        return f"hf://{self.kind}{self.repository}@{self.revision}{path and '/'}{path}"


class Hub(Backend):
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
        place = _Place.of(url)
        if _is_commit(place.revision):
            return url
        try:
            found, _ = self.retrying(url, lambda: self._ask(url, self._api(place, "revision")))
        except FileNotFoundError:
            raise StoreError(f"{url}: the Hub has no such repository or revision") from None
        if not (isinstance(found, dict) and _is_commit(str(found.get("sha")))):
            raise StoreError(f"{url}: the Hub's reply names no commit")
        return place._replace(revision=found["sha"]).url(place.path)

    def lasting(self, url: str) -> str:
        place = _Place.of(url)
        return place._replace(revision="").url(place.path)

    def stat(self, url: str) -> ObjectInfo:
        place = _Place.of(self.pinned(url))
        form = {**self._headers, "Content-Type": "application/x-www-form-urlencoded"}
        address, asked = self._api(place, "paths-info"), urlencode({"paths": place.path})
        found = self._transport.json(url, "POST", address, form, asked)[0] if place.path else []
        for item in found:
            if item["type"] == "file" and item["path"] == place.path:
                return _entry(place, item)
        raise not_found_error(url)

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> Body:
        place = _Place.of(self.pinned(url))
        address = f"{self._endpoint}/{place.kind}{place.repository}/resolve/{place.revision}"
        headers = {**self._headers, "Accept-Encoding": "identity"}
        body = self._transport.get(
            url, f"{address}/{quote(place.path)}", headers, (start, stop), lambda _: None
        )
        found = body.entry._replace(url=place.url(place.path), version=version or place.revision)
        return body._replace(entry=found)

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        place = _Place.of(self.pinned(folder))
        below = quote(f"/{place.path}".rstrip("/"))
        first = f"{self._api(place, 'tree')}{below}?recursive={str(deep).lower()}"
        address: str | None = first
        while address:
            try:
                items, link = self.retrying(folder, functools.partial(self._ask, folder, address))
            except FileNotFoundError:
                if address == first:
                    return
                raise OSError(errno.EIO, "a page of the listing is missing", folder) from None
            yield from (_entry(place, item) for item in items if item["type"] == "file")
            following = re.search(r'<([^>]*)>\s*;\s*rel="?next', link)
            # A mirror passes on the Hub's own address, to which its token must not go.
            address = following and f"{first.partition('?')[0]}?{following[1].partition('?')[2]}"

    def _api(self, place: _Place, question: str) -> str:
        repository = f"{place.kind or 'models/'}{place.repository}"
        return f"{self._endpoint}/api/{repository}/{question}/{quote(place.revision, safe='')}"

    def _ask(self, url: str, address: str) -> tuple[Any, str]:
        found, reply = self._transport.json(url, "GET", address, self._headers)
        return found, reply.headers.get("Link", "")


def _token(given: object) -> str | None:
    """As huggingface_hub chooses it."""
    try:
        from huggingface_hub import get_token
    except ImportError:
        raise needs_extra("hf://", "hf") from None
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


def _entry(place: _Place, item: dict[str, Any]) -> ObjectInfo:
    # `oid` is Git's SHA-1. A gated repository shows stars in place of its digests.
    digest = (item.get("lfs") or {}).get("oid", "")
    sha256 = digest if re.fullmatch("[0-9a-f]{64}", digest) else None
    version = item["oid"] if _is_commit(item["oid"]) else place.revision
    return ObjectInfo(place.url(item["path"]), item["size"], version, sha256)
