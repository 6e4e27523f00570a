"""Has the extension scan objects as they download."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardflow._native import scan_each
from shardflow._scan.options import CacheSettings, ProgressCallback, ScanOptions
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.listing import ObjectListing, require_some_access
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow_native import ScanResult

# If the first this many objects are all denied, the credentials are blamed and the scan stops.
_MAX_DENIALS = 100
# An object comes in ranges only if its version is known. That is worth a request for one of at
# least this size that is a large share of the scan, and for any of the second size.
_MIN_SPLIT_BYTES = 16 << 20
_ALWAYS_SPLIT_BYTES = 1 << 30
_LARGE_SHARE = 1 / 32


class Target(NamedTuple):
    """An object to read."""

    entry: ObjectInfo
    # Its size, or else an estimate.
    size: int


class Observer:
    """Follows a scan file by file, on the scan's threads. `ended` may raise to stop the scan."""

    # Whether `copy_of` is called.
    copies = False
    # If not, `ended` is called only for the failures and the first success.
    hears_all = True

    def copy_of(self, index: int) -> Any:
        raise NotImplementedError

    def ended(self, index: int, result: ScanResult) -> None:
        pass


class _StoreWatch(Observer):
    """Ends a scan at the first failure that is the store's, and not one object's."""

    def __init__(self, observer: Observer | None, url: str, count: int) -> None:
        self._observer, self._url, self._limit = (
            observer or Observer(),
            url,
            min(_MAX_DENIALS, count),
        )
        self._errnos: list[int | None] = []
        self.copies, self.hears_all = self._observer.copies, observer is not None

    def copy_of(self, index: int) -> Any:
        return self._observer.copy_of(index)

    def ended(self, index: int, result: ScanResult) -> None:
        error: BaseException | None = result.error
        if error is not None:
            if not isinstance(error, OSError):
                raise error
            raise_if_fatal(error)
        if len(self._errnos) < self._limit:
            self._errnos.append(getattr(error, "errno", None))
            if len(self._errnos) == self._limit:
                require_some_access(self._url, self._errnos)
        self._observer.ended(index, result)


def scan_objects(
    targets: Sequence[Target],
    options: ScanOptions,
    progress: ProgressCallback | None = None,
    cache: CacheSettings | None = None,
    observer: Observer | None = None,
    *,
    among: int = _MAX_DENIALS,
) -> tuple[list[ScanResult], int, str | None]:
    """Return the results, how many came from the cache, and why that could not be written.

    The objects are all in one store. `among` is how many the caller has in all.
    """
    if not targets:
        return [], 0, None
    url = targets[0].entry.url
    backend = remote_store(url).backend
    objects = [
        (entry, backend.lasting(entry.url), size, backend.has_ranges or entry.has_ranges)
        for entry, size in _with_versions_of_the_large(targets)
    ]
    watch = _StoreWatch(observer, url, among)
    return scan_each((backend, objects), options, watch, progress, cache)


def _with_versions_of_the_large(targets: Sequence[Target]) -> list[Target]:
    share = sum(target.size for target in targets) * _LARGE_SHARE
    least = min(max(_MIN_SPLIT_BYTES, share), _ALWAYS_SPLIT_BYTES)
    urls = [entry.url for entry, size in targets if entry.size is None and size >= least]
    found = zip(urls, ObjectListing().look_up(urls), strict=True)
    entries = {url: entry for url, entry in found if isinstance(entry, ObjectInfo)}
    return [Target(entries.get(entry.url, entry), size) for entry, size in targets]
