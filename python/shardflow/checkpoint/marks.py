"""What a checkpoint knows. Marks only ever add up, so reading one twice changes nothing."""

import hashlib
import json
import os
import time
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from shardflow.errors import FormatError
from shardflow.models.type_checks import NULL, Types, require_types

FORMAT = "shardflow.checkpoint.v1"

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
_sound_shapes: set[object] = set()


def add_range(edges: list[int], start: int, end: int) -> None:
    """Add to ranges that are held as their ascending starts and ends."""
    if start < end:
        first, last = bisect_left(edges, start), bisect_right(edges, end)
        edges[first:last] = [start] * (first % 2 == 0) + [end] * (last % 2 == 0)


def ranges_of(edges: list[int]) -> Iterator[tuple[int, int]]:
    return zip(edges[::2], edges[1::2], strict=True)


def gaps(edges: list[int], start: int, end: int) -> list[tuple[int, int]]:
    """Return the parts of one range that the others leave."""
    first, last = bisect_right(edges, start), bisect_left(edges, end)
    around = [start] * (first % 2 == 0) + edges[first:last] + [end] * (last % 2 == 0)
    return list(ranges_of(around)) if start < end else []


def new_attempt(reason: str) -> dict[str, str]:
    """Name a failure so that it counts once, and later ones sort after it."""
    return {f"{time.time_ns():016x}{os.urandom(6).hex()}": reason}


def undated_attempt(reason: Any) -> dict[str, str]:
    """The same for one that is known only by its reason."""
    return {f"0{zlib.crc32(repr(reason).encode()):08x}": reason}


def copies_of(paths: Collection[str]) -> tuple[int, str | None]:
    """Return a mark's `copies` and `group`, given the distinct paths that have its content."""
    if len(paths) == 1:
        return 1, None
    return len(paths), hashlib.sha256(json.dumps(sorted(paths)).encode()).hexdigest()[:16]


@dataclass(slots=True)
class Mark:
    """What is known of one path with one content or, with no path, of one id.

    A writer that had the manifest joins the path to the `root`, which is empty if there is none.
    It adds the `row_count`, how many `copies` of the content there are and, for several, a `group`
    that names their paths.
    """

    digest: str
    path: str | None = None
    done: bool = False
    edges: list[int] = field(default_factory=list)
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
        edges, count = self.edges, self.row_count
        return self.done or bool(count and edges and edges[0] == 0 and edges[1] >= count)

    def absorb(self, other: "Mark") -> None:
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
        # Marks come in a few shapes, and checking each one would be half the time of loading.
        shape = (*data, *map(type, data.values())) if isinstance(data, dict) else None
        if shape not in _sound_shapes:
            require_types(data, _ID_TYPES if by_id else _PATH_TYPES, "a mark")
            if len(_sound_shapes) < 1000:
                _sound_shapes.add(shape)
        done, failures = bool(data.get("done")), dict(data.get("failures") or ())
        if by_id:
            return cls(data["id"], None, done, [], failures)
        edges: list[int] = []
        for pair in data.get("rows") or ():
            if type(pair) is not list or [*map(type, pair)] != [int, int] or pair[0] < 0:
                raise FormatError('"rows" in a mark must be pairs of a start and an end')
            add_range(edges, *pair)
        known = (data.get("root"), data.get("copies") or 0, data.get("row_count"))
        return cls(data["digest"], data["path"], done, edges, failures, *known, data.get("group"))


class Tally:
    """What marks by path prove about an id, with no manifest to ask.

    Two paths may be one file, spelt or placed differently, so only those of one group add up.
    """

    def __init__(self) -> None:
        self._known: dict[str, int] = {}
        self._done: dict[str, int] = {}
        self._unchecked: set[str] = set()
        self._groups: dict[str, set[str]] = {}

    def add(self, mark: Mark) -> None:
        if mark.path is None:
            return
        shard_id = mark.shard_id
        self._known[shard_id] = max(mark.copies, self._known.get(shard_id, 0))
        if not mark.finished:
            return
        if mark.root is None:
            self._unchecked.add(shard_id)
        done = min(mark.copies, 1)
        if mark.group is not None:
            paths = self._groups.setdefault(shard_id + mark.group, set())
            paths.add(mark.path)
            done = len(paths)
        self._done[shard_id] = max(done, self._done.get(shard_id, 0))

    def is_empty(self) -> bool:
        return not self._known

    def is_whole(self, shard_id: str) -> bool:
        """Return whether every copy in the manifest that the marks were made with is done."""
        return 0 < self._known.get(shard_id, 0) <= self._done.get(shard_id, 0)

    def covers(self, shard_id: str, copies: int) -> bool:
        """The same for a caller that knows of this many copies."""
        if self._known.get(shard_id):
            return self.is_whole(shard_id) and copies <= self._done[shard_id]
        return copies == 1 and shard_id in self._unchecked


