"""Divides shards among workers. The same seed always gives the same plans."""

import os
import random
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shardflow._storage.paths import StrPath
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.models.record import COMPANION
from shardflow.planner.assignment import assign_shards, require_plannable
from shardflow.planner.files import load_plan
from shardflow.planner.launcher import require_lone_process, worker_from_environment
from shardflow.planner.options import PlanOptions, Remainder, Strategy
from shardflow.planner.worker_plan import WorkerPlan

if TYPE_CHECKING:
    from shardflow.checkpoint import Checkpoint

__all__ = ["WorkerPlan", "build_worker_plan", "load_plan", "plan_all_workers", "plan_epoch"]


def build_worker_plan(
    records: Iterable[ShardRecord] | ShardManifest,
    *,
    seed: int,
    worker_count: int = 1,
    worker_id: int | None = None,
    from_env: bool = False,
    strategy: Strategy = "shuffle",
    epoch: int = 0,
    batch_size: int | None = None,
    remainder: Remainder | None = None,
    checkpoint: "Checkpoint | StrPath | None" = None,
    stable: bool | None = None,
    max_attempts: int | None = None,
) -> WorkerPlan:
    """Return one worker's plan.

    Args:
        records: A manifest is faster than its records, and gives the plan its root.
        worker_id: Counts from 0, which is the default. Under a launcher, one worker of several
            must give it.
        from_env: Take the count and the id from torchrun's or Slurm's variables.
        strategy: `shuffle` deals whole shards round-robin, and `bytes` and `rows` balance them.
            `exact` gives `ShardSlice`s, so that workers differ by at most one row.
        epoch: Changes the plan, as the seed does.
        batch_size: With `exact`, gives every worker the same number of whole batches.
        remainder: Whether to `drop` rows or `pad` with repeated ones to make whole batches.
        checkpoint: A `Checkpoint` or its path. Work that it has as done is left out.
        stable: Assign all the work and then leave out what is done, so that workers may read the
            checkpoint at different moments. That is the default for one worker of several. False
            divides what is left.
        max_attempts: Also leave out shards that have failed this many times.
    """
    worker_count, worker_id = _resolve_worker(worker_count, worker_id, from_env=from_env)
    options = PlanOptions(
        seed, worker_count, strategy, epoch, batch_size, remainder, stable, max_attempts
    )
    return _build_plans(records, options, worker_id, checkpoint)[0]


def plan_epoch(
    records: Iterable[ShardRecord] | ShardManifest,
    *,
    seed: int,
    worker_count: int = 1,
    worker_id: int | None = None,
    from_env: bool = False,
    strategy: Strategy = "shuffle",
    epoch: int = 0,
    batch_size: int | None = None,
    remainder: Remainder | None = None,
    checkpoint: "Checkpoint | StrPath | None" = None,
    stable: bool | None = None,
    max_attempts: int | None = None,
) -> list[ShardRecord]:
    """Return the records of `build_worker_plan`."""
    worker_count, worker_id = _resolve_worker(worker_count, worker_id, from_env=from_env)
    options = PlanOptions(
        seed, worker_count, strategy, epoch, batch_size, remainder, stable, max_attempts
    )
    if strategy != "shuffle" or checkpoint is not None or isinstance(records, ShardManifest):
        return _build_plans(records, options, worker_id, checkpoint)[0].records
    # A plain shuffle reads no record, so this saves building a table of them.
    options.check(worker_id, has_checkpoint=False)
    order = [record for record in _record_list(records) if record.role != COMPANION]
    require_plannable(order)
    random.Random(options.shuffle_seed()).shuffle(order)
    return order[worker_id::worker_count]


def plan_all_workers(
    records: Iterable[ShardRecord] | ShardManifest,
    *,
    seed: int,
    worker_count: int,
    strategy: Strategy = "shuffle",
    epoch: int = 0,
    batch_size: int | None = None,
    remainder: Remainder | None = None,
    checkpoint: "Checkpoint | StrPath | None" = None,
    stable: bool | None = None,
    max_attempts: int | None = None,
) -> dict[int, WorkerPlan]:
    """Return each worker's plan, from one reading of the checkpoint.

    The arguments are those of `build_worker_plan`. Unless `stable` is true, the plans divide the
    work that is left.
    """
    options = PlanOptions(
        seed, worker_count, strategy, epoch, batch_size, remainder, stable, max_attempts
    )
    return dict(enumerate(_build_plans(records, options, None, checkpoint)))


def _resolve_worker(count: int, worker_id: int | None, *, from_env: bool) -> tuple[int, int]:
    """Return the worker count and id, from the caller or else from the environment."""
    if from_env:
        if count != 1 or worker_id:
            raise InputError("`from_env` cannot go with `worker_count` or `worker_id`")
        slot = worker_from_environment()
        return slot.workers, slot.worker
    if worker_id is None and count != 1:
        require_lone_process("`worker_id`")
    return count, 0 if worker_id is None else worker_id


def _record_list(records: Iterable[ShardRecord]) -> list[ShardRecord]:
    """Return the records as a list, and refuse a path, which is iterable too."""
    if isinstance(records, str | bytes | os.PathLike):
        raise TypeError(
            f"expected a manifest or records, not the path {records}; use load_manifest"
        )
    return list(records)


def _build_plans(
    records: Iterable[ShardRecord] | ShardManifest,
    options: PlanOptions,
    worker_id: int | None,
    checkpoint: "Checkpoint | StrPath | None",
) -> list[WorkerPlan]:
    """Return one worker's plan or, if `worker_id` is None, every worker's."""
    options.check(worker_id, has_checkpoint=checkpoint is not None)
    manifest = (
        records if isinstance(records, ShardManifest) else ShardManifest(_record_list(records))
    )
    # The table is built once here, and not at each use.
    tabular = manifest._with_table(manifest._table())
    if manifest._lazy_table() is None and any(isinstance(r, ShardSlice) for r in manifest.records):
        raise InputError("slices cannot be planned again; plan from the manifest and a checkpoint")
    shares = assign_shards(tabular, options, worker_id, checkpoint, complete=manifest is records)
    return [share.to_plan(manifest) for share in shares]
