"""Reads what one native scan cannot: objects in a store, or files by way of a cluster."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple

from shardflow._executors.version_check import source_digest
from shardflow._native import default_threads
from shardflow._scan.cache import Memory
from shardflow._scan.results import Facts, require_file_fault, table_of
from shardflow._storage.listing import ObjectListing, require_some_access
from shardflow._storage.paths import locate
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.urls import bucket_of, is_url, redact_url
from shardflow._threads import concurrently
from shardflow.errors import ShardflowError
from shardflow.models.table import Table

if TYPE_CHECKING:
    from shardflow._scan.options import Cache, Excluded, ProgressCallback, ScanOptions

# Past either, one interpreter is the limit, and starting more is worth its time.
_MANY_OBJECTS = 500
_MANY_BYTES = 8 << 30
_DENIALS = 100
# A file this new could change again without a new stamp, on a network file system.
_SETTLING_NANOS = 3_000_000_000
_LEFT_OUT = Facts(error=(errno.EEXIST, "left out"))


class _File(NamedTuple):
    # An `ObjectInfo`, or an absolute path.
    target: Any
    # Its name in the cache.
    key: str
    size: int
    version: str | None
    # Of a local file, to compare with a node's.
    stamp: str | None = None


def measure_objects(files: Table, base: str, objects: ObjectListing) -> Table:
    from shardflow._storage.remote.download import with_size

    paths, backend = files.column("path"), remote_store(base).backend
    found = objects.look_up([locate(base, path) for path in paths])
    require_some_access(base, (getattr(each, "errno", None) for each in found))
    facts = [
        Facts.failed(each) if isinstance(each, OSError) else Facts(with_size(backend, each).size)
        for each in found
    ]
    return table_of(paths, facts)


def read_elsewhere(
    files: Table,
    base: str,
    request: "ScanOptions",
    progress: "ProgressCallback | None",
    cache: "Cache | None",
    excluded: "Excluded",
    objects: ObjectListing | None,
) -> tuple[Table, int, str | None]:
    """Return what `_read_files` would."""
    paths, is_remote = files.column("path"), objects is not None
    found = _objects(files, base, excluded, objects) if objects else _files(paths, base, excluded)
    known = {row: each for row, each in enumerate(found) if isinstance(each, Facts)}
    unread = {row: each for row, each in enumerate(found) if isinstance(each, _File)}
    memory = cache and _memory(cache, base, request)
    kept: dict[str, Facts] = {}
    if memory and cache and cache[3]:
        kept = memory.recall({f.key: (f.version, f.size) for f in unread.values() if f.version})
        known |= {row: kept[file.key] for row, file in unread.items() if file.key in kept}
    reused = len(kept)

    rows = sorted(unread.keys() - known.keys(), key=lambda row: -unread[row].size)
    total, done, shown = sum(unread[row].size for row in rows), 0, 0
    errors: list[int | None] = []

    def show(count: int) -> None:
        nonlocal shown
        if progress and count > shown:
            progress(min(shown := count, total), total)

    with contextlib.ExitStack() as stack:
        scan = _scan([(unread[row].target, unread[row].size) for row in rows], request, show)
        stack.callback(scan.close)
        stack.callback(memory.close if memory else lambda: None)
        for place, facts in scan:
            file = unread[rows[place]]
            if request.executor != "local":
                (_require_same_object if is_remote else _require_same_file)(file, facts)
            facts = known[rows[place]] = (
                facts if is_remote else facts._replace(version=file.version)
            )
            if memory and facts.version and not facts.error:
                memory.add(file.key, kept.setdefault(file.key, facts))
            errors.append(facts.error and facts.error[0])
            if is_remote and len(errors) == min(_DENIALS, len(paths)):
                require_some_access(base, errors)
            show(done := done + file.size)
        if memory:
            memory.keep_only(kept)
    if progress:
        progress(total, total)
    table = table_of(paths, [known[row] for row in range(len(paths))])
    return table, reused, memory.error if memory else None


def _scan(
    wanted: list[tuple[Any, int]], request: "ScanOptions", tick: Callable[[int], None]
) -> Generator[tuple[int, Facts], None, None]:
    is_large = len(wanted) > _MANY_OBJECTS or sum(size for _, size in wanted) > _MANY_BYTES
    is_shared = is_large and len(wanted) > 1 and (request.threads or default_threads()) > 1
    # No other process can see what fsspec keeps in memory.
    if request.executor != "local" or (is_shared and not wanted[0][0].url.startswith("memory:")):
        from shardflow._scan.batches import scan_in_batches

        return scan_in_batches(wanted, request)
    from shardflow._scan.downloads import scan_objects

    return scan_objects(wanted, request, tick)


def _require_same_file(file: _File, found: Facts) -> None:
    """A node may have a file of its own at that path. Or ours may have changed since we looked."""
    from shardflow._scan.batches import stamp_at

    if found.version == file.stamp or found.version == stamp_at(file.target):
        return
    raise ShardflowError(
        f"{file.target}: a node has {'another' if found.version else 'no'} file there, unlike "
        "the driver; is the storage shared, and the file at rest?"
    )


def _require_same_object(file: _File, found: Facts) -> None:
    """A node's own settings may lead to another store, with a bucket of the same name."""

    def fits(entry: ObjectInfo) -> bool:
        same_version = not entry.is_versioned or entry.version == found.version
        return not found.error and same_version and entry.size in (None, found.size_bytes)

    listed: ObjectInfo = file.target
    is_missing = found.error and found.error[0] == errno.ENOENT
    if fits(listed) or (found.error and not is_missing):
        return
    try:
        if fits(remote_store(listed.url).entry(listed.url)):
            return
    except OSError as error:
        require_file_fault(error)
        if is_missing:
            return
    raise ShardflowError(
        f"{redact_url(listed.url)}: a node finds {'no' if is_missing else 'another'} object there, "
        "unlike the driver; do they use the same store?"
    )


