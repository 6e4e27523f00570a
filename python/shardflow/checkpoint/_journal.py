"""The protocol by which any number of processes mark and compact one checkpoint, with no locks.

A checkpoint file names a *generation*: a random id, which is also the name of a folder of logs.
Each writer appends to a log of its own there. A *compactor* folds the logs into a snapshot and into
the file, which is then *self-contained* until the next mark. Three rules keep every acknowledged
mark:

- The marks are the union of the file, the logs and the snapshots. A mark leaves one of these only
  after it is in another, and a log is sealed before it is read for that purpose.
- The file says whether it is self-contained, so that a copy of it knows whether it lacks marks.
- A file that was copied or renamed gets a new generation before it is marked, so that no two
  checkpoints share logs.

docs/formats/checkpoint.md lists the steps.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from shardflow import _json
from shardflow._native import sha256_hex
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.paths import StrPath, local_name
from shardflow._storage.urls import is_url, normalize_url
from shardflow.checkpoint._journal_reader import (
    MAX_RETRIES,
    CheckpointHeader,
    JournalContents,
    JournalReader,
)
from shardflow.checkpoint._local_log_store import LocalLogStore
from shardflow.checkpoint._log_format import (
    LOCATION,
    LOG,
    MARK_FILES,
    RETIRED,
    SEALED,
    SNAPSHOT,
    SUPERSEDED,
    encode_line,
    encode_snapshot,
)
from shardflow.checkpoint._log_store import LogStore
from shardflow.checkpoint.marks import Mark, MarkSet
from shardflow.errors import InputError, ShardflowError
from shardflow.models import ShardManifest

# A compactor's change to the marks, made in place. A retry calls it again, on marks read afresh.
Amend = Callable[[MarkSet], None]


class Journal(JournalReader):
    """One checkpoint on disk. It holds nothing open, so threads and forks may share it."""

    def __init__(self, path: StrPath) -> None:
        super().__init__(_store_at(normalize_url(os.fspath(path))))
        self.generation: str | None = None
        self._location: str | None = None
        # The logs that no thread is writing to, by process id: a fork must not use its parent's.
        self._idle_logs: dict[int, list[str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_logs": {}}

    def refuse_if_shard(self, manifest: ShardManifest) -> None:
        """Raise if the file is one of the manifest's shards, unless it is a checkpoint already."""
        store = self.store
        if not (store.is_special or (store.stamp() and self._match_header())):
            guard = OutputGuard([store.name])
            guard.refuse_shards(manifest._table(), local_name(manifest.root or ""))

    def join(self, *, accept_missing: bool = False) -> str:
        """Return the generation to write to. Start one if the file is new, copied or renamed."""
        if self.store.is_special or not self.store.name:
            raise InputError(f"{self.store.name}: a checkpoint must be a regular file")
        for _ in range(MAX_RETRIES):
            header = self._read_header()
            is_in_place = self._find_logs(header) == [self.store]
            generation = (
                header.generation if is_in_place else self._begin_generation(accept_missing)
            )
            if generation:
                # If the claim were left, a later checkpoint of this name would inherit these logs.
                self.store.release(generation)
                if self._prepare_folder(generation) and header.self_contained is False:
                    # The whole folder was copied. Write the new location into the file, so that it
                    # does not accept the original's logs if it is ever copied back.
                    self._publish(generation, self._read_generation(generation))
                if self.store.has_entry(generation, RETIRED):
                    self.store.delete(generation, RETIRED)
                self.generation = generation
                return generation
        raise self._too_busy_error()

    def append(self, marks: Sequence[Mark]) -> None:
        """Put all the marks on disk, or none."""
        generation, line = self.generation or self.join(), encode_line(marks)
        idle = self._idle_logs.setdefault(os.getpid(), [])
        for _ in range(MAX_RETRIES):
            try:
                name, new = idle.pop(), False
            except IndexError:
                name, new = _random_name(LOG), True
            # After an error the log may end in half a line, so it is not used again.
            if self.store.append(generation, name, line, new=new):
                break
            if self.store.entries(generation) is None:
                raise self._replaced_error()
        else:
            raise self._too_busy_error()
        # The file must not call itself self-contained once this mark is acknowledged.
        self.store.cancel_pending(generation)
        if self._require_generation(generation).self_contained is not False:
            self._publish(generation, self._read_generation(generation))
        idle.append(name)

    def compact(self, amend: Amend) -> None:
        """Fold the logs into a snapshot and the file. `amend` may add to the marks."""
        generation = self.generation or self.join()
        for name in self.store.entries(generation) or ():
            if name.endswith(LOG):
                self.store.rename(generation, name, _random_name(SEALED))
        contents, snapshot = self._read_generation(generation, amend), _random_name(SNAPSHOT)
        self.store.write_entry(generation, snapshot, encode_snapshot(contents.marks))
        folded = [name for name in contents.sources if not name.endswith(LOG)]
        contents.sources.add(snapshot)
        self._publish(generation, contents, amend)
        list(self.store.map(lambda name: self.store.delete(generation, name), folded))

    def save(self, marks: MarkSet, amend: Amend) -> None:
        """Replace a file that has no logs with these marks, or else compact with `amend`."""
        self.store.require_replaceable()
        data = marks.to_dict(in_full=False)
        before = self.store.generations()
        is_claimed = bool(before and self.store.claimed())
        header = self._read_header(may_parse=bool(before))
        if is_claimed or self._find_logs(header):
            self.compact(amend)
            return
        if header.generation or (before and self.store.stamp() is None):
            self._retire(before)
        self.store.write(_json.pieces(data))
        # If a first writer has joined meanwhile, that write may have replaced the file that it
        # made. Then put its generation back, so that its logs are not lost.
        claimed = self.store.claimed()
        if started := (self.store.generations() - before) | ({claimed} if claimed else set()):
            busiest = max(started, key=lambda name: len(self.store.entries(name) or ()))
            self.generation = self.current_generation() or busiest
            self._prepare_folder(self.generation)
            body = JournalContents(marks).encode_body()
            self.store.write(self._encode_file(self.generation, body))
            self.compact(amend)

    def _begin_generation(self, accept_missing: bool) -> str | None:
        """Give the file a new generation. Racing writers all take the one that was claimed first.

        The file gains the marks in its old logs, which are kept because a copy may need them too.
        Returns None if the caller must try again.
        """

        def read_or_empty() -> JournalContents:
            try:
                return self._read_all()
            except FileNotFoundError:
                return JournalContents()

        older = self.store.generations()
        if not accept_missing:
            self._raise_if_missing(read_or_empty())
        if (generation := self.store.claim(_random_name())) is None:
            return None
        contents = read_or_empty()
        if contents.logs is self.store:
            if contents.header.generation != generation:
                # The race was over before this claim was made.
                self.store.release(generation)
            return contents.header.generation
        if not accept_missing:
            self._require_all_marks(contents)
        self._prepare_folder(generation)
        self._retire(older - {generation})
        self.store.write(self._encode_file(generation, contents.encode_body()))
        if self._has_new_snapshot(generation, contents):
            self._publish(generation, self._read_generation(generation))
        return generation

    def _prepare_folder(self, generation: str) -> bool:
        """Make the generation's folder, and record its location. Return whether that is new."""
        self.store.create_generation(generation)
        identity = os.fsencode(self.store.folder_identity(generation))
        self._location = sha256_hex(identity)[:32]
        if is_new := not self.store.has_entry(generation, self._location + LOCATION):
            self.store.write_entry(generation, self._location + LOCATION, [])
        return is_new

    def _encode_file(
        self, generation: str, body: bytes, *, self_contained: bool = False
    ) -> list[bytes]:
        header = CheckpointHeader(
            generation, _random_name() if self_contained else False, self._location
        )
        return [header.encode(), body]

    def _retire(self, generations: set[str]) -> None:
        """Flag generations as no longer this name's. Their logs stay for a renamed file to find."""
        for generation in generations:
            if RETIRED not in (self.store.entries(generation) or {RETIRED}):
                self.store.write_entry(generation, RETIRED, [])

    def _read_generation(self, generation: str, amend: Amend | None = None) -> JournalContents:
        """Read and amend every mark. Raise if the file no longer has this generation in place."""
        self._require_generation(generation)
        contents = self._read_all()
        self._raise_if_missing(contents)
        if contents.header.generation != generation or contents.logs is not self.store:
            raise self._replaced_error()
        if amend:
            amend(contents.marks)
        return contents

    def _publish(
        self, generation: str, contents: JournalContents, amend: Amend | None = None
    ) -> None:
        """Write the file. Only a compactor, which has an `amend`, may make it self-contained."""
        for _ in range(MAX_RETRIES):
            body = contents.encode_body()
            previous = self._require_generation(generation).self_contained
            if not (amend and self._write_self_contained(generation, body, contents.sources)):
                self._require_generation(generation)
                self.store.write(self._encode_file(generation, body))
            if previous:
                self.store.write_entry(generation, previous + SUPERSEDED, [])
            # That write may have replaced another compactor's newer file. All of that file's marks
            # are in its snapshot, so go round again if one has appeared.
            if not self._has_new_snapshot(generation, contents):
                return
            contents = self._read_generation(generation, amend)
        raise self._too_busy_error()

    def _write_self_contained(self, generation: str, body: bytes, sources: set[str]) -> bool:
        """Write the file as self-contained. Return False if a mark was made meanwhile."""
        folded = {name for name in sources if not name.endswith(LOG)}

        def has_every_mark() -> bool:
            names = self.store.entries(generation) or ()
            self._require_generation(generation)
            return all(name in folded for name in names if name.endswith(MARK_FILES))

        # Check before and after as well: one listing can miss a log, and an object store cannot
        # cancel the write.
        pieces = self._encode_file(generation, body, self_contained=True)
        return (
            has_every_mark()
            and self.store.write_pending(generation, pieces, has_every_mark)
            and has_every_mark()
        )

    def _has_new_snapshot(self, generation: str, contents: JournalContents) -> bool:
        unread = (self.store.entries(generation) or set()) - contents.sources
        return any(name.endswith(SNAPSHOT) for name in unread)

    def _require_generation(self, generation: str) -> CheckpointHeader:
        """Return the file's header, or raise if the file no longer has this generation."""
        if (header := self._read_header()).generation != generation:
            raise self._replaced_error()
        return header

    def _replaced_error(self) -> ShardflowError:
        problem = "the checkpoint was renamed, deleted or replaced while in use; open it again"
        return ShardflowError(f"{self.store.name}: {problem}")


def _store_at(path: str) -> LogStore:
    if not is_url(path):
        return LocalLogStore(path)
    # The remote stores are slow to import.
    from shardflow.checkpoint._object_log_store import ObjectLogStore

    return ObjectLogStore(path)


def _random_name(suffix: str = "") -> str:
    return os.urandom(16).hex() + suffix
