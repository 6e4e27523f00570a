"""Turns the names and records that a user gives into marks."""

import operator
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardflow._shards._reading import locate
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.models._marks import Mark, new_attempt
from shardflow.storage import local_name, stored_name
from shardflow.storage._journal import Journal

Rows = tuple[int, int]


class Catalog:
    """Looks up a manifest's shards. Given the `names` to be asked for, it holds only those."""

    def __init__(self, manifest: ShardManifest, names: Sequence[str] | None = None) -> None:
        table = manifest._table()
        self._root = os.path.join(manifest.root or "", "")
        self._folder = table.common_folder()
        self._here = os.path.join(stored_name(os.getcwd()), "")
        if names is not None:
            named = table.among("path", [path for name in names for path in self._spellings(name)])
            shard_ids = [*map(_as_id, names), *table.take(named).column("shard_id")]
            table = table.take(table.among("shard_id", shard_ids))
        self._paths: list[str] = table.column("path")
        self._counts: list[int | None] = table.column("row_count")
        digests = zip(table.column("sha256"), table.column("blake3"), strict=True)
        self._digests: list[str] = [sha256 or blake3 or "" for sha256, blake3 in digests]
        self._by_path = {path: row for row, path in enumerate(self._paths)}
        self._copies = Counter(digest[:16] for digest in self._digests)
        self._by_id: dict[str, list[int]] = {}

    def of_record(self, record: ShardRecord) -> Mark:
        blank = mark_of(record)
        for path in (record.path, *self._spellings(os.fspath(record.path))):
            row = self._by_path.get(path)
            if row is not None and self._digests[row] == blank.digest:
                return self._mark(row)
        raise InputError(f"the manifest has no shard {record.path} with that content")

    def of_name(self, name: str, *, needs_paths: bool) -> list[Mark]:
        """Return nothing for an unknown name. An id stands for every copy of its content."""
        for path in self._spellings(name):
            if path in self._by_path:
                return [self._mark(self._by_path[path])]
        shard_id = _as_id(name)
        if shard_id not in self._copies:
            return []
        if not needs_paths:
            return [Mark(shard_id)]
        if not self._by_id:
            by_id: dict[str, list[int]] = {}
            for row, digest in enumerate(self._digests):
                by_id.setdefault(digest[:16], []).append(row)
            self._by_id = by_id
        return [self._mark(row) for row in self._by_id[shard_id]]

    def _mark(self, row: int) -> Mark:
        digest, path, count = self._digests[row], self._paths[row], self._counts[row]
        copies = self._copies[digest[:16]]
        return Mark(digest, path, folder=self._folder, copies=copies, row_count=count)

    def _spellings(self, name: str) -> Iterator[str]:
        """Yield the stored paths that a name may mean, beginning with the one that a plan would."""
        yield name.removeprefix(self._root)
        yield name
        for text in dict.fromkeys((name, name.strip())):
            # `..` is not resolved, as it may lead back out of a link.
            if ".." not in text.split("/"):
                tidy = os.path.normpath(text)
                whole = os.path.join(self._here, tidy)
                yield from (whole.removeprefix(self._root or self._here), tidy, whole)


def _as_id(name: str) -> str:
    return name.strip().lower()


def mark_of(record: ShardRecord) -> Mark:
    digest = record.sha256 or record.blake3 or ""
    count = record.row_count if type(record.row_count) is int else None
    return Mark(digest, os.fspath(record.path), row_count=count)


def rows_of(shard: object, rows: Rows | None) -> Rows | None:
    return (
        (shard.row_start, shard.row_end) if rows is None and isinstance(shard, ShardSlice) else rows
    )


def with_outcome(blank: Mark, rows: Rows | None, reason: str | None) -> Mark:
    """Return the mark as failed for a reason, or else with these rows done, or all."""
    if reason is not None:
        return replace(blank, edges=[], failures=new_attempt(reason))
    count = blank.row_count
    if rows is None or tuple(rows) == (0, count):
        return replace(blank, done=True, edges=[], failures={})
    start, end = map(operator.index, rows)
    if count is None:
        raise InputError(f"{blank.path}: its row count is unknown, so it can only be marked whole")
    if not 0 <= start <= end <= count:
        raise InputError(f"{blank.path}: rows {start}:{end} are not within its {count:,} rows")
    return replace(blank, edges=[start, end] if start < end else [], failures={})


def refuse_shard(journal: Journal, manifest: ShardManifest) -> None:
    """Raise unless the file is ours already, or is none of the manifest's shards."""
    store, table = journal.store, manifest._table()
    if store.is_stream or (store.stamp() and journal.is_ours()):
        return
    # Asking about every path could take minutes.
    names, stamp = tuple(map(stored_name, store.names())), store.stamp()
    for path, size in zip(table.column("path"), table.column("size_bytes"), strict=True):
        suspect = path.endswith(names) or (stamp and size == stamp[1])
        if suspect and store.is_at(locate(local_name(manifest.root or ""), path)):
            raise InputError(f"refusing to overwrite {store.name}: it is one of the shards")
