"""Turns a dataset into stages, and refuses what could not work before anything is run."""

import os
import warnings

from shardflow._text import counted, printable
from shardflow.dataset import _ops as ops
from shardflow.dataset._listing import list_source, split_large
from shardflow.dataset._stages import (
    JoinStage,
    KeyedStage,
    ReduceStage,
    ReshardStage,
    SourceStage,
    Stage,
)
from shardflow.dataset._writing import WrittenStage
from shardflow.errors import InputError, ShardflowWarning, _without_secrets
from shardflow.storage._stores import store_for


def compiled(dataset: ops.Pipeline) -> Stage:
    """Return the last stage."""
    stage = _build(dataset, {})
    require_safe_outputs(stage)
    return stage


def _build(dataset: ops.Pipeline, writes: dict[ops.Op, WrittenStage]) -> Stage:
    listing = list_source(dataset.source)
    for place, op in enumerate(dataset.operations):
        if isinstance(op, ops.LoadFileOp) and op.approx_shard_bytes is not None:
            if place == 0:
                listing.inputs = split_large(listing.inputs, op)
            else:
                message = "approx_shard_bytes cuts files only for a loader that follows the source"
                warnings.warn(message, ShardflowWarning, stacklevel=2)
    stage: Stage = SourceStage(listing.title, listing.inputs, listing.fingerprint, listing.is_plan)
    for op in dataset.operations:
        match op:
            case ops.ReshardOp():
                stage = ReshardStage(op, stage)
            case ops.GroupByOp() | ops.DeduplicateOp():
                stage = KeyedStage(op, stage)
            case ops.ReduceOp() | ops.CountOp():
                stage = ReduceStage(op, stage)
            case ops.JoinOp():
                stage = JoinStage(op, stage, _build(op.right, writes))
            case ops.WriteOp():
                stage = WrittenStage(op, stage, writes.get(op))
                writes.setdefault(op, stage)
            case _:
                stage.steps.append(op)
    return stage


def require_safe_outputs(last: Stage) -> None:
    outputs: dict[str, str] = {}
    for stage in _writes(last):
        named = [(f"shard {index}", path) for index, path in enumerate(stage.paths)]
        for what, path in named + [
            ("the manifest", m) for m in [stage.op.manifest] if m is not None
        ]:
            place = store_for(path).canonical(path)
            if place in outputs:
                raise InputError(
                    f"{path} would be written for both {outputs[place]} and {what}; "
                    "put {shard} in the pattern, or reshard(1) first"
                )
            if not os.path.basename(path) or os.path.isdir(path):
                raise InputError(f"{path or 'the empty path'} is a folder, not a file")
            outputs[place] = what
    if doomed := doomed_files(last):
        for source in last.lineage():
            for path in source.input_paths():
                store_for(path).require_spared(path, doomed)


def doomed_files(last: Stage) -> frozenset[str]:
    """Return the canonical paths of the files that the job would replace."""
    paths = (path for stage in _writes(last) for path in [*stage.paths, stage.op.manifest])
    stores = ((store_for(path), path) for path in paths if path)
    return frozenset(store.canonical(path) for store, path in stores if store.may_exist(path))


def _writes(last: Stage) -> list[WrittenStage]:
    return [each for each in last.lineage() if isinstance(each, WrittenStage) and not each.twin]


def explained(last: Stage) -> str:
    stages, lines = list(last.lineage()), []
    for number, stage in enumerate(stages, 1):
        after = " and ".join(str(stages.index(each) + 1) for each in stage.before)
        origin = f", from stage {after}" if after else ""
        lines.append(f"Stage {number}: {counted(stage.total, 'shard')}{origin}")
        lines += [f"  {line}" for line in [stage.title, *map(repr, stage.program().steps)]]
    return "\n".join(printable(_without_secrets(line)) for line in lines)
