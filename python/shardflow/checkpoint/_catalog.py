"""Turns the paths, ids, records and row ranges that a user gives into marks.

A *blank* mark names a shard and records no progress. `with_outcome` fills one in.
"""

import operator
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shardflow._storage.paths import local_name, stored_name
from shardflow.checkpoint.marks import Mark, RowRange, copies_and_group, new_attempt
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord, ShardSlice


class Catalog:
    """Finds a manifest's shards by path, id or record.

    Given the `names` that will be looked up, it indexes only those shards and their copies.
    """

    def __init__(self, manifest: ShardManifest, names: Sequence[str] | None = None) -> None:
        table = manifest._table()
        self._root = os.path.join(manifest.root or "", "")
        self._cwd = os.path.join(stored_name(os.getcwd()), "")
        # `getcwd` resolves links and the root may not, so the root is tried in both forms.
        absolute = os.path.normpath(os.path.join(self._cwd, self._root))
        resolved = stored_name(os.path.realpath(local_name(absolute)))
        self._absolute_roots = {os.path.join(absolute, ""), os.path.join(resolved, "")}
        if names is not None:
            paths = [path for name in names for some in self._candidates(name) for path in some]
            named = table.take(table.find_rows("path", paths))
            shard_ids = [*map(_normalize_id, names), *named.column("shard_id")]
            table = table.take(table.find_rows("shard_id", shard_ids))
        self._paths: list[str] = table.column("path")
        self._row_counts: list[int | None] = table.column("row_count")
        digests = zip(table.column("sha256"), table.column("blake3"), strict=True)
        self._digests: list[str] = [sha256 or blake3 or "" for sha256, blake3 in digests]
        self._by_path = _KeyLookup(self._paths)
        self._by_id = _KeyLookup([digest[:16] for digest in self._digests])
        self._copies: dict[str, tuple[int, str | None]] = {}

    def find_record(self, record: ShardRecord) -> Mark:
        """Return a blank mark for the shard with the record's path and content, or raise."""
        path, digest = os.fspath(record.path), blank_mark(record).digest
        for paths in ({path, path.removeprefix(self._root)}, *self._candidates(path)):
            if indices := [i for i in self._by_path.find(paths) if self._digests[i] == digest]:
                return self._unambiguous_mark(path, indices)
        raise InputError(f"the manifest has no shard {record.path} with that content")

    def find_name(self, name: str, *, by_path: bool) -> list[Mark]:
        """Return blank marks for a path or an id, or none if it is unknown.

        An id stands for every copy of its content. It gives one mark by id or, with `by_path`, a
        mark for each copy.
        """
        copies = self._by_id.find([_normalize_id(name)])
        for paths in self._candidates(name):
            if indices := self._by_path.find(paths):
                return [self._unambiguous_mark(name, indices + copies)]
        if by_path or not copies:
            return [self._mark_at(index) for index in copies]
        return [Mark(_normalize_id(name))]

    def _unambiguous_mark(self, name: str, indices: list[int]) -> Mark:
        meanings = sorted({(self._full_path(index), self._digests[index]) for index in indices})
        if len(meanings) > 1:
            (one, _), (other, _), *_ = meanings
            if one == other:
                raise InputError(f"{name} is ambiguous: it is listed twice, with two contents")
            raise InputError(f"{name} is ambiguous: it may be {one} or {other}; give a full path")
        return self._mark_at(indices[0])

    def _mark_at(self, index: int) -> Mark:
        mark = Mark(self._digests[index], self._full_path(index), root=self._root)
        if (shard_id := mark.shard_id) not in self._copies:
            paths = set(map(self._full_path, self._by_id.find([shard_id])))
            self._copies[shard_id] = copies_and_group(paths)
        mark.copies, mark.group = self._copies[shard_id]
        mark.row_count = self._row_counts[index]
        return mark

    def _full_path(self, index: int) -> str:
        return os.path.join(self._root, self._paths[index])

    def _candidates(self, name: str) -> Iterator[set[str]]:
        """Yield the stored paths that a name may mean: as given, then with whitespace stripped."""
        for text in dict.fromkeys((name, name.strip())):
            # `..` is not resolved, as it may lead back out of a link.
            normalized = text if ".." in text.split("/") else os.path.normpath(text)
            absolute = os.path.join(self._cwd, normalized)
            relative = map(absolute.removeprefix, self._absolute_roots)
            yield {text, text.removeprefix(self._root), absolute, *relative}


class _KeyLookup:
    """Maps each key of a list to its indices. Few keys repeat, so only those get a list."""

    def __init__(self, keys: list[str]) -> None:
        self._last = {key: index for index, key in enumerate(keys)}
        self._earlier: dict[str, list[int]] = {}
        if len(self._last) < len(keys):
            for index, key in enumerate(keys):
                if self._last[key] != index:
                    self._earlier.setdefault(key, []).append(index)

    def find(self, keys: Iterable[str]) -> list[int]:
        known = (key for key in keys if key in self._last)
        return [index for key in known for index in (*self._earlier.get(key, ()), self._last[key])]


def _normalize_id(name: str) -> str:
    return name.strip().lower()


def require_id(name: object) -> str:
    """Return a shard id, and refuse anything else: a path cannot be looked up with no manifest."""
    if not (isinstance(name, str) and re.fullmatch("[0-9a-f]{16}", name)):
        remedy = "give a record, or open the checkpoint with its manifest"
        raise InputError(f"{name} is not a shard id; to name a shard by its path, {remedy}")
    return name


def blank_mark(record: ShardRecord) -> Mark:
    """Return a blank mark from the record alone, without what a manifest would add."""
    digest = record.sha256 or record.blake3 or ""
    count = record.row_count if type(record.row_count) is int else None
    return Mark(digest, os.fspath(record.path), row_count=count)


def rows_of(shard: object, rows: RowRange | range | None) -> RowRange | None:
    """Return the given `rows` once checked, or else a slice's own, or None for a whole shard."""
    if rows is None:
        return (shard.row_start, shard.row_end) if isinstance(shard, ShardSlice) else None
    try:
        if isinstance(rows, range) and rows.step != 1:
            raise ValueError
        pair = (rows.start, rows.stop) if isinstance(rows, range) else rows
        start, end = map(operator.index, pair)
    except (TypeError, ValueError):
        message = f"`rows` must be a start and an end, or a range with no step, not {rows!r:.40}"
        raise InputError(message) from None
    # Rows outside a slice belong to another worker.
    if isinstance(shard, ShardSlice) and not shard.row_start <= start <= end <= shard.row_end:
        problem = f"are not within the slice's {shard.row_start}:{shard.row_end}"
        raise InputError(f"{shard.path}: rows {start}:{end} {problem}")
    return start, end


def with_outcome(blank: Mark, rows: RowRange | None, failure: str | None) -> Mark:
    """Return a copy of a blank mark that records a failure, or some rows, or the whole shard."""
    if failure is not None:
        return replace(blank, edges=[], failures=new_attempt(failure))
    count = blank.row_count
    if rows is None or rows == (0, count):
        return replace(blank, done=True, edges=[], failures={})
    start, end = rows
    if count is None:
        raise InputError(f"{blank.path}: its row count is unknown, so it can only be marked whole")
    if not 0 <= start <= end <= count:
        raise InputError(f"{blank.path}: rows {start}:{end} are not within its {count:,} rows")
    return replace(blank, edges=[start, end] if start < end else [], failures={})
