"""Marks in memory: what one says, how several merge, and their JSON form.

Merging never takes anything away, and merging a mark twice is the same as merging it once. That is
why the journal may read its files in any order, and more than once.
"""

import json
import os
import time
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardflow._native import sha256_hex
from shardflow.errors import FormatError
from shardflow.models.type_checks import NULL, Types, require_types

FORMAT = "shardflow.checkpoint.v1"

# A start, and an end that is not included.
RowRange = tuple[int, int]
# Disjoint ranges, as their starts and ends in ascending order. [0, 5, 8, 9] is 0:5 and 8:9.
Edges = list[int]

_ID_TYPES: Types = {"id": (str,), "done": (bool, NULL), "failures": (dict, NULL)}
_PATH_TYPES: Types = {
    "path": (str,),
    "digest": (str,),
    "done": (bool, NULL),
    "rows": (list, NULL),
    "failures": (dict, NULL),
    "root": (str, NULL),
    "group": (str, NULL),
    "copies": (int, NULL),
    "row_count": (int, NULL),
}
# Checking every mark's types would be half the time of loading, so each shape (the keys and the
# types of their values) is checked once. The limit bounds the memory that an odd file can take.
_valid_shapes: set[object] = set()
_MAX_CACHED_SHAPES = 1000


def add_range(edges: Edges, start: int, end: int) -> None:
    """Add a range in place, joining it to those that it overlaps or touches."""
    if start < end:
        # An even index lies between two ranges, and an odd one inside a range.
        first, last = bisect_left(edges, start), bisect_right(edges, end)
        edges[first:last] = [start] * (first % 2 == 0) + [end] * (last % 2 == 0)


def ranges_of(edges: Edges) -> Iterator[RowRange]:
    return zip(edges[::2], edges[1::2], strict=True)


def gaps(edges: Edges, start: int, end: int) -> list[RowRange]:
    """Return the parts of `start:end` that the ranges do not cover."""
    first, last = bisect_right(edges, start), bisect_left(edges, end)
    uncovered = [start] * (first % 2 == 0) + edges[first:last] + [end] * (last % 2 == 0)
    return list(ranges_of(uncovered)) if start < end else []


def new_attempt(reason: str) -> dict[str, str]:
    """Return a failure under a unique key, so that it counts once. The keys sort by time."""
    return {f"{time.time_ns():016x}{os.urandom(6).hex()}": reason}


def undated_attempt(reason: Any) -> dict[str, str]:
    """Return a failure of unknown time. Its key depends on the reason alone, and sorts first."""
    return {f"0{zlib.crc32(repr(reason).encode()):08x}": reason}


def copies_and_group(paths: Collection[str]) -> tuple[int, str | None]:
    """Return a mark's `copies` and `group`, given the distinct paths that have its content."""
    if len(paths) == 1:
        return 1, None
    return len(paths), sha256_hex(json.dumps(sorted(paths)).encode())[:16]


