"""A checkpoint's files in an object store, which can neither append nor rename.

Each mark is an object of its own. First writers agree by a write that only one of them can make.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shardflow._storage.documents import HEAD_BYTES
from shardflow._storage.options import scope_options, using_scopes
from shardflow._storage.paths import LOGS_FOLDER
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.store import RemoteStore
from shardflow._storage.urls import redact_url
from shardflow.checkpoint._log_store import CLAIM, MARK, LogStore

T = TypeVar("T")


class ObjectLogStore(LogStore):
    def __init__(self, url: str) -> None:
        self.name, self.is_stream, self._file, self._access = (
            redact_url(url),
            False,
            url,
            scope_options(),
        )
        folder, base = os.path.split(url)
        self._home = os.path.join(folder, LOGS_FOLDER, base)

    @property
    def _store(self) -> RemoteStore:
        with using_scopes(self._access):
            return remote_store(self._file)

    def read(self, build: Callable[[Any], T]) -> T:
        with using_scopes(self._access):
            return super().read(build)

    def head(self) -> bytes:
        with self._store.open(self._file) as file:
            return file.read(HEAD_BYTES)

    def stamp(self) -> tuple[int, int, int] | None:
        try:
            found = self._store.stamp(self._file)
        except FileNotFoundError:
            # A missing bucket must not pass for a checkpoint that is yet to be made.
            self._list(self._home)
            return None
        return 0, found.size, found.modified

    def is_at(self, path: str) -> bool:
        return redact_url(path) == self.name

    def write(self, pieces: Iterable[bytes]) -> None:
        with using_scopes(self._access):
            super().write(pieces)

    def write_pending(
        self, generation: str, pieces: Iterable[bytes], is_wanted: Callable[[], bool]
    ) -> bool:
        self.write(pieces)
        return True

    def cancel_pending(self, generation: str) -> None:
        """An upload cannot be cancelled, so the compactor looks for new marks after it."""

    def claim(self, generation: str) -> str | None:
        with (
            contextlib.suppress(FileExistsError),
            self._store.open_atomic(self.locate(CLAIM)) as draft,
        ):
            draft.write(generation.encode())
            draft.commit(if_absent=True)
        return self.claimed()

    def claimed(self) -> str | None:
        return self.get("", CLAIM, bytes.decode)

    def release(self, generation: str) -> None:
        if self.claimed() == generation:
            self._store.remove(self.locate(CLAIM))

    def generations(self) -> set[str]:
        return {name.partition("/")[0] for name in self._list(self._home)} - {CLAIM}

    def _names_with(self, generation: str) -> set[str]:
        paths = (name.split("/") for name in self._list(os.path.dirname(self._home)))
        return {parts[0] for parts in paths if parts[1:2] == [generation]}

    def make(self, generation: str) -> None:
        """A store has no folders."""

    def identity(self, generation: str) -> str:
        return self.shown(generation)

    def entries(self, generation: str) -> set[str] | None:
        names = self._list(self.locate(generation))
        return {name for name in names if name[0] != "."} if names else None

    def get(self, generation: str, name: str, decode: Callable[[bytes], T]) -> T | None:
        with using_scopes(self._access):
            return super().get(generation, name, decode)

    def each(self, work: Callable[[str], T], names: Sequence[str]) -> Iterable[T]:
        return self._store.each(work, names)

    def put(self, generation: str, name: str, pieces: Iterable[bytes]) -> None:
        with using_scopes(self._access):
            super().put(generation, name, pieces)

    def append(self, generation: str, name: str, data: bytes, *, new: bool) -> bool:
        self.put(generation, os.urandom(16).hex() + MARK, [data])
        return True

    def rename(self, generation: str, old: str, new: str) -> None:
        """Only a log that was copied here from a disk is renamed, and that has no writer."""
        if (data := self.get(generation, old, bytes)) is not None:
            self.put(generation, new, [data])
            self.delete(generation, old)

    def delete(self, generation: str, name: str) -> None:
        self._store.remove(self.locate(generation, name))

    def _list(self, folder: str) -> list[str]:
        store = self._store
        return store.names(folder.rstrip("/"), deep=True) if store.backend.can_list else []
