"""The backend for the Hugging Face Hub. A URL is pinned to a commit, whose files never change."""

import contextlib
import errno
import functools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from shardflow._storage.options import StorageOptions
from shardflow._storage.remote import errors, http
from shardflow._storage.remote.backend import ObjectInfo
from shardflow.errors import InputError, StoreError

try:
    import huggingface_hub as hub
    from huggingface_hub.errors import LocalTokenNotFoundError, OfflineModeIsEnabled
    from huggingface_hub.hf_api import RepoFile
    from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status
except ImportError:
    raise errors.missing_extra_error("hf://", "hf") from None

_URL = re.compile(
    r"hf://(?:(?P<kind>dataset|space)s/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.DOTALL,
)
_is_commit = re.compile("[0-9a-f]{40}").fullmatch
_is_sha256 = re.compile("[0-9a-f]{64}").fullmatch
_MAX_REMEMBERED_FILES = 1 << 16
_MAX_REMEMBERED_LISTINGS = 16


class _HubPath(NamedTuple):
    """The parts of an `hf://` URL."""

    kind: str
    repository: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> "_HubPath":
        parts = _URL.fullmatch(url)
        if parts is None or parts["repository"].startswith(("datasets/", "spaces/")):
            raise InputError(f"{url}: write hf://datasets/OWNER/NAME[@REVISION][/PATH]")
        revision = unquote(parts["revision"] or "main")
        return cls(parts["kind"] or "model", parts["repository"], revision, parts["path"] or "")

    def url(self, path: str) -> str:
        return f"hf://{self.name}@{self.revision}{path and '/'}{path}"

    @property
    def name(self) -> str:
        return self.repository if self.kind == "model" else f"{self.kind}s/{self.repository}"


