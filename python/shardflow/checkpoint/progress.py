"""Finds the records that a checkpoint's marks belong to."""

import os
import warnings
from typing import NamedTuple

from shardflow._text import count_noun
from shardflow.checkpoint.marks import Mark, Marks, add_range, copies_of, gaps, ranges_of
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models.manifest import ShardManifest


class _Shard(NamedTuple):
    row: int
    stored: str
    path: str
    digest: str
    row_count: int | None


class JobProgress:
    """By row of the manifest: the shards that are done, and the others' rows and failures.

    A mark belongs to the shard with its content and its path, joined to the root. A move is never
    inferred, as nothing tells one from an identical file somewhere else.

    A list of records that may be only some of a dataset's is not `complete`: its root is unknown,
    and marks for other shards are no surprise.
    """

    def __init__(self, marks: Marks, manifest: ShardManifest, *, complete: bool = True) -> None:
        self.done: set[int] = set()
        self.edges: dict[int, list[int]] = {}
        self.failures: dict[int, dict[str, str]] = {}
        self._marks, self._table, self._complete = marks, manifest._table(), complete
        self._root = os.path.join(manifest.root or "", "")
        self._matches: list[tuple[Mark, _Shard]] = []
        self._unmatched: list[Mark] = []
        self._assumed: set[str] = set()

        by_id = self._shards_of({*marks.ids, *(mark.shard_id for mark in marks.others.values())})
        self._by_id = by_id
        self._strange_ids = marks.ids - by_id.keys()
        for shard_id in marks.ids & by_id.keys():
            self.done.update(shard.row for shard in by_id[shard_id])
        by_path = []
        for mark in marks.others.values():
            if mark.path is not None:
                by_path.append(mark)
            elif mark.digest in by_id:
                self._apply(mark, by_id[mark.digest])
            else:
                self._strange_ids.add(mark.digest)
        if by_path:
            self._match(by_path)
        self.edges = {row: e for row, e in self.edges.items() if row not in self.done}
        self.failures = {row: f for row, f in self.failures.items() if row not in self.done}

    def exhausted(self, most_attempts: int) -> list[int]:
        return sorted(row for row, tries in self.failures.items() if len(tries) >= most_attempts)

    def annotate(self) -> None:
        """Tell each mark what its writer would have known from this manifest."""
        copies = {key: copies_of({s.path for s in shards}) for key, shards in self._by_id.items()}
        for mark, shard in self._matches:
            mark.root, mark.row_count = self._root, shard.row_count
            mark.copies, mark.group = copies[mark.shard_id]
        for mark, shard in self._matches:
            if mark.path != shard.path:
                self._marks.repath(mark, shard.path)
        # A copy that was marked and has since gone must not stand in for one that is here.
        for mark in self._unmatched:
            if mark.shard_id in copies:
                mark.copies, mark.group = 0, None

    def move(self, old: str, new: str) -> int:
        """Give stray marks below one folder to the same files below another, and count them."""
        old, new = ("" if folder == "." else os.path.join(folder, "") for folder in (old, new))
        here = {(shard.path, shard.digest) for shards in self._by_id.values() for shard in shards}
        moved = 0
        for mark in self._unmatched:
            path = mark.path or ""
            if path.startswith(old) and (new + path[len(old) :], mark.digest) in here:
                mark.root = self._root
                self._marks.repath(mark, new + path[len(old) :])
                moved += 1
        return moved

    def warn_of_assumptions(self, name: str) -> None:
        if self._assumed and not self._complete:
            roots = sorted({mark.root for mark in self._marks.others.values() if mark.root})
            if len(roots) > 1:
                raise InputError(
                    f"{name}: it has marks below both {roots[0]} and {roots[1]}, and records do "
                    "not say where they are; pass the manifest"
                )
        if self._assumed:
            cause = "they were marked without" if self._complete else "these are records, and not"
            message = (
                f"{name}: assuming that the marks for {count_noun(len(self._assumed), 'shard')}, such "
                f"as {min(self._assumed)}, are this dataset's: {cause} the manifest, so the roots "
                "cannot be compared"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=3)

    def warn(self, name: str = "the checkpoint") -> None:
        """Warn of changed shards, and of marks that belong to none or were assumed to."""
        self.warn_of_assumptions(name)
        places = [(mark, self._stored_paths(mark)) for mark in self._unmatched]
        rows = self._table.find_rows("path", [path for _, paths in places for path in paths])
        found = dict(zip(self._table.take(rows).column("path"), rows, strict=True))
        changed, strange, may_have_moved = set(), set(self._strange_ids), False
        for mark, paths in places:
            path = next((path for path in paths if path in found), None)
            if path is None:
                strange.add(mark.path or "")
                may_have_moved |= mark.shard_id in self._by_id
            elif found[path] not in self.done and (mark.done or mark.edges):
                changed.add(path)
        messages = []
        if changed:
            messages.append(
                f"{count_noun(len(changed), 'shard')} changed after being marked and must be done "
                f"again, such as {min(changed)}"
            )
        if strange and (self._complete or not (self.done or self.edges or self.failures)):
            messages.append(
                f"it has marks for {count_noun(len(strange), 'shard')} not in the manifest, such as "
                f"{min(strange)}; is it another dataset's?"
                + " If the data moved, run `checkpoint --moved OLD NEW`"
                * may_have_moved
            )
        for message in messages:
            warnings.warn(f"{name}: {message}", ShardflowWarning, stacklevel=3)

    def _shards_of(self, shard_ids: set[str]) -> dict[str, list[_Shard]]:
        rows = self._table.find_rows("shard_id", list(shard_ids))
        columns = map(self._table.take(rows).column, ("path", "sha256", "blake3", "row_count"))
        found: dict[str, list[_Shard]] = {}
        for row, path, sha256, blake3, count in zip(rows, *columns, strict=True):
            digest = sha256 or blake3 or ""
            shard = _Shard(row, path, os.path.join(self._root, path), digest, count)
            found.setdefault(digest[:16], []).append(shard)
        return found

    def _match(self, marks: list[Mark]) -> None:
        shards: dict[tuple[str, str], list[_Shard]] = {}
        for shard in (shard for copies in self._by_id.values() for shard in copies):
            shards.setdefault((shard.stored, shard.digest), []).append(shard)
        for mark in marks:
            keys = ((path, mark.digest) for path in self._stored_paths(mark))
            found = [shard for key in keys for shard in shards.get(key, ())]
            if len({shard.path for shard in found}) != 1:
                self._unmatched.append(mark)
                continue
            self._apply(mark, found)
            if found[0].path != mark.path:
                self._assumed.add(found[0].stored)

    def _stored_paths(self, mark: Mark) -> list[str]:
        """Return how this manifest may store the mark's path."""
        path = mark.path or ""
        paths = [path[len(self._root) :]] if path.startswith(self._root) else []
        # An absolute path is stored whole. Otherwise, one side's root is unknown.
        if self._root and (path.startswith("/") or mark.root is None):
            paths.append(path)
        if mark.root and not self._complete:
            paths.append(path.removeprefix(mark.root))
        return paths

    def _apply(self, mark: Mark, shards: list[_Shard]) -> None:
        for shard in shards:
            if mark.path is not None:
                self._matches.append((mark, shard))
            if mark.failures:
                self.failures.setdefault(shard.row, {}).update(mark.failures)
            if mark.done:
                self.done.add(shard.row)
            elif mark.edges:
                edges = self.edges.setdefault(shard.row, [])
                for start, end in ranges_of(mark.edges):
                    add_range(edges, start, end)
                if shard.row_count and not gaps(edges, 0, shard.row_count):
                    self.done.add(shard.row)