@dataclass(slots=True)
class Mark:
    """The progress of one file, or, if `path` is None, of every file with one shard id.

    Attributes:
        digest: The hash of the file's content, or the shard id if there is no path.
        path: The file's path, joined to `root` if that is known.
        done: Whether the shard was marked as a whole.
        edges: The ranges of rows that were marked.
        failures: The reason for each failed attempt, by the attempt's key.
        root: The manifest's root, "" if it has none, or None if the writer had no manifest.
        copies: How many of the manifest's files have this content, or 0 if that is unknown.
        row_count: The rows in the file, if known.
        group: A hash of the copies' paths, if there are several.
    """

    digest: str
    path: str | None = None
    done: bool = False
    edges: Edges = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    root: str | None = None
    copies: int = 0
    row_count: int | None = None
    group: str | None = None

    @property
    def shard_id(self) -> str:
        return self.digest if self.path is None else self.digest[:16]

    @property
    def finished(self) -> bool:
        """Whether the shard was marked as a whole, or its marked ranges cover every row."""
        edges, count = self.edges, self.row_count
        return self.done or bool(count and edges and edges[0] == 0 and edges[1] >= count)

    def merge(self, other: "Mark") -> None:
        """Add another mark of the same shard. The result does not depend on which came first."""
        self.done |= other.done
        for start, end in ranges_of(other.edges):
            add_range(self.edges, start, end)
        self.failures |= other.failures
        if other.root is not None:
            self.root = other.root if self.root is None else min(self.root, other.root)
        if (other.copies, other.group or "") > (self.copies, self.group or ""):
            self.copies, self.group = other.copies, other.group
        if other.row_count is not None:
            self.row_count = max(self.row_count or 0, other.row_count)

    def to_dict(self) -> dict[str, Any]:
        data = {
            "id" if self.path is None else "digest": self.digest,
            "path": self.path,
            "done": self.done or None,
            "rows": None if self.done else list(map(list, ranges_of(self.edges))) or None,
            "failures": dict(self.failures) or None,
            "root": self.root,
            "group": self.group,
            "copies": self.copies or None,
            "row_count": self.row_count,
        }
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def from_dict(cls, data: Any) -> "Mark":
        by_id = isinstance(data, dict) and "id" in data
        shape = (*data, *map(type, data.values())) if isinstance(data, dict) else None
        if shape not in _valid_shapes:
            require_types(data, _ID_TYPES if by_id else _PATH_TYPES, "a mark")
            if len(_valid_shapes) < _MAX_CACHED_SHAPES:
                _valid_shapes.add(shape)
        done, failures = bool(data.get("done")), dict(data.get("failures") or ())
        if by_id:
            return cls(data["id"], None, done, [], failures)
        edges: Edges = []
        for pair in data.get("rows") or ():
            if type(pair) is not list or [*map(type, pair)] != [int, int] or pair[0] < 0:
                raise FormatError('"rows" in a mark must be pairs of a start and an end')
            add_range(edges, *pair)
        known = (data.get("root"), data.get("copies") or 0, data.get("row_count"))
        return cls(data["digest"], data["path"], done, edges, failures, *known, data.get("group"))


class CopyCounter:
    """Counts the finished copies of each shard id, from marks by path and with no manifest.

    Identical files share an id, which is done only when all of them are. Two paths may be one file
    that was spelt differently or moved, so only the paths of one `group` count as distinct copies.
    """

    def __init__(self) -> None:
        self._copies: dict[str, int] = {}
        self._finished: dict[str, int] = {}
        self._finished_without_manifest: set[str] = set()
        self._finished_by_group: dict[str, set[str]] = {}

    def add(self, mark: Mark) -> None:
        if mark.path is None:
            return
        shard_id = mark.shard_id
        self._copies[shard_id] = max(mark.copies, self._copies.get(shard_id, 0))
        if not mark.finished:
            return
        if mark.root is None:
            self._finished_without_manifest.add(shard_id)
        finished = min(mark.copies, 1)
        if mark.group is not None:
            paths = self._finished_by_group.setdefault(shard_id + mark.group, set())
            paths.add(mark.path)
            finished = len(paths)
        self._finished[shard_id] = max(finished, self._finished.get(shard_id, 0))

    def is_empty(self) -> bool:
        return not self._copies

    def is_done(self, shard_id: str) -> bool:
        """Return whether every copy in the manifest that the marks were made with is finished."""
        return 0 < self._copies.get(shard_id, 0) <= self._finished.get(shard_id, 0)

    def covers(self, shard_id: str, copies: int) -> bool:
        """Return whether the id is done for a caller that knows of this many copies."""
        if self._copies.get(shard_id):
            return self.is_done(shard_id) and copies <= self._finished[shard_id]
        return copies == 1 and shard_id in self._finished_without_manifest


