"""A checkpoint's files on a local or shared file system, NFS included."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable

from shardflow._storage.atomic import AtomicFile, errors_naming, sync_folder
from shardflow._storage.documents import HEAD_BYTES
from shardflow.checkpoint._log_store import CLAIM, GONE_ERRNOS, LogStore

# A new checkpoint file waits in this folder before it is renamed into place. A writer can stop that
# rename by deleting it.
_PENDING = ".pending"


class LocalLogStore(LogStore):
    """Writers append to logs of their own, and agree with each other by atomic renames."""

    def __init__(self, path: str) -> None:
        if path.endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file", path)
        # The real path gives all writers the same logs, whatever their links or working folders.
        file = path if not path or self._is_special_file(path) else os.path.realpath(path)
        super().__init__(path, file)

    def _is_special_file(self, path: str) -> bool:
        return os.path.exists(path) and not os.path.isfile(path)

    def read_head(self) -> bytes:
        with errors_naming(self.name), open(self._file, "rb") as file:
            return file.read(HEAD_BYTES)

    def stamp(self) -> tuple[int, ...] | None:
        try:
            with errors_naming(self.name):
                status = os.stat(self._file)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def is_at(self, path: str) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return os.path.realpath(path) == self._file or os.path.samefile(path, self._file)
        return False

    def write_pending(
        self, generation: str, pieces: Iterable[bytes], is_wanted: Callable[[], bool]
    ) -> bool:
        with errors_naming(self.name), AtomicFile(self._file) as file:
            for piece in pieces:
                file.write(piece)
            pending = self.locate(generation, _PENDING, os.path.basename(file.path))
            try:
                os.rename(file.path, pending)
                file.path = pending
            except OSError as error:
                # If the logs are on another disk, the write goes ahead and cannot be cancelled.
                if error.errno != errno.EXDEV:
                    raise
            if not is_wanted():
                return False
            try:
                file.commit()
            except OSError as error:
                if error.errno not in GONE_ERRNOS:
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
        proposal, claim = self.locate(f".{generation}"), self.locate(CLAIM)
        with errors_naming(self.name):
            os.makedirs(os.path.join(proposal, generation))
            try:
                # Of all renames onto one folder, only the first finds it absent or empty.
                os.rename(proposal, claim)
            except OSError as error:
                _unless_gone(os.rmdir, os.path.join(proposal, generation))
                _unless_gone(os.rmdir, proposal)
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, *GONE_ERRNOS):
                    raise
        return self.claimed()

    def claimed(self) -> str | None:
        return min(self.entries(CLAIM) or (), default=None)

    def release(self, generation: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.locate(CLAIM, generation))
            os.rmdir(self.locate(CLAIM))

    def generations(self) -> set[str]:
        return set() if self.is_special else (self.entries("") or set()) - {CLAIM}

    def _names_with(self, generation: str) -> set[str]:
        parent = os.path.dirname(self._logs_folder)
        names = os.listdir(parent) if os.path.isdir(parent) else []
        return {name for name in names if os.path.isdir(os.path.join(parent, name, generation))}

    def create_generation(self, generation: str) -> None:
        folder = self.locate(generation, _PENDING)
        if not os.path.isdir(folder):
            with errors_naming(self.name):
                os.makedirs(folder, exist_ok=True)
            # Any folder from the generation's up to the checkpoint file's may have a new entry.
            for _ in range(5):
                sync_folder(folder := os.path.dirname(folder))

    def folder_identity(self, generation: str) -> str:
        return f"{self.locate(generation)} {os.stat(self.locate(generation)).st_ino}"

    def entries(self, generation: str) -> set[str] | None:
        try:
            return {name for name in os.listdir(self.locate(generation)) if name[0] != "."}
        except OSError as error:
            if error.errno in (errno.ENOTDIR, *GONE_ERRNOS):
                return None
            raise

    def append(self, generation: str, name: str, data: bytes, *, new: bool) -> bool:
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
                # Check that the log still has its name, by failing to create it. An NFS client may
                # answer `stat` from its cache, but must ask the server for an exclusive create.
                os.close(os.open(path, create, 0o666))
                self.delete(generation, name)
        except FileExistsError:
            return True
        except OSError as error:
            if error.errno not in GONE_ERRNOS:
                raise
        return False

    def rename(self, generation: str, old: str, new: str) -> None:
        _unless_gone(os.rename, self.locate(generation, old), self.locate(generation, new))

    def delete(self, generation: str, name: str) -> None:
        _unless_gone(os.unlink, self.locate(generation, name))


def _unless_gone(action: Callable[..., None], *paths: str) -> None:
    try:
        action(*paths)
    except OSError as error:
        if error.errno not in GONE_ERRNOS:
            raise
