"""Turns a dataset into stages, and refuses what could not work before anything is run."""

import os
import warnings
from collections.abc import Iterator

from shardflow._rows.task import eager_target
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow._text import count_noun, printable
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.glob import first_match
from shardflow.dataset._plan.listing import list_source, split_large
from shardflow.dataset._run.run import Run
from shardflow.dataset._run.stages import (
    JoinStage,
    KeyedStage,
    ReduceStage,
    ReshardStage,
    SourceStage,
    Stage,
)
from shardflow.dataset._run.writing import WrittenStage
from shardflow.errors import InputError, ShardflowWarning, redact_secrets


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
    stage: Stage = SourceStage(listing)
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
    for what, path in _outputs(last):
        place = store_for(path).canonical(path)
        if place in outputs:
            raise InputError(
                f"{path} would be written for both {outputs[place]} and {what}; "
                "put {shard} in the pattern, or reshard(1) first"
            )
        if not os.path.basename(path) or (not is_url(path) and os.path.isdir(path)):
            raise InputError(f"{path or 'the empty path'} is a folder, not a file")
        outputs[place] = what
    paths = [path for _, path in _outputs(last)]
    _refuse_inputs(
        last, OutputGuard(path for path in paths if is_url(path) or os.path.lexists(path))
    )
    _refuse_inputs(last, eager_target.get() or OutputGuard())
    for source in _sources(last) if paths else ():
        if (glob := source.listing.glob) and (output := first_match(glob, paths)):
            raise InputError(
                f"{redact_url(output)} would match {redact_url(glob)}, so another run would read it as an "
                "input; write to another folder"
            )


def require_clear_way(last: Stage, run: Run) -> None:
    """Refuse the files in the way of any write, and tell the run which are to go."""
    writes = _writes(last)
    outputs = {store_for(path).canonical(path) for _, path in _outputs(last)}
    surveys = [stage.survey(run, outputs) for stage in writes]
    _refuse_inputs(last, OutputGuard(path for stage in writes for path in stage.existing.leftovers))
    for stage, survey in zip(writes, surveys, strict=True):
        survey.require_clear(stage.existing)
        run.targets.update(stage.existing.stamps, filter(None, [stage.op.manifest]))


def _refuse_inputs(last: Stage, targets: OutputGuard) -> None:
    for source in _sources(last) if targets else ():
        targets.refuse(source.input_paths())


def _outputs(last: Stage) -> Iterator[tuple[str, str]]:
    """Yield what each file is for, and its path."""
    for stage in _writes(last):
        yield from ((f"shard {index}", path) for index, path in enumerate(stage.paths))
        if stage.op.manifest is not None:
            yield "the manifest", stage.op.manifest


def _sources(last: Stage) -> list[SourceStage]:
    return [each for each in last.lineage() if isinstance(each, SourceStage)]


def _writes(last: Stage) -> list[WrittenStage]:
    return [each for each in last.lineage() if isinstance(each, WrittenStage) and not each.twin]


def explained(last: Stage) -> str:
    stages, lines = list(last.lineage()), []
    for number, stage in enumerate(stages, 1):
        after = " and ".join(str(stages.index(each) + 1) for each in stage.before)
        origin = f", from stage {after}" if after else ""
        lines.append(f"Stage {number}: {count_noun(stage.total, 'shard')}{origin}")
        lines += [f"  {line}" for line in [stage.title, *map(repr, stage.program().steps)]]
    return "\n".join(printable(redact_secrets(line)) for line in lines)
