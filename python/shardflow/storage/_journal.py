"""Lets any number of processes mark, read and compact one checkpoint, with no locks.

The state is the union of the file, the logs and the snapshots of the file's generation. A mark
leaves one of these only after it is in another, and a log is sealed before it is read for that.
"""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardflow import _json
from shardflow.errors import FormatError, InputError, ShardflowError, ShardflowWarning
from shardflow.models._marks import FORMAT, Mark, Marked, Marks
from shardflow.storage._lines import decode_log, decode_snapshot, encode_line, encode_snapshot
from shardflow.storage._logs import MARK, LogStore
from shardflow.storage._paths import StrPath
from shardflow.storage._urls import is_url, normal

_LOG, _SEALED, _SNAPSHOT = ".log", ".sealed", ".snapshot"
_GENERATION = "checkpoint_generation"
_KEYS = {"processed", "failed", "marks", "checkpoint_format", _GENERATION}
_OPENING = rb'\{\s*"checkpoint_format": "%s",\s*"%s": "([0-9a-f]{32})"' % (
    re.escape(FORMAT).encode(),
    _GENERATION.encode(),
)
# Each further try needs another process to have got in the way again.
_TRIES = 1000


@dataclass
class Contents:
    marks: Marks = field(default_factory=Marks)
    generation: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    is_compacted: bool = False
    # The logs and snapshots that have been added to `marks`.
    sources: set[str] = field(default_factory=set)

    @classmethod
    def from_dict(cls, data: Any) -> "Contents":
        marks, generation = Marks.from_dict(data), data.get(_GENERATION)
        if generation is not None and not re.fullmatch("[0-9a-f]{32}", str(generation)):
            raise FormatError(f'"{_GENERATION}" must be 32 hex digits')
        extra = {key: data[key] for key in data.keys() - _KEYS}
        return cls(marks, generation and str(generation), extra, "marks" in data)

    def pieces(self) -> Iterable[bytes]:
        # The header goes before any key that sorts earlier, as each mark reads it.
        header = _json.dumps({"checkpoint_format": FORMAT, _GENERATION: self.generation})
        rest = _json.dumps({**self.extra, **self.marks.to_dict(in_full=self.is_compacted)})
        return [header.removesuffix("\n}").encode(), b",", rest.removeprefix("{").encode()]