def _memory(cache: "Cache", base: str, request: "ScanOptions") -> Memory:
    store = remote_store(base).backend.lasting(bucket_of(base)) if is_url(base) else ""
    asked = [request.hash, request.rows, request.deep, request.header, request.trust_store]
    return Memory(cache[0], store, cache[2], [source_digest(), *asked])


def _objects(
    files: Table, base: str, excluded: "Excluded", objects: ObjectListing
) -> list[_File | Facts]:
    backend = remote_store(base).backend
    found: list[_File | Facts] = []
    for path, size in zip(files.column("path"), files.column("size_bytes"), strict=True):
        entry = objects.known(url := locate(base, path)) or ObjectInfo(url, None, None)
        if redact_url(url) == excluded:
            found.append(_LEFT_OUT)
        elif isinstance(entry, OSError):
            found.append(Facts.failed(entry))
        else:
            version = entry.version if entry.is_versioned else None
            guess = max(0, size or 0) if entry.size is None else entry.size
            found.append(_File(entry, backend.lasting(url), guess, version))
    return found


def _files(paths: list[str], base: str, excluded: "Excluded") -> list[_File | Facts]:
    from shardflow._scan.batches import stamp

    settled, here = time.time_ns() - _SETTLING_NANOS, os.getcwd()

    def look(path: str) -> _File | Facts:
        try:
            status = os.stat(whole := os.path.join(here, locate(base, path)))
        except OSError as error:
            return Facts.failed(error)
        if isinstance(excluded, os.stat_result) and os.path.samestat(status, excluded):
            return _LEFT_OUT
        version = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        is_settled = status.st_ctime_ns < settled
        return _File(whole, whole, status.st_size, version if is_settled else None, stamp(status))

    runs = [paths[start : start + 256] for start in range(0, len(paths), 256)]
    found = dict(concurrently(lambda run: list(map(look, run)), runs, 32))
    return [each for number in range(len(runs)) for each in found[number]]
