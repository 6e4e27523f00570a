"""Reads a checkpoint: its file, and the logs that belong to that file.

The logs are usually under the file's own name. If the file was renamed, they are under its old
name, and are found by their generation. If the file needs logs that cannot be found, reading fails,
since going on would silently forget marks.
"""

import copy
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shardflow import _json
from shardflow.checkpoint._log_format import (
    LOCATION,
    LOG,
    MARK_FILES,
    RETIRED,
    SEALED,
    SINGLE_LINE,
    SNAPSHOT,
    SUPERSEDED,
    decode_log,
    decode_snapshot,
)
from shardflow.checkpoint._log_store import LogStore
from shardflow.checkpoint.marks import FORMAT, Mark, MarkSet
from shardflow.errors import FormatError, ShardflowError, ShardflowWarning

_GENERATION = "checkpoint_generation"
_HEADER_KEYS = (_GENERATION, "checkpoint_self_contained", "checkpoint_location")
_KNOWN_KEYS = {"processed", "failed", "marks", "checkpoint_format", *_HEADER_KEYS}
_ID = "[0-9a-f]{32}"
# This matches the start of a file as shardflow writes it, so the header is read without parsing.
_HEADER_PATTERN = (
    rf'\{{\s*"checkpoint_format": "{re.escape(FORMAT)}",\s*"{_GENERATION}": "({_ID})"'
    rf'(?:,\s*"checkpoint_location": "({_ID})",'
    rf'\s*"checkpoint_self_contained": (?:false|"({_ID})"))?'
)
_ACCEPT_HINT = "or go on without them by `checkpoint --accept-missing`"
# A step is retried only when another process has got in its way, so this just bounds a livelock.
MAX_RETRIES = 1000


class CheckpointHeader(NamedTuple):
    """The keys at the start of a checkpoint file, which tie it to its logs.

    Attributes:
        generation: The name of its logs' folder. None if it was never opened for marking.
        self_contained: A random id while the file has every mark, and otherwise False. None in a
            file of shardflow 0.2.0, which does not say.
        location: The id of the place where the logs' folder was when the file was written.
    """

    generation: str | None = None
    self_contained: str | Literal[False] | None = None
    location: str | None = None

    def encode(self) -> bytes:
        """Return the start of the file. These keys come first, since every mark reads them."""
        keys = {"checkpoint_format": FORMAT, **dict(zip(_HEADER_KEYS, self, strict=True))}
        return _json.dumps(keys).removesuffix("\n}").encode() + b","


@dataclass
class JournalContents:
    """What has been read of a checkpoint.

    Attributes:
        extra: The file's keys that are not shardflow's. They are written back unchanged.
        is_compacted: Whether the file has "marks". This matters only for a file of 0.2.0.
        sources: The names of the logs and snapshots that have been added to `marks`.
        logs: Where the logs are. It is the reader's own store if the file is *in place*, which
            means that its generation may be written to as it is.
        why_missing: Why some marks cannot be found, if that is so.
    """

    marks: MarkSet = field(default_factory=MarkSet)
    header: CheckpointHeader = field(default_factory=CheckpointHeader)
    extra: dict[str, Any] = field(default_factory=dict)
    is_compacted: bool = False
    sources: set[str] = field(default_factory=set)
    logs: LogStore | None = None
    why_missing: str | None = None

    @classmethod
    def from_dict(cls, data: Any) -> "JournalContents":
        marks = MarkSet.from_dict(data)
        header = CheckpointHeader(*map(data.get, _HEADER_KEYS))
        for key, value in zip(_HEADER_KEYS, header, strict=True):
            is_id = isinstance(value, str) and re.fullmatch(_ID, value)
            if not (is_id or value is None or (value is False and key.endswith("contained"))):
                raise FormatError(f'"{key}" must be 32 hex digits')
        extra = {key: data[key] for key in data.keys() - _KNOWN_KEYS}
        return cls(marks, header, extra, "marks" in data)

    def encode_body(self) -> bytes:
        """Return the part of the file that follows the header."""
        rest = {**self.extra, **self.marks.to_dict(in_full=True)}
        del rest["checkpoint_format"]
        return _json.dumps(rest).removeprefix("{").encode()


