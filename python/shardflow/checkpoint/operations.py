"""Whole operations on a checkpoint, for the commands and the planner to call."""

import os
import warnings
from collections.abc import Sequence

from shardflow._storage.paths import StrPath, stored_name
from shardflow.checkpoint._catalog import Catalog, with_outcome
from shardflow.checkpoint._checkpoint import Checkpoint
from shardflow.checkpoint._journal import Journal
from shardflow.checkpoint.marks import MarkSet, RowRange
from shardflow.checkpoint.progress import JobProgress
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardManifest


def read_marks(checkpoint: Checkpoint | StrPath) -> tuple[str, MarkSet]:
    """Return a name for messages, and the marks of a `Checkpoint` or of the one at a path."""
    if isinstance(checkpoint, str | os.PathLike):
        return os.fspath(checkpoint), Journal(checkpoint).load().marks
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(f"expected a Checkpoint or its path, not {type(checkpoint).__name__}")
    return "the checkpoint", checkpoint._copy_marks()


def load_progress(path: str, manifest: ShardManifest) -> JobProgress:
    """Match a checkpoint's marks to a manifest, and warn of those that do not fit."""
    progress = JobProgress(Journal(path).load().marks, manifest)
    progress.warn(path)
    return progress


def mark_shards(
    path: str,
    manifest: ShardManifest,
    names: Sequence[str],
    *,
    manifest_path: str,
    rows: RowRange | None,
    failure: str | None,
) -> None:
    """Mark all the shards with these paths or ids, or none. No existing marks are loaded."""
    journal = Journal(path)
    if journal.store.is_at(manifest_path):
        raise InputError(f"refusing to overwrite {path}: it is the manifest")
    journal.refuse_if_shard(manifest)

    catalog = Catalog(manifest, [*names, failure] if failure else names)
    if failure and catalog.find_name(failure, by_path=False):
        raise InputError(f"--failed takes a reason, but {failure} is a shard; nothing was marked")
    try:
        found = {name: catalog.find_name(name, by_path=rows is not None) for name in names}
    except InputError as error:
        raise InputError(f"{manifest_path}: {error}; nothing was marked") from None
    if unknown := [name for name, blanks in found.items() if not blanks]:
        more = f" (and {len(unknown) - 1:,} more)" if unknown[1:] else ""
        problem = f"no shard has the path or id {unknown[0]}{more}"
        raise InputError(f"{manifest_path}: {problem}, so nothing was marked")
    # A shard that is named twice gets one mark, or its failure would count as two attempts.
    distinct = {(blank.path, blank.digest): blank for blanks in found.values() for blank in blanks}
    marks = [with_outcome(blank, rows, failure) for blank in distinct.values()]
    journal.join()
    if marks:
        journal.append(marks)


def accept_missing_logs(path: str, manifest: ShardManifest) -> None:
    """Make a checkpoint that has lost its logs usable again, with the marks in its file."""
    journal = Journal(path)
    if journal.store.stamp():
        journal.refuse_if_shard(manifest)
        journal.join(accept_missing=True)


def compact_checkpoint(path: str, manifest: ShardManifest) -> None:
    """Fold the logs into the file. A file with no generation has no logs, and is left alone."""
    journal = Journal(path)
    if journal.current_generation():
        journal.refuse_if_shard(manifest)
        journal.compact(lambda marks: _annotate(marks, manifest, path))


def move_marks(path: str, manifest: ShardManifest, old: str, new: str) -> None:
    """Compact a checkpoint whose data has moved from one folder to another. Warn if none fit."""
    journal, moved = Journal(path), 0

    def move(marks: MarkSet) -> None:
        nonlocal moved
        moved += JobProgress(marks, manifest).move_marks(stored_name(old), stored_name(new))
        _annotate(marks, manifest, path)

    if journal.store.stamp():
        journal.refuse_if_shard(manifest)
        journal.compact(move)
    if not moved:
        message = f"{path}: no mark below {old} fits a shard below {new}, so none moved"
        warnings.warn(message, ShardflowWarning, stacklevel=2)


def _annotate(marks: MarkSet, manifest: ShardManifest, name: str) -> None:
    progress = JobProgress(marks, manifest)
    progress.warn_of_assumed_roots(name)
    progress.annotate_marks()
