"""Every file operation of a checkpoint. None needs a lock, a hard link or a shared append."""

import contextlib
import copy
import errno
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shardflow._storage.atomic import AtomicFile, errors_naming, sync_folder
from shardflow._storage.documents import (
    HEAD_BYTES,
    read_document,
    read_json,
    write_atomically,
)
from shardflow._storage.paths import LOGS_FOLDER, StrPath
from shardflow._storage.urls import redact_url

T = TypeVar("T")

CLAIM = "claim"
# A log of one line, which is never added to.
MARK = ".mark"
# The folder of files that are about to replace the checkpoint, unless a writer deletes them.
_PENDING = ".pending"
# How a file that another host has removed fails on NFS.
_GONE = (errno.ENOENT, errno.ESTALE)


class LogStore:
    """A checkpoint file, and beside it a folder of logs for each of its generations."""

    def __init__(self, path: StrPath) -> None:
        self.name = os.fspath(path)
        # Neither a link nor a later change of the working folder may split writers up.
        self.is_stream = os.path.exists(path) and not os.path.isfile(path)
        self._file = self.name if self.is_stream or not self.name else os.path.realpath(path)
        folder, base = os.path.split(self._file)
        self._home = os.path.join(folder, LOGS_FOLDER, base)

    def read(self, build: Callable[[Any], T]) -> T:
        with errors_naming(self.name):
            return read_json(self._file, build, name=self.name)

    def head(self) -> bytes:
        with errors_naming(self.name), open(self._file, "rb") as file:
            return file.read(HEAD_BYTES)

    def stamp(self) -> tuple[int, int, int] | None:
        """Return something that changes when the file is replaced, or None if there is none."""
        try:
            with errors_naming(self.name):
                status = os.stat(self._file)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def is_at(self, path: str) -> bool:
        """Return whether a path leads to the file, or would once that is made."""
        with contextlib.suppress(OSError, ValueError):
            return os.path.realpath(path) == self._file or os.path.samefile(path, self._file)
        return False

    def names(self) -> set[str]:
        """Return the file's last name as given, and that of a link's target."""
        return {os.path.basename(self.name), os.path.basename(self._file)}

    def write(self, pieces: Iterable[bytes]) -> None:
        with errors_naming(self.name):
            write_atomically(self._file, pieces)

    def write_pending(
        self, generation: str, pieces: Iterable[bytes], is_wanted: Callable[[], bool]
    ) -> bool:
        """Replace the file if that is still wanted, and `cancel_pending` has not run since."""
        with errors_naming(self.name), AtomicFile(self._file) as draft:
            for piece in pieces:
                draft.write(piece)
            pending = self.locate(generation, _PENDING, os.path.basename(draft.path))
            try:
                os.rename(draft.path, pending)
                draft.path = pending
            except OSError as error:
                # With the logs on another disk, it cannot be cancelled, as in an object store.
                if error.errno != errno.EXDEV:
                    raise
            if not is_wanted():
                return False
            try:
                draft.commit()
            except OSError as error:
                if error.errno not in _GONE:
                    raise
                return False
        return True

    def cancel_pending(self, generation: str) -> None:
        try:
            names = os.listdir(self.locate(generation, _PENDING))
        except FileNotFoundError:
            return
        for name in names:
            self.delete(generation, os.path.join(_PENDING, name))

    def claim(self, generation: str) -> str | None:
        """Propose a generation, and return the first proposal. None if that was just released."""
        draft, claim = self.locate(f".{generation}"), self.locate(CLAIM)
        with errors_naming(self.name):
            os.makedirs(os.path.join(draft, generation))
            try:
                # Of all renames onto one folder, only the first finds it absent or empty.
                os.rename(draft, claim)
            except OSError as error:
                self._unless_gone(os.rmdir, os.path.join(draft, generation))
                self._unless_gone(os.rmdir, draft)
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, *_GONE):
                    raise
        return self.claimed()

    def claimed(self) -> str | None:
        return min(self.entries(CLAIM) or (), default=None)

    def release(self, generation: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.locate(CLAIM, generation))
            os.rmdir(self.locate(CLAIM))

    def generations(self) -> set[str]:
        return set() if self.is_stream else (self.entries("") or set()) - {CLAIM}

    def neighbours(self, generation: str) -> list["LogStore"]:
        """Return the other names in the file's folder that have logs of this generation."""
        found = []
        for name in sorted(self._names_with(generation) - {os.path.basename(self._home)}):
            # Made anew, it would follow a link that now has the name, and lose the logs.
            other = copy.copy(self)
            other._file = os.path.join(os.path.dirname(self._file), name)
            other._home = os.path.join(os.path.dirname(self._home), name)
            other.name = redact_url(other._file)
            other.is_stream = os.path.exists(other._file) and not os.path.isfile(other._file)
            found.append(other)
        return found

    def _names_with(self, generation: str) -> set[str]:
        homes = os.path.dirname(self._home)
        names = os.listdir(homes) if os.path.isdir(homes) else []
        return {name for name in names if os.path.isdir(os.path.join(homes, name, generation))}

    def make(self, generation: str) -> None:
        folder = self.locate(generation, _PENDING)
        if not os.path.isdir(folder):
            with errors_naming(self.name):
                os.makedirs(folder, exist_ok=True)
            for _ in range(5):
                sync_folder(folder := os.path.dirname(folder))

    def locate(self, *names: str) -> str:
        return os.path.join(self._home, *names)

    def shown(self, generation: str) -> str:
        return redact_url(self.locate(generation))

    def identity(self, generation: str) -> str:
        """Return something that differs for a copy of the folder, on another machine too."""
        return f"{self.locate(generation)} {os.stat(self.locate(generation)).st_ino}"

    def has(self, generation: str, name: str) -> bool:
        return self.get(generation, name, bytes) is not None

    def entries(self, generation: str) -> set[str] | None:
        """Return the names in a folder, temporary ones aside, or None if it is not there."""
        try:
            return {name for name in os.listdir(self.locate(generation)) if name[0] != "."}
        except OSError as error:
            if error.errno in (errno.ENOTDIR, *_GONE):
                return None
            raise

    def get(self, generation: str, name: str, decode: Callable[[bytes], T]) -> T | None:
        """Return None if the file has gone."""
        try:
            return read_document(self.locate(generation, name), decode, lambda head: None)
        except OSError as error:
            if error.errno in _GONE:
                return None
            raise

    def each(self, work: Callable[[str], T], names: Sequence[str]) -> Iterable[T]:
        return map(work, names)

    def put(self, generation: str, name: str, pieces: Iterable[bytes]) -> None:
        write_atomically(self.locate(generation, name), pieces)

    def append(self, generation: str, name: str, data: bytes, *, new: bool) -> bool:
        """Add to a log of one's own, and return whether it still had its name once synced."""
        path, create = self.locate(generation, name), os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with errors_naming(path):
                descriptor = os.open(path, create if new else os.O_WRONLY | os.O_APPEND, 0o666)
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
                if new:
                    sync_folder(os.path.dirname(path))
                # An NFS client may answer `stat` from its cache, but must ask the server for this.
                os.close(os.open(path, create, 0o666))
                self.delete(generation, name)
        except FileExistsError:
            return True
        except OSError as error:
            if error.errno not in _GONE:
                raise
        return False

    def rename(self, generation: str, old: str, new: str) -> None:
        """Another process may have been first."""
        self._unless_gone(os.rename, self.locate(generation, old), self.locate(generation, new))

    def delete(self, generation: str, name: str) -> None:
        self._unless_gone(os.unlink, self.locate(generation, name))

    @staticmethod
    def _unless_gone(action: Callable[..., None], *paths: str) -> None:
        try:
            action(*paths)
        except OSError as error:
            if error.errno not in _GONE:
                raise
