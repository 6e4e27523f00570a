"""One sync: finds what the target lacks, and tries each source in turn."""

import errno
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardflow._native import sha256_hex
from shardflow._scan import megatron
from shardflow._scan.options import Hash, ProgressCallback, ScanOptions
from shardflow._scan.remote.objects import Observer
from shardflow._scan.selection import input_folder
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url, normalize_url, redact_url
from shardflow._sync.journal import Journal
from shardflow._sync.places import (
    OTHER_SIZE,
    Found,
    Place,
    Shard,
    describe,
    find_source,
    find_target,
)
from shardflow._sync.targets import Committed, FolderTarget, StoreTarget, Target
from shardflow._sync.transfer import SourceError, Transfer
from shardflow.errors import InputError, ShardflowWarning, StoreError
from shardflow.manifest.base import base_of
from shardflow.models import ShardManifest
from shardflow.models.part import Part
from shardflow.models.table import Table
from shardflow_native import ScanResult


@dataclass(frozen=True, kw_only=True)
class SyncOptions:
    """`sync_manifest` documents the options."""

    scan: ScanOptions
    overwrite: bool = False
    dry_run: bool = False
    quick: bool = False
    # Sync only the records in these rows of the manifest.
    rows: Sequence[int] | None = None
    part: Part | None = None


class SyncResult(NamedTuple):
    """What `sync_manifest` did or, in a dry run, would do. Paths are those in the manifest.

    Attributes:
        copied: The paths of the files that were copied.
        bytes_copied: The total size of those files.
        unchanged: How many files were already right in the target.
        replaced: Those paths in `copied` at which the target had a wrong file.
        set_aside: Where each of those wrong files was moved to, by its path. With `overwrite`, none
            is kept.
        failed: The reason why each file is still missing or wrong, by its path.
    """

    copied: list[str]
    bytes_copied: int
    unchanged: int
    replaced: list[str]
    set_aside: dict[str, str]
    failed: dict[str, str]


def run_sync(
    manifest: ShardManifest,
    sources: Sequence[str],
    target: str,
    options: SyncOptions,
    progress: ProgressCallback | None,
) -> SyncResult:
    if not (sources and all(sources) and target):
        raise InputError("a sync needs a source and a target, and neither may be empty")
    for place in (*sources, target):
        if slip := re.match(r"(s3a?|gc?s|az|abfss?|hf|https?|s?ftp):/(?!/)", place, re.IGNORECASE):
            raise InputError(
                f"{slip[0]}... lacks a slash; for a folder of that name, begin with ./"
            )
        store_for(normalize_url(place))  # so that a wrong option is refused before any work
    return _Job(manifest, target, options, progress).run(sources)