class MarkSet:
    """The union of many marks.

    Attributes:
        ids: The shard ids that were marked as done. These need no `Mark` each.
        by_key: All other marks, by their path and digest.
    """

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.by_key: dict[tuple[str | None, str], Mark] = {}

    def __iter__(self) -> Iterator[Mark]:
        yield from (Mark(shard_id, done=True) for shard_id in self.ids)
        yield from self.by_key.values()

    def has_paths(self) -> bool:
        return any(path is not None for path, _ in self.by_key)

    def add(self, mark: Mark) -> Mark:
        """Merge a mark in, and return the merged one. The set may keep the object and change it."""
        if mark.path is None and mark.done:
            self.ids.add(mark.digest)
            if not mark.failures:
                return mark
        merged = self.by_key.setdefault((mark.path, mark.digest), mark)
        if merged is not mark:
            merged.merge(mark)
        return merged

    def lacks_any(self, marks: Iterable[Mark]) -> bool:
        """Return whether any of the marks has work that is not done here, or an unknown failure."""
        processed, failed = self.by_id(self.count_copies())
        for mark in (mark for mark in marks if mark.shard_id not in processed):
            own = self.by_key.get((mark.path, mark.digest)) or Mark(mark.digest)
            has_rows = not any(gaps(own.edges, *rows) for rows in ranges_of(mark.edges))
            has_failure = not mark.failures or mark.shard_id in failed
            if not own.finished and (mark.done or not has_rows or not has_failure):
                return True
        return False

    def change_path(self, mark: Mark, path: str) -> None:
        del self.by_key[mark.path, mark.digest]
        mark.path = path
        self.add(mark)

    def count_copies(self) -> CopyCounter:
        counter = CopyCounter()
        for mark in self.by_key.values():
            counter.add(mark)
        return counter

    def by_id(self, copies: CopyCounter) -> tuple[set[str], dict[str, str]]:
        """Return the ids of which every copy is done, and the other ids' latest failures."""
        processed = set(self.ids)
        latest: dict[str, str] = {}
        failed: dict[str, str] = {}
        for mark in self.by_key.values():
            shard_id = mark.shard_id
            if copies.is_done(shard_id):
                processed.add(shard_id)
            elif mark.failures and not mark.finished:
                attempt = max(mark.failures)
                if attempt >= latest.get(shard_id, ""):
                    latest[shard_id], failed[shard_id] = attempt, mark.failures[attempt]
        return processed, {key: failed[key] for key in failed.keys() - processed}

    def to_dict(self, *, in_full: bool) -> dict[str, Any]:
        """Return the JSON form.

        Unless `in_full`, it has only ShardFlow ML's keys, "processed" and "failed", if that loses
        nothing.
        """
        processed, failed = self.by_id(self.count_copies())
        data = {"processed": sorted(processed), "failed": dict(sorted(failed.items()))}
        retried = (m.digest in failed and len(m.failures) > 1 for m in self.by_key.values())
        if not (in_full or self.has_paths() or any(retried)):
            return data
        # `from_dict` ignores an id in "processed" that also has marks by path. So if such an id
        # was marked as an id too, that needs a mark of its own.
        both = self.ids & {mark.shard_id for mark in self.by_key.values() if mark.path is not None}
        marks = [*(Mark(shard_id, done=True) for shard_id in both), *self.by_key.values()]
        marks.sort(key=lambda mark: (mark.path or "", mark.digest, mark.done))
        return {**data, "checkpoint_format": FORMAT, "marks": [mark.to_dict() for mark in marks]}

    @classmethod
    def from_dict(cls, data: Any) -> "MarkSet":
        if not isinstance(data, Mapping) or (data and not data.keys() & {"processed", "failed"}):
            raise FormatError('not a checkpoint: it has neither "processed" nor "failed"')
        if (stated := data.get("checkpoint_format", FORMAT)) != FORMAT:
            raise FormatError(f"its format is {json.dumps(stated):.60}; this reads {FORMAT}")
        processed, failed = data.get("processed", []), data.get("failed", {})
        if not isinstance(processed, list | set | tuple) or not all(
            isinstance(shard_id, str) for shard_id in processed
        ):
            raise FormatError('"processed" must be a list of ids')
        if not isinstance(failed, Mapping):
            raise FormatError('"failed" must be an object of ids and reasons')
        require_types(data, {"marks": (list, NULL)})

        marks = cls()
        for item in data.get("marks") or ():
            marks.add(Mark.from_dict(item))
        # What "processed" and "failed" only restate from "marks" must not become marks by id,
        # which would count for every copy of a shard.
        listed = marks.by_key.values()
        marks.ids |= set(processed) - {mark.shard_id for mark in listed if mark.path is not None}
        for shard_id in failed.keys() - {mark.shard_id for mark in listed if mark.failures}:
            marks.add(Mark(shard_id, failures=undated_attempt(failed[shard_id])))
        return marks
