"""The cache of results for objects in stores and for scans on Ray. The native scan has its own."""

import contextlib
import json
import os
from collections.abc import Mapping
from hashlib import sha256
from typing import IO

from shardflow._scan.remote.results import FileResult
from shardflow._storage.documents import write_atomically

# A line begins with 16 hex digits and a space.
_CHECKSUM_BYTES = 17
# On a network file system, a file this new could change again and keep its times, so its result
# is not cached.
SETTLING_NANOS = 3_000_000_000


class ScanCache:
    """Results as JSON lines. A job appends to its own file, and reads all those of its store."""

    def __init__(self, folder: str, store: str, job: str, settings: object) -> None:
        name = sha256(json.dumps([store, settings]).encode()).hexdigest()[:16]
        self._folder = os.path.join(folder, "objects", name)
        self._path = os.path.join(self._folder, f"{job}.jsonl")
        self._file: IO[bytes] | None = None
        self.error: str | None = None

    def look_up(self, wanted: Mapping[str, tuple[str, int | None]]) -> dict[str, FileResult]:
        """Return the cached results whose key has the wanted version and size."""
        found = {}
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            with contextlib.suppress(OSError), open(os.path.join(self._folder, name), "rb") as file:
                for line in file:
                    checksum, text = line[:_CHECKSUM_BYTES], line[_CHECKSUM_BYTES:]
                    with contextlib.suppress(ValueError, TypeError):  # a damaged line is a miss
                        key, *values = json.loads(text)
                        result = FileResult(*values)
                        is_current = wanted.get(key) == (result.version, result.size_bytes)
                        if is_current and checksum == _checksum(text):
                            found[key] = result
        return found

    def add(self, key: str, result: FileResult) -> None:
        """Write a result at once, so that it survives an interruption. A failure sets `error`."""
        try:
            if self._file is None and self.error is None:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
                self._file.write(b"\n")  # ends any line that a crash cut short
            if self._file is not None:
                self._file.write(_encode_line(key, result))
        except OSError as error:
            self.close()
            self.error = error.strerror

    def compact(self, known: Mapping[str, FileResult]) -> None:
        """Rewrite this job's file with only these results, if the job has added any."""
        if self._file is not None:
            with contextlib.suppress(OSError):
                write_atomically(self._path, (_encode_line(*pair) for pair in known.items()))

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


def _encode_line(key: str, result: FileResult) -> bytes:
    text = json.dumps([key, *result], separators=(",", ":")).encode() + b"\n"
    return _checksum(text) + text


def _checksum(text: bytes) -> bytes:
    return sha256(text).hexdigest()[:16].encode() + b" "