class _Job:
    def __init__(
        self,
        manifest: ShardManifest,
        target: str,
        options: SyncOptions,
        progress: ProgressCallback | None,
    ) -> None:
        self._options, self._progress = options, progress or (lambda done, total: None)
        self._shards = _chosen_shards(manifest, options)
        self._scan = replace(options.scan, rows=False, hash=_hash_for(self._shards))
        self._input_folder = input_folder(manifest.selection, manifest._table())
        # Every part and plan must decide alike, so this looks at all the manifest's files.
        is_all = options.rows is None and options.part is None
        everything = self._shards if is_all else _as_shards(manifest._table())
        place = find_target(base_of(manifest, target), everything, self._input_folder)
        self._target: Target = (StoreTarget if place.objects else FolderTarget)(
            place, options.overwrite
        )
        job = sha256_hex(json.dumps([place.base.name, options.part, options.rows]).encode())[:16]
        self._journal = Journal(self._target.journal_folder, f"sync{job}", self._scan)

        # What is still to be copied, with what has its name now.
        self._wanted: dict[Shard, Found | OSError] = {}
        self._unchanged: dict[Shard, Found] = {}
        self._copied: dict[Shard, str | None] = {}
        self._replaced: list[str] = []
        self._refused: dict[Shard, str] = {}
        self._faults: dict[Shard, list[str]] = defaultdict(list)
        self._bytes_read = 0

    def run(self, sources: Sequence[str]) -> SyncResult:
        self._check_target()
        self._target.require_room(self._wanted)
        errors = [self._try_source(source) for source in sources if self._wanted]
        if self._wanted and all(errors):
            raise errors[-1] or AssertionError
        for error in filter(None, errors):
            warnings.warn(f"a source failed: {_message(error)}", ShardflowWarning, stacklevel=4)
        if not self._options.dry_run:
            self._check_unchanged()
            self._journal.discard()
            self._target.finish()
        self._progress(self._bytes_read, self._bytes_read)

        lacking = {
            s: f"no source has it right ({'; '.join(self._faults[s])})" for s in self._wanted
        }
        copied = sorted(self._copied.items())
        return SyncResult(
            copied=[shard.path for shard, _ in copied],
            bytes_copied=sum(shard.size for shard in self._copied),
            unchanged=len(self._unchanged),
            replaced=sorted(self._replaced),
            set_aside={shard.path: aside for shard, aside in copied if aside},
            failed={shard.path: why for shard, why in sorted((lacking | self._refused).items())},
        )

    def _check_target(self) -> None:
        """Sort the shards into those that are unchanged, wanted and refused."""
        target, options = self._target, self._options
        self._refused = {shard: why for shard in self._shards if (why := target.refusal(shard))}
        shards = [shard for shard in self._shards if shard not in self._refused]
        target.prepare(shards, options.dry_run)
        present: dict[Shard, Found] = {}
        for shard, found in zip(shards, target.place.look_up(shards), strict=True):
            if isinstance(found, Found) and found.size == shard.size:
                present[shard] = found
            elif isinstance(found, OSError) and found.errno in (errno.EISDIR, errno.ENOTDIR):
                self._refused[shard] = (
                    describe(found) if found.errno == errno.EISDIR else _FILE_FOR_FOLDER
                )
            else:
                self._wanted[shard] = found
        trusted = set(present) if options.quick else self._journal.finished(present)
        unread = [shard for shard in present if shard not in trusted]
        observer = _Recorder(unread, present, None if options.dry_run else self._journal)
        later = sum(shard.size for shard in self._wanted)
        results = target.place.read(unread, self._scan, observer, self._meter(later))
        for shard, result in zip(unread, results, strict=True):
            if shard.fault_in(result):
                self._wanted[shard] = present.pop(shard)
        self._unchanged = present
        for shard, other in target.aliases(shards).items():
            if self._wanted.pop(shard, None) is not None:
                self._refused[shard] = f"a link makes it the same file as {other.path}"

    def _try_source(self, source: str) -> OSError | None:
        """Copy what this source has right. Return its error if it fails as a whole."""
        name = redact_url(source)
        try:
            try:
                place = find_source(source, self._shards, self._input_folder)
                shards = self._usable_in(place, name)
            except OSError as error:
                raise SourceError(error) from None
            if self._options.dry_run:
                for shard in shards:
                    self._committed(shard, None)
            elif shards:
                self._copy(place, shards, name)
        except SourceError as failure:
            for shard in self._wanted:
                self._faults[shard].append(f"{name}: the source failed")
            found: OSError = failure.args[0]
            return found
        return None

    def _usable_in(self, place: Place, name: str) -> list[Shard]:
        """Return the wanted shards that are worth reading. In a store, only a request tells."""
        faults = {s: "its path leads outside" for s in self._wanted if place.base.refusal(s.path)}
        shards = [shard for shard in self._wanted if shard not in faults]
        if self._options.dry_run or not place.objects:
            for shard, found in zip(shards, place.look_up(shards), strict=True):
                if isinstance(found, OSError) or found.size != shard.size:
                    faults[shard] = describe(found) if isinstance(found, OSError) else OTHER_SIZE
            if len(faults) == len(self._wanted):
                place.require_exists()
        for shard, fault in faults.items():
            self._faults[shard].append(f"{name}: {fault}")
        return [shard for shard in shards if shard not in faults]

    def _copy(self, place: Place, shards: list[Shard], name: str) -> None:
        transfer = Transfer(self._target, dict(self._wanted), self._committed)
        total = self._bytes_read + sum(shard.size for shard in shards)
        try:
            transfer.run(place, shards, self._scan, lambda: self._meter(0, total))
        finally:
            self._refused |= transfer.refusals
            for shard in transfer.refusals:
                self._wanted.pop(shard, None)
        if len(transfer.faults) == len(shards):
            try:
                place.require_exists()
            except OSError as error:
                raise SourceError(error) from None
        for shard, fault in transfer.faults.items():
            self._faults[shard].append(f"{name}: {fault}")

    def _committed(self, shard: Shard, done: Committed | None) -> None:
        """Note a copy that has its name or, in a dry run, would get it."""
        if done:
            self._journal.record(shard, done.found)
        self._copied[shard] = done.set_aside if done else None
        if not isinstance(self._wanted.pop(shard), FileNotFoundError) or self._copied[shard]:
            self._replaced.append(shard.path)

    def _check_unchanged(self) -> None:
        """Through a link, or on a disk that ignores case, two paths can be one file."""
        if self._replaced and not self._target.place.objects:
            shards = list(self._unchanged)
            for shard, now in zip(shards, self._target.place.look_up(shards), strict=True):
                # Moving a hard link changes the others' change times, so those are not compared.
                before = self._unchanged[shard].version or ""
                if (
                    isinstance(now, OSError)
                    or (now.version or "").split("-")[:2] != before.split("-")[:2]
                ):
                    self._refused[shard] = (
                        "it changed during the sync; is it a link to another shard?"
                    )
                    del self._unchanged[shard]

    def _meter(self, later: int, least_total: int = 0) -> ProgressCallback:
        """Return the callback for one more scan. `later` bytes are to be read after it."""
        before = self._bytes_read

        def report(done: int, total: int) -> None:
            self._bytes_read = before + done
            self._progress(before + done, max(before + total + later, least_total))

        return report


