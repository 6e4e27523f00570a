"""A shard whose bytes can be fetched from anywhere, and are checked if it has seek points."""

import contextlib
import errno
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, cast

from shardflow._native import page_checksums, sha256_hex
from shardflow._seek.chunk_cache import ChunkCache
from shardflow._seek.entry import SeekEntry
from shardflow._storage.registry import remote_store
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, redact_url
from shardflow._threads import unlocked_cached_property
from shardflow.errors import FormatError
from shardflow.models import ShardRecord
from shardflow_native import Scanner

_COPY_BYTES = 1 << 20
_CHANGED = "not what they were when it was indexed; `verify` the data, and `sync` repairs it"


@dataclass(eq=False)
class ShardSource:
    """It holds no connection open, so that thousands can be read in turn.

    Attributes:
        is_whole: Fetch all of it at the first read, and keep that.
        checks_digest: Compare such a whole file with the record's digest.
        index: The `.idx` of a Megatron `.bin`, if the manifest has it.
    """

    path: str
    record: ShardRecord
    entry: SeekEntry | None = None
    cache: ChunkCache | None = None
    is_whole: bool = False
    checks_digest: bool = False
    index: "ShardSource | None" = None
    # What a reader will need again for its next part of the shard, such as a footer.
    kept: dict[str, Any] = field(default_factory=dict)
    _stamp: Stamp | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.size = self.record.size_bytes
        self.is_remote, self._lock = is_url(self.path), threading.Lock()
        # The backend is chosen now, while the storage options are in force.
        self._store = remote_store(self.path) if self.is_remote else None

    @property
    def is_checked(self) -> bool:
        return bool(self.entry or self.checks_digest)

    @unlocked_cached_property
    def has_ranges(self) -> bool:
        """Whether separate requests can fetch parts of one version. If not, it is copied first."""
        if self._store is None:
            return True
        is_served = self._store.backend.has_ranges or self._object.has_ranges
        return bool(is_served and (self.is_checked or self._object.is_versioned))

    def fetch(self, start: int, stop: int, later: int = 0) -> tuple[int, bytes]:
        """Return an offset and the bytes from there, which cover at least `start` to `stop`.

        `later` says how many bytes after them are likely to be fetched soon.
        """
        if self.is_whole:
            return 0, self._whole
        if not (entry := self.entry):
            return start, self._read(start, min(stop, self.size), later)
        page = entry.page_bytes
        first, end = start // page, -(-min(stop, self.size) // page)
        start, stop = first * page, min(end * page, self.size)
        expected = entry.checksums[4 * first : 4 * end]
        return start, self._read_checked(
            start, stop, later, lambda data: page_checksums(data, page) == expected
        )

    @unlocked_cached_property
    def _whole(self) -> bytes:
        return self._read_checked(0, self.size, 0, self._has_digest)

    def _has_digest(self, data: bytes) -> bool:
        if not self.checks_digest:
            return True
        algorithm = "blake3" if self.record.blake3 else "sha256"
        scanner = Scanner("", hash=cast(Any, algorithm), rows=False)
        scanner.update(data)
        return bool(getattr(scanner.finish(), algorithm) == getattr(self.record, algorithm))

    def _read_checked(
        self, start: int, stop: int, later: int, is_sound: Callable[[bytes], bool]
    ) -> bytes:
        if is_sound(data := self._read(start, stop, later)):
            return data
        if self.cache and self.is_remote:
            # The chunk may have been kept before the object was repaired.
            self.cache.forget(self._cache_key, start, stop)
            if is_sound(data := self._download(start, stop)):
                return data
        raise FormatError(f"{redact_url(self.path)}: bytes {start:,} to {stop:,} are {_CHANGED}")

    def _read(self, start: int, stop: int, later: int = 0) -> bytes:
        if start >= stop:
            return b""
        if not self.is_remote:
            return self._require_length(self._read_local(start, stop, later), stop - start)
        if self.cache and (self.is_checked or self._object.is_versioned):
            return self.cache.read(self._cache_key, self.size, start, stop, self._download)
        return self._download(start, stop)

    def _read_local(self, start: int, stop: int, later: int) -> bytes:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.pread(descriptor, stop - start, start)
            while len(data) < stop - start and (
                rest := os.pread(descriptor, stop - start - len(data), start + len(data))
            ):
                data += rest
            if not self.entry:
                now = Stamp.of(os.fstat(descriptor))
                self._stamp = self._stamp or now
                self._stamp.require_same(now, self.path)
            if later and hasattr(os, "posix_fadvise"):
                with contextlib.suppress(OSError):
                    os.posix_fadvise(descriptor, stop, later, os.POSIX_FADV_WILLNEED)
            return data
        except OSError as error:
            raise OSError(error.errno or errno.EIO, error.strerror, self.path) from None
        finally:
            os.close(descriptor)

    def _download(self, start: int, stop: int) -> bytes:
        assert self._store
        if stop - start < self.size and not self.has_ranges:
            with self._lock:
                copy = self._copy
            return self._require_length(os.pread(copy.fileno(), stop - start, start), stop - start)
        # Bytes that are checked may come from any version of the object.
        entry = self._object._replace(version=None) if self.is_checked else self._object
        with contextlib.closing(self._store.backend.download(entry, start, stop)) as download:
            pieces = iter(lambda: download.read(stop - start), b"")
            return self._require_length(b"".join(pieces), stop - start)

    @unlocked_cached_property
    def _copy(self) -> IO[bytes]:
        assert self._store
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with self._store.open(self.path) as file:
            shutil.copyfileobj(file, copy, _COPY_BYTES)
        copy.flush()
        return copy

    def _require_length(self, data: bytes, length: int) -> bytes:
        if len(data) != length:
            name = redact_url(self.path)
            raise FormatError(f"Size mismatch for {name}: the manifest has {self.size:,} bytes")
        return data

    @unlocked_cached_property
    def _object(self) -> Any:
        assert self._store
        return self._store.entry(self.path)._replace(size=self.size)

    @unlocked_cached_property
    def _cache_key(self) -> str:
        """Bytes that are not checked are known only by the object that they came from."""
        name = self.record.sha256 or self.record.blake3
        if not self.is_checked:
            name = f"{name} {redact_url(self.path)} {self._object.version}"
        return sha256_hex(str(name).encode("utf-8", "surrogatepass"))[:32]
