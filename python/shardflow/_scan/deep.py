"""Finishes a deep check of the local Parquet files that the native scan could not vouch for."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from shardflow._executors.version_check import source_digest
from shardflow._native import UNCHECKED_PAGES, default_threads, read_method
from shardflow._scan.options import CacheSettings, IoMode, ScanOptions
from shardflow._scan.outcome import FileFailure, ScanOutcome
from shardflow._scan.parquet_pages import Verdict, decode_pages
from shardflow._scan.remote.cache import SETTLING_NANOS, ScanCache
from shardflow._scan.remote.results import FileResult
from shardflow._storage.paths import locate
from shardflow._threads import concurrently
from shardflow.models import ShardRecord


def decode_unchecked_files(
    outcome: ScanOutcome,
    base: str,
    options: ScanOptions,
    settings: CacheSettings | None,
    started: int,
) -> None:
    """Decode the files, and record any damage. `started` is when the scan began, in nanoseconds.

    The cache remembers the digests of sound files, so that an update need not decode them again.
    """
    records = outcome.records(outcome.table.find_rows("path", outcome.notes.pop(UNCHECKED_PAGES)))
    cache = settings and ScanCache(settings.folder, "pages", settings.job, source_digest())
    sound: dict[str, FileResult] = {}
    if cache and settings and settings.reuse:
        sound = cache.look_up({_key(r): (_key(r), r.size_bytes) for r in records.values()})
    rows = sorted(
        (row for row, record in records.items() if _key(record) not in sound),
        key=lambda row: -records[row].size_bytes,
    )

    def decode(row: int) -> tuple[Verdict | OSError, bool]:
        """Also return whether the file has surely not changed since it was hashed."""
        path = locate(base, records[row].path)
        try:
            with _leaving_cold(path, options.io):
                verdict = decode_pages(path, records[row].compression)
            return verdict, os.stat(path).st_ctime_ns < started - SETTLING_NANOS
        except OSError as error:
            return error, False

    verdicts, damaged = {}, {}
    with contextlib.closing(cache) if cache else contextlib.nullcontext():
        threads = options.threads or default_threads()
        for index, (verdict, is_settled) in concurrently(decode, rows, threads):
            verdicts[rows[index]], record = verdict, records[rows[index]]
            if cache and is_settled and verdict == Verdict():
                sound[_key(record)] = FileResult(record.size_bytes, version=_key(record))
                cache.add(_key(record), sound[_key(record)])
        if cache:
            cache.compact(sound)
    for row, verdict in sorted(verdicts.items()):
        if isinstance(verdict, OSError):
            outcome.failures.append(FileFailure(row, *FileResult.from_error(verdict).error or ()))
        elif verdict.problem:
            damaged[row] = replace(
                records[row], row_count=None, schema_id=None, problem=verdict.problem
            )
        elif verdict.note:
            outcome.notes[verdict.note].append(records[row].path)
    outcome.replace_records(damaged)


@contextlib.contextmanager
def _leaving_cold(path: str, io: IoMode) -> Iterator[None]:
    """Drop a file from the page cache again, if the scan itself kept it out of there."""
    was_cold = io in ("auto", "direct") and read_method(path) in ("direct", "evicting")
    yield
    if was_cold:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _key(record: ShardRecord) -> str:
    return record.sha256 or record.blake3 or ""
