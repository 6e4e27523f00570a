"""The interface through which the journal reaches its files, on a disk or in an object store.

    done.json                                          the checkpoint file
    .shardflow/checkpoints/done.json/                  its logs folder
    .shardflow/checkpoints/done.json/claim             the generation that first writers agree on
    .shardflow/checkpoints/done.json/<generation>/     a generation's *entries*: logs and the like

No operation needs a lock, a hard link or an append that two writers share.
"""

import copy
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shardflow._storage.atomic import errors_naming
from shardflow._storage.documents import read_document, read_json, write_atomically
from shardflow._storage.file_kinds import FileKind, kind_of, require_replaceable
from shardflow._storage.paths import LOGS_FOLDER
from shardflow._storage.urls import redact_url

T = TypeVar("T")

CLAIM = "claim"
# On NFS, a file that another host has removed may fail with ESTALE.
GONE_ERRNOS = (errno.ENOENT, errno.ESTALE)


class LogStore(ABC):
    """A checkpoint file, and beside it a folder of logs for each of its generations.

    Attributes:
        name: The file's name for messages.
        is_special: Whether it is a pipe or a device, which can be read once and has no logs.
    """

    def __init__(self, name: str, file: str) -> None:
        self.name, self._file = name, file
        self.is_special = self._is_special_file(file)
        folder, base = os.path.split(file)
        self._logs_folder = os.path.join(folder, LOGS_FOLDER, base)

    def _is_special_file(self, path: str) -> bool:
        return False

    # The checkpoint file

    def read(self, build: Callable[[Any], T]) -> T:
        """Parse the file as JSON, and return what `build` makes of it."""
        with errors_naming(self.name):
            return read_json(self._file, build, name=self.name)

    @abstractmethod
    def read_head(self) -> bytes:
        """Return the file's first bytes."""

    @abstractmethod
    def stamp(self) -> tuple[int, ...] | None:
        """Return something that changes when the file is replaced, or None if there is no file."""

    @abstractmethod
    def is_at(self, path: str) -> bool:
        """Return whether a path leads to the file, or would once that is made."""

    def require_replaceable(self) -> None:
        """Raise if something other than a checkpoint has the file's name."""
        require_replaceable(self.name, kind_of(self._file), [FileKind.CHECKPOINT])

    def write(self, pieces: Iterable[bytes]) -> None:
        """Replace the file atomically."""
        with errors_naming(self.name):
            write_atomically(self._file, pieces)

    @abstractmethod
    def write_pending(
        self, generation: str, pieces: Iterable[bytes], is_wanted: Callable[[], bool]
    ) -> bool:
        """Replace the file, unless `is_wanted` or `cancel_pending` stops that. Say if it did."""

    @abstractmethod
    def cancel_pending(self, generation: str) -> None:
        """Stop each `write_pending` under way, in any process, if the store is able to."""

    # Generations

    @abstractmethod
    def claim(self, generation: str) -> str | None:
        """Propose a generation. Return the first proposal, or None if that was just released."""

    @abstractmethod
    def claimed(self) -> str | None:
        """Return the generation that holds the claim, if any does."""

    @abstractmethod
    def release(self, generation: str) -> None:
        """Remove the claim, if this generation holds it."""

    @abstractmethod
    def generations(self) -> set[str]:
        """Return the generations that have a folder under the file's name."""

    @abstractmethod
    def create_generation(self, generation: str) -> None:
        """Make a generation's folder durably, unless it is there."""

    @abstractmethod
    def folder_identity(self, generation: str) -> str:
        """Return something that differs for a copy of the folder, on another machine too."""

    def siblings_with(self, generation: str) -> list["LogStore"]:
        """Return a store for each other name in the file's folder with logs of this generation."""
        siblings = []
        for name in sorted(self._names_with(generation) - {os.path.basename(self._logs_folder)}):
            # The constructor would follow a link that has taken the name, and so miss the logs.
            sibling = copy.copy(self)
            sibling._file = os.path.join(os.path.dirname(self._file), name)
            sibling._logs_folder = os.path.join(os.path.dirname(self._logs_folder), name)
            sibling.name = redact_url(sibling._file)
            sibling.is_special = self._is_special_file(sibling._file)
            siblings.append(sibling)
        return siblings

    @abstractmethod
    def _names_with(self, generation: str) -> set[str]:
        """Return each name in the file's folder, present or past, with logs of this generation."""

    def locate(self, *names: str) -> str:
        """Return the path of something in the logs folder."""
        return os.path.join(self._logs_folder, *names)

    def display_path(self, generation: str) -> str:
        return redact_url(self.locate(generation))

    # The entries of a generation

    @abstractmethod
    def entries(self, generation: str) -> set[str] | None:
        """Return the entries' names, without temporary files, or None if there is no folder."""

    def has_entry(self, generation: str, name: str) -> bool:
        return self.read_entry(generation, name, bytes) is not None

    def read_entry(self, generation: str, name: str, decode: Callable[[bytes], T]) -> T | None:
        """Return the decoded entry, or None if it has gone."""
        try:
            return read_document(self.locate(generation, name), decode, lambda head: None)
        except OSError as error:
            if error.errno in GONE_ERRNOS:
                return None
            raise

    def write_entry(self, generation: str, name: str, pieces: Iterable[bytes]) -> None:
        write_atomically(self.locate(generation, name), pieces)

    @abstractmethod
    def append(self, generation: str, name: str, data: bytes, *, new: bool) -> bool:
        """Add durably to a log of one's own. Return False if it had lost its name by then."""

    @abstractmethod
    def rename(self, generation: str, old: str, new: str) -> None:
        """Rename an entry, unless it has gone."""

    @abstractmethod
    def delete(self, generation: str, name: str) -> None:
        """Delete an entry, unless it has gone."""

    def map(self, function: Callable[[str], T], names: Sequence[str]) -> Iterable[T]:
        """Apply a function to each name, in parallel if the store gains by that."""
        return map(function, names)
