"""Refuses a job whose writes would collide or destroy data, before any of its tasks has run."""

import os
from collections.abc import Iterator

from shardflow._rows.task import eager_target
from shardflow._rows.writers.registry import files_of
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow.dataset._plan.glob import first_match
from shardflow.dataset._run.execution import Execution
from shardflow.dataset._run.stages import SourceStage, Stage
from shardflow.dataset._run.writing import WriteStage
from shardflow.errors import InputError


def require_safe_outputs(last: Stage) -> None:
    """Raise unless every output has a path of its own, and none is or would become an input."""
    purposes: dict[str, str] = {}
    for purpose, path in _outputs(last):
        canonical = store_for(path).canonical(path)
        if canonical in purposes:
            raise InputError(
                f"{path} would be written for both {purposes[canonical]} and {purpose}; "
                "put {shard} in the pattern, or reshard(1) first"
            )
        if not os.path.basename(path) or (not is_url(path) and os.path.isdir(path)):
            raise InputError(f"{path or 'the empty path'} is a folder, not a file")
        purposes[canonical] = purpose
    paths = [path for _, path in _outputs(last)]
    _refuse_inputs(last, OutputGuard(p for p in paths if is_url(p) or os.path.lexists(p)))
    # A function such as `write_jsonl_file` may be iterating over this dataset.
    _refuse_inputs(last, eager_target.get() or OutputGuard())
    for source in _sources(last) if paths else ():
        if (glob := source.listing.glob) and (output := first_match(glob, paths)):
            raise InputError(
                f"{redact_url(output)} would match {redact_url(glob)}, so another run would read "
                "it as an input; write to another folder"
            )


def require_replaceable(last: Stage, execution: Execution) -> None:
    """Raise if a file is in the way of any write. Tell the execution which files will go."""
    writes = _writes(last)
    outputs = {store_for(path).canonical(path) for _, path in _outputs(last)}
    policies = [stage.find_existing(execution, outputs) for stage in writes]
    _refuse_inputs(last, OutputGuard(path for stage in writes for path in stage.existing.leftovers))
    for stage, policy in zip(writes, policies, strict=True):
        policy.require_replaceable(stage.existing)
        execution.output_paths.update(stage.existing.stamps, filter(None, [stage.op.manifest]))


def _refuse_inputs(last: Stage, guard: OutputGuard) -> None:
    for source in _sources(last) if guard else ():
        guard.refuse(source.input_paths())


def _outputs(last: Stage) -> Iterator[tuple[str, str]]:
    """Yield the purpose and the path of each file that the job writes."""
    for stage in _writes(last):
        for index, path in enumerate(stage.paths):
            yield from ((f"shard {index}", each) for each in files_of(stage.op.format, path))
        if stage.op.manifest is not None:
            yield "the manifest", stage.op.manifest


def _sources(last: Stage) -> list[SourceStage]:
    return [stage for stage in last.walk() if isinstance(stage, SourceStage)]


def _writes(last: Stage) -> list[WriteStage]:
    return [each for each in last.walk() if isinstance(each, WriteStage) and not each.duplicate_of]
