"""Finishes a deep check of the Parquet files that the native scan could not vouch for."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from shardflow._executors.version_check import source_digest
from shardflow._native import UNCHECKED_PAGES, ResultCache, default_threads, read_method
from shardflow._scan.options import SETTLING_NANOS, CacheSettings, IoMode, ScanOptions
from shardflow._scan.outcome import FileFailure, ScanOutcome
from shardflow._scan.parquet_pages import Verdict, decode_pages
from shardflow._scan.probe import Probe
from shardflow._scan.remote.results import FileResult
from shardflow._storage.registry import remote_store
from shardflow._threads import concurrently
from shardflow.models import ShardRecord
from shardflow.models.record import OTHER_MEDIA_TYPE


def decode_unchecked_files(
    outcome: ScanOutcome,
    probe: Probe,
    options: ScanOptions,
    settings: CacheSettings | None,
    started: int,
) -> None:
    """Decode the files, and record any damage. `started` is when the scan began, in nanoseconds.

    The cache remembers the digests of sound files, so that an update need not decode them again.
    """
    records = outcome.records(outcome.table.find_rows("path", outcome.notes.pop(UNCHECKED_PAGES)))
    settings = settings and settings._replace(scope="pages", job=f"{settings.job}p")
    cache = settings and ResultCache(settings, options)
    cached = cache.look_up([*map(_key, records.values())]) if cache else [None] * len(records)
    rows = [row for row, found in zip(records, cached, strict=True) if not found]
    rows.sort(key=lambda row: -records[row].size_bytes)

    def decode(row: int) -> tuple[Verdict | OSError, bool]:
        """Also return whether the file has surely not changed since it was hashed."""
        path, compression = probe.locate(records[row].path), records[row].compression
        try:
            if probe.objects:
                verdict, now = decode_pages(path, compression), remote_store(path).entry(path)
                return verdict, now.is_versioned and now == probe.objects.known(path)
            with _leaving_cold(path, options.io):
                verdict = decode_pages(path, compression)
            return verdict, os.stat(path).st_ctime_ns < started - SETTLING_NANOS
        except OSError as error:
            return error, False

    verdicts, damaged = {}, {}
    # Decoding an object also waits for its bytes.
    threads = (options.threads or default_threads()) * (2 if probe.objects else 1)
    for index, (verdict, is_settled) in concurrently(decode, rows, threads):
        verdicts[rows[index]], record = verdict, records[rows[index]]
        if cache and is_settled and verdict == Verdict():
            sound = FileResult(
                record.size_bytes, None, record.sha256, record.blake3, OTHER_MEDIA_TYPE
            )
            cache.record([(_key(record), sound)])
    if cache:
        cache.close()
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


def _key(record: ShardRecord) -> tuple[str, int, str]:
    return record.sha256 or record.blake3 or "", record.size_bytes, source_digest()
