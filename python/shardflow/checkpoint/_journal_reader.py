"""Reads a checkpoint: finds the logs that belong to its file, or says why marks are missing."""

import copy
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shardflow import _json
from shardflow.checkpoint._log_format import decode_log, decode_snapshot
from shardflow.checkpoint._log_store import MARK, LogStore
from shardflow.checkpoint.marks import FORMAT, Mark, Marks
from shardflow.errors import FormatError, ShardflowError, ShardflowWarning

LOG, SEALED, SNAPSHOT = ".log", ".sealed", ".snapshot"
WITH_MARKS = (LOG, MARK, SEALED, SNAPSHOT)
# Empty files among the logs. This one follows the id of a place where the folder was written to.
# The file names one, and so tells its own folder from an earlier copy, or from one made anew.
LOCATION = ".location"
# Another checkpoint has taken the file's name.
RETIRED = "retired"
# Follows the id of a self-contained file that has been written over.
SUPERSEDED = ".superseded"

_GENERATION = "checkpoint_generation"
_HEADER = (_GENERATION, "checkpoint_self_contained", "checkpoint_location")
_KEYS = {"processed", "failed", "marks", "checkpoint_format", *_HEADER}
_ID = "[0-9a-f]{32}"
_OPENING = (
    rf'\{{\s*"checkpoint_format": "{re.escape(FORMAT)}",\s*"{_GENERATION}": "({_ID})"'
    rf'(?:,\s*"checkpoint_location": "({_ID})",'
    rf'\s*"checkpoint_self_contained": (?:false|"({_ID})"))?'
)
_ACCEPT = "or go on without them by `checkpoint --accept-missing`"
# Each further try needs another process to have got in the way again.
TRIES = 1000


class Header(NamedTuple):
    generation: str | None = None
    # A random id while the file has every mark, and otherwise False. Older files do not say.
    self_contained: str | Literal[False] | None = None
    location: str | None = None


@dataclass
class Contents:
    marks: Marks = field(default_factory=Marks)
    header: Header = field(default_factory=Header)
    extra: dict[str, Any] = field(default_factory=dict)
    # Only an older file, which does not say whether it is self-contained, is judged by this.
    is_compacted: bool = False
    # The logs and snapshots that have been added to `marks`.
    sources: set[str] = field(default_factory=set)
    # Where the logs are: under the file's name, or under one that it had.
    logs: LogStore | None = None
    # Why marks are missing, if any are.
    fault: str | None = None

    @classmethod
    def from_dict(cls, data: Any) -> "Contents":
        marks = Marks.from_dict(data)
        header = Header(*map(data.get, _HEADER))
        for key, value in zip(_HEADER, header, strict=True):
            is_id = isinstance(value, str) and re.fullmatch(_ID, value)
            if not (is_id or value is None or (value is False and key.endswith("contained"))):
                raise FormatError(f'"{key}" must be 32 hex digits')
        extra = {key: data[key] for key in data.keys() - _KEYS}
        return cls(marks, header, extra, "marks" in data)

    def body(self) -> bytes:
        """Return what follows the header."""
        rest = {**self.extra, **self.marks.to_dict(in_full=True)}
        del rest["checkpoint_format"]
        return _json.dumps(rest).removeprefix("{").encode()