class _Recorder(Observer):
    """Puts each file that the target has right in the journal, as soon as that is known."""

    def __init__(
        self, shards: list[Shard], found: dict[Shard, Found], journal: Journal | None
    ) -> None:
        self._shards, self._found, self._journal = shards, found, journal

    def ended(self, index: int, result: ScanResult) -> None:
        shard = self._shards[index]
        is_as_listed = result._version in (None, self._found[shard].version)
        if self._journal and is_as_listed and not shard.fault_in(result):
            self._journal.record(shard, self._found[shard])


_FILE_FOR_FOLDER = "a file has the name of its folder"


def _chosen_shards(manifest: ShardManifest, options: SyncOptions) -> list[Shard]:
    table = manifest._table()
    rows = range(len(table)) if options.rows is None else options.rows
    rows = options.part.of(rows) if options.part else rows
    if options.rows is not None:
        # A plan names only shards, but Megatron's tokens cannot be read without their index.
        paths = table.take(rows).column("path")
        indexes = [megatron.index_of(path) for path in paths if path.endswith(".bin")]
        rows = sorted({*rows, *table.find_rows("path", indexes)})
    if is_url(shared := table.common_folder()):
        raise InputError(f"{redact_url(shared)}: a URL belongs in the root, not in the paths")
    shards = _as_shards(table.take(rows))
    if bare := next(
        (s for s in shards if s.size is None or s.size < 0 or not (s.sha256 or s.blake3)), None
    ):
        raise InputError(
            f"the manifest lacks the size or the digest of {bare.path}, so no copy can be checked"
        )
    return shards


def _as_shards(table: Table) -> list[Shard]:
    return list(map(Shard, *map(table.column, ("path", "size_bytes", "sha256", "blake3"))))


def _hash_for(shards: Sequence[Shard]) -> Hash:
    if all(shard.blake3 for shard in shards):
        return "blake3"
    return "sha256" if all(shard.sha256 for shard in shards) else "both"


def _message(error: OSError) -> str:
    return str(error) if isinstance(error, StoreError) else f"{error.filename}: {error.strerror}"
