"""A checkpoint's files in an object store, which can neither append nor rename."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shardflow._storage.documents import HEAD_BYTES
from shardflow._storage.options import scope_options, using_scopes
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.store import RemoteStore
from shardflow._storage.urls import redact_url
from shardflow.checkpoint._log_format import SINGLE_LINE
from shardflow.checkpoint._log_store import CLAIM, LogStore
from shardflow.errors import StoreError

T = TypeVar("T")


class ObjectLogStore(LogStore):
    """Each line of a log is its own object, and first writers agree by a conditional write."""

    def __init__(self, url: str) -> None:
        super().__init__(redact_url(url), url)
        # Later calls may come from outside the scope of these storage options.
        self._scopes = scope_options()

    @property
    def _store(self) -> RemoteStore:
        with using_scopes(self._scopes):
            return remote_store(self._file)

    def read(self, build: Callable[[Any], T]) -> T:
        with using_scopes(self._scopes):
            return super().read(build)

    def read_head(self) -> bytes:
        with self._store.open(self._file) as file:
            return file.read(HEAD_BYTES)

    def stamp(self) -> tuple[int, ...] | None:
        try:
            found = self._store.stamp(self._file)
        except FileNotFoundError:
            # A missing bucket must not pass for a checkpoint that is yet to be made.
            self._list(self._logs_folder)
            return None
        return found.size, found.modified

    def is_at(self, path: str) -> bool:
        return redact_url(path) == self.name

    def write(self, pieces: Iterable[bytes]) -> None:
        with using_scopes(self._scopes):
            super().write(pieces)

    def write_pending(
        self, generation: str, pieces: Iterable[bytes], is_wanted: Callable[[], bool]
    ) -> bool:
        self.write(pieces)
        return True

    def cancel_pending(self, generation: str) -> None:
        """Do nothing. An upload cannot be cancelled, so the compactor checks again after it."""

    def claim(self, generation: str) -> str | None:
        with (
            contextlib.suppress(FileExistsError),
            self._store.open_atomic(self.locate(CLAIM)) as file,
        ):
            file.write(generation.encode())
            file.commit(if_absent=True)
        return self.claimed()

    def claimed(self) -> str | None:
        return self.read_entry("", CLAIM, bytes.decode)

    def release(self, generation: str) -> None:
        if self.claimed() == generation:
            self.delete("", CLAIM)

    def generations(self) -> set[str]:
        return {name.partition("/")[0] for name in self._list(self._logs_folder)} - {CLAIM}

    def _names_with(self, generation: str) -> set[str]:
        paths = (name.split("/") for name in self._list(os.path.dirname(self._logs_folder)))
        return {parts[0] for parts in paths if parts[1:2] == [generation]}

    def create_generation(self, generation: str) -> None:
        """Do nothing, as an object store has no folders."""

    def folder_identity(self, generation: str) -> str:
        return self.display_path(generation)

    def entries(self, generation: str) -> set[str] | None:
        names = self._list(self.locate(generation))
        return {name for name in names if name[0] != "."} if names else None

    def read_entry(self, generation: str, name: str, decode: Callable[[bytes], T]) -> T | None:
        with using_scopes(self._scopes):
            return super().read_entry(generation, name, decode)

    def map(self, function: Callable[[str], T], names: Sequence[str]) -> Iterable[T]:
        return self._store.each(function, names)

    def write_entry(self, generation: str, name: str, pieces: Iterable[bytes]) -> None:
        with using_scopes(self._scopes):
            super().write_entry(generation, name, pieces)

    def append(self, generation: str, name: str, data: bytes, *, new: bool) -> bool:
        self.write_entry(generation, os.urandom(16).hex() + SINGLE_LINE, [data])
        return True

    def rename(self, generation: str, old: str, new: str) -> None:
        # This is not atomic, but only a log copied here from a disk is renamed, and has no writer.
        if (data := self.read_entry(generation, old, bytes)) is not None:
            self.write_entry(generation, new, [data])
            self.delete(generation, old)

    def delete(self, generation: str, name: str) -> None:
        try:
            self._store.remove(self.locate(generation, name))
        except PermissionError:
            # A claim that stayed would hand these marks to a later checkpoint of the same name.
            folder = redact_url(os.path.dirname(self._logs_folder))
            lack = f"a checkpoint needs the right to delete objects below {folder}/"
            raise StoreError(f"{self.name}: {lack}, which these credentials lack") from None

    def _list(self, folder: str) -> list[str]:
        store = self._store
        return store.names(folder.rstrip("/"), deep=True) if store.backend.can_list else []
