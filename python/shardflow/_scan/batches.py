"""Shares a scan among an executor's workers."""

import contextlib
import itertools
import math
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from shardflow._executors import create_executor
from shardflow._executors.base import TaskFailed, run_tasks
from shardflow._scan.results import Facts
from shardflow._storage.options import OptionScopes, scope_options, using_scopes
from shardflow.errors import ShardflowError
from shardflow_native import scan

if TYPE_CHECKING:
    from shardflow._scan.options import ScanOptions

# Twice the widest kernel's lanes, so that they stay full as files end.
_WIDE = 32
_LEAST_BYTES = 256 << 20
# What opening a file costs, as bytes.
_OPENING = 256 << 10
_ATTEMPTS = 3

# A local path or an object's entry, and a guess at its size.
Wanted = tuple[Any, int]


def scan_in_batches(
    wanted: Sequence[Wanted], request: "ScanOptions"
) -> Generator[tuple[int, Facts], None, None]:
    executor = create_executor(request.executor, request.threads, request.address)
    with contextlib.closing(executor):
        batches = cut([size for _, size in wanted], executor.width())
        tasks = ((n, [wanted[row] for row in rows]) for n, rows in enumerate(batches))
        routine = _Routine(replace(request, threads=1), scope_options())
        try:
            with contextlib.closing(run_tasks(executor, routine, tasks, _ATTEMPTS)) as done:
                for number, facts in done:
                    yield from zip(batches[number], facts, strict=True)
        except TaskFailed as failure:
            if isinstance(failure.error, ShardflowError):
                raise failure.error from None
            message = f"a batch of files failed in {failure.attempts} attempts: {failure.error}"
            raise ShardflowError(message) from failure.error


def cut(sizes: Sequence[int], workers: int) -> list[list[int]]:
    """Return batches of equal cost, as many for each worker, with like sizes together."""
    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    left = sum(sizes) + _OPENING * len(sizes)
    batches: list[list[int]] = []
    # How many files there would be if each were as large as the one that holds a typical byte.
    files = left**2 / max(1, sum((size + _OPENING) ** 2 for size in sizes))
    count = workers * max(1, math.floor(min(files / _WIDE, left / _LEAST_BYTES) / workers))
    rest = iter(order)
    for first in rest:
        share, cost, batch = left / max(1, count - len(batches)), 0, []
        for row in itertools.chain([first], rest):
            batch.append(row)
            if (cost := cost + sizes[row] + _OPENING) + sizes[row] / 2 >= share:
                break
        batches.append(batch)
        left -= cost
    return batches


@dataclass(frozen=True)
class _Routine:
    request: "ScanOptions"
    access: OptionScopes

    def __call__(self, wanted: list[Wanted]) -> list[Facts]:
        if not isinstance(wanted[0][0], str):
            from shardflow._scan.downloads import scan_objects

            with using_scopes(self.access):
                return [facts for _, facts in sorted(scan_objects(wanted, self.request))]
        names = ("hash", "rows", "deep", "header", "threads", "io", "io_depth")
        found = scan([path for path, _ in wanted], **{n: getattr(self.request, n) for n in names})
        return [
            Facts.of(each)._replace(version=stamp_at(path))
            for each, (path, _) in zip(found, wanted, strict=True)
        ]


def stamp(status: os.stat_result) -> str:
    """What all who share a file see alike, and no copy has. Inode numbers may differ by mount."""
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def stamp_at(path: str) -> str | None:
    try:
        return stamp(os.stat(path))
    except OSError:
        return None
