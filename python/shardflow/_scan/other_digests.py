"""Computes the digests that checksum lists have but manifests do not, such as MD5, with hashlib."""

import errno
import hashlib
import json
from collections.abc import Sequence

from shardflow._native import default_threads
from shardflow._scan.options import FileSet, ProgressCallback, ScanOptions
from shardflow._scan.outcome import FileFailure, ScanOutcome
from shardflow._scan.probe import Probe
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.registry import store_for
from shardflow._threads import concurrently
from shardflow.errors import InputError
from shardflow.models.table import Table

_READ_BYTES = 256 << 10
# A download waits on the network, so this many run at once.
_REMOTE_THREADS = 16
# Small files are handed to a thread this many at a time, or fewer if that would idle the others.
_MAX_FILES_PER_TASK = 64


def add_digests(
    outcome: ScanOutcome,
    files: FileSet,
    algorithms: Sequence[str],
    options: ScanOptions,
    progress: ProgressCallback | None,
) -> None:
    """Add a field for each algorithm to an outcome that has the sizes of these files."""
    if options.executor != "local":
        raise InputError(
            f"{algorithms[0]} digests cannot be checked on a cluster; leave out --executor"
        )
    probe, store = Probe(files.base, files.objects), store_for(files.base)
    failed = {failure.row for failure in outcome.failures}
    paths, total, done = files.table.column("path"), outcome.table.totals()["size_bytes"], 0
    rows = [row for row in range(len(paths)) if row not in failed]
    fields = {name: [""] * len(paths) for name in algorithms}

    def hash_file(row: int) -> None:
        nonlocal done
        hashes = [hashlib.new(name, usedforsecurity=False) for name in algorithms]
        try:
            with store.open(probe.locate(paths[row])) as file:
                while piece := file.read(_READ_BYTES):
                    for each in hashes:
                        each.update(piece)
                    done += len(piece)
        except OSError as error:
            raise_if_fatal(error)
            outcome.failures.append(
                FileFailure(row, error.errno or errno.EIO, error.strerror or str(error))
            )
            return
        for name, each in zip(algorithms, hashes, strict=True):
            fields[name][row] = json.dumps(each.hexdigest())

    def report() -> None:
        if progress:
            progress(min(done, total), total)

    threads = options.threads or default_threads()
    threads = options.io_depth or (max(threads, _REMOTE_THREADS) if files.objects else threads)
    step = max(1, min(_MAX_FILES_PER_TASK, len(paths) // (16 * threads)))
    tasks = [rows[start : start + step] for start in range(0, len(rows), step)]
    for _ in concurrently(lambda task: list(map(hash_file, task)), tasks, threads, report):
        report()
    unknown = [None] * len(paths)
    digests = Table(paths, unknown, unknown, unknown, unknown, fields)
    for name in algorithms:
        outcome.table = outcome.table.with_field_from(name, digests)