class Reader:
    def __init__(self, store: LogStore) -> None:
        self.store = store
        # The stamp and header of a file whose keys another program has put in another order.
        self._parsed: tuple[object, Header] = (None, Header())

    def load(self) -> Contents:
        """Read every mark, or raise. One that does not exist is empty, with a warning."""
        try:
            contents = self._gather()
        except FileNotFoundError:
            self._warn("no such checkpoint, so nothing counts as processed")
            return Contents()
        self._require_all_marks(contents)
        return contents

    def is_ours(self) -> bool:
        """Judge an existing file by its first bytes."""
        return self._opening() is not None

    def current_generation(self) -> str | None:
        return self._header().generation

    def _opening(self) -> re.Match[str] | None:
        return re.match(_OPENING, self.store.head().decode("latin-1"))

    def _header(self, *, may_parse: bool = True) -> Header:
        try:
            if self.store.is_stream:
                return Header()
            opening = self._opening()
            if opening and opening[2]:
                return Header(opening[1], opening[3] or False, opening[2])
            if not (opening or may_parse):
                return Header()
            stamp, (parsed, header) = self.store.stamp(), self._parsed
            if header.generation is None or stamp != parsed:
                header = self._read().header
                self._parsed = stamp, header
            return header
        except FileNotFoundError:
            return Header()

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
        self._locate(contents)
        if self.store.is_stream:
            return contents
        passes = 0
        for _ in range(TRIES):
            passes += 1
            # A listing is not atomic, so a single one could miss a log that is being renamed.
            settled = contents.logs is None or (_read_logs(contents) and passes > 1)
            is_in_place, now = contents.logs is self.store, self.store.stamp()
            # A stamp can recur, and a file in use must never be taken for a copy.
            if now == stamp and (is_in_place or self._has_header(contents.header)):
                if settled:
                    return contents
                continue
            stamp, newer = now, self._read()
            if is_in_place and newer.header.generation == contents.header.generation:
                for mark in newer.marks:
                    contents.marks.add(mark)
            else:
                contents, passes = newer, 0
                self._locate(contents)
        raise self._too_busy()

    def _has_header(self, header: Header) -> bool:
        return header.generation is None or self._header() == header

    def _locate(self, contents: Contents) -> None:
        """Set `logs`, or else `fault` if the file needs some."""
        generation, self_contained, _ = contents.header
        if generation is None:
            contents.fault = self._lost_by_replacing(contents.marks)
            return
        found = self._find_logs(contents.header)
        if len(found) == 1:
            contents.logs = found[0]
        elif found:
            one, other = (logs.shown(generation) for logs in found[:2])
            contents.fault = (
                f"its logs may be {one} or {other}; move away the folder that is another copy's"
            )
        elif self_contained is False or not (self_contained or contents.is_compacted):
            contents.fault = (
                "its marks are in logs that are not beside it; copy the original again after "
                f"`checkpoint --compact`, or with its .shardflow folder, {_ACCEPT}"
            )

    def _find_logs(self, header: Header) -> list[LogStore]:
        """Return the places that may have the logs of a file with this header."""
        generation, self_contained, _ = header
        if generation is None or self.store.is_stream:
            return []
        is_in_place = self._has_logs(header)
        if is_in_place and self_contained is not None:
            return [self.store]
        if self_contained:
            names = self.store.entries(generation) or ()
            # An older release marked this copy. Its logs are taken in like a renamed file's.
            has_older_logs = names and not any(name.endswith(LOCATION) for name in names)
            return [copy.copy(self.store)] if has_older_logs else []
        former = [
            logs
            for logs in self.store.neighbours(generation)
            if Reader(logs)._has_logs(header) and not self._is_copy_of(Reader(logs), generation)
        ]
        if not is_in_place:
            return former
        # Older copies kept their generation when marked, so one may have been renamed over this.
        return [self.store, *(logs for logs in former if _has_unfolded(logs, generation))]

    def _has_logs(self, header: Header) -> bool:
        """Return whether the logs under this name are those of a file with this header."""
        names = self.store.entries(header.generation) if header.generation else None
        if names is None:
            return False
        if f"{header.self_contained}{SUPERSEDED}" in names:
            # It is a backup that was put back, and the logs have later marks.
            return False
        return header.location is None or header.location + LOCATION in names

    def _is_copy_of(self, other: "Reader", generation: str) -> bool:
        """Return whether the other file still uses the generation. If not, this is that file."""
        try:
            header = other._header()
        except FormatError:
            return False
        is_used = header.generation == generation and other._has_logs(header)
        return is_used and not self.store.is_at(other.store.name)

    def _lost_by_replacing(self, marks: Marks) -> str | None:
        """A program that knows nothing of logs drops the generation when it saves the file."""
        for generation in sorted(self.store.generations()):
            if RETIRED not in (self.store.entries(generation) or ()):
                logged = Contents(header=Header(generation), logs=self.store)
                _read_logs(logged)
                if marks.lacks_any(logged.marks):
                    return (
                        f"it was replaced, and lacks marks in {self.store.shown(generation)}; "
                        f'add "{_GENERATION}": "{generation}" to it to keep them, {_ACCEPT}'
                    )
        return None

    def _refuse_fault(self, contents: Contents) -> None:
        if contents.fault:
            raise FormatError(f"{self.store.name}: {contents.fault}")

    def _require_all_marks(self, contents: Contents) -> None:
        self._refuse_fault(contents)
        generation, self_contained, _ = contents.header
        if generation and self_contained is None and contents.logs is None:
            self._warn(
                "it was compacted by shardflow 0.2.0 and has no logs beside it, so it lacks any "
                "marks made after that; if there were any, copy it with its .shardflow folder"
            )

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.store.name}: {message}", ShardflowWarning, stacklevel=4)

    def _too_busy(self) -> ShardflowError:
        return ShardflowError(f"{self.store.name}: other processes keep rewriting the checkpoint")


def encode_header(header: Header) -> bytes:
    """It goes before any key that sorts earlier, as each mark reads it."""
    keys = {"checkpoint_format": FORMAT, **dict(zip(_HEADER, header, strict=True))}
    return _json.dumps(keys).removesuffix("\n}").encode() + b","


def _read_logs(contents: Contents) -> bool:
    """Add the files not yet read. Return whether they show no sign of a compaction."""
    logs, generation = contents.logs, contents.header.generation
    assert logs is not None
    assert generation is not None

    def marks_in(name: str) -> list[Mark] | None:
        decode = decode_snapshot if name.endswith(SNAPSHOT) else decode_log
        try:
            return logs.get(generation, name, decode)
        except FormatError:
            # NFS can show a hole where another host is still appending.
            return logs.get(generation, name, decode)

    settled, unread = True, (logs.entries(generation) or set()) - contents.sources
    names = sorted(name for name in unread if name.endswith(WITH_MARKS))
    for name, marks in zip(names, logs.each(marks_in, names), strict=True):
        settled &= marks is not None and name.endswith((LOG, MARK))
        if marks is not None:
            contents.sources.add(name)
            for mark in marks:
                contents.marks.add(mark)
    return settled


def _has_unfolded(logs: LogStore, generation: str) -> bool:
    return any(name.endswith((LOG, MARK, SEALED)) for name in logs.entries(generation) or ())
