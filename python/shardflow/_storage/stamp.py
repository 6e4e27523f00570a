"""Tells whether a file has changed, without reading it."""

import errno
import os
import time
from typing import NamedTuple

from shardflow._storage.urls import redact_url

# The longest that a file system's clock stands still: usually, and where it has only whole seconds.
_TICK_NS, _COARSE_TICK_NS = 30_000_000, 2_000_000_000


class Stamp(NamedTuple):
    """A file's size and times, which differ once its bytes do."""

    size: int
    # The mtime of a local file, or a hash of an object's version.
    modified: int
    # The ctime of a local file. A new link or mode also changes it, so a difference is a reason to
    # check the content, but no proof of a change.
    touched: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def wait_until_settled(self) -> None:
        """Wait out the tick of a local file's last change, in which a write leaves no trace."""
        tick = _TICK_NS if self.touched % 1_000_000_000 else _COARSE_TICK_NS
        if abs(age := time.time_ns() - self.touched) < tick:
            time.sleep((tick - age) / 1e9)

    def require_same(self, later: "Stamp", path: str) -> None:
        """Raise if the file was written between this stamp and the later one."""
        if (self.size, self.modified) != (later.size, later.modified):
            raise OSError(errno.EIO, "changed while reading", redact_url(path))
