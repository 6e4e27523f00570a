"""What one command has learned of a store, so that it lists nothing twice."""

import bisect
import contextlib
import errno
from collections.abc import Iterable, Sequence

from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo, not_found_error
from shardflow._storage.urls import bucket_of, redact_url
from shardflow.errors import InputError, StoreError


class ObjectListing:
    def __init__(self) -> None:
        # By public URL. An entry's own may be signed.
        self.entries: dict[str, ObjectInfo] = {}
        self._faults: dict[str, OSError] = {}
        self._listed: dict[str, list[str]] = {}

    def under(self, folder: str, prefix: str = "") -> list[str]:
        """Return the names below a folder that begin so."""
        lead = redact_url(folder).rstrip("/") + "/"
        start = lead + prefix
        whole = next(
            (names for done, names in self._listed.items() if start.startswith(done)), None
        )
        if whole is None:
            listing = remote_store(folder).backend.list(folder, prefix, deep=True)
            found = {
                url: each for each in listing if (url := redact_url(each.url)).startswith(start)
            }
            # Markers stay known, as a manifest may list one.
            self.entries |= found
            whole = self._listed[start] = _without_markers(found)
        return [url[len(lead) :] for url in whole if url.startswith(start)]

    def known(self, url: str) -> ObjectInfo | OSError | None:
        """None if it has been neither asked about nor covered by a listing."""
        key = redact_url(url)
        if key in self.entries or key in self._faults:
            return self.entries.get(key) or self._faults[key]
        return not_found_error(url) if key.startswith(tuple(self._listed)) else None

    def look_up(self, urls: Sequence[str]) -> list[ObjectInfo | OSError]:
        """All must be of one store."""
        found = {url: entry for url in urls if (entry := self.known(url))}
        unknown = [url for url in urls if url not in found]
        if unknown:
            store = remote_store(unknown[0])

            def ask(url: str) -> ObjectInfo | OSError:
                try:
                    return store.entry(url)
                except OSError as error:
                    if isinstance(error, StoreError):
                        raise
                    return error

            found |= zip(unknown, store.each(ask, unknown), strict=True)
            for url in unknown:
                if isinstance(entry := found[url], OSError):
                    self._faults[redact_url(url)] = entry
                elif self.entries.setdefault(redact_url(url), entry).url != entry.url:
                    raise InputError(f"{redact_url(url)}: two inputs differ only in their queries")
        return [found[url] for url in urls]


def require_some_access(url: str, numbers: Iterable[int | None]) -> None:
    """Given each object's error number, say once what would else be said of each."""
    if set(numbers) == {errno.EACCES}:
        raise StoreError(f"{bucket_of(redact_url(url))}: access is denied; check the credentials")


def require_bucket(folder: str) -> None:
    """Some replies do not tell a missing bucket from a missing object, but a listing does."""
    backend = remote_store(folder).backend
    if backend.can_list:
        with contextlib.suppress(PermissionError):
            next(backend.list(folder, "", deep=False), None)


def _without_markers(entries: dict[str, ObjectInfo]) -> list[str]:
    """Consoles, Hadoop and copying tools make empty objects that stand for folders."""
    urls = sorted(entries)

    def is_marker(url: str) -> bool:
        after = bisect.bisect_left(urls, f"{url}/")
        has_children = after < len(urls) and urls[after].startswith(f"{url}/")
        return has_children or url.endswith(("/", "_$folder$"))

    return [url for url in urls if entries[url].size or not is_marker(url)]
