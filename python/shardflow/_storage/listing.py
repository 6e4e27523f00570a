"""Lists and looks up objects in stores, and caches the answers for the length of one command."""

import bisect
import contextlib
import errno
from collections.abc import Iterable, Sequence

from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.errors import not_found_error
from shardflow._storage.urls import bucket_of, is_web, redact_url
from shardflow.errors import InputError, StoreError


class ObjectListing:
    """What has been learned about objects so far, so that nothing is requested twice."""

    def __init__(self) -> None:
        # The keys are redacted URLs. An entry's own URL may have a signature.
        self.entries: dict[str, ObjectInfo] = {}
        self._errors: dict[str, OSError] = {}
        # For each URL prefix that has been listed, the sorted URLs of its files.
        self._listed: dict[str, list[str]] = {}
        # Each host that was named with a login, by its name without one.
        self._logins: dict[str, str] = {}

    def with_login(self, url: str) -> str:
        """Give a redacted URL the login that its host was first named with, as in sftp://me:pw@."""
        if not (self._logins or "@" in url) or is_web(url) or url.startswith("zip://"):
            return url
        host = bucket_of(url)
        if "@" in host and host != redact_url(host):
            self._logins.setdefault(redact_url(host), host)
        return self._logins.get(host, host) + url[len(host) :]

    def under(self, folder: str, prefix: str = "") -> list[str]:
        """Return the relative paths of the files below a folder that start with `prefix`."""
        folder_url = redact_url(folder).rstrip("/") + "/"
        start = folder_url + prefix
        urls = next(
            (names for listed, names in self._listed.items() if start.startswith(listed)), None
        )
        if urls is None:
            listing = remote_store(folder).backend.list(self.with_login(folder), prefix, deep=True)
            found = {
                url: each for each in listing if (url := redact_url(each.url)).startswith(start)
            }
            # Folder markers are cached too, because a manifest may list one.
            self.entries |= found
            urls = self._listed[start] = _without_folder_markers(found)
        first = bisect.bisect_left(urls, start)
        end = bisect.bisect_left(urls, True, first, key=lambda url: not url.startswith(start))
        return [url[len(folder_url) :] for url in urls[first:end]]

    def known(self, url: str) -> ObjectInfo | OSError | None:
        """Return the cached answer, or None if no look-up or listing has covered this URL."""
        key = redact_url(url)
        if key in self.entries or key in self._errors:
            return self.entries.get(key) or self._errors[key]
        return not_found_error(url) if key.startswith(tuple(self._listed)) else None

    def look_up(self, urls: Sequence[str]) -> list[ObjectInfo | OSError]:
        """Return each object's entry, or its error. The URLs must all be in one store."""
        found = {url: entry for url in urls if (entry := self.known(url))}
        unknown = [url for url in urls if url not in found]
        if unknown:
            store = remote_store(unknown[0])

            def fetch(url: str) -> ObjectInfo | OSError:
                try:
                    return store.entry(self.with_login(url))
                except OSError as error:
                    if isinstance(error, StoreError):
                        raise
                    return error

            found |= zip(unknown, store.each(fetch, unknown), strict=True)
            for url in unknown:
                if isinstance(entry := found[url], OSError):
                    self._errors[redact_url(url)] = entry
                elif self.entries.setdefault(redact_url(url), entry).url != entry.url:
                    raise InputError(f"{redact_url(url)}: two inputs differ only in their queries")
        return [found[url] for url in urls]


def require_some_access(url: str, errnos: Iterable[int | None]) -> None:
    """Given each object's error number, raise one error for the bucket if all were denied."""
    if set(errnos) == {errno.EACCES}:
        raise StoreError(f"{bucket_of(redact_url(url))}: access is denied; check the credentials")


def require_bucket(folder: str) -> None:
    """Raise if the bucket is missing. Only a listing is sure to tell that from a missing object."""
    backend = remote_store(folder).backend
    if backend.can_list:
        with contextlib.suppress(PermissionError):
            next(backend.list(folder, "", deep=False), None)


def _without_folder_markers(entries: dict[str, ObjectInfo]) -> list[str]:
    """Return the sorted URLs, less the empty objects that stand for folders.

    Web consoles, Hadoop and copying tools make such markers.
    """
    urls = sorted(entries)

    def is_marker(url: str) -> bool:
        after = bisect.bisect_left(urls, f"{url}/")
        has_children = after < len(urls) and urls[after].startswith(f"{url}/")
        return has_children or url.endswith(("/", "_$folder$"))

    return [url for url in urls if entries[url].size or not is_marker(url)]
