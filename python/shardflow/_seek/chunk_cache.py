"""Keeps chunks of remote shards in a local folder, which any number of processes may share."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator

from shardflow._native import page_checksums

CHUNK_BYTES = 1 << 20
# A chunk's file ends with a checksum for each page, as it is not synced and a crash could spoil it.
_PAGE_BYTES = 16 << 10
# Chunks are spread over folders by the start of their names. Only these names are ever removed.
_CHUNK_NAME = re.compile(r"[0-9a-f]{32}-[0-9]+(\.new)?")
# A full cache is emptied to this share of its limit, so that it is seldom listed.
_TRIMMED_SHARE = 0.8
_FULL = (errno.ENOSPC, errno.EDQUOT)


class ChunkCache:
    """A folder that holds at most `limit` bytes, by default half of its disk's free space."""

    def __init__(self, folder: str, limit: int | None) -> None:
        self._folder = os.path.join(os.path.abspath(folder), "shardflow-chunks")
        self._limit = limit
        os.makedirs(self._folder, exist_ok=True)
        with self._lock("usage") as usage:
            self._reserve(usage, 0)  # the limit may be lower than an earlier job's

    def read(
        self, key: str, size: int, start: int, stop: int, download: Callable[[int, int], bytes]
    ) -> bytes:
        """Return a range of an object, and download those of its chunks that the folder lacks."""
        pieces = []
        for first in range(start - start % CHUNK_BYTES, stop, CHUNK_BYTES):
            path, length = self._path(key, first), min(CHUNK_BYTES, size - first)
            wanted = max(0, start - first), min(length, stop - first)
            if (piece := _read_chunk(path, length, *wanted)) is None:
                with self._lock(f"{hash((int(key, 16), first // CHUNK_BYTES)) % 1021}"):
                    if (piece := _read_chunk(path, length, *wanted)) is None:
                        self._store(path, chunk := download(first, first + length))
                        piece = chunk[wanted[0] : wanted[1]]
            pieces.append(piece)
        return b"".join(pieces)

    def forget(self, key: str, start: int, stop: int) -> None:
        for first in range(start - start % CHUNK_BYTES, stop, CHUNK_BYTES):
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._path(key, first))

    def _path(self, key: str, first: int) -> str:
        return os.path.join(self._folder, key[:2], f"{key}-{first // CHUNK_BYTES}")

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[int]:
        os.makedirs(self._folder, exist_ok=True)
        descriptor = os.open(os.path.join(self._folder, f"{name}.lock"), os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            # A child that was forked meanwhile has the descriptor too, so closing is not enough.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _store(self, path: str, chunk: bytes) -> None:
        """Keep a chunk if there is room. The caller holds its lock."""
        checksums = page_checksums(chunk, _PAGE_BYTES)
        try:
            with self._lock("usage") as usage:
                if self._reserve(usage, len(chunk) + len(checksums)):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    with open(f"{path}.new", "wb") as file:
                        file.writelines([chunk, checksums])
                    os.replace(f"{path}.new", path)
        except OSError as error:
            if error.errno not in _FULL:
                raise

    def _reserve(self, usage: int, size: int) -> bool:
        """Add to the total in the file `usage`, first removing the chunks that were used least."""
        used = int.from_bytes(os.pread(usage, 8, 0), "little")
        limit = self._limit or (used + shutil.disk_usage(self._folder).free) // 2
        if size > limit or (self._limit is None and not size):
            return False
        if used + size > limit:
            used = self._trim(min(int(limit * _TRIMMED_SHARE), limit - size))
        os.pwrite(usage, (used + size).to_bytes(8, "little"), 0)
        return True

    def _trim(self, most: int) -> int:
        chunks = []
        for folder in filter(os.DirEntry.is_dir, os.scandir(self._folder)):
            for chunk in os.scandir(folder):
                with contextlib.suppress(FileNotFoundError):
                    if _CHUNK_NAME.fullmatch(chunk.name):
                        chunks.append((chunk.stat().st_mtime_ns, chunk.stat().st_size, chunk.path))
        used = sum(size for _, size, _ in chunks)
        for _, size, path in sorted(chunks):
            if used <= most:
                break
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
            used -= size
        return used


def _read_chunk(path: str, length: int, start: int, stop: int) -> bytes | None:
    """Return a part of a chunk of this length, or None if its file is missing or damaged."""
    first, pages = start - start % _PAGE_BYTES, -(-stop // _PAGE_BYTES)
    size = min(length, pages * _PAGE_BYTES) - first
    try:
        with open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), size, first)
            found = page_checksums(data, _PAGE_BYTES)
            stored = os.pread(file.fileno(), len(found), length + 4 * (first // _PAGE_BYTES))
            with contextlib.suppress(PermissionError):
                os.utime(file.fileno())
    except FileNotFoundError:
        return None
    return data[start - first : stop - first] if (len(data), found) == (size, stored) else None
