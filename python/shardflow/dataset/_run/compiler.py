"""Turns a dataset's operations into stages, and describes those stages for `explain`."""

import warnings

from shardflow._text import count_noun, printable
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.listing import list_source, split_large_files
from shardflow.dataset._plan.used_columns import used_columns
from shardflow.dataset._run.output_checks import require_safe_outputs
from shardflow.dataset._run.stages import (
    ItemStage,
    JoinStage,
    KeyedStage,
    ReduceStage,
    ReshardStage,
    Stage,
)
from shardflow.dataset._run.writing import WriteStage
from shardflow.errors import ShardflowWarning, redact_secrets


def compile_pipeline(dataset: ops.Pipeline) -> Stage:
    """List the sources, build the stages, check the output paths, and return the last stage."""
    stage = _build_stages(dataset, {})
    require_safe_outputs(stage)
    return stage


def _build_stages(
    dataset: ops.Pipeline, writes: dict[ops.Op, WriteStage], join_key: ops.Function | None = None
) -> Stage:
    """`writes` has the writes built so far, as one write may be on both sides of a join."""
    listing = list_source(dataset.source)
    for index, op in enumerate(dataset.operations):
        if isinstance(op, ops.LoadFileOp) and op.approx_shard_bytes is not None:
            if index == 0:
                listing.inputs = split_large_files(listing.inputs, op)
            else:
                message = "approx_shard_bytes cuts files only for a loader that follows the source"
                warnings.warn(message, ShardflowWarning, stacklevel=2)
    stage: Stage = ItemStage(listing, used_columns(dataset.operations, join_key))
    for op in dataset.operations:
        match op:
            case ops.ReshardOp():
                stage = ReshardStage(op, stage)
            case ops.GroupByOp() | ops.DeduplicateOp():
                stage = KeyedStage(op, stage)
            case ops.ReduceOp() | ops.CountOp():
                stage = ReduceStage(op, stage)
            case ops.JoinOp():
                stage = JoinStage(op, stage, _build_stages(op.right, writes, op.right_key))
            case ops.WriteOp():
                stage = WriteStage(op, stage, duplicate_of=writes.get(op))
                writes.setdefault(op, stage)
            case _:
                stage.steps.append(op)
    return stage


def describe_stages(last: Stage) -> str:
    stages, lines = list(last.walk()), []
    for number, stage in enumerate(stages, 1):
        parents = " and ".join(str(stages.index(parent) + 1) for parent in stage.parents)
        suffix = f", from stage {parents}" if parents else ""
        lines.append(f"Stage {number}: {count_noun(stage.num_shards, 'shard')}{suffix}")
        lines += [f"  {line}" for line in [stage.title, *map(repr, stage.program().steps)]]
    return "\n".join(printable(redact_secrets(line)) for line in lines)
