"""Lets any number of processes mark, read and compact one checkpoint, with no locks.

The state is the union of the file, the logs and the snapshots of the file's generation. A mark
leaves one of these only after it is in another, and a log is sealed before it is read for that.

The file says whether it is self-contained, so that a copy of it knows whether it lacks marks. A
file that was copied or renamed takes a new generation before it is marked, so no two share logs.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from shardflow import _json
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import is_url, normalize_url
from shardflow.checkpoint._journal_reader import (
    LOCATION,
    LOG,
    RETIRED,
    SEALED,
    SNAPSHOT,
    SUPERSEDED,
    TRIES,
    WITH_MARKS,
    Contents,
    Header,
    Reader,
    encode_header,
)
from shardflow.checkpoint._log_format import encode_line, encode_snapshot
from shardflow.checkpoint._log_store import LogStore
from shardflow.checkpoint.marks import Mark, Marked, Marks
from shardflow.errors import InputError, ShardflowError


class Journal(Reader):
    """One checkpoint on disk. It holds nothing open, so threads and forks may share it."""

    def __init__(self, path: StrPath) -> None:
        super().__init__(_store_at(normalize_url(os.fspath(path))))
        self.generation: str | None = None
        self._location: str | None = None
        # By process, its logs that no thread is writing to.
        self._idle: dict[int, list[str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": {}}

    def join(self, *, accept_missing: bool = False) -> str:
        """Settle on the generation to write to, making the file or taking it over if need be."""
        if self.store.is_stream or not self.store.name:
            raise InputError(f"{self.store.name}: a checkpoint must be a regular file")
        for _ in range(TRIES):
            header = self._header()
            is_in_place = self._find_logs(header) == [self.store]
            if generation := header.generation if is_in_place else self._begin(accept_missing):
                # While its claim stood, a later checkpoint of this name would inherit its logs.
                self.store.release(generation)
                if self._start(generation) and header.self_contained is False:
                    # The folder was copied. The file must not pass with the original's logs.
                    self._publish(generation, self._amended(generation))
                if self.store.has(generation, RETIRED):
                    self.store.delete(generation, RETIRED)
                self.generation = generation
                return generation
        raise self._too_busy()

    def append(self, marks: Sequence[Mark]) -> None:
        """Put all the marks on disk, or none."""
        generation, line = self.generation or self.join(), encode_line(marks)
        idle = self._idle.setdefault(os.getpid(), [])
        for _ in range(TRIES):
            try:
                name, new = idle.pop(), False
            except IndexError:
                name, new = _new_name(LOG), True
            # After an error the log may end in half a line, so it is not used again.
            if self.store.append(generation, name, line, new=new):
                break
            if self.store.entries(generation) is None:
                raise self._replaced()
        else:
            raise self._too_busy()
        # The file must not call itself self-contained once this mark is acknowledged.
        self.store.cancel_pending(generation)
        if self._require(generation).self_contained is not False:
            self._publish(generation, self._amended(generation))
        idle.append(name)

    def compact(self, amend: Callable[[Marks], None]) -> None:
        """Fold the logs into a snapshot and the file. `amend` may add to the marks."""
        generation = self.generation or self.join()
        for name in self.store.entries(generation) or ():
            if name.endswith(LOG):
                self.store.rename(generation, name, _new_name(SEALED))
        contents, snapshot = self._amended(generation, amend), _new_name(SNAPSHOT)
        self.store.put(generation, snapshot, encode_snapshot(contents.marks))
        folded = [name for name in contents.sources if not name.endswith(LOG)]
        contents.sources.add(snapshot)
        self._publish(generation, contents, amend)
        list(self.store.each(lambda name: self.store.delete(generation, name), folded))

    def save(self, marks: Marks, data: dict[str, Any], amend: Callable[[Marks], None]) -> None:
        """Replace a file that has no logs with `data`, or else compact with `amend`."""
        before = self.store.generations()
        is_claimed = bool(before and self.store.claimed())
        header = self._header(may_parse=bool(before))
        if is_claimed or self._find_logs(header):
            self.compact(amend)
            return
        if header.generation or (before and self.store.stamp() is None):
            self._retire(before)
        self.store.write(_json.pieces(data))
        # A first writer has joined meanwhile, and we may have replaced the file that it made.
        claimed = self.store.claimed()
        if fresh := (self.store.generations() - before) | ({claimed} if claimed else set()):
            used = max(fresh, key=lambda name: len(self.store.entries(name) or ()))
            self.generation = self.current_generation() or used
            self._start(self.generation)
            self.store.write(self._pieces(self.generation, Contents(marks).body()))
            self.compact(amend)

    def _begin(self, accept_missing: bool) -> str | None:
        """Give the file a new generation. Racing writers all take the one that was claimed first.

        The file gains the marks in its old logs. Those stay, as a copy may need them too.
        """

        def gathered() -> Contents:
            try:
                return self._gather()
            except FileNotFoundError:
                return Contents()

        older = self.store.generations()
        if not accept_missing:
            self._refuse_fault(gathered())
        if (generation := self.store.claim(_new_name())) is None:
            return None
        contents = gathered()
        if contents.logs is self.store:
            if contents.header.generation != generation:
                # The race was over before this claim was made.
                self.store.release(generation)
            return contents.header.generation
        if not accept_missing:
            self._require_all_marks(contents)
        self._start(generation)
        self._retire(older - {generation})
        self.store.write(self._pieces(generation, contents.body()))
        if self._has_new_snapshot(generation, contents):
            self._publish(generation, self._amended(generation))
        return generation

    def _start(self, generation: str) -> bool:
        """Make the logs' folder. Return whether nothing has written to it in this place before."""
        self.store.make(generation)
        identity = os.fsencode(self.store.identity(generation))
        self._location = hashlib.sha256(identity).hexdigest()[:32]
        if is_new := not self.store.has(generation, self._location + LOCATION):
            self.store.put(generation, self._location + LOCATION, [])
        return is_new

    def _pieces(self, generation: str, body: bytes, *, self_contained: bool = False) -> list[bytes]:
        header = Header(generation, _new_name() if self_contained else False, self._location)
        return [encode_header(header), body]

    def _retire(self, generations: set[str]) -> None:
        """Their files may have been renamed and not deleted, so their logs are kept."""
        for generation in generations:
            if RETIRED not in (self.store.entries(generation) or {RETIRED}):
                self.store.put(generation, RETIRED, [])

    def _amended(self, generation: str, amend: Callable[[Marks], None] | None = None) -> Contents:
        self._require(generation)
        contents = self._gather()
        self._refuse_fault(contents)
        if contents.header.generation != generation or contents.logs is not self.store:
            raise self._replaced()
        if amend:
            amend(contents.marks)
        return contents

    def _publish(
        self, generation: str, contents: Contents, amend: Callable[[Marks], None] | None = None
    ) -> None:
        """Write the file. Only a compactor, which has an `amend`, may make it self-contained."""
        for _ in range(TRIES):
            body = contents.body()
            previous = self._require(generation).self_contained
            if not (amend and self._write_self_contained(generation, body, contents.sources)):
                self._require(generation)
                self.store.write(self._pieces(generation, body))
            if previous:
                self.store.put(generation, previous + SUPERSEDED, [])
            # Another compactor's file, which we may have replaced, knew no more than its snapshot.
            if not self._has_new_snapshot(generation, contents):
                return
            contents = self._amended(generation, amend)
        raise self._too_busy()

    def _write_self_contained(self, generation: str, body: bytes, sources: set[str]) -> bool:
        """Return False if a mark was made meanwhile."""
        folded = {name for name in sources if not name.endswith(LOG)}

        def has_every_mark() -> bool:
            names = self.store.entries(generation) or ()
            self._require(generation)
            return all(name in folded for name in names if name.endswith(WITH_MARKS))

        # The looks before and after are for a listing that missed a log, and for object stores.
        pieces = self._pieces(generation, body, self_contained=True)
        return (
            has_every_mark()
            and self.store.write_pending(generation, pieces, has_every_mark)
            and has_every_mark()
        )

    def _has_new_snapshot(self, generation: str, contents: Contents) -> bool:
        unread = (self.store.entries(generation) or set()) - contents.sources
        return any(name.endswith(SNAPSHOT) for name in unread)

    def _require(self, generation: str) -> Header:
        if (header := self._header()).generation != generation:
            raise self._replaced()
        return header

    def _replaced(self) -> ShardflowError:
        fault = "the checkpoint was renamed, deleted or replaced while in use; open it again"
        return ShardflowError(f"{self.store.name}: {fault}")


def read_marks(checkpoint: Marked | StrPath) -> tuple[str, Marks]:
    """Return a name for messages, and the marks of a `Checkpoint` or of the one at a path."""
    if isinstance(checkpoint, str | os.PathLike):
        return os.fspath(checkpoint), Journal(checkpoint).load().marks
    if not hasattr(checkpoint, "_state"):
        raise TypeError(f"expected a Checkpoint or its path, not {type(checkpoint).__name__}")
    return "the checkpoint", checkpoint._state()


def _store_at(path: str) -> LogStore:
    if not is_url(path):
        return LogStore(path)
    from shardflow.checkpoint._object_log_store import ObjectLogStore

    return ObjectLogStore(path)


def _new_name(suffix: str = "") -> str:
    return os.urandom(16).hex() + suffix