class Marks:
    """The ids that are done, and all other marks by path and content."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.others: dict[tuple[str | None, str], Mark] = {}

    def __iter__(self) -> Iterator[Mark]:
        yield from (Mark(shard_id, done=True) for shard_id in self.ids)
        yield from self.others.values()

    def has_paths(self) -> bool:
        return any(path is not None for path, _ in self.others)

    def add(self, mark: Mark) -> Mark:
        """Return all that is now known of its subject, which may be that same object."""
        if mark.path is None and mark.done:
            self.ids.add(mark.digest)
            if not mark.failures:
                return mark
        held = self.others.setdefault((mark.path, mark.digest), mark)
        if held is not mark:
            held.absorb(mark)
        return held

    def lacks_any(self, marks: Iterable[Mark]) -> bool:
        """Return whether any of them has work that is not done here, or an unknown failure."""
        processed, failed = self.by_id(self.tally())
        for mark in (mark for mark in marks if mark.shard_id not in processed):
            held = self.others.get((mark.path, mark.digest)) or Mark(mark.digest)
            has_rows = not any(gaps(held.edges, *rows) for rows in ranges_of(mark.edges))
            has_failure = not mark.failures or mark.shard_id in failed
            if not held.finished and (mark.done or not has_rows or not has_failure):
                return True
        return False

    def repath(self, mark: Mark, path: str) -> None:
        del self.others[mark.path, mark.digest]
        mark.path = path
        self.add(mark)

    def tally(self) -> Tally:
        tally = Tally()
        for mark in self.others.values():
            tally.add(mark)
        return tally

    def by_id(self, tally: Tally) -> tuple[set[str], dict[str, str]]:
        """Return the ids of which every copy is done, and the others' latest failures."""
        processed = set(self.ids)
        latest: dict[str, str] = {}
        failed: dict[str, str] = {}
        for mark in self.others.values():
            shard_id = mark.shard_id
            if tally.is_whole(shard_id):
                processed.add(shard_id)
            elif mark.failures and not mark.finished:
                attempt = max(mark.failures)
                if attempt >= latest.get(shard_id, ""):
                    latest[shard_id], failed[shard_id] = attempt, mark.failures[attempt]
        return processed, {key: failed[key] for key in failed.keys() - processed}

    def to_dict(self, *, in_full: bool) -> dict[str, Any]:
        """Unless `in_full`, keep to the two keys of ShardFlow ML if they can say it all."""
        processed, failed = self.by_id(self.tally())
        data = {"processed": sorted(processed), "failed": dict(sorted(failed.items()))}
        retried = (m.digest in failed and len(m.failures) > 1 for m in self.others.values())
        if not (in_full or self.has_paths() or any(retried)):
            return data
        # An id that no path has is told apart by that, so `processed` alone can hold it.
        both = self.ids & {mark.shard_id for mark in self.others.values() if mark.path is not None}
        marks = [*(Mark(shard_id, done=True) for shard_id in both), *self.others.values()]
        marks.sort(key=lambda mark: (mark.path or "", mark.digest, mark.done))
        return {**data, "checkpoint_format": FORMAT, "marks": [mark.to_dict() for mark in marks]}

    @classmethod
    def from_dict(cls, data: Any) -> "Marks":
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
        # Where the two keys only restate the marks, they must not become marks themselves.
        others = marks.others.values()
        marks.ids |= set(processed) - {mark.shard_id for mark in others if mark.path is not None}
        for shard_id in failed.keys() - {mark.shard_id for mark in others if mark.failures}:
            marks.add(Mark(shard_id, failures=undated_attempt(failed[shard_id])))
        return marks


class Marked(Protocol):
    """A `Checkpoint`, to the modules that may not import it."""

    @property
    def processed(self) -> set[str]: ...

    def _state(self) -> Marks: ...
