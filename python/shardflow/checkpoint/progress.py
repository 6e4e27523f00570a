"""Matches a checkpoint's marks to a manifest's shards, and warns of marks that do not fit."""

import os
import warnings
from typing import NamedTuple

from shardflow._text import count_noun
from shardflow.checkpoint.marks import (
    Edges,
    Mark,
    MarkSet,
    add_range,
    copies_and_group,
    gaps,
    ranges_of,
)
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models.manifest import ShardManifest


class _ListedShard(NamedTuple):
    """A shard of the manifest. `full_path` is its `stored_path` joined to the root."""

    manifest_index: int
    stored_path: str
    full_path: str
    digest: str
    row_count: int | None


class JobProgress:
    """How far a job has come through a manifest. Shards are given by their index in it.

    A mark by path belongs to the shard with the same content and the same path, joined to the root.
    A move is never inferred, because a moved file looks just like an identical one elsewhere.

    Args:
        complete: False if the manifest was made from a list of records, which may be only some of
            a dataset's. Its root is then unknown, and marks for other shards are to be expected.

    Attributes:
        done: The shards that are done.
        edges: The rows that are done in each other shard that has some.
        failures: The failed attempts of each other shard that has some.
    """

    def __init__(self, marks: MarkSet, manifest: ShardManifest, *, complete: bool = True) -> None:
        self.done: set[int] = set()
        self.edges: dict[int, Edges] = {}
        self.failures: dict[int, dict[str, str]] = {}
        self._marks, self._table, self._complete = marks, manifest._table(), complete
        self._root = os.path.join(manifest.root or "", "")
        # These two hold only marks by path.
        self._matched: list[tuple[Mark, _ListedShard]] = []
        self._unmatched: list[Mark] = []
        # The shards that were matched by stored path alone, as one side's root is unknown.
        self._assumed_paths: set[str] = set()

        marked_ids = {*marks.ids, *(mark.shard_id for mark in marks.by_key.values())}
        self._by_id = by_id = self._find_shards(marked_ids)
        self._unknown_ids = marks.ids - by_id.keys()
        for shard_id in marks.ids & by_id.keys():
            self.done.update(shard.manifest_index for shard in by_id[shard_id])
        by_path = []
        for mark in marks.by_key.values():
            if mark.path is not None:
                by_path.append(mark)
            elif mark.digest in by_id:
                self._apply(mark, by_id[mark.digest])
            else:
                self._unknown_ids.add(mark.digest)
        if by_path:
            self._match_by_path(by_path)
        self.edges = {i: edges for i, edges in self.edges.items() if i not in self.done}
        self.failures = {i: failures for i, failures in self.failures.items() if i not in self.done}

    def exhausted(self, max_attempts: int) -> list[int]:
        """Return the shards that have failed at least this many times."""
        return sorted(i for i, attempts in self.failures.items() if len(attempts) >= max_attempts)

    def annotate_marks(self) -> None:
        """Update the marks in place with this manifest's root, row counts and copies."""
        copies = {
            shard_id: copies_and_group({shard.full_path for shard in shards})
            for shard_id, shards in self._by_id.items()
        }
        for mark, shard in self._matched:
            mark.root, mark.row_count = self._root, shard.row_count
            mark.copies, mark.group = copies[mark.shard_id]
        for mark, shard in self._matched:
            if mark.path != shard.full_path:
                self._marks.change_path(mark, shard.full_path)
        # A copy that was marked and has since gone must not count for one that is still here.
        for mark in self._unmatched:
            if mark.shard_id in copies:
                mark.copies, mark.group = 0, None

    def move_marks(self, old: str, new: str) -> int:
        """Give unmatched marks below one folder to the same files below another, and count them."""
        old, new = ("" if folder == "." else os.path.join(folder, "") for folder in (old, new))
        listed = {(s.full_path, s.digest) for shards in self._by_id.values() for s in shards}
        moved = 0
        for mark in self._unmatched:
            path = mark.path or ""
            if path.startswith(old) and (new + path[len(old) :], mark.digest) in listed:
                mark.root = self._root
                self._marks.change_path(mark, new + path[len(old) :])
                moved += 1
        return moved

    def warn_of_assumed_roots(self, name: str) -> None:
        """Warn of marks that matched without a root to compare. Raise if that is ambiguous."""
        if not self._assumed_paths:
            return
        if not self._complete:
            roots = sorted({mark.root for mark in self._marks.by_key.values() if mark.root})
            if len(roots) > 1:
                raise InputError(
                    f"{name}: it has marks below both {roots[0]} and {roots[1]}, and records do "
                    "not say where they are; pass the manifest"
                )
        shards = count_noun(len(self._assumed_paths), "shard")
        cause = "they were marked without" if self._complete else "these are records, and not"
        message = (
            f"{name}: assuming that the marks for {shards}, such as {min(self._assumed_paths)}, "
            f"are this dataset's: {cause} the manifest, so the roots cannot be compared"
        )
        warnings.warn(message, ShardflowWarning, stacklevel=3)

    def warn(self, name: str = "the checkpoint") -> None:
        """Warn of assumed roots, of shards that have changed, and of marks for unknown shards."""
        self.warn_of_assumed_roots(name)
        candidates = [(mark, self._stored_paths(mark)) for mark in self._unmatched]
        indices = self._table.find_rows("path", [path for _, paths in candidates for path in paths])
        index_of = dict(zip(self._table.take(indices).column("path"), indices, strict=True))
        changed, unknown, may_have_moved = set(), set(self._unknown_ids), False
        for mark, paths in candidates:
            path = next((path for path in paths if path in index_of), None)
            if path is None:
                unknown.add(mark.path or "")
                may_have_moved |= mark.shard_id in self._by_id
            elif index_of[path] not in self.done and (mark.done or mark.edges):
                changed.add(path)
        if changed:
            message = (
                f"{name}: {count_noun(len(changed), 'shard')} changed after being marked and must "
                f"be done again, such as {min(changed)}"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=3)
        if unknown and (self._complete or not (self.done or self.edges or self.failures)):
            hint = " If the data moved, run `checkpoint --moved OLD NEW`" if may_have_moved else ""
            message = (
                f"{name}: it has marks for {count_noun(len(unknown), 'shard')} not in the "
                f"manifest, such as {min(unknown)}; is it another dataset's?{hint}"
            )
            warnings.warn(message, ShardflowWarning, stacklevel=3)

    def _find_shards(self, shard_ids: set[str]) -> dict[str, list[_ListedShard]]:
        indices = self._table.find_rows("shard_id", list(shard_ids))
        columns = map(self._table.take(indices).column, ("path", "sha256", "blake3", "row_count"))
        found: dict[str, list[_ListedShard]] = {}
        for index, path, sha256, blake3, count in zip(indices, *columns, strict=True):
            digest = sha256 or blake3 or ""
            shard = _ListedShard(index, path, os.path.join(self._root, path), digest, count)
            found.setdefault(digest[:16], []).append(shard)
        return found

    def _match_by_path(self, marks: list[Mark]) -> None:
        shards: dict[tuple[str, str], list[_ListedShard]] = {}
        for shard in (shard for copies in self._by_id.values() for shard in copies):
            shards.setdefault((shard.stored_path, shard.digest), []).append(shard)
        for mark in marks:
            keys = ((path, mark.digest) for path in self._stored_paths(mark))
            found = [shard for key in keys for shard in shards.get(key, ())]
            if len({shard.full_path for shard in found}) != 1:
                self._unmatched.append(mark)
                continue
            self._apply(mark, found)
            if found[0].full_path != mark.path:
                self._assumed_paths.add(found[0].stored_path)

    def _stored_paths(self, mark: Mark) -> list[str]:
        """Return the forms in which this manifest may store the mark's path."""
        path = mark.path or ""
        paths = [path[len(self._root) :]] if path.startswith(self._root) else []
        # An absolute path is stored whole, and a mark made with no manifest has no root to remove.
        if self._root and (path.startswith("/") or mark.root is None):
            paths.append(path)
        # Records do not know their root, so it may be the mark's.
        if mark.root and not self._complete:
            paths.append(path.removeprefix(mark.root))
        return paths

    def _apply(self, mark: Mark, shards: list[_ListedShard]) -> None:
        count = shards[0].row_count if shards else None
        is_recounted = None not in (mark.row_count, count) and mark.row_count != count
        if is_recounted and mark.edges and not mark.finished:
            raise InputError(
                f"rows of {shards[0].stored_path} were marked when it was counted as "
                f"{mark.row_count:,} rows, not {count:,}, so their numbers now mean other rows; "
                "finish the job with the manifest and the release that began it, or begin again"
            )
        for shard in shards:
            index = shard.manifest_index
            if mark.path is not None:
                self._matched.append((mark, shard))
            if mark.failures:
                self.failures.setdefault(index, {}).update(mark.failures)
            if mark.done:
                self.done.add(index)
            elif mark.edges:
                edges = self.edges.setdefault(index, [])
                for start, end in ranges_of(mark.edges):
                    add_range(edges, start, end)
                if shard.row_count and not gaps(edges, 0, shard.row_count):
                    self.done.add(index)
