"""Shares shards among workers, the same way for the same seed."""

import random
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shardflow._storage.paths import StrPath
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord
from shardflow.planner._plan import WorkerPlan
from shardflow.planner.assignment import listed, plans_for
from shardflow.planner.files import load_plan
from shardflow.planner.rules import PlanOptions, Remainder, Strategy

if TYPE_CHECKING:
    from shardflow.checkpoint import Checkpoint

__all__ = ["WorkerPlan", "build_worker_plan", "load_plan", "plan_all_workers", "plan_epoch"]


def build_worker_plan(
    records: Iterable[ShardRecord] | ShardManifest,
    *,
    seed: int,
    worker_count: int = 1,
    worker_id: int = 0,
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
    if from_env:
        worker_count, worker_id = _place(worker_count, worker_id)
    rules = PlanOptions(
        seed, worker_count, strategy, epoch, batch_size, remainder, stable, max_attempts
    )
    return plans_for(records, rules, worker_id, checkpoint)[0]


def plan_epoch(
    records: Iterable[ShardRecord] | ShardManifest,
    *,
    seed: int,
    worker_count: int = 1,
    worker_id: int = 0,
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
    if from_env:
        worker_count, worker_id = _place(worker_count, worker_id)
    rules = PlanOptions(
        seed, worker_count, strategy, epoch, batch_size, remainder, stable, max_attempts
    )
    if strategy != "shuffle" or checkpoint is not None or isinstance(records, ShardManifest):
        return plans_for(records, rules, worker_id, checkpoint)[0].records
    # A plain deal looks at no record, so it need not make columns of them.
    rules.check(worker_id, has_checkpoint=False)
    order = listed(records)
    random.Random(rules.shuffle_seed()).shuffle(order)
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

    Unless `stable`, they divide the work that is left.
    """
    rules = PlanOptions(
        seed, worker_count, strategy, epoch, batch_size, remainder, stable, max_attempts
    )
    return dict(enumerate(plans_for(records, rules, None, checkpoint)))


def _place(worker_count: int, worker_id: int) -> tuple[int, int]:
    from shardflow.planner.launcher import worker_from_environment

    if (worker_count, worker_id) != (1, 0):
        raise InputError("`from_env` cannot go with `worker_count` or `worker_id`")
    place = worker_from_environment()
    return place.workers, place.worker
