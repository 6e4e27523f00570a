"""Keeps the spill files of a job that can be resumed, so that its finished tasks are not rerun.

Each task has a *key*, a digest of all that its files depend on. Their names begin with the stage's
number and that key, and so does the name of a record that the task saves once they are complete.
"""

import contextlib
import os
import pickle
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardflow._rows.chunks import Chunks
from shardflow._rows.task import InputStamps
from shardflow._storage.registry import store_for
from shardflow.dataset._resume.receipts import reads_are_unchanged
from shardflow.dataset._run.column_watch import ColumnSightings
from shardflow.dataset._run.task import running_task
from shardflow.dataset._shuffle.spill import Spilled

# Consumes a shard's chunks, and writes spill files whose paths begin with the given text.
Spiller = Callable[[Chunks, str], Spilled]

_RECORD = "done"
_KEY_LENGTH = 32


class KeptSpills(NamedTuple):
    folder: str
    # Tells a stage from the others that share the folder.
    stage: int


class _Record(NamedTuple):
    spilled: Spilled
    reads: InputStamps
    sightings: ColumnSightings
    warnings: list[str]


def prepare_prefixes(folder: str, stage: int, keys: Sequence[str]) -> list[str]:
    """Return each task's prefix, and remove the stage's files that no task will use."""
    store, starts = store_for(folder), [f"{stage}-{key[:_KEY_LENGTH]}-" for key in keys]
    names = [name for name in store.names(folder) if name.startswith(f"{stage}-")]
    finished = {name.removesuffix(_RECORD) for name in names}.intersection(starts)
    stale = [name for name in names if name[: name.rindex("-") + 1] not in finished]
    store.each(store.remove, [os.path.join(folder, name) for name in stale])
    return [os.path.join(folder, start) for start in starts]


def spill_once(spiller: Spiller, chunks: Chunks, prefix: str) -> Spilled:
    """Return what an earlier run has spilled, if it is sound. The chunks are then not read."""
    task, path = running_task(), prefix + _RECORD
    store = store_for(path)
    if record := _load_record(path):
        # The files are not synced, so after a power cut they may be anything.
        if reads_are_unchanged(record.reads) and all(f.is_intact() for f in record.spilled.files):
            task.reads, task.sightings = record.reads, record.sightings
            task.warnings += record.warnings
            return record.spilled
        for stale in (path, *(file.path for file in record.spilled.files)):
            store.remove(stale)
    spilled = spiller(chunks, prefix)
    task.require_fit_to_commit()
    with store.open_atomic(path) as file:
        file.write(pickle.dumps(_Record(spilled, task.reads, task.sightings, task.warnings)))
        file.commit(durably=False)
    return spilled


def _load_record(path: str) -> _Record | None:
    # A damaged pickle can raise almost anything.
    with contextlib.suppress(Exception), store_for(path).open(path) as file:
        return _Record(*pickle.loads(file.read()))
    return None
