"""Finds the records that a checkpoint's marks belong to."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from shardflow._text import counted
from shardflow.errors import ShardflowWarning
from shardflow.models._manifest import ShardManifest
from shardflow.models._marks import Mark, Marks, add_range, gaps, ranges_of


class _Shard(NamedTuple):
    row: int
    path: str
    digest: str
    row_count: int | None


class Progress:
    """By row of the manifest: the shards that are done, and the others' rows and failures.

    A list of records that may be only some of a dataset's is not `complete`: its common folder
    means nothing, and marks for other shards are no surprise.
    """

    def __init__(self, marks: Marks, manifest: ShardManifest, *, complete: bool = True) -> None:
        self.done: set[int] = set()
        self.edges: dict[int, list[int]] = {}
        self.failures: dict[int, dict[str, str]] = {}
        self._table, self._complete = manifest._table(), complete
        self._root = os.path.join(manifest.root or "", "")
        self._folder = self._table.common_folder() if complete else ""
        self._matches: list[tuple[Mark, _Shard]] = []
        self._moved_from: set[str] = set()

        by_id = self._shards_of({*marks.ids, *(mark.shard_id for mark in marks.others.values())})
        self._copies = {shard_id: len(shards) for shard_id, shards in by_id.items()}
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
        self._unmatched = self._match(by_path, by_id) if by_path else []
        self.edges = {row: e for row, e in self.edges.items() if row not in self.done}
        self.failures = {row: f for row, f in self.failures.items() if row not in self.done}

    def exhausted(self, most_attempts: int) -> list[int]:
        return sorted(row for row, tries in self.failures.items() if len(tries) >= most_attempts)

    def annotate(self) -> None:
        """Tell each mark what its writer would have known from this manifest."""
        for mark, shard in self._matches:
            below = shard.path[len(self._folder) :]
            mark.folder = (mark.path or "").removesuffix(below)
            mark.row_count = shard.row_count
        # A copy that was marked and has since gone must not stand in for one that is here.
        gone = Counter(mark.shard_id for mark in self._unmatched if mark.finished)
        for mark in (*(mark for mark, _ in self._matches), *self._unmatched):
            if here := self._copies.get(mark.shard_id):
                mark.copies = max(mark.copies, here + gone[mark.shard_id])

    def warn(self, name: str = "the checkpoint") -> None:
        """Warn of changed shards, and of marks that belong to none."""
        places = {mark.path or "": self._places(mark.path or "") for mark in self._unmatched}
        rows = self._table.among("path", [path for paths in places.values() for path in paths])
        found = dict(zip(self._table.take(rows).column("path"), rows, strict=True))
        changed, strange = set(), set(self._strange_ids)
        for mark in self._unmatched:
            path = next((path for path in places[mark.path or ""] if path in found), None)
            if path is None:
                strange.add(mark.path or "")
            elif found[path] not in self.done and (mark.done or mark.edges):
                changed.add(path)
        messages = []
        if changed:
            messages.append(
                f"{counted(len(changed), 'shard')} changed after being marked and must be done "
                f"again, such as {min(changed)}"
            )
        if strange and (self._complete or not (self.done or self.edges or self.failures)):
            messages.append(
                f"it has marks for {counted(len(strange), 'shard')} not in the manifest, such as "
                f"{min(strange)}; is it another dataset's?"
            )
        for message in messages:
            warnings.warn(f"{name}: {message}", ShardflowWarning, stacklevel=3)

    def _shards_of(self, shard_ids: set[str]) -> dict[str, list[_Shard]]:
        rows = self._table.among("shard_id", list(shard_ids))
        columns = map(self._table.take(rows).column, ("path", "sha256", "blake3", "row_count"))
        found: dict[str, list[_Shard]] = {}
        for row, path, sha256, blake3, count in zip(rows, *columns, strict=True):
            digest = sha256 or blake3 or ""
            found.setdefault(digest[:16], []).append(_Shard(row, path, digest, count))
        return found

    def _match(self, marks: list[Mark], by_id: dict[str, list[_Shard]]) -> list[Mark]:
        """Apply marks that have paths, and return those that belong to no record."""
        shards: dict[tuple[str, str], list[_Shard]] = {}
        for shard in (shard for copies in by_id.values() for shard in copies):
            shards.setdefault((shard.path, shard.digest), []).append(shard)
        unmatched, moved = [], dict[tuple[str, bool], list[tuple[Mark, list[_Shard]]]]()
        for mark in marks:
            path, digest = mark.path or "", mark.digest
            found = shards.get((path, digest)) or shards.get(
                (path.removeprefix(self._root), digest)
            )
            if found:
                self._apply(mark, found)
                continue
            for folder in self._old_folders(mark):
                if found := shards.get((self._folder + path[len(folder) :], digest)):
                    moved.setdefault((folder, mark.folder is None), []).append((mark, found))
                    break
            else:
                unmatched.append(mark)

        # One file that two datasets share is no move, so most of a folder's marks must agree.
        totals = Counter(
            (folder, mark.folder is None)
            for mark in (marks if moved else ())
            for folder in self._old_folders(mark)
        )
        for (folder, guessed), pairs in moved.items():
            if 2 * len(pairs) > totals[folder, guessed]:
                self._moved_from.add(folder)
                for mark, found in pairs:
                    self._apply(mark, found)
            else:
                unmatched += (mark for mark, _ in pairs)
        return unmatched

    def _old_folders(self, mark: Mark) -> Iterator[str]:
        """Yield what the common folder may have been when the mark was made, shortest first."""
        path = mark.path or ""
        if self._complete and mark.folder is not None:
            yield mark.folder
        elif self._complete or path.startswith("/"):
            yield ""
            yield from (path[: at + 1] for at, letter in enumerate(path) if letter == "/")

    def _places(self, path: str) -> list[str]:
        moved = (
            self._folder + path[len(old) :] for old in self._moved_from if path.startswith(old)
        )
        return [path, path.removeprefix(self._root), *moved]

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
