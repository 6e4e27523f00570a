"""Writes a file atomically: to a temporary file beside it, which is synced and then renamed.

A writer locks its temporary file, so that a later run can tell which ones dead writers have left.
"""

import contextlib
import fcntl
import fnmatch
import os
import stat
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from shardflow._storage.paths import StrPath
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow._threads import in_background
from shardflow.errors import StoreError

Self = TypeVar("Self", bound="AtomicFile")

TEMP_FILE_PATTERN = ".*.shardflow-tmp"

# A background sync starts after this many bytes, so that the final one has little to wait for.
_SYNC_BYTES = 4 << 20
# A new temporary file is not locked for a moment, so an empty one is left alone for this long.
_MIN_STALE_SECONDS = 60


class AtomicFile:
    """A file that appears under its name whole or not at all.

    Use it in a `with` block, and call `commit` to keep what was written. Until then, the bytes are
    in the temporary file `path`. The file keeps the mode of the one that it replaces. Without
    `keeps_mode` it is no more public than that one, but can be opened again for writing.
    """

    def __init__(self, target: str, *, syncs: bool = True, keeps_mode: bool = True) -> None:
        self._target, self._syncs, self._unsynced = target, syncs, 0
        self._wait_for_sync: Callable[[], None] = lambda: None
        self.path = temp_path_for(target)
        with errors_naming(target):
            # If a file is in the folder's place, `open` gives the clearer error.
            with contextlib.suppress(FileExistsError):
                os.makedirs(os.path.dirname(target) or os.curdir, exist_ok=True)
            self._file = open(self.path, "xb")  # noqa: SIM115
        try_lock(self._file.fileno())
        with contextlib.suppress(OSError):
            mode = stat.S_IMODE(os.stat(target).st_mode)
            os.fchmod(self._file.fileno(), mode if keeps_mode else mode & 0o666 | 0o600)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
        # After a commit nothing is left to fail, and without one a failure does not matter.
        with contextlib.suppress(OSError), self._file:
            self._wait_for_sync()

    def write(self, data: bytes) -> None:
        try:
            self._unsynced += self._file.write(data)
            if self._syncs and self._unsynced >= _SYNC_BYTES:
                # The kernel reports a failed sync only once, so each one's result is checked.
                self._wait_for_sync()
                self._wait_for_sync = in_background(lambda: os.fsync(self._file.fileno()))
                self._unsynced = 0
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._target) from None

    def flush(self) -> None:
        with errors_naming(self._target):
            self._file.flush()

    def sync(self) -> None:
        self.flush()
        with errors_naming(self._target):
            os.fsync(self._file.fileno())

    def commit(self, *, durably: bool = True) -> Stamp:
        """Move the file into place. Without `durably`, a power cut may lose it."""
        self.flush()
        with errors_naming(self._target):
            self._wait_for_sync()
            if durably:
                os.fsync(self._file.fileno())
            os.replace(self.path, self._target)
            if durably:
                sync_folder(os.path.dirname(self._target) or os.curdir)
            return Stamp.of(os.fstat(self._file.fileno()))


def _target_tag(target: str) -> str:
    return f".{zlib.crc32(os.fsencode(os.path.basename(target))):08x}"


def _host_tag() -> str:
    return f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def temp_path_for(target: str, *, is_locked: bool = True) -> str:
    """Return a new temporary path beside the target.

    The name identifies the target and, if the file is to be locked, this host. A lock can be
    trusted only on the host that took it.
    """
    host = _host_tag() if is_locked else ""
    name = TEMP_FILE_PATTERN.replace(".*", f"{_target_tag(target)}-{host}-{os.urandom(8).hex()}")
    return os.path.join(os.path.dirname(target), name)


def remove_stale_temp_files(targets: Collection[str]) -> None:
    """Remove the unlocked temporary files of these targets, and this host's others beside them."""
    ours = {(os.path.dirname(target) or os.curdir, _target_tag(target)) for target in targets}
    for folder in {folder for folder, _ in ours if os.path.isdir(folder)}:
        for name in fnmatch.filter(os.listdir(folder), TEMP_FILE_PATTERN):
            is_ours = (folder, name.partition("-")[0]) in ours
            if is_ours or f"-{_host_tag()}-" in name:
                with contextlib.suppress(OSError):
                    _remove_if_stale(os.path.join(folder, name), is_ours)


def _remove_if_stale(path: str, is_ours: bool) -> None:
    with open(path, "r+b") as file:
        status = os.fstat(file.fileno())
        if is_ours or status.st_size or status.st_mtime < time.time() - _MIN_STALE_SECONDS:
            got_lock = try_lock(file.fileno())
            if got_lock or (is_ours and got_lock is None):
                os.unlink(path)


def try_lock(descriptor: int) -> bool | None:
    """Lock an open file until it is closed, and return True.

    Return False if another process holds the lock, and None if the file system has no locks. Locks
    only guide the cleanup: if a live writer's file is removed, its commit fails and can be retried.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def sync_folder(folder: str) -> None:
    """Make a rename durable, if the file system can sync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def errors_naming(path: StrPath) -> Iterator[None]:
    """Make an `OSError` in the block name this path, instead of a temporary file or nothing."""
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, redact_url(os.fspath(path))) from None
