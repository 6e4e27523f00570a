"""The one way that a file is written: a temporary sibling, synced, then renamed."""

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
from shardflow._storage.store import Stamp
from shardflow._storage.urls import redact_url
from shardflow._threads import in_background
from shardflow.errors import StoreError

D = TypeVar("D", bound="AtomicFile")

TEMP_FILE_PATTERN = ".*.shardflow-tmp"

# Syncing on the way keeps the disk busy, so that the last sync has little to wait for.
_SYNC_EVERY = 4 << 20


class AtomicFile:
    """A file that appears under its name whole or not at all. Use it in a `with` block."""

    def __init__(self, target: str, *, syncs: bool = True) -> None:
        self._target, self._syncs, self._unsynced = target, syncs, 0
        self._wait_for_sync: Callable[[], None] = lambda: None
        self.path = draft_name(target)
        with errors_naming(target):
            with contextlib.suppress(FileExistsError):  # `open` says better that a file is there
                os.makedirs(os.path.dirname(target) or os.curdir, exist_ok=True)
            self._file = open(self.path, "xb")  # noqa: SIM115
        claim(self._file.fileno())
        with contextlib.suppress(OSError):
            os.fchmod(self._file.fileno(), stat.S_IMODE(os.stat(target).st_mode))

    def __enter__(self: D) -> D:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
        # After a commit there is nothing left to fail, and without one it does not matter.
        with contextlib.suppress(OSError), self._file:
            self._wait_for_sync()

    def write(self, data: bytes) -> None:
        try:
            self._unsynced += self._file.write(data)
            if self._syncs and self._unsynced >= _SYNC_EVERY:
                self._wait_for_sync()  # a failure is reported only once, so none may be dropped
                self._wait_for_sync = in_background(lambda: os.fsync(self._file.fileno()))
                self._unsynced = 0
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._target) from None

    def flush(self) -> None:
        with errors_naming(self._target):
            self._file.flush()

    def commit(self, *, durably: bool = True) -> Stamp:
        self.flush()
        with errors_naming(self._target):
            self._wait_for_sync()
            if durably:
                os.fsync(self._file.fileno())
            os.replace(self.path, self._target)
            if durably:
                sync_folder(os.path.dirname(self._target) or os.curdir)
            return Stamp.of(os.fstat(self._file.fileno()))


def _mark(target: str) -> str:
    return f".{zlib.crc32(os.fsencode(os.path.basename(target))):08x}"


def _host_mark() -> str:
    return f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def draft_name(target: str, *, is_locked: bool = True) -> str:
    """It tells whose draft it is, and on which host its lock can be believed."""
    host = _host_mark() if is_locked else ""
    name = TEMP_FILE_PATTERN.replace(".*", f"{_mark(target)}-{host}-{os.urandom(8).hex()}")
    return os.path.join(os.path.dirname(target), name)


def remove_stale_temp_files(targets: Collection[str]) -> None:
    """Remove dead writers' drafts: of these files, and of any beside them made on this host."""
    ours = {(os.path.dirname(target) or os.curdir, _mark(target)) for target in targets}
    for folder in {folder for folder, _ in ours if os.path.isdir(folder)}:
        for name in fnmatch.filter(os.listdir(folder), TEMP_FILE_PATTERN):
            is_ours = (folder, name.partition("-")[0]) in ours
            if is_ours or f"-{_host_mark()}-" in name:
                with contextlib.suppress(OSError), open(os.path.join(folder, name), "r+b") as file:
                    status = os.fstat(file.fileno())
                    # Another writer's new draft is not locked for a moment.
                    if is_ours or status.st_size or status.st_mtime < time.time() - 60:
                        is_free = claim(file.fileno())
                        if is_free or (is_ours and is_free is None):
                            os.unlink(file.name)


def claim(descriptor: int) -> bool | None:
    """Lock an open file until it is closed. False if another has; None if there are no locks.

    It only guides the clearing up. A live draft that is taken for a dead one is written again.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def sync_folder(folder: str) -> None:
    # Some file systems cannot sync a folder. The new file is in place all the same.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def errors_naming(path: StrPath) -> Iterator[None]:
    """Make errors name the user's file, not a temporary one or none."""
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, redact_url(os.fspath(path))) from None
