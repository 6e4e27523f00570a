"""`Checkpoint`, which holds marks in memory and, if it was opened on a file, logs each to disk."""

import copy
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn, TypeVar

from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath
from shardflow.checkpoint._catalog import Catalog, blank_mark, require_id, rows_of, with_outcome
from shardflow.checkpoint._journal import Journal
from shardflow.checkpoint.marks import Edges, Mark, MarkSet, RowRange, gaps, undated_attempt
from shardflow.checkpoint.progress import JobProgress
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.models.manifest import require_manifest

Shard = TypeVar("Shard", bound=StrPath | ShardRecord)
_Status = Literal["done", "failed", "pending"]

# Guards the marks in memory; the files need no lock. All checkpoints share this one, so that they
# can be pickled, and so that a fork can wait for it and never copy it while another thread has it.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

_READ_ONLY = (
    "a checkpoint's `processed` and `failed` are read-only; call mark_processed or mark_failed, "
    "or to take marks back, make a new Checkpoint(processed, failed)"
)


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError(_READ_ONLY)


class _ProcessedView(set[str]):
    """A set that refuses changes. `Checkpoint` updates it through the methods of `set` itself."""

    add = clear = discard = pop = remove = update = _refuse_change
    difference_update = intersection_update = symmetric_difference_update = _refuse_change
    __iand__ = __ior__ = __isub__ = __ixor__ = _refuse_change

    def __repr__(self) -> str:
        return repr(set(self))


class _FailedView(dict[str, str]):
    """A dict that refuses changes. `Checkpoint` updates it through the methods of `dict` itself."""

    clear = pop = popitem = setdefault = update = _refuse_change
    __delitem__ = __ior__ = __setitem__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, pickle would fill it in item by item.
        return _FailedView, (dict(self),)


