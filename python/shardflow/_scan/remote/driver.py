"""Runs a remote scan: consults the cache, starts the reads, and checks what the nodes report."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from shardflow._executors.version_check import source_digest
from shardflow._native import ResultCache, TableScan
from shardflow._scan.options import (
    SETTLING_NANOS,
    CacheSettings,
    FileSet,
    ProgressCallback,
    ScanOptions,
)
from shardflow._scan.remote.objects import Target, scan_objects
from shardflow._scan.remote.results import FileResult, results_table
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.listing import ObjectListing, require_some_access
from shardflow._storage.paths import locate
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.urls import bucket_of, redact_url
from shardflow._threads import concurrently, map_in_threads
from shardflow.errors import ShardflowError
from shardflow.models.table import Table

_EXCLUDED = FileResult(error=(errno.EEXIST, "left out"))


class _PendingFile(NamedTuple):
    """A file or an object that has not been read yet."""

    # An `ObjectInfo`, or an absolute path.
    target: Any
    # Its name in the cache.
    key: str
    size: int
    version: str | None
    # A local file's stamp, to compare with the one that a node sees.
    stamp: str | None = None


def stat_objects(files: Table, base: str, objects: ObjectListing) -> Table:
    """Do what the native `stat_table` does, for objects in a store."""
    from shardflow._storage.remote.download import with_size

    paths, backend = files.column("path"), remote_store(base).backend
    found = objects.look_up([locate(base, path) for path in paths])
    require_some_access(base, (getattr(each, "errno", None) for each in found))
    results = [
        FileResult.from_error(each)
        if isinstance(each, OSError)
        else FileResult(with_size(backend, each).size)
        for each in found
    ]
    return results_table(paths, results)


def scan_remotely(
    files: FileSet,
    options: ScanOptions,
    progress: ProgressCallback | None,
    settings: CacheSettings | None,
) -> TableScan:
    """Do what the native `scan_table` does, for objects in a store or on a cluster."""
    found = _pending_objects(files, files.objects) if files.objects else _pending_files(files)
    scan = _Scan(found, options, progress)
    if settings and files.objects:
        settings = settings._replace(
            scope=remote_store(files.base).backend.lasting(bucket_of(files.base))
        )
    if options.trust_store:
        scan.take_reported(settings)
    if options.executor == "local":
        scan.download(settings)
    else:
        scan.run_on_cluster(settings)
    results = [scan.results[row] for row in range(len(found))]
    if files.objects:
        require_some_access(files.base, (each.error and each.error[0] for each in results))
    return TableScan(
        results_table(files.table.column("path"), results), scan.reused, scan.cache_error
    )


class _Scan:
    """Each public method finds the results of some of the files that are still unread."""

    def __init__(
        self,
        found: list[_PendingFile | FileResult],
        options: ScanOptions,
        progress: ProgressCallback | None,
    ) -> None:
        self.results = {row: each for row, each in enumerate(found) if isinstance(each, FileResult)}
        self.reused = 0
        self.cache_error: str | None = None
        self._unread = {
            row: each for row, each in enumerate(found) if isinstance(each, _PendingFile)
        }
        self._options, self._progress = options, progress or (lambda done, total: None)

    def download(self, settings: CacheSettings | None) -> None:
        targets = [Target(file.target, file.size) for file in self._unread.values()]
        among = len(self._unread) + len(self.results)
        results, reused, error = scan_objects(
            targets, self._options, self._progress, settings, among=among
        )
        self.results |= zip(self._unread, map(FileResult.from_native, results), strict=True)
        self.reused, self.cache_error = self.reused + reused, self.cache_error or error

    def take_reported(self, settings: CacheSettings | None) -> None:
        from shardflow._scan.remote.reported import reported_result
        from shardflow._storage.remote.store import MAX_REQUESTS

        def batches() -> Iterable[dict[int, FileResult]]:
            rows, entries = list(self._unread), [file.target for file in self._unread.values()]
            width = self._options.io_depth or MAX_REQUESTS
            found = concurrently(
                lambda entry: reported_result(entry, self._options), entries, width
            )
            return ({rows[index]: result} for index, result in found if result)

        self._collect(batches, settings, reported=True)

    def run_on_cluster(self, settings: CacheSettings | None) -> None:
        from shardflow._scan.remote.batches import scan_in_batches

        def batches() -> Iterator[dict[int, FileResult]]:
            rows, files = list(self._unread), list(self._unread.values())
            total, done = sum(file.size for file in files), 0
            targets = [(file.target, file.size) for file in files]
            with contextlib.closing(scan_in_batches(targets, self._options)) as scan:
                for batch in scan:
                    yield {rows[n]: _checked(files[n], result) for n, result in batch.items()}
                    self._progress(done := done + sum(files[n].size for n in batch), total)

        self._collect(batches, settings, reported=False)

    def _collect(
        self,
        batches: Callable[[], Iterable[Mapping[int, FileResult]]],
        settings: CacheSettings | None,
        *,
        reported: bool,
    ) -> None:
        """Take what the cache has, and then the results of `batches`, which are added to it."""
        # These depend on Python code too, and a reported digest must not pass for a read one.
        kind = f"{'reported' if reported else 'cluster'}{source_digest()[:16]}"
        settings = settings and settings._replace(job=settings.job + kind[0])
        cache = settings and ResultCache(settings, self._options)

        def key(row: int, size: int | None, version: str | None) -> tuple[str, int, str]:
            return self._unread[row].key, size or 0, f"{kind} {version}"

        wanted = {row: key(row, f.size, f.version) for row, f in self._unread.items() if f.version}
        cached = cache.look_up([*wanted.values()]) if cache else []
        for row, found in zip(wanted, cached, strict=bool(cache)):
            if found:
                result = FileResult.from_native(found)
                self.results[row] = result._replace(sha256_reported=reported or None)
                self.reused += 1
                del self._unread[row]
        for batch in batches():
            lasting = {row: r for row, r in batch.items() if r.version and not r.error}
            if cache:
                cache.record([(key(row, r.size_bytes, r.version), r) for row, r in lasting.items()])
            self.results |= batch
            for row in batch:
                del self._unread[row]
        if cache:
            self.cache_error = cache.close() or self.cache_error


def _checked(file: _PendingFile, result: FileResult) -> FileResult:
    """Return a node's result, once it is sure to be of the file that this machine means."""
    if isinstance(file.target, str):
        _require_same_file(file, result)
        return result._replace(version=file.version)
    _require_same_object(file, result)
    return result


