"""A checkpoint's files in an object store, which can neither append nor rename.

Each mark is an object of its own. First writers agree by a write that only one of them can make.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shardflow.storage._documents import HEAD
from shardflow.storage._logs import CLAIM, MARK, LogStore
from shardflow.storage._options import access, granted
from shardflow.storage._paths import LOGS_FOLDER
from shardflow.storage._stores import remote_store
from shardflow.storage._urls import public
from shardflow.storage.remote._store import RemoteStore

T = TypeVar("T")

# Stands for a generation's folder while that has nothing else.
_MADE = ".made"


class ObjectLogStore(LogStore):
    def __init__(self, url: str) -> None:
        self.name, self.is_stream, self._file, self._access = public(url), False, url, access()
        folder, base = os.path.split(url)
        self._home = os.path.join(folder, LOGS_FOLDER, base)

    @property
    def _store(self) -> RemoteStore:
        with granted(self._access):
            return remote_store(self._file)

    def read(self, build: Callable[[Any], T]) -> T:
        with granted(self._access):
            return super().read(build)

    def head(self) -> bytes:
        with self._store.open(self._file) as file:
            return file.read(HEAD)

    def stamp(self) -> tuple[int, int, int] | None:
        try:
            found = self._store.stamp(self._file)
        except FileNotFoundError:
            self._list("")  # a missing bucket must not pass for a checkpoint that is yet to be made
            return None
        return 0, found.size, found.modified

    def is_at(self, path: str) -> bool:
        return public(path) == self.name

    def write(self, pieces: Iterable[bytes]) -> None:
        with granted(self._access):
            super().write(pieces)

    def claim(self, generation: str) -> str | None:
        with contextlib.suppress(FileExistsError), self._store.draft(self.locate(CLAIM)) as draft:
            draft.write(generation.encode())
            draft.commit(if_absent=True)
        return self.claimed()

    def claimed(self) -> str | None:
        return self.get("", CLAIM, bytes.decode)

    def release(self, generation: str) -> None:
        if self.claimed() == generation:
            self._store.remove(self.locate(CLAIM))

    def generations(self) -> set[str]:
        return {name.partition("/")[0] for name in self._list("")} - {CLAIM}

    def orphans(self, generation: str) -> dict[str, set[str]]:
        return {}

    def make(self, generation: str) -> None:
        if self.get(generation, _MADE, bytes) is None:
            self.put(generation, _MADE, [])

    def discard(self, generation: str) -> None:
        self._store.remove_all(self.locate(generation))

    def entries(self, generation: str) -> set[str] | None:
        names = self._list(generation)
        return {name for name in names if name[0] != "."} if names else None

    def get(self, generation: str, name: str, decode: Callable[[bytes], T]) -> T | None:
        with granted(self._access):
            return super().get(generation, name, decode)

    def each(self, work: Callable[[str], T], names: Sequence[str]) -> Iterable[T]:
        return self._store.each(work, names)

    def put(self, generation: str, name: str, pieces: Iterable[bytes]) -> None:
        with granted(self._access):
            super().put(generation, name, pieces)

    def append(self, generation: str, name: str, data: bytes, *, new: bool) -> bool:
        self.put(generation, os.urandom(16).hex() + MARK, [data])
        return True

    def rename(self, generation: str, old: str, new: str) -> None:
        """A log that was copied here from a disk has no writer, and needs no sealing."""

    def delete(self, generation: str, name: str) -> None:
        self._store.remove(self.locate(generation, name))

    def _list(self, generation: str) -> list[str]:
        store = self._store
        folder = self.locate(generation).rstrip("/")
        return store.names(folder, deep=True) if store.backend.can_list else []
