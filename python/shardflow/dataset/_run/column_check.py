"""Refuses a job that names a column which none of its inputs has, before any of its steps runs.

Usually the first rows of the first file have every column. Only if they do not are the other files
searched, by the workers. A file with a schema is then read no further than its first rows.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

from shardflow._rows.chunks import Chunk, Chunks, NativeColumns, is_batch, iter_items
from shardflow._rows.expr.column_paths import describe_absent, paths_of, top_level
from shardflow._rows.readers.loader import Loader, as_spec
from shardflow._rows.readers.request import ReadHints
from shardflow._rows.task import Task
from shardflow.dataset._plan.inputs import InputShard
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.steps import Program
from shardflow.dataset._run.task_runner import TaskArguments
from shardflow.errors import InputError, ShardflowError

_FIRST_ROWS = 100

# The columns that a file was seen to have. None means that it has no rows.
_Seen = set[str] | None


class UsedColumns(NamedTuple):
    loader: Loader
    names: frozenset[str]
    # Set for a worker's plan. A rare key may lie in another share, so only schemas count.
    is_share: bool = False


def require_columns(used: UsedColumns, inputs: list[InputShard], execution: Execution) -> None:
    if not (inputs and used.names):
        return
    absent = used.names - (_columns_in(inputs[0], used, _FIRST_ROWS) or set())
    with_rows, start = None, 0
    # The rounds grow, so that a column which an early file has is found with little reading.
    while absent and start < len(inputs):
        shards = range(start, min(4 * start + 4, len(inputs)))
        work = StageWork(Program(_open), len(shards))
        search = functools.partial(_search, used._replace(names=absent))
        tasks = [TaskArguments(n - start, inputs[n], None) for n in shards]
        for n, seen in sorted(execution.run("find columns", work, search, tasks).items()):
            if seen is not None:
                absent, with_rows = absent - seen, with_rows or inputs[start + n]
        start = shards.stop
    if absent and with_rows:
        known = _columns_in(with_rows, used, _FIRST_ROWS, reads_all=True)
        raise InputError(
            f"no input has a column {describe_absent(min(absent), sorted(known or ()))}"
        )


def _open(shard: InputShard) -> Chunks:
    yield Chunk([shard])


def _search(used: UsedColumns, chunks: Chunks, _: None) -> _Seen:
    return _columns_in(next(iter_items(chunks)), used)


def _columns_in(
    shard: InputShard, used: UsedColumns, limit: int | None = None, *, reads_all: bool = False
) -> _Seen:
    """Read until the named columns are all found. With `reads_all`, find the others too."""
    spec = as_spec(shard.item)
    seen: _Seen = None
    assert spec
    if limit is not None:
        stop = (spec.row_start or 0) + limit
        spec = replace(spec, row_end=stop if spec.row_end is None else min(stop, spec.row_end))
    hints = ReadHints(
        columns=None if reads_all else frozenset(map(top_level, used.names)), needs_arrow=False
    )
    loader = replace(used.loader, hints=hints, whole_groups=False)
    try:
        # This task takes the warnings and counters, which the job itself will give.
        with Task(reads=None).running():
            for rows in loader.load(spec, shard.context):
                if is_batch(rows):
                    return paths_of(rows.schema, used.names)
                if isinstance(rows, NativeColumns):
                    return set(rows.columns)
                if used.is_share:
                    return set(used.names)
                for row in rows:
                    seen = seen or set()
                    seen.update(paths_of(row, used.names) if isinstance(row, dict) else used.names)
                    if used.names <= seen:
                        return seen
    except (ShardflowError, OSError):
        return set(used.names)  # It may have any of them. The job will report the fault.
    return seen
