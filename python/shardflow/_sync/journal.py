"""Remembers the files that an unfinished sync has checked or copied, so that it can be resumed.

A finished sync forgets them. Damage need not change a file's times, so the next one reads it.
"""

import time
from collections.abc import Mapping

from shardflow._native import ResultCache
from shardflow._scan.options import CacheSettings, ScanOptions
from shardflow._scan.remote.results import FileResult
from shardflow._sync.places import Found, Shard
from shardflow.models.record import OTHER_MEDIA_TYPE

# An entry counts for the period in which it was made, and for the next.
_PERIOD_SECONDS = 7 * 24 * 3600


class Journal:
    def __init__(self, folder: str, job: str, options: ScanOptions) -> None:
        self._cache = ResultCache(CacheSettings(folder, job, job, reuse=True), options)

    def finished(self, present: Mapping[Shard, Found]) -> set[Shard]:
        """Return those that an earlier run found right, and that have not changed since."""
        keys = [
            (s, _key(s, found, age))
            for s, found in present.items()
            if found.version
            for age in (0, 1)
        ]
        results = self._cache.look_up([key for _, key in keys])
        return {shard for (shard, _), result in zip(keys, results, strict=True) if result}

    def record(self, shard: Shard, found: Found) -> None:
        if found.version:
            # The key has the digests, so the result only has to exist.
            result = FileResult(shard.size, None, "0" * 64, "0" * 64, OTHER_MEDIA_TYPE)
            self._cache.record([(_key(shard, found, 0), result)])

    def discard(self) -> None:
        self._cache.discard()


def _key(shard: Shard, found: Found, age: int) -> tuple[str, int, str]:
    period = int(time.time()) // _PERIOD_SECONDS - age
    return ascii(shard), found.size, f"{period} {found.version}"
