"""Divides a scan into batches of files, and runs them on a cluster's workers."""

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardflow._executors import create_executor
from shardflow._executors.base import TaskFailed, run_tasks
from shardflow._native import scan_each
from shardflow._scan.options import ScanOptions
from shardflow._scan.remote.objects import Observer, Target, scan_objects
from shardflow._scan.remote.results import FileResult
from shardflow._storage.options import OptionScopes, scope_options, using_scopes
from shardflow.errors import ShardflowError

# Twice the widest kernel's lanes, so that they stay full as files end.
_MIN_BATCH_FILES = 32
# A worker gets more than one batch only if each has this much, to outweigh a task's overhead.
_MIN_BATCH_BYTES = 256 << 20
# An estimate of what opening a file costs, in bytes read.
_OPEN_COST_BYTES = 256 << 10
_MAX_ATTEMPTS = 3

# A local path or an `ObjectInfo`, and an estimate of its size.
_Target = tuple[Any, int]


def scan_in_batches(
    targets: Sequence[_Target], options: ScanOptions
) -> Generator[dict[int, FileResult], None, None]:
    """Yield the results of each batch as it ends, by the indexes of their targets."""
    executor = create_executor(options.executor, options.threads, options.address)
    with contextlib.closing(executor):
        batches = cut([size for _, size in targets], executor.width())
        tasks = ((n, [targets[index] for index in batch]) for n, batch in enumerate(batches))
        scanner = _BatchScanner(replace(options, threads=1), scope_options())
        try:
            with contextlib.closing(run_tasks(executor, scanner, tasks, _MAX_ATTEMPTS)) as done:
                for number, (results, spooled) in done:
                    if options.spool:
                        with open(options.spool, "ab") as spool:
                            spool.write(spooled)
                    yield dict(zip(batches[number], results, strict=True))
        except TaskFailed as failure:
            if isinstance(failure.error, ShardflowError):
                raise failure.error from None
            message = f"a batch of files failed in {failure.attempts} attempts: {failure.error}"
            raise ShardflowError(message) from failure.error


def cut(sizes: Sequence[int], workers: int) -> list[list[int]]:
    """Group the indexes of `sizes` into batches of equal cost, with similar sizes together.

    There are the same number of batches for each worker.
    """
    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    left = sum(sizes) + _OPEN_COST_BYTES * len(sizes)
    batches: list[list[int]] = []
    # The effective number of files: a few large ones among many small ones count as a few.
    files = left**2 / max(1, sum((size + _OPEN_COST_BYTES) ** 2 for size in sizes))
    count = workers * max(
        1, math.floor(min(files / _MIN_BATCH_FILES, left / _MIN_BATCH_BYTES) / workers)
    )
    rest = iter(order)
    for first in rest:
        share, cost, batch = left / max(1, count - len(batches)), 0, []
        for index in itertools.chain([first], rest):
            batch.append(index)
            if (cost := cost + sizes[index] + _OPEN_COST_BYTES) + sizes[index] / 2 >= share:
                break
        batches.append(batch)
        left -= cost
    return batches


@dataclass(frozen=True)
class _BatchScanner:
    """Scans one batch on a worker. A local file's `version` is its stamp as the worker sees it."""

    options: ScanOptions
    scopes: OptionScopes

    def __call__(self, targets: list[_Target]) -> tuple[list[FileResult], bytes]:
        """Return the results, and what is to be added to the driver's spool."""
        if not self.options.spool:
            return self._scan(targets, self.options), b""
        with tempfile.NamedTemporaryFile(prefix="shardflow-", suffix=".spool") as spool:
            return self._scan(targets, replace(self.options, spool=spool.name)), spool.read()

    def _scan(self, targets: list[_Target], options: ScanOptions) -> list[FileResult]:
        if not isinstance(targets[0][0], str):
            with using_scopes(self.scopes):
                results = scan_objects([Target(*each) for each in targets], options)[0]
                return [
                    FileResult.from_native(each).with_pages_decoded(entry.url)
                    for each, (entry, _) in zip(results, targets, strict=True)
                ]
        found = scan_each([path for path, _ in targets], options, Observer(), None, None)[0]
        return [
            FileResult.from_native(each)
            .with_pages_decoded(path)
            ._replace(version=stamp_of_path(path))
            for each, (path, _) in zip(found, targets, strict=True)
        ]


def file_stamp(status: os.stat_result) -> str:
    """Return a text that is the same on all machines that share a file, and differs for a copy.

    It leaves out the inode number, which may differ between mounts.
    """
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def stamp_of_path(path: str) -> str | None:
    try:
        return file_stamp(os.stat(path))
    except OSError:
        return None
