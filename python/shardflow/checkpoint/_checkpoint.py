"""A checkpoint in memory, which may also write each mark to disk."""

import copy
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath
from shardflow.checkpoint.catalog import (
    Catalog,
    RowRange,
    mark_of,
    refuse_shard,
    require_id,
    rows_of,
    with_outcome,
)
from shardflow.checkpoint.journal import Journal
from shardflow.checkpoint.marks import Mark, Marks, Tally, gaps, new_attempt, undated_attempt
from shardflow.checkpoint.progress import JobProgress
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardManifest, ShardRecord, ShardSlice

Shard = TypeVar("Shard", bound=StrPath | ShardRecord)

# Guards only memory. One for all keeps a checkpoint picklable, and a fork from copying it held.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@dataclass
class Checkpoint:
    """The shards that are done, by id or by path and content, and those that failed.

    `processed` and `failed` show the marks by id. Identical files share one, so a mark by path
    puts it in `processed` only once every copy is known to be done.
    """

    processed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._marks = Marks()
        self._tally = Tally()
        # What the marks have put in the two fields. Any difference is the user's own edit.
        self._shown: tuple[set[str], dict[str, str]] = (set(), {})
        self._generation: str | None = None
        # The ids that the user has taken out of either field.
        self._unmarked: set[str] = set()
        self._journal: Journal | None = None
        self._catalog: Catalog | None = None

    @classmethod
    def open(
        cls,
        path: StrPath,
        manifest: ShardManifest | None = None,
        *,
        storage_options: StorageOptions | None = None,
    ) -> "Checkpoint":
        """Read or create a checkpoint whose marks are on disk when their calls return.

        Any number of threads, processes and hosts may mark at once. This object sees the marks
        made before it was opened, and its own. It holds no file open, so it needs no closing.

        With the manifest, a shard can also be named by its path, and an unknown one is an error.
        Without it, a string must be a shard id.
        """
        if not isinstance(manifest, ShardManifest | None):
            kind = type(manifest).__name__
            raise TypeError(
                f"`manifest` must be a ShardManifest, as from load_manifest, not {kind}"
            )
        journal = _journal(path, storage_options)
        if manifest is not None:
            refuse_shard(journal, manifest)
        journal.join()
        marks = journal.load().marks
        if manifest is not None:
            progress = JobProgress(marks, manifest)
            progress.warn(journal.store.name)
            progress.annotate()
        checkpoint = cls._holding(marks, journal.generation)
        checkpoint._journal = journal
        checkpoint._catalog = None if manifest is None else Catalog(manifest)
        return checkpoint

    @classmethod
    def load(cls, path: StrPath, *, storage_options: StorageOptions | None = None) -> "Checkpoint":
        """Read a checkpoint and its logs. One that does not exist is empty, with a warning.

        Raises `FormatError` if it needs logs that are not beside it.
        """
        contents = _journal(path, storage_options).load()
        return cls._holding(contents.marks, contents.header.generation)

    def mark_processed(
        self, shard_id: StrPath | ShardRecord, *, rows: RowRange | range | None = None
    ) -> None:
        """Mark an id, a record's path and content, or a slice's rows. `rows` is half-open.

        A slice that is padding marks nothing, as its rows are still another entry's to read.
        """
        span = rows_of(shard_id, rows)
        if not (isinstance(shard_id, ShardSlice) and shard_id.repeated):
            self._mark(shard_id, span, None)

    def mark_failed(self, shard_id: StrPath | ShardRecord, reason: str) -> None:
        """Record one failed attempt, which counts for nothing once the shard is done."""
        self._mark(shard_id, None, str(reason))

    def remaining(self, shard_ids: Iterable[Shard]) -> list[Shard]:
        """Return those still to do, failed ones included, in their order.

        It takes whatever `mark_processed` does. An id remains until all its copies are done.
        """
        shards = list(shard_ids)
        return [s for s, (done, _) in zip(shards, self._outcomes(shards), strict=True) if not done]

    def summary(self, shard_ids: Iterable[StrPath | ShardRecord]) -> dict[str, int]:
        """Count only the given shards: marks for others are not progress."""
        outcomes = self._outcomes(list(shard_ids))
        left = [has_failed for done, has_failed in outcomes if not done]
        return {
            "total": len(outcomes),
            "processed": len(outcomes) - len(left),
            "failed": sum(left),
            "remaining": len(left),
        }

    def to_dict(self) -> dict[str, Any]:
        return self._state().to_dict(in_full=False)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Checkpoint":
        return cls._holding(Marks.from_dict(data), None)

    def save(self, path: StrPath, *, storage_options: StorageOptions | None = None) -> None:
        """Replace the file atomically. Of several writers, the last wins.

        A file that has been opened for marking is compacted instead: it keeps its marks, and gains
        these. To start that afresh, delete it.
        """
        journal, marks = _journal(path, storage_options), self._state()

        def add_ours(stored: Marks) -> None:
            if self._unmarked and marks.lacks_any(
                mark for mark in stored if mark.shard_id in self._unmarked
            ):
                fault = "a logged mark cannot be taken back; delete the file first"
                raise InputError(f"{journal.store.name}: {fault}, or save to another")
            is_new = journal.generation != self._generation
            if is_new and (stored.ids - marks.ids or stored.others.keys() - marks.others.keys()):
                message = f"{path}: its logged marks were kept; to start afresh, delete the file"
                warnings.warn(message, ShardflowWarning, stacklevel=6)
            for mark in marks:
                stored.add(copy.deepcopy(mark))

        journal.save(marks, marks.to_dict(in_full=False), add_ours)
        if journal.generation is not None:
            self._generation, self._unmarked = journal.generation, set()

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        """Every mark is on disk already."""

    @classmethod
    def _holding(cls, marks: Marks, generation: str | None) -> "Checkpoint":
        tally = marks.tally()
        processed, failed = marks.by_id(tally)
        checkpoint = cls(set(processed), dict(failed))
        checkpoint._marks, checkpoint._shown = marks, (processed, failed)
        checkpoint._tally, checkpoint._generation = tally, generation
        return checkpoint

    def _mark(
        self, shard: StrPath | ShardRecord, rows: RowRange | None, reason: str | None
    ) -> None:
        marks = [with_outcome(blank, rows, reason) for blank in self._find(shard, rows is not None)]
        if self._journal is not None:
            self._journal.append(marks)
        with _lock:
            for mark in marks:
                self._show(mark, reason)

    def _find(self, shard: Any, needs_paths: bool) -> list[Mark]:
        if isinstance(shard, ShardRecord):
            return [mark_of(shard) if self._catalog is None else self._catalog.of_record(shard)]
        if self._catalog is not None:
            if found := self._catalog.of_name(os.fspath(shard), needs_paths=needs_paths):
                return found
            raise InputError(f"the manifest has no shard with the path or id {shard}")
        if needs_paths:
            raise InputError(
                "marking rows needs a record, or a checkpoint opened with its manifest"
            )
        return [Mark(shard if self._journal is None else require_id(shard))]

    def _outcomes(self, shards: list[Any]) -> list[tuple[bool, bool]]:
        """Return whether each is done, and whether it has failed."""
        if self._catalog is not None:
            with _lock:
                known = {shard: self._look_up(shard) for shard in dict.fromkeys(shards)}
        else:
            records = list(dict.fromkeys(s for s in shards if isinstance(s, ShardRecord)))
            known = dict(zip(records, self._of_records(records), strict=True)) if records else {}
            ids = Counter(s for s in shards if not isinstance(s, ShardRecord))
            known |= {shard_id: self._of_id(shard_id, copies) for shard_id, copies in ids.items()}
        return [known[shard] for shard in shards]

    def _look_up(self, shard: StrPath | ShardRecord) -> tuple[bool, bool]:
        blanks, (processed, failed) = self._find(shard, True), self._shown
        key, rows = blanks[0].shard_id, rows_of(shard, None)
        if (key in processed, key in failed) != (key in self.processed, key in self.failed):
            self._take_edits()
        others = self._marks.others
        held = [others.get((blank.path, blank.digest), blank) for blank in blanks]
        left = [m for m in held if not (m.finished or _has_rows(m.edges, rows))]
        has_failed = any(m.failures for m in left) or (None, key) in others
        return key in self._marks.ids or not left, has_failed

    def _of_records(self, records: list[ShardRecord]) -> list[tuple[bool, bool]]:
        progress = JobProgress(self._state(), ShardManifest(records), complete=False)
        progress.warn()
        return [
            (
                row in progress.done or _has_rows(progress.edges.get(row, []), rows_of(r, None)),
                row in progress.failures,
            )
            for row, r in enumerate(records)
        ]

    def _of_id(self, shard_id: str, copies: int) -> tuple[bool, bool]:
        done, has_failed = shard_id in self.processed, shard_id in self.failed
        # To ShardFlow ML's programs, which mark no paths and open nothing, any string is an id.
        if not (done or has_failed or (self._journal is None and self._tally.is_empty())):
            require_id(shard_id)
        is_edited = done != (shard_id in self._shown[0])
        if not (is_edited or shard_id in self._marks.ids):
            # The list may have copies that the marks' manifest did not.
            done = self._tally.covers(shard_id, copies)
        return done, has_failed

    def _show(self, mark: Mark, reason: str | None) -> None:
        """Add a mark, and bring the two fields up to date at a cost that does not grow."""
        shard_id, (processed, failed) = mark.shard_id, self._shown
        if shard_id in processed and shard_id not in self.processed:
            self._take_edits()
        held = self._marks.add(mark)
        self._tally.add(held)
        if reason is not None:
            if not held.finished and shard_id not in self.processed:
                self.failed[shard_id] = failed[shard_id] = reason
        elif held.finished:
            is_last_copy = held.path is None or self._tally.is_whole(shard_id)
            if is_last_copy:
                self.processed.add(shard_id)
                processed.add(shard_id)
            if is_last_copy or held.failures:
                self.failed.pop(shard_id, None)
                failed.pop(shard_id, None)

    def _state(self) -> Marks:
        """Return the marks, in a container that other threads will not add to."""
        with _lock:
            self._take_edits()
            marks = Marks()
            marks.ids, marks.others = set(self._marks.ids), dict(self._marks.others)
            return marks

    def _take_edits(self) -> None:
        """Carry over to the marks whatever was done to the two fields directly."""
        marks, (processed, failed) = self._marks, self._shown
        undone = processed.difference(self.processed)
        forgiven = failed.keys() - self.failed.keys()
        if undone or forgiven:
            self._unmarked |= undone | forgiven
            marks.ids -= undone
            for key, mark in list(marks.others.items()):
                if mark.shard_id in undone or (mark.path is None and mark.digest in forgiven):
                    del marks.others[key]
                elif mark.shard_id in forgiven:
                    mark.failures.clear()
            self._tally = marks.tally()
        marks.ids |= set(self.processed) - processed
        for shard_id, reason in self.failed.items():
            if shard_id not in failed or failed[shard_id] != reason:
                attempt = new_attempt if shard_id in failed else undated_attempt
                marks.add(Mark(shard_id, failures=attempt(reason)))
        processed.clear()
        processed.update(self.processed)
        failed.clear()
        failed.update(self.failed)


def _has_rows(edges: list[int], rows: RowRange | None) -> bool:
    return rows is not None and rows[0] < rows[1] and not gaps(edges, *rows)


def _journal(path: StrPath, options: StorageOptions | None) -> Journal:
    with using_options(options):
        return Journal(path)