class Journal:
    """One checkpoint on disk. It holds nothing open, so threads and forks may share it."""

    def __init__(self, path: StrPath) -> None:
        self.store = _store_at(normal(os.fspath(path)))
        self.generation: str | None = None
        # By process, its logs that no thread is writing to.
        self._idle: dict[int, list[str]] = {}
        # The stamp and generation of a file whose keys another program has put in another order.
        self._parsed: tuple[object, str | None] = (None, None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": {}}

    def load(self) -> Contents:
        """Read it all. One that does not exist is empty, with a warning."""
        try:
            contents = self._gather()
        except FileNotFoundError:
            self._warn("no such checkpoint, so nothing counts as processed")
            return Contents()
        if contents.generation is None:
            self._warn_of_lost_logs()
        elif not self.store.is_stream:
            self._warn_if_moved(contents.generation)
        return contents

    def is_ours(self) -> bool:
        """Judge an existing file by its first bytes."""
        return re.match(_OPENING, self.store.head()) is not None

    def current_generation(self) -> str | None:
        try:
            if self.store.is_stream:
                return None
            if opening := re.match(_OPENING, self.store.head()):
                return opening[1].decode()
            stamp, (parsed, generation) = self.store.stamp(), self._parsed
            if generation is None or stamp != parsed:
                generation = self._read().generation
                self._parsed = stamp, generation
            return generation
        except FileNotFoundError:
            return None

    def join(self) -> str:
        """Settle on the generation to write to, making the file or taking it over if need be."""
        if self.store.is_stream or not self.store.name:
            raise InputError(f"{self.store.name}: a checkpoint must be a regular file")
        for _ in range(_TRIES):
            if generation := self.current_generation() or self._begin():
                # While its claim stood, a later checkpoint of this name would inherit its logs.
                self.store.release(generation)
                if self.store.entries(generation) is None:
                    self._warn_if_moved(generation)
                self.store.make(generation)
                self.generation = generation
                return generation
        raise self._too_busy()

    def append(self, marks: Sequence[Mark]) -> None:
        """Put all the marks on disk, or none."""
        generation, line = self.generation or self.join(), encode_line(marks)
        idle = self._idle.setdefault(os.getpid(), [])
        for _ in range(_TRIES):
            try:
                name, new = idle.pop(), False
            except IndexError:
                name, new = _new_name(_LOG), True
            # After an error the log may end in half a line, so it is not used again.
            kept = self.store.append(generation, name, line, new=new)
            self._require(generation)
            if kept:
                idle.append(name)
                return
            self.store.make(generation)
        raise self._too_busy()

    def compact(self, amend: Callable[[Marks], None]) -> None:
        """Fold the logs into a snapshot and the file. `amend` may add to the marks."""
        generation = self.generation or self.join()
        for name in self.store.entries(generation) or ():
            if name.endswith(_LOG):
                self.store.rename(generation, name, _new_name(_SEALED))
        contents, snapshot = self._amended(generation, amend), _new_name(_SNAPSHOT)
        self.store.put(generation, snapshot, encode_snapshot(contents.marks))
        self._publish(generation, contents)
        folded = [name for name in contents.sources if not name.endswith(_LOG)]
        list(self.store.each(lambda name: self.store.delete(generation, name), folded))

        # Another compactor's file, which we may have replaced, knew no more than its snapshot.
        for _ in range(_TRIES):
            unread = (self.store.entries(generation) or set()) - contents.sources - {snapshot}
            if not any(name.endswith(_SNAPSHOT) for name in unread):
                return
            contents = self._amended(generation, amend)
            self._publish(generation, contents)
        raise self._too_busy()

    def save(self, marks: Marks, data: dict[str, Any], amend: Callable[[Marks], None]) -> None:
        """Replace a file that has no logs with `data`, or else compact with `amend`."""
        before = self.store.generations()
        if before and (self.store.claimed() or self.current_generation()):
            self.compact(amend)
            return
        was_deleted = bool(before) and self.store.stamp() is None
        self.store.write(_json.pieces(data))
        for generation in before if was_deleted else ():
            self.store.discard(generation)
        # A first writer has joined meanwhile, and we may have replaced the file that it made.
        if fresh := self.store.generations() - before:
            used = max(fresh, key=lambda name: len(self.store.entries(name) or ()))
            self.generation = self.current_generation() or used
            self.store.write(Contents(marks, self.generation).pieces())
            self.compact(amend)

    def _begin(self) -> str | None:
        """Give the file a generation. Racing writers all take the one that was claimed first."""
        older = self.store.generations()
        if (generation := self.store.claim(os.urandom(16).hex())) is None:
            return None
        self.store.make(generation)
        try:
            contents, was_deleted = self._read(), False
        except FileNotFoundError:
            contents, was_deleted = Contents(), True
        if contents.generation is None:
            if not was_deleted:
                self._warn_of_lost_logs(generation)
            contents.generation = generation
            self.store.write(contents.pieces())
            for dead in older - {generation} if was_deleted else ():
                self.store.discard(dead)
        elif contents.generation != generation:
            # The race was over before this claim was made.
            self.store.release(generation)
            self.store.discard(generation)
        return contents.generation

    def _read(self) -> Contents:
        try:
            return self.store.read(Contents.from_dict)
        except FormatError as error:
            if str(error).endswith("the file is empty"):
                raise FormatError(f"{error}; delete it to start afresh") from None
            raise

    def _gather(self) -> Contents:
        """Read until a pass finds that nothing has moved. A file read twice does no harm."""
        stamp, contents = self.store.stamp(), self._read()
        if self.store.is_stream:
            return contents
        for attempt in range(_TRIES):
            if contents.generation is None:
                return contents
            # A listing is not atomic, so a single one could miss a log that is being renamed.
            settled = self._read_logs(contents, contents.generation) and attempt > 0
            if (now := self.store.stamp()) != stamp:
                stamp, newer = now, self._read()
                if newer.generation != contents.generation:
                    contents = newer
                    continue
                for mark in newer.marks:
                    contents.marks.add(mark)
            elif settled:
                return contents
        raise self._too_busy()

    def _read_logs(self, contents: Contents, generation: str) -> bool:
        """Add the files not yet read. Return whether they show no sign of a compaction."""

        def marks_in(name: str) -> list[Mark] | None:
            decode = decode_snapshot if name.endswith(_SNAPSHOT) else decode_log
            try:
                return self.store.get(generation, name, decode)
            except FormatError:
                # NFS can show a hole where another host is still appending.
                return self.store.get(generation, name, decode)

        settled, unread = True, (self.store.entries(generation) or set()) - contents.sources
        names = sorted(name for name in unread if name.endswith((_LOG, MARK, _SEALED, _SNAPSHOT)))
        for name, marks in zip(names, self.store.each(marks_in, names), strict=True):
            settled &= marks is not None and name.endswith((_LOG, MARK))
            if marks is not None:
                contents.sources.add(name)
                for mark in marks:
                    contents.marks.add(mark)
        return settled

    def _amended(self, generation: str, amend: Callable[[Marks], None]) -> Contents:
        self._require(generation)
        contents = self._gather()
        if contents.generation != generation:
            raise self._replaced()
        amend(contents.marks)
        contents.is_compacted = True
        return contents

    def _publish(self, generation: str, contents: Contents) -> None:
        pieces = list(contents.pieces())
        self._require(generation)
        self.store.write(pieces)

    def _require(self, generation: str) -> None:
        if self.current_generation() != generation:
            raise self._replaced()

    def _warn_if_moved(self, generation: str) -> None:
        """The file cannot say whether anything was marked after it was last compacted."""
        home = self.store.locate(generation)
        for folder, names in self.store.orphans(generation).items():
            if any(name.endswith((_LOG, _SEALED)) for name in names):
                fault = f"it was renamed, so the marks in {folder} do not count"
                self._warn(f"{fault}; move those files into {home}")
                return
        if self.store.entries(generation) is None:
            fault = "its logs are not beside it, so any marks since it was compacted are missing"
            self._warn(f"{fault}; if there are any, copy the logs into {home}")

    def _warn_of_lost_logs(self, ours: str | None = None) -> None:
        others = self.store.generations() - {ours}
        used = [name for name in others if self.store.entries(name)]
        if used and self.current_generation() is None:
            self._warn(
                f"it was replaced, so the marks in {self.store.locate(used[0])} do not count"
            )

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.store.name}: {message}", ShardflowWarning, stacklevel=4)

    def _replaced(self) -> ShardflowError:
        fault = "the checkpoint was deleted or replaced while in use, so nothing was recorded"
        return ShardflowError(f"{self.store.name}: {fault}")

    def _too_busy(self) -> ShardflowError:
        return ShardflowError(f"{self.store.name}: other processes keep rewriting the checkpoint")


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
    from shardflow.storage.remote._logs import ObjectLogStore

    return ObjectLogStore(path)


def _new_name(suffix: str) -> str:
    return os.urandom(16).hex() + suffix