class Checkpoint:
    """Records which shards of a job are done, and which have failed.

    Use `Checkpoint.open` for a checkpoint that writes each mark to disk at once, and that many
    workers can share. One from `Checkpoint()` or `Checkpoint.load` keeps new marks only in memory
    until you call `save`.

    Args:
        processed: The ids of the shards that are already done.
        failed: A dict from the id of each shard that has failed to the reason.
    """

    def __init__(
        self, processed: Iterable[str] = (), failed: Mapping[str, str] | None = None
    ) -> None:
        self._processed = _ProcessedView(processed)
        self._failed = _FailedView(failed or {})
        self._marks = MarkSet()
        self._marks.ids.update(self._processed)
        for shard_id, reason in self._failed.items():
            self._marks.add(Mark(shard_id, failures=undated_attempt(reason)))
        self._copies = self._marks.count_copies()
        # The generation of the file that the marks were last read from or saved to.
        self._generation: str | None = None
        self._journal: Journal | None = None
        self._catalog: Catalog | None = None

    @property
    def processed(self) -> set[str]:
        """The ids of the shards that are done, as a read-only set.

        Identical files share an id. If you mark them by record or by path, the id appears here only
        once every copy is known to be done.
        """
        return self._processed

    @processed.setter
    def processed(self, _: object) -> None:
        raise AttributeError(_READ_ONLY)

    @property
    def failed(self) -> dict[str, str]:
        """The latest reason for each shard that has failed and is not done, as a read-only dict.

        Its keys are shard ids.
        """
        return self._failed

    @failed.setter
    def failed(self, _: object) -> None:
        raise AttributeError(_READ_ONLY)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return (self.processed, self.failed) == (other.processed, other.failed)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(processed={self.processed!r}, failed={self.failed!r})"

    @classmethod
    def open(
        cls,
        path: StrPath,
        manifest: ShardManifest | None = None,
        *,
        storage_options: StorageOptions | None = None,
    ) -> "Checkpoint":
        """Open a checkpoint for marking, and create it if it does not exist.

        Each mark is on disk by the time its call returns. Marks are appended to log files in a
        `.shardflow` folder beside the checkpoint, so any number of threads, processes and hosts can
        mark at once.

        The object sees the marks that were made before it was opened, and its own. Open it again to
        see what others have marked since. It needs no closing.

        Args:
            path: The path or URL of the checkpoint's file.
            manifest: The job's manifest. With it, you can name a shard by its path, and a shard
                that it does not list is an error. Without it, any string must be a shard id.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

        Raises:
            FormatError: The checkpoint is damaged, or its logs are missing.
        """
        journal = _journal_at(path, storage_options)
        if manifest is not None:
            require_manifest(manifest)
            journal.refuse_if_shard(manifest)
        journal.join()
        marks = journal.load().marks
        if manifest is not None:
            progress = JobProgress(marks, manifest)
            progress.warn(journal.store.name)
            progress.annotate_marks()
        checkpoint = cls._from_marks(marks, journal.generation)
        checkpoint._journal = journal
        checkpoint._catalog = None if manifest is None else Catalog(manifest)
        return checkpoint

    @classmethod
    def load(cls, path: StrPath, *, storage_options: StorageOptions | None = None) -> "Checkpoint":
        """Read a checkpoint into memory, together with the marks in its logs.

        New marks on the result are not written until you call `save`. If the file does not exist,
        the result is empty and you get a `ShardflowWarning`.

        Args:
            path: The path or URL of the checkpoint's file.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

        Raises:
            FormatError: The checkpoint is damaged, or its logs are missing.
        """
        contents = _journal_at(path, storage_options).load()
        return cls._from_marks(contents.marks, contents.header.generation)

    def mark_processed(
        self, shard_id: StrPath | ShardRecord, *, rows: RowRange | range | None = None
    ) -> None:
        """Record that a shard, or a range of its rows, is done.

        Args:
            shard_id: What to mark. A `ShardRecord` marks that file with that content. So does a
                path, if the checkpoint was opened with its manifest. An id marks every file with
                that content. A `ShardSlice` marks only its rows, or nothing if it is padding.
            rows: Mark only these rows, given as `(start, end)` or as a `range`. They count from the
                start of the file, and `end` is not included.

        Raises:
            InputError: The manifest has no such shard, or the rows do not lie within it.
        """
        row_range = rows_of(shard_id, rows)
        if not (isinstance(shard_id, ShardSlice) and shard_id.repeated):
            self._mark(shard_id, row_range, None)

    def mark_failed(self, shard_id: StrPath | ShardRecord, reason: str) -> None:
        """Record one failed attempt at a shard. The shard remains to be done.

        Once a shard is marked as done, its failures no longer count.

        Args:
            shard_id: A record, a path or an id, as for `mark_processed`.
            reason: What went wrong.
        """
        self._mark(shard_id, None, str(reason))

    def remaining(self, shard_ids: Iterable[Shard]) -> list[Shard]:
        """Return those of the given shards that are not done, in the same order.

        Shards that have failed are included. The id of several identical files remains until all of
        them are done.

        Args:
            shard_ids: Records, slices, paths or ids, as for `mark_processed`.
        """
        shards = list(shard_ids)
        statuses = zip(shards, self._statuses(shards), strict=True)
        return [shard for shard, status in statuses if status != "done"]

    def summary(self, shard_ids: Iterable[StrPath | ShardRecord]) -> dict[str, int]:
        """Count how many of the given shards are done, have failed, and remain.

        Args:
            shard_ids: Records, slices, paths or ids, as for `mark_processed`. Marks for any other
                shard are not counted.

        Returns:
            A dict with the keys `total`, `processed`, `failed` and `remaining`. The shards that
            have failed count as `remaining` too.
        """
        statuses = self._statuses(list(shard_ids))
        done = statuses.count("done")
        return {
            "total": len(statuses),
            "processed": done,
            "failed": statuses.count("failed"),
            "remaining": len(statuses) - done,
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the marks as a dict that can be stored as JSON."""
        return self._copy_marks().to_dict(in_full=False)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Checkpoint":
        """Make a checkpoint in memory from a dict such as `to_dict` returns.

        Raises:
            FormatError: The dict is not a checkpoint.
        """
        return cls._from_marks(MarkSet.from_dict(data), None)

    def save(self, path: StrPath, *, storage_options: StorageOptions | None = None) -> None:
        """Write the checkpoint to a file, atomically.

        Normally this replaces the file, so if several processes save, the last one wins. But if the
        file has ever been opened with `Checkpoint.open` or marked with `shardflow mark`, it keeps
        its marks and gains these. To start such a job afresh, delete the file.

        Args:
            path: The path or URL to write to.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

        Raises:
            InputError: A file is already there, and it is not a checkpoint.
        """
        journal, marks = _journal_at(path, storage_options), self._copy_marks()

        def add_our_marks(stored: MarkSet) -> None:
            is_other_checkpoint = journal.generation != self._generation
            if is_other_checkpoint and (
                stored.ids - marks.ids or stored.by_key.keys() - marks.by_key.keys()
            ):
                message = f"{path}: its logged marks were kept; to start afresh, delete the file"
                warnings.warn(message, ShardflowWarning, stacklevel=6)
            for mark in marks:
                stored.add(copy.deepcopy(mark))

        journal.save(marks, add_our_marks)
        if journal.generation is not None:
            self._generation = journal.generation

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        """Do nothing, as every mark is on disk already."""

    @classmethod
    def _from_marks(cls, marks: MarkSet, generation: str | None) -> "Checkpoint":
        checkpoint, copies = cls(), marks.count_copies()
        processed, failed = marks.by_id(copies)
        checkpoint._processed, checkpoint._failed = _ProcessedView(processed), _FailedView(failed)
        checkpoint._marks, checkpoint._copies, checkpoint._generation = marks, copies, generation
        return checkpoint

    def _copy_marks(self) -> MarkSet:
        """Return a shallow copy of the marks, which other threads will not add to."""
        marks = MarkSet()
        with _lock:
            marks.ids, marks.by_key = set(self._marks.ids), dict(self._marks.by_key)
        return marks

    def _mark(
        self, shard: StrPath | ShardRecord, rows: RowRange | None, failure: str | None
    ) -> None:
        blanks = self._blank_marks(shard, by_path=rows is not None)
        marks = [with_outcome(blank, rows, failure) for blank in blanks]
        if self._journal is not None:
            self._journal.append(marks)
        with _lock:
            for mark in marks:
                self._remember(mark, failure)

    def _remember(self, mark: Mark, failure: str | None) -> None:
        """Add a mark in memory, and update the two views in constant time."""
        shard_id, merged = mark.shard_id, self._marks.add(mark)
        self._copies.add(merged)
        if failure is not None:
            if not merged.finished and shard_id not in self._processed:
                dict.__setitem__(self._failed, shard_id, failure)
        elif merged.finished:
            is_last_copy = merged.path is None or self._copies.is_done(shard_id)
            if is_last_copy:
                set.add(self._processed, shard_id)
            if is_last_copy or merged.failures:
                dict.pop(self._failed, shard_id, None)

    def _blank_marks(self, shard: Any, *, by_path: bool) -> list[Mark]:
        """Return a blank mark for what a record, path or id names. See `Catalog.find_name`."""
        if isinstance(shard, ShardRecord):
            return [self._catalog.find_record(shard) if self._catalog else blank_mark(shard)]
        if self._catalog is not None:
            if found := self._catalog.find_name(os.fspath(shard), by_path=by_path):
                return found
            raise InputError(f"the manifest has no shard with the path or id {shard}")
        if by_path:
            raise InputError(
                "marking rows needs a record, or a checkpoint opened with its manifest"
            )
        return [Mark(shard if self._journal is None else require_id(shard))]

    def _statuses(self, shards: list[Any]) -> list[_Status]:
        if self._catalog is not None:
            with _lock:
                known = {shard: self._status_by_manifest(shard) for shard in dict.fromkeys(shards)}
        else:
            records = list(dict.fromkeys(s for s in shards if isinstance(s, ShardRecord)))
            known = self._statuses_of_records(records) if records else {}
            ids = Counter(s for s in shards if not isinstance(s, ShardRecord))
            known |= {key: self._status_of_id(key, copies) for key, copies in ids.items()}
        return [known[shard] for shard in shards]

    def _status_by_manifest(self, shard: StrPath | ShardRecord) -> _Status:
        blanks, by_key = self._blank_marks(shard, by_path=True), self._marks.by_key
        shard_id, rows = blanks[0].shard_id, rows_of(shard, None)
        marks = [by_key.get((blank.path, blank.digest), blank) for blank in blanks]
        unfinished = [mark for mark in marks if not (mark.finished or _covers(mark.edges, rows))]
        has_failed = any(mark.failures for mark in unfinished) or (None, shard_id) in by_key
        return _status(shard_id in self._marks.ids or not unfinished, has_failed)

    def _statuses_of_records(self, records: list[ShardRecord]) -> dict[Any, _Status]:
        progress = JobProgress(self._copy_marks(), ShardManifest(records), complete=False)
        progress.warn()
        statuses = {}
        for index, record in enumerate(records):
            edges = progress.edges.get(index, [])
            is_done = index in progress.done or _covers(edges, rows_of(record, None))
            statuses[record] = _status(is_done, index in progress.failures)
        return statuses

    def _status_of_id(self, shard_id: str, copies: int) -> _Status:
        has_failed = shard_id in self._failed
        # A checkpoint with no journal and no marks by path takes any string for an id, as in
        # ShardFlow ML. Any other refuses an unknown string that may be a path.
        takes_any_string = self._journal is None and self._copies.is_empty()
        if not (takes_any_string or has_failed or shard_id in self._processed):
            require_id(shard_id)
        # `processed` cannot answer, as the caller may list more copies than the marks know of.
        is_done = shard_id in self._marks.ids or self._copies.covers(shard_id, copies)
        return _status(is_done, has_failed)


def _status(is_done: bool, has_failed: bool) -> _Status:
    return "done" if is_done else "failed" if has_failed else "pending"


def _covers(edges: Edges, rows: RowRange | None) -> bool:
    return rows is not None and rows[0] < rows[1] and not gaps(edges, *rows)


def _journal_at(path: StrPath, options: StorageOptions | None) -> Journal:
    with using_options(options):
        return Journal(path)
