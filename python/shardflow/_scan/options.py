"""What a scan is asked to do."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shardflow.errors import InputError

Hash = Literal["sha256", "blake3", "both"]
IoMode = Literal["auto", "mmap", "read"]
ProgressCallback = Callable[[int, int], object]
ExecutorName = Literal["local", "ray"]
# The folder, the scope, the job's name, and whether to reuse what is there.
Cache = tuple[str, str, str, bool]
# A file, or a URL.
Excluded = os.stat_result | str | None


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """The options of `shardflow_native.scan`, and where it is to run."""

    hash: Hash = "sha256"
    rows: bool = True
    deep: bool = False
    header: bool = True
    threads: int | None = None
    io: IoMode = "auto"
    io_depth: int | None = None
    trust_store: bool = False
    executor: ExecutorName = "local"
    address: str | None = None

    def __post_init__(self) -> None:
        if self.executor not in ("local", "ray"):
            raise InputError(f"executor must be 'local' or 'ray', not {self.executor!r}")
        if self.address is not None and self.executor != "ray":
            raise InputError("an address is a Ray cluster's, so it needs the executor ray")
        if self.trust_store and (self.hash != "sha256" or self.deep):
            raise InputError("a store reports only SHA-256, and trusting it rules out a deep check")