def _require_same_file(file: _PendingFile, found: FileResult) -> None:
    """Refuse a result from a node that has its own file at the same path.

    The file may also have changed since it was listed, so a mismatch is checked again.
    """
    from shardflow._scan.remote.batches import stamp_of_path

    if found.version == file.stamp or found.version == stamp_of_path(file.target):
        return
    raise ShardflowError(
        f"{file.target}: a node has {'another' if found.version else 'no'} file there, unlike "
        "the driver; is the storage shared, and the file at rest?"
    )


def _require_same_object(file: _PendingFile, found: FileResult) -> None:
    """Refuse a result from a node whose settings lead to another store's bucket of that name."""

    def matches(entry: ObjectInfo) -> bool:
        same_version = not entry.is_versioned or entry.version == found.version
        return not found.error and same_version and entry.size in (None, found.size_bytes)

    listed: ObjectInfo = file.target
    is_missing = found.error and found.error[0] == errno.ENOENT
    if matches(listed) or (found.error and not is_missing):
        return
    try:
        if matches(remote_store(listed.url).entry(listed.url)):
            return
    except OSError as error:
        raise_if_fatal(error)
        if is_missing:
            return
    raise ShardflowError(
        f"{redact_url(listed.url)}: a node finds {'no' if is_missing else 'another'} object there, "
        "unlike the driver; do they use the same store?"
    )


def _pending_objects(files: FileSet, objects: ObjectListing) -> list[_PendingFile | FileResult]:
    """Return each object to read, or its result if it is excluded or known to fail."""
    table, backend = files.table, remote_store(files.base).backend
    found: list[_PendingFile | FileResult] = []
    for path, size in zip(table.column("path"), table.column("size_bytes"), strict=True):
        entry = objects.known(url := locate(files.base, path)) or ObjectInfo(
            objects.with_login(url), None, None
        )
        if redact_url(url) == files.excluded:
            found.append(_EXCLUDED)
        elif isinstance(entry, OSError):
            found.append(FileResult.from_error(entry))
        else:
            version = entry.version if entry.is_versioned else None
            estimate = max(0, size or 0) if entry.size is None else entry.size
            found.append(_PendingFile(entry, backend.lasting(url), estimate, version))
    return found


def _pending_files(files: FileSet) -> list[_PendingFile | FileResult]:
    """Return each file to read, or its result if it is excluded or known to fail."""
    from shardflow._scan.remote.batches import file_stamp

    paths, base, excluded = files.table.column("path"), files.base, files.excluded
    settled, cwd = time.time_ns() - SETTLING_NANOS, os.getcwd()

    def stat_file(path: str) -> _PendingFile | FileResult:
        try:
            status = os.stat(absolute := os.path.join(cwd, locate(base, path)))
        except OSError as error:
            return FileResult.from_error(error)
        if isinstance(excluded, os.stat_result) and os.path.samestat(status, excluded):
            return _EXCLUDED
        version = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        is_settled = status.st_ctime_ns < settled
        return _PendingFile(
            absolute, absolute, status.st_size, version if is_settled else None, file_stamp(status)
        )

    return map_in_threads(stat_file, paths)