class HubBackend(http.HttpBackend):
    name = "the Hugging Face Hub"
    known_options = ("endpoint", "token")

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        endpoint = options.get("endpoint") or os.environ.get("HF_ENDPOINT")
        self._endpoint = (endpoint or hub.constants.ENDPOINT).rstrip("/")
        self._token = token = options.get("token")
        # A manifest on the Hub is read before its root can show that there is a second store.
        if not isinstance(token, str | bool | None) or str(token).startswith("ya29."):
            raise InputError(
                "hf://: this token is not the Hub's; put it under a scheme, as in gs.token"
            )
        # The library reads this variable only when it is imported, which a worker may have done.
        setting = os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper()
        if token is None and setting in hub.constants.ENV_VARS_TRUE_VALUES:
            self._token = False
        # Each question counts against a quota, and a commit's answers never change.
        self._listings: dict[str, dict[str, ObjectInfo]] = {}
        self._files: dict[str, ObjectInfo] = {}

    def pinned(self, url: str) -> str:
        location = _HubPath.of(url)
        if _is_commit(location.revision):
            return url

        def ask() -> Any:
            with self._translating_errors(url):
                return hub.HfApi(self._endpoint, self._token).repo_info(
                    location.repository,
                    revision=location.revision,
                    repo_type=location.kind,
                    expand=["sha"],
                    timeout=http.READ_TIMEOUT_SECONDS,
                )

        try:
            commit = self.retrying(url, ask).sha
        except FileNotFoundError:
            raise _no_repository_error(url) from None
        if not _is_commit(str(commit)):
            raise StoreError(f"{url}: the Hub's reply names no commit")
        return location._replace(revision=commit).url(location.path)

    def lasting(self, url: str) -> str:
        location = _HubPath.of(url)
        return location._replace(revision="").url(location.path)

    def route(self, url: str) -> http.Route:
        location = _HubPath.of(url)
        assert _is_commit(location.revision), "a branch could move between two ranges"
        with self._translating_errors(url):
            headers = build_hf_headers(token=self._token)
        address = self._file_address(location._replace(path=""))
        return http.Route(
            f"{location.url('')}/", address, "hub", headers, version=location.revision
        )

    def entry_to_read(self, url: str) -> ObjectInfo:
        return self.retrying(url, lambda: self.stat(url))

    def stat(self, url: str) -> ObjectInfo:
        location = _HubPath.of(url)
        if not location.path:
            raise errors.not_found_error(url)
        for folder, files in self._listings.copy().items():
            if url.startswith(folder):
                if url not in files:
                    raise errors.not_found_error(url)
                return files[url]
        if known := self._files.get(url):
            return known
        # This request is no API call, and so has the far larger quota of downloads.
        with self._translating_errors(url):
            found = hub.get_hf_file_metadata(
                self._file_address(location),
                token=self._token,
                timeout=http.READ_TIMEOUT_SECONDS,
                endpoint=self._endpoint,
            )
        if not _is_commit(location.revision):
            location = location._replace(revision=found.commit_hash or "")
        if not _is_commit(location.revision):
            raise StoreError(f"{url}: the Hub's reply names no commit")
        if len(self._files) >= _MAX_REMEMBERED_FILES:
            self._files.clear()
        entry = _entry(location, location.path, found.size, found.etag or "")
        return self._files.setdefault(entry.url, entry)

    def list(self, folder: str, prefix: str, *, deep: bool) -> Iterator[ObjectInfo]:
        location = _HubPath.of(self.pinned(folder))
        top = os.path.join(location.url(location.path), "")
        listings = self._listings.copy().items()
        files = next((files for listed, files in listings if top.startswith(listed)), None)
        if files is None:
            files = {entry.url: entry for entry in self._tree(folder, location, deep)}
            if deep:
                self._listings = dict([*listings][-_MAX_REMEMBERED_LISTINGS:]) | {top: files}
        return (entry for url, entry in files.items() if url.startswith(top))

    def _tree(self, folder: str, location: _HubPath, deep: bool) -> Iterator[ObjectInfo]:
        """The library's `list_repo_tree` has no timeout, and would follow a mirror's link to the
        next page, which names the Hub itself, with the mirror's token."""
        repository = f"{self._endpoint}/api/{location.kind}s/{location.repository}"
        address = f"{repository}/tree/{location.revision}{quote(f'/{location.path}'.rstrip('/'))}"
        query = first = f"recursive={str(deep).lower()}"
        while query:
            try:
                files, query = self.retrying(
                    folder, functools.partial(self._page, folder, f"{address}?{query}")
                )
            except FileNotFoundError:
                if query == first:
                    return
                raise OSError(errno.EIO, "a page of the listing is missing", folder) from None
            for file in files:
                yield _entry(
                    location, file.path, file.size, file.lfs.sha256 if file.lfs else file.blob_id
                )

    def _page(self, folder: str, address: str) -> tuple[Any, str]:
        with self._translating_errors(folder):
            headers = build_hf_headers(token=self._token)
            reply = get_session().get(address, headers=headers, timeout=http.READ_TIMEOUT_SECONDS)
            hf_raise_for_status(reply)
            files = [RepoFile(**item) for item in reply.json() if item["type"] == "file"]
        return files, reply.links.get("next", {}).get("url", "").partition("?")[2]

    def _file_address(self, location: _HubPath) -> str:
        revision = quote(location.revision, safe="")
        return f"{self._endpoint}/{location.name}/resolve/{revision}/{quote(location.path)}"

    @contextlib.contextmanager
    def _translating_errors(self, url: str) -> Iterator[None]:
        """The library's releases use different HTTP clients, so their errors have no one class."""
        try:
            yield
        except LocalTokenNotFoundError:
            raise StoreError(
                "hf://: token=true, but there is no token; log in, or set HF_TOKEN"
            ) from None
        except OfflineModeIsEnabled:
            raise StoreError(f"{url}: the Hub is not asked while HF_HUB_OFFLINE is set") from None
        except hub.errors.HFValidationError:
            raise _no_repository_error(url) from None
        except Exception as error:
            if (reply := getattr(error, "response", None)) is not None:
                if (
                    reply.headers.get("X-Error-Code") in ("RepoNotFound", "RevisionNotFound")
                    and reply.status_code == 404
                ):
                    raise _no_repository_error(url) from None
                raise errors.error_for_status(url, reply.status_code, "", reply.headers) from None
            if isinstance(error, ValueError | LookupError | TypeError):
                raise errors.TransientError("the reply is not the Hub's") from None
            raise errors.connection_error(url, urlsplit(self._endpoint).netloc, error) from None


def _no_repository_error(url: str) -> StoreError:
    return StoreError(f"{url}: the Hub has no such repository or revision")


def _entry(location: _HubPath, path: str, size: int | None, digest: str) -> ObjectInfo:
    """`digest` is a large file's SHA-256, or Git's id. A gated repository shows stars instead."""
    version = digest if _is_commit(digest) or _is_sha256(digest) else location.revision
    return ObjectInfo(location.url(path), size, version, digest if _is_sha256(digest) else None)