class JournalReader:
    """The half of `Journal` that only reads. It is safe while others mark and compact."""

    def __init__(self, store: LogStore) -> None:
        self.store = store
        # If another program has reordered the keys, reading the header means parsing the whole
        # file. So that header is kept, with the file's stamp.
        self._cached_header: tuple[object, CheckpointHeader] = (None, CheckpointHeader())

    def load(self) -> JournalContents:
        """Read every mark, or raise. A checkpoint that does not exist is empty, with a warning."""
        try:
            contents = self._read_all()
        except FileNotFoundError:
            self._warn("no such checkpoint, so nothing counts as processed")
            return JournalContents()
        self._require_all_marks(contents)
        return contents

    def current_generation(self) -> str | None:
        return self._read_header().generation

    def _match_header(self) -> re.Match[str] | None:
        return re.match(_HEADER_PATTERN, self.store.read_head().decode("latin-1"))

    def _read_header(self, *, may_parse: bool = True) -> CheckpointHeader:
        """Return the file's header, or an empty one if there is no file.

        Unless `may_parse`, a file that does not begin like a checkpoint is taken to have none.
        """
        try:
            if self.store.is_special:
                return CheckpointHeader()
            match = self._match_header()
            if match and match[2]:
                return CheckpointHeader(match[1], match[3] or False, match[2])
            if not (match or may_parse):
                return CheckpointHeader()
            stamp, (cached_stamp, header) = self.store.stamp(), self._cached_header
            if header.generation is None or stamp != cached_stamp:
                header = self._read_file().header
                self._cached_header = stamp, header
            return header
        except FileNotFoundError:
            return CheckpointHeader()

    def _read_file(self) -> JournalContents:
        try:
            return self.store.read(JournalContents.from_dict)
        except FormatError as error:
            if str(error).endswith("the file is empty"):
                raise FormatError(f"{error}; delete it to start afresh") from None
            raise

    def _read_all(self) -> JournalContents:
        """Read the file and its logs, and repeat until no compactor has changed them meanwhile."""
        stamp, contents = self.store.stamp(), self._read_file()
        self._attach_logs(contents)
        if self.store.is_special:
            return contents
        listings = 0
        for _ in range(MAX_RETRIES):
            listings += 1
            # A listing is not atomic, so a single one could miss a log that is being renamed.
            settled = contents.logs is None or (_read_logs(contents) and listings > 1)
            is_in_place, new_stamp = contents.logs is self.store, self.store.stamp()
            # A new file can have the old one's stamp. So if the logs are not in place, check the
            # header too, or a file that is in use could be mistaken for a copy.
            if new_stamp == stamp and (is_in_place or self._has_header(contents.header)):
                if settled:
                    return contents
                continue
            stamp, newer = new_stamp, self._read_file()
            if is_in_place and newer.header.generation == contents.header.generation:
                for mark in newer.marks:
                    contents.marks.add(mark)
            else:
                contents, listings = newer, 0
                self._attach_logs(contents)
        raise self._too_busy_error()

    def _has_header(self, header: CheckpointHeader) -> bool:
        return header.generation is None or self._read_header() == header

    def _attach_logs(self, contents: JournalContents) -> None:
        """Set `contents.logs`, or else `why_missing` if the file needs logs."""
        generation, self_contained, _ = contents.header
        if generation is None:
            contents.why_missing = self._why_lost_by_replacing(contents.marks)
            return
        found = self._find_logs(contents.header)
        if len(found) == 1:
            contents.logs = found[0]
        elif found:
            one, other = (logs.display_path(generation) for logs in found[:2])
            contents.why_missing = (
                f"its logs may be {one} or {other}; move away the folder that is another copy's"
            )
        elif self_contained is False or not (self_contained or contents.is_compacted):
            contents.why_missing = (
                "its marks are in logs that are not beside it; copy the original again after "
                f"`checkpoint --compact`, or with its .shardflow folder, {_ACCEPT_HINT}"
            )

    def _find_logs(self, header: CheckpointHeader) -> list[LogStore]:
        """Return the stores that may have the logs of a file with this header."""
        generation, self_contained, _ = header
        if generation is None or self.store.is_special:
            return []
        is_in_place = self._has_logs(header)
        if is_in_place and self_contained is not None:
            return [self.store]
        if self_contained:
            names = self.store.entries(generation) or ()
            # Logs with no location mean that 0.2.0 marked this copy. They do not count as in place,
            # hence the copy of the store, and so are taken in like those of a renamed file.
            has_older_logs = names and not any(name.endswith(LOCATION) for name in names)
            return [copy.copy(self.store)] if has_older_logs else []
        under_old_names = [
            logs
            for logs in self.store.siblings_with(generation)
            if JournalReader(logs)._has_logs(header)
            and not self._is_in_use_by(JournalReader(logs), generation)
        ]
        if not is_in_place:
            return under_old_names
        # Under 0.2.0 a copy kept its generation when marked, and may have been renamed over this.
        return [
            self.store,
            *(logs for logs in under_old_names if _has_uncompacted_logs(logs, generation)),
        ]

    def _has_logs(self, header: CheckpointHeader) -> bool:
        """Return whether the logs under this name are those of a file with this header."""
        names = self.store.entries(header.generation) if header.generation else None
        if names is None:
            return False
        if f"{header.self_contained}{SUPERSEDED}" in names:
            # The file is a backup that was put back, and these logs have later marks.
            return False
        return header.location is None or header.location + LOCATION in names

    def _is_in_use_by(self, other: "JournalReader", generation: str) -> bool:
        """Return whether another file still uses the generation, so that this one is a copy."""
        try:
            header = other._read_header()
        except FormatError:
            return False
        is_used = header.generation == generation and other._has_logs(header)
        return is_used and not self.store.is_at(other.store.name)

    def _why_lost_by_replacing(self, marks: MarkSet) -> str | None:
        """Say why a file with no generation lacks marks that are logged under its name, if it does.

        A program that knows nothing of logs drops the generation when it saves the file.
        """
        for generation in sorted(self.store.generations()):
            if RETIRED not in (self.store.entries(generation) or ()):
                logged = JournalContents(header=CheckpointHeader(generation), logs=self.store)
                _read_logs(logged)
                if marks.lacks_any(logged.marks):
                    folder = self.store.display_path(generation)
                    return (
                        f"it was replaced, and lacks marks in {folder}; "
                        f'add "{_GENERATION}": "{generation}" to it to keep them, {_ACCEPT_HINT}'
                    )
        return None

    def _raise_if_missing(self, contents: JournalContents) -> None:
        if contents.why_missing:
            raise FormatError(f"{self.store.name}: {contents.why_missing}")

    def _require_all_marks(self, contents: JournalContents) -> None:
        """Raise if marks are missing, and warn if there is no way to tell."""
        self._raise_if_missing(contents)
        generation, self_contained, _ = contents.header
        if generation and self_contained is None and contents.logs is None:
            self._warn(
                "it was compacted by shardflow 0.2.0 and has no logs beside it, so it lacks any "
                "marks made after that; if there were any, copy it with its .shardflow folder"
            )

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.store.name}: {message}", ShardflowWarning, stacklevel=4)

    def _too_busy_error(self) -> ShardflowError:
        return ShardflowError(f"{self.store.name}: other processes keep rewriting the checkpoint")


def _read_logs(contents: JournalContents) -> bool:
    """Add the marks of the entries not yet read. Return False if any shows a compaction."""
    logs, generation = contents.logs, contents.header.generation
    assert logs is not None
    assert generation is not None

    def marks_in(name: str) -> list[Mark] | None:
        decode = decode_snapshot if name.endswith(SNAPSHOT) else decode_log
        try:
            return logs.read_entry(generation, name, decode)
        except FormatError:
            # NFS can show a hole where another host is still appending, so read it again.
            return logs.read_entry(generation, name, decode)

    settled, unread = True, (logs.entries(generation) or set()) - contents.sources
    names = sorted(name for name in unread if name.endswith(MARK_FILES))
    for name, marks in zip(names, logs.map(marks_in, names), strict=True):
        settled &= marks is not None and name.endswith((LOG, SINGLE_LINE))
        if marks is not None:
            contents.sources.add(name)
            for mark in marks:
                contents.marks.add(mark)
    return settled


def _has_uncompacted_logs(logs: LogStore, generation: str) -> bool:
    return any(name.endswith((LOG, SINGLE_LINE, SEALED)) for name in logs.entries(generation) or ())
