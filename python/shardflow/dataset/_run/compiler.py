"""Turns a dataset's operations into stages, and describes those stages for `explain`."""

import itertools
import warnings

from shardflow._text import count_noun, printable
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.listing import SourceListing, list_source, split_large_files
from shardflow.dataset._plan.optimiser import as_loader
from shardflow.dataset._plan.used_columns import ADDING_NO_COLUMN, used_columns
from shardflow.dataset._run.column_check import UsedColumns
from shardflow.dataset._run.join_stages import HashJoinStage, MergeJoinStage
from shardflow.dataset._run.output_checks import require_safe_outputs
from shardflow.dataset._run.shuffle_stages import (
    KeyedStage,
    RandomOrderStage,
    ReduceStage,
    ReshardStage,
)
from shardflow.dataset._run.stages import ConcatStage, ItemStage, Stage
from shardflow.dataset._run.writing import WriteStage
from shardflow.errors import ShardflowWarning, redact_secrets


def compile_pipeline(dataset: ops.Pipeline) -> Stage:
    """List the sources, build the stages, check the output paths, and return the last stage."""
    stage = _Compiler().build(dataset)
    require_safe_outputs(stage)
    return stage


class _Compiler:
    def __init__(self) -> None:
        # The writes built so far, as one write may be on both sides of a join.
        self._writes: dict[ops.Op, WriteStage] = {}
        self._watch_numbers = itertools.count()

    def build(self, dataset: ops.Pipeline, join_key: object = None) -> Stage:
        """`join_key` is the key of a join that takes this dataset as its right side."""
        operations, listing = dataset.operations, _list_inputs(dataset)

        def used_after(index: int) -> frozenset[str]:
            producer = as_loader(operations[index]) if index >= 0 else None
            return used_columns(producer, operations[index + 1 :], join_key)

        def watch_after(index: int) -> None:
            # A plan has only a share of the dataset, and a rare column may lie in another share.
            if (names := used_after(index)) and not listing.is_plan:
                watch = ops.WatchColumnsOp(next(self._watch_numbers), tuple(sorted(names)))
                stage.steps.append(watch)

        # The files of a loader that follows the source can be searched before the job starts.
        first, searched = as_loader(operations[0]) if operations else None, None
        if isinstance(first, ops.LoadFileOp) and all(shard.path for shard in listing.inputs):
            searched = UsedColumns(first.loader, used_after(0), listing.is_plan)
        stage: Stage = ItemStage(listing, searched)
        watch_after(-1)
        for index, op in enumerate(operations):
            stage = self._append(stage, op)
            if not isinstance(op, ADDING_NO_COLUMN) and not (searched and index == 0):
                watch_after(index)
        return stage

    def _append(self, stage: Stage, op: ops.Op) -> Stage:
        match op:
            case ops.ReshardOp():
                return ReshardStage(op, stage)
            case ops.GroupByOp() | ops.DeduplicateOp():
                return KeyedStage(op, stage)
            case ops.ShuffleOp():
                return RandomOrderStage(op, stage)
            case ops.ReduceOp() | ops.CountOp():
                return ReduceStage(op, stage)
            case ops.JoinOp():
                return MergeJoinStage(op, stage, self.build(op.right, op.right_key))
            case ops.HashJoinOp():
                right = self.build(op.right, op.right_on)
                return HashJoinStage(op, stage, right, next(self._watch_numbers))
            case ops.ConcatOp():
                return ConcatStage([stage, *map(self.build, op.others)])
            case ops.WriteOp():
                write = WriteStage(op, stage, duplicate_of=self._writes.get(op))
                self._writes.setdefault(op, write)
                return write
        stage.steps.append(op)
        return stage


def _list_inputs(dataset: ops.Pipeline) -> SourceListing:
    listing = list_source(dataset.source)
    for index, op in enumerate(dataset.operations):
        if isinstance(op, ops.LoadFileOp) and op.approx_shard_bytes is not None:
            if index == 0:
                listing.inputs = split_large_files(listing.inputs, op)
            else:
                message = "approx_shard_bytes cuts files only for a loader that follows the source"
                warnings.warn(message, ShardflowWarning, stacklevel=2)
    return listing


def describe_stages(last: Stage) -> str:
    stages, lines = list(last.walk()), []
    for number, stage in enumerate(stages, 1):
        parents = " and ".join(str(stages.index(parent) + 1) for parent in stage.parents)
        suffix = f", from stage {parents}" if parents else ""
        lines.append(f"Stage {number}: {count_noun(stage.num_shards, 'shard')}{suffix}")
        steps = (step for step in stage.program().steps if not isinstance(step, ops.WatchColumnsOp))
        lines += [f"  {line}" for line in [stage.title, *map(repr, steps)]]
    return "\n".join(printable(redact_secrets(line)) for line in lines)
