"""The file to which a scan appends entries, until they are written beside the manifest."""

import contextlib
import fcntl
import itertools
import os
import struct
import time
import weakref
from typing import IO, Any

from shardflow._seek.file import Location, SeekFile, is_sound

# What comes before each entry: its key, the lengths of its two parts, and its tables' checksum.
_HEADER = struct.Struct("<16sQQ4s")
# The spool of an interrupted run is kept for this long.
_KEPT_SECONDS = 30 * 24 * 3600


class Spool:
    """A spool in the cache, where it outlasts an interrupted run, or else a temporary one.

    Args:
        lasting_path: Its place in the cache. The name must depend on the build and the options.
        reuse: Keep the entries that an interrupted run has left there.
    """

    def __init__(self, lasting_path: str | None, *, reuse: bool) -> None:
        lasting = lasting_path and _open_locked(lasting_path)
        self._file = lasting or _open_temporary()
        self.path = os.path.abspath(self._file.name)
        self._cleanup: Any = weakref.finalize(self, self._file.close)
        if not lasting:
            self.finish()
        # After a crash, only the entries before the first damaged one are kept.
        left = self._locations() if reuse else []
        sound = list(itertools.takewhile(lambda each: is_sound(self._file, each), left))
        self._file.truncate(sound[-1].end if sound else 0)

    def directory(self, options: bytes) -> SeekFile:
        """Return the entries so far. Of two with one key, the later counts."""
        latest = {location.key: location for location in self._locations()}
        return SeekFile.of(self.path, options, latest.values(), owner=self)

    def finish(self) -> None:
        """Have the file removed once this object has gone."""
        self._cleanup.detach()
        self._cleanup = weakref.finalize(self, _remove, self._file, self.path, os.getpid())

    def _locations(self) -> list[Location]:
        found, offset, descriptor = [], 0, self._file.fileno()
        size = os.fstat(descriptor).st_size
        while offset + _HEADER.size <= size:
            key, tables, windows, check = _HEADER.unpack(os.pread(descriptor, _HEADER.size, offset))
            location = Location(key, offset + _HEADER.size, tables, windows, check)
            if not tables or (offset := location.end) > size:
                break
            found.append(location)
        return found


def _open_locked(path: str) -> IO[bytes] | None:
    """Return None if the cache cannot be written, or another run is using this spool."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        for other in os.scandir(os.path.dirname(path)):
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                os.remove(other)
        file = stack.enter_context(open(path, "a+b", buffering=0))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
            stack.pop_all()
            return file
    return None


def _open_temporary() -> IO[bytes]:
    import tempfile

    return tempfile.NamedTemporaryFile(prefix="shardflow-", suffix=".spool", delete=False)


def _remove(file: IO[bytes], path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.remove(path)
    file.close()
