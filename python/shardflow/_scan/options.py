"""What a scan is given: its files, its options and its cache."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from shardflow.errors import InputError
from shardflow.models.format_options import NO_OPTIONS, FormatOptions
from shardflow.models.table import Table

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

Hash = Literal["sha256", "blake3", "both"]
IoMode = Literal["auto", "direct", "mmap", "read"]
# Called with the bytes done and the bytes in all.
ProgressCallback = Callable[[int, int], object]
ExecutorName = Literal["local", "ray"]
# A file that must not be read, such as the output: its status, or its URL.
Excluded = os.stat_result | str | None

# On a network file system, a file this new could change again and keep its times, so its result
# is not cached.
SETTLING_NANOS = 3_000_000_000


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """The options of `shardflow_native.scan`, and where the scan is to run."""

    hash: Hash = "sha256"
    rows: bool = True
    deep: bool = False
    format: FormatOptions = NO_OPTIONS
    threads: int | None = None
    io: IoMode = "auto"
    io_depth: int | None = None
    trust_store: bool = False
    executor: ExecutorName = "local"
    address: str | None = None
    # A local file to append each file's seek points to.
    spool: str | None = None

    def __post_init__(self) -> None:
        if self.executor not in ("local", "ray"):
            raise InputError(f"executor must be 'local' or 'ray', not {self.executor!r}")
        if self.address is not None and self.executor != "ray":
            raise InputError("an address is a Ray cluster's, so it needs the executor ray")
        if self.trust_store and (self.hash != "sha256" or self.deep):
            raise InputError("a store reports only SHA-256, and trusting it rules out a deep check")


class FileSet(NamedTuple):
    """The files to scan, as a table of stored paths below `base`."""

    table: Table
    base: str
    # What is known of the store. It is given if, and only if, the base is a URL.
    objects: "ObjectListing | None" = None
    # A walk has just seen that all are regular files, so the scan need not check before opening.
    just_listed: bool = False
    excluded: Excluded = None


class CacheSettings(NamedTuple):
    """Where a scan records its results, so that a later `--update` can skip unchanged files."""

    folder: str
    # An absolute folder, or a bucket, that holds all the files.
    scope: str
    # A hash of the inputs and options. A finished scan replaces earlier results of the same job.
    job: str
    # False to record results without using the earlier ones.
    reuse: bool
