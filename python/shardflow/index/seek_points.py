"""Gathers the seek points of a run: from its scan, from an earlier run, or by reading again."""

import os
from collections.abc import Callable
from dataclasses import replace

from shardflow._native import BUILD, sha256_hex
from shardflow._scan.options import CacheSettings, FileSet, ProgressCallback, ScanOptions
from shardflow._scan.scan import scan_files
from shardflow._seek.file import SUFFIX, SeekFile, encode_options, find_entry, keys_of
from shardflow._seek.spool import Spool
from shardflow.errors import FormatError, ShardflowError, UnreadableError
from shardflow.manifest.seek_points import seek_files_of
from shardflow.models import ShardManifest


class SeekPointsRun:
    """Scan with `options`, and then call `attach` on the manifest."""

    def __init__(self, options: ScanOptions, cache: CacheSettings | None) -> None:
        self._format = encode_options(options.format)
        name = cache and sha256_hex(f"{BUILD} {cache.job} ".encode() + self._format)[:32]
        lasting = cache and os.path.join(cache.folder, "spools", f"{name}.spool")
        self._spool = Spool(lasting, reuse=bool(cache and cache.reuse))
        self.options = replace(options, spool=self._spool.path)

    def attach(
        self,
        manifest: ShardManifest,
        files: FileSet,
        previous: ShardManifest | None,
        progress: ProgressCallback | None,
        warn: Callable[[str], object],
    ) -> int:
        """Give the manifest an entry for each file. Return how many had to be read for that."""
        table, earlier = manifest._table(), []
        try:
            for file in seek_files_of(previous) if previous else ():
                earlier += [file.without_damage()] if file.options == self._format else []
        except FormatError as error:
            warn(f"{str(error).partition(';')[0]}; it is written afresh")
        keys = {row: key for row, key in enumerate(keys_of(table)) if key}

        def lacking(found: list[SeekFile]) -> list[int]:
            return [row for row, key in keys.items() if not find_entry(found, key)]

        found = [self._spool.directory(self._format), *earlier]
        # These files' results came from the cache, which has no seek points.
        if unread := lacking(found):
            outcome = scan_files(files._replace(table=table.take(unread)), self.options, progress)
            if outcome.failures:
                raise UnreadableError(outcome.unreadable(files.base))
            found[0], keys = self._spool.directory(self._format), {n: keys[n] for n in unread}
            if changed := table.take(lacking(found)[:1]).column("path"):
                raise ShardflowError(
                    f"{changed[0]}: it is not what it was when it was last read; "
                    "index it again without --update"
                )
        self._spool.finish()
        manifest.seek_points, manifest._seek_files = f"manifest{SUFFIX}", tuple(found)
        return len(unread)
