"""Turns the names and records that a user gives into marks."""

import operator
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.paths import local_name, stored_name
from shardflow.checkpoint.journal import Journal
from shardflow.checkpoint.marks import Mark, copies_of, new_attempt
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord, ShardSlice

RowRange = tuple[int, int]


class Catalog:
    """Looks up a manifest's shards. Given the `names` to be asked for, it holds only those."""

    def __init__(self, manifest: ShardManifest, names: Sequence[str] | None = None) -> None:
        table = manifest._table()
        self._root = os.path.join(manifest.root or "", "")
        self._here = os.path.join(stored_name(os.getcwd()), "")
        # The working folder is known with its links resolved, and the root may not be.
        base = os.path.normpath(os.path.join(self._here, self._root))
        real = stored_name(os.path.realpath(local_name(base)))
        self._bases = {os.path.join(base, ""), os.path.join(real, "")}
        if names is not None:
            paths = [path for name in names for some in self._spellings(name) for path in some]
            named = table.take(table.find_rows("path", paths))
            shard_ids = [*map(_as_id, names), *named.column("shard_id")]
            table = table.take(table.find_rows("shard_id", shard_ids))
        self._paths: list[str] = table.column("path")
        self._counts: list[int | None] = table.column("row_count")
        digests = zip(table.column("sha256"), table.column("blake3"), strict=True)
        self._digests: list[str] = [sha256 or blake3 or "" for sha256, blake3 in digests]
        self._by_path = _Rows(self._paths)
        self._by_id = _Rows([digest[:16] for digest in self._digests])
        self._copies: dict[str, tuple[int, str | None]] = {}

    def of_record(self, record: ShardRecord) -> Mark:
        path, digest = os.fspath(record.path), mark_of(record).digest
        for paths in ({path, path.removeprefix(self._root)}, *self._spellings(path)):
            if rows := [row for row in self._by_path.of(paths) if self._digests[row] == digest]:
                return self._only(path, rows)
        raise InputError(f"the manifest has no shard {record.path} with that content")

    def of_name(self, name: str, *, needs_paths: bool) -> list[Mark]:
        """Return nothing for an unknown name. An id stands for every copy of its content."""
        copies = self._by_id.of([_as_id(name)])
        for paths in self._spellings(name):
            if rows := self._by_path.of(paths):
                return [self._only(name, rows + copies)]
        if needs_paths or not copies:
            return [self._mark(row) for row in copies]
        return [Mark(_as_id(name))]

    def _only(self, name: str, rows: list[int]) -> Mark:
        meanings = sorted({(self._joined(row), self._digests[row]) for row in rows})
        if len(meanings) > 1:
            (one, _), (other, _), *_ = meanings
            if one == other:
                raise InputError(f"{name} is ambiguous: it is listed twice, with two contents")
            raise InputError(f"{name} is ambiguous: it may be {one} or {other}; give a full path")
        return self._mark(rows[0])

    def _mark(self, row: int) -> Mark:
        mark = Mark(self._digests[row], self._joined(row), root=self._root)
        if (shard_id := mark.shard_id) not in self._copies:
            self._copies[shard_id] = copies_of(set(map(self._joined, self._by_id.of([shard_id]))))
        (mark.copies, mark.group), mark.row_count = self._copies[shard_id], self._counts[row]
        return mark

    def _joined(self, row: int) -> str:
        return os.path.join(self._root, self._paths[row])

    def _spellings(self, name: str) -> Iterator[set[str]]:
        """Yield the stored paths that a name may mean, and then those of the name stripped."""
        for text in dict.fromkeys((name, name.strip())):
            # `..` is not resolved, as it may lead back out of a link.
            tidy = text if ".." in text.split("/") else os.path.normpath(text)
            whole = os.path.join(self._here, tidy)
            yield {
                text,
                text.removeprefix(self._root),
                whole,
                *map(whole.removeprefix, self._bases),
            }


class _Rows:
    """The rows that have each key. Few keys have several, so only those get a list."""

    def __init__(self, keys: list[str]) -> None:
        self._last = {key: row for row, key in enumerate(keys)}
        self._earlier: dict[str, list[int]] = {}
        for row, key in enumerate(keys if len(self._last) < len(keys) else ()):
            if self._last[key] != row:
                self._earlier.setdefault(key, []).append(row)

    def of(self, keys: Iterable[str]) -> list[int]:
        known = (key for key in keys if key in self._last)
        return [row for key in known for row in (*self._earlier.get(key, ()), self._last[key])]


def _as_id(name: str) -> str:
    return name.strip().lower()


def require_id(name: object) -> str:
    """Refuse what may be a path, where there is no manifest to look it up in."""
    if not (isinstance(name, str) and re.fullmatch("[0-9a-f]{16}", name)):
        remedy = "give a record, or open the checkpoint with its manifest"
        raise InputError(f"{name} is not a shard id; to name a shard by its path, {remedy}")
    return name


def mark_of(record: ShardRecord) -> Mark:
    digest = record.sha256 or record.blake3 or ""
    count = record.row_count if type(record.row_count) is int else None
    return Mark(digest, os.fspath(record.path), row_count=count)


def rows_of(shard: object, rows: RowRange | range | None) -> RowRange | None:
    """Return the rows that are meant, or None for the whole shard."""
    if rows is None:
        return (shard.row_start, shard.row_end) if isinstance(shard, ShardSlice) else None
    try:
        if isinstance(rows, range) and rows.step != 1:
            raise ValueError
        pair = (rows.start, rows.stop) if isinstance(rows, range) else rows
        start, end = map(operator.index, pair)
    except (TypeError, ValueError):
        fault = f"`rows` must be a start and an end, or a range with no step, not {rows!r:.40}"
        raise InputError(fault) from None
    # Rows outside a slice are another worker's.
    if isinstance(shard, ShardSlice) and not shard.row_start <= start <= end <= shard.row_end:
        fault = f"are not within the slice's {shard.row_start}:{shard.row_end}"
        raise InputError(f"{shard.path}: rows {start}:{end} {fault}")
    return start, end


def with_outcome(blank: Mark, rows: RowRange | None, reason: str | None) -> Mark:
    """Return the mark as failed for a reason, or else with these rows done, or all."""
    if reason is not None:
        return replace(blank, edges=[], failures=new_attempt(reason))
    count = blank.row_count
    if rows is None or rows == (0, count):
        return replace(blank, done=True, edges=[], failures={})
    start, end = rows
    if count is None:
        raise InputError(f"{blank.path}: its row count is unknown, so it can only be marked whole")
    if not 0 <= start <= end <= count:
        raise InputError(f"{blank.path}: rows {start}:{end} are not within its {count:,} rows")
    return replace(blank, edges=[start, end] if start < end else [], failures={})


def refuse_shard(journal: Journal, manifest: ShardManifest) -> None:
    """Raise unless the file is ours already, or is none of the manifest's shards."""
    store = journal.store
    if not (store.is_stream or (store.stamp() and journal.is_ours())):
        OutputGuard([store.name]).refuse_shards(manifest._table(), local_name(manifest.root or ""))
