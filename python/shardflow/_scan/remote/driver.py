"""Runs a remote scan: consults the cache, starts the reads, and checks what the nodes report."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from shardflow._executors.version_check import source_digest
from shardflow._native import TableScan, default_threads
from shardflow._scan.options import CacheSettings, FileSet, ProgressCallback, ScanOptions
from shardflow._scan.remote.cache import SETTLING_NANOS, ScanCache
from shardflow._scan.remote.results import FileResult, results_table
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.listing import ObjectListing, require_some_access
from shardflow._storage.paths import locate
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.urls import bucket_of, is_url, redact_url
from shardflow._threads import concurrently
from shardflow.errors import ShardflowError
from shardflow.models.table import Table

# Past either limit, one interpreter is the bottleneck, and starting more processes pays.
_SINGLE_PROCESS_OBJECTS = 500
_SINGLE_PROCESS_BYTES = 8 << 30
# If the first this many objects are all denied, the credentials are blamed and the scan stops.
_MAX_DENIALS = 100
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
    paths, base, in_store = files.table.column("path"), files.base, files.objects is not None
    found = _pending_objects(files, files.objects) if files.objects else _pending_files(files)
    known = {row: each for row, each in enumerate(found) if isinstance(each, FileResult)}
    unread = {row: each for row, each in enumerate(found) if isinstance(each, _PendingFile)}
    cache = settings and _open_cache(settings, base, options)
    cached: dict[str, FileResult] = {}
    if cache and settings and settings.reuse:
        cached = cache.look_up({f.key: (f.version, f.size) for f in unread.values() if f.version})
        known |= {row: cached[file.key] for row, file in unread.items() if file.key in cached}
    reused = len(cached)

    rows = sorted(unread.keys() - known.keys(), key=lambda row: -unread[row].size)
    total, done, reported = sum(unread[row].size for row in rows), 0, 0
    errors: list[int | None] = []

    def report(count: int) -> None:
        nonlocal reported
        if progress and count > reported:
            progress(min(reported := count, total), total)

    with contextlib.ExitStack() as stack:
        scan = _start_scan(
            [(unread[row].target, unread[row].size) for row in rows], options, report
        )
        stack.callback(scan.close)
        if cache:
            stack.callback(cache.close)
        for index, result in scan:
            file = unread[rows[index]]
            if not in_store:
                _require_same_file(file, result)
                result = result._replace(version=file.version)
            elif options.executor != "local":
                _require_same_object(file, result)
            known[rows[index]] = result
            if cache and result.version and not result.error:
                cache.add(file.key, cached.setdefault(file.key, result))
            errors.append(result.error and result.error[0])
            if in_store and len(errors) == min(_MAX_DENIALS, len(paths)):
                require_some_access(base, errors)
            report(done := done + file.size)
        if cache:
            cache.compact(cached)
    if progress:
        progress(total, total)
    table = results_table(paths, [known[row] for row in range(len(paths))])
    return TableScan(table, reused, cache.error if cache else None)


def _start_scan(
    targets: list[tuple[Any, int]], options: ScanOptions, on_progress: Callable[[int], None]
) -> Generator[tuple[int, FileResult], None, None]:
    """Scan in batches on a cluster or a pool of processes, or else in this process."""
    is_large = (
        len(targets) > _SINGLE_PROCESS_OBJECTS
        or sum(size for _, size in targets) > _SINGLE_PROCESS_BYTES
    )
    use_pool = is_large and len(targets) > 1 and (options.threads or default_threads()) > 1
    # No other process can see fsspec's memory: files.
    if options.executor != "local" or (use_pool and not targets[0][0].url.startswith("memory:")):
        from shardflow._scan.remote.batches import scan_in_batches

        return scan_in_batches(targets, options)
    from shardflow._scan.remote.downloads import scan_objects

    return scan_objects(targets, options, on_progress)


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


def _open_cache(settings: CacheSettings, base: str, options: ScanOptions) -> ScanCache:
    store = remote_store(base).backend.lasting(bucket_of(base)) if is_url(base) else ""
    settings_key = [options.hash, options.rows, options.deep, options.format, options.trust_store]
    return ScanCache(settings.folder, store, settings.job, [source_digest(), *settings_key])


def _pending_objects(files: FileSet, objects: ObjectListing) -> list[_PendingFile | FileResult]:
    """Return each object to read, or its result if it is excluded or known to fail."""
    table, backend = files.table, remote_store(files.base).backend
    found: list[_PendingFile | FileResult] = []
    for path, size in zip(table.column("path"), table.column("size_bytes"), strict=True):
        entry = objects.known(url := locate(files.base, path)) or ObjectInfo(url, None, None)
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

    # Each `stat` may wait on the network, so many chunks run at once.
    chunks = [paths[start : start + 256] for start in range(0, len(paths), 256)]
    found = dict(concurrently(lambda chunk: list(map(stat_file, chunk)), chunks, 32))
    return [each for number in range(len(chunks)) for each in found[number]]
