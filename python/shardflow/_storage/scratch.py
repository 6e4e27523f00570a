"""Makes the local folders in which jobs keep their working files, and removes abandoned ones.

A live job holds a lock on the file "owner" in its folder.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterator

from shardflow._storage.atomic import try_lock
from shardflow._storage.paths import name_digest

OWNER_FILE = "owner"
# How long the files of a job that failed wait for it to be run again.
_KEPT_SECONDS = 7 * 24 * 3600


@contextlib.contextmanager
def scratch_folder(parent: str) -> Iterator[str]:
    import shutil
    import tempfile

    parent = _prepare(parent)
    folder = tempfile.mkdtemp(prefix=_spill_prefix(), dir=parent)
    try:
        # The file gets its name only once it is locked, so that no other job sees it unlocked.
        with open(os.path.join(folder, "claim"), "w") as owner:
            try_lock(owner.fileno())
            os.rename(owner.name, os.path.join(folder, OWNER_FILE))
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def lasting_folder(parent: str, name: str) -> Iterator[str]:
    """If a live job has the folder, or others could write to it, give a scratch folder instead."""
    import shutil

    folder = os.path.join(_prepare(parent), _kept_prefix() + name)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    # Its name can be guessed, and what is in it will be unpickled.
    if _is_private(folder):
        with open(os.path.join(folder, OWNER_FILE), "w") as owner:
            if try_lock(owner.fileno()) is not False:
                try:
                    yield folder
                except BaseException:
                    if os.listdir(folder) == [OWNER_FILE]:
                        shutil.rmtree(folder, ignore_errors=True)
                    raise
                shutil.rmtree(folder, ignore_errors=True)
                return
    with scratch_folder(parent) as other:
        yield other


def _is_private(folder: str) -> bool:
    status = os.lstat(folder)
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return is_ours and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _spill_prefix() -> str:
    # A lock can be trusted only on the host that took it.
    return f".shardflow-spill-{name_digest(os.uname().nodename)[:8]}-"


def _kept_prefix() -> str:
    return f".shardflow-kept-{os.getuid()}-"


def _prepare(parent: str) -> str:
    """Make the parent, remove the folders in it that no job will use, and return its full path."""
    import shutil

    parent = os.path.abspath(parent)
    os.makedirs(parent, exist_ok=True)
    spill, kept = _spill_prefix(), _kept_prefix()
    for name in (name for name in os.listdir(parent) if name.startswith((spill, kept))):
        folder = os.path.join(parent, name)
        with contextlib.suppress(OSError), open(os.path.join(folder, OWNER_FILE), "r+") as owner:
            used = max(os.fstat(owner.fileno()).st_mtime, os.stat(folder).st_mtime)
            is_due = name.startswith(spill) or used < time.time() - _KEPT_SECONDS
            if is_due and try_lock(owner.fileno()):
                shutil.rmtree(folder)
    return parent
