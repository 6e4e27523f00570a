"""Divides the shards of a manifest among workers.

A *worker* is one of the processes that share a job, and its *plan* lists the shards that it should
read. The same arguments give the same plans on any machine, so each worker can compute its own plan
without talking to the others.
"""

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
    """Return the plan of one worker, as `shardflow plan` does.

    Args:
        records: A manifest, or a list of its records. Prefer the manifest: it is faster, and the
            plan then knows the root that its paths are relative to.
        seed: Decides which worker gets which shards, and in what order. Give every worker the same
            seed.
        worker_count: How many workers share the job.
        worker_id: The number of this worker, counted from 0. The default is 0, but under a launcher
            such as torchrun you must give it whenever `worker_count` is above 1.
        from_env: Take `worker_count` and `worker_id` from the environment variables that torchrun
            or Slurm sets.
        strategy: How to divide the work. `"shuffle"` deals out whole shards in turn, whatever their
            sizes. `"bytes"` and `"rows"` keep shards whole and balance the workers' bytes or rows.
            `"exact"` also cuts shards into ranges of rows, so that workers differ by at most one
            row.
        epoch: The number of the epoch. Each epoch gives another plan from the same seed.
        batch_size: Give every worker the same number of whole batches of this many rows. This needs
            `strategy="exact"` and a `remainder`.
        remainder: How to reach whole batches. `"drop"` leaves some rows out, and `"pad"` repeats
            some.
        checkpoint: A `Checkpoint`, or the path of one. The work that it has as done is left out.
        stable: How to apply the checkpoint. If true, all the work is divided first, and then each
            worker drops what is done. That is safe while other workers are marking. If false, only
            the remaining work is divided, which evens out the load but is safe only if nothing is
            marked until every worker has planned. The default is true if there are several workers.
        max_attempts: Also leave out the shards that have failed this many times, according to
            `checkpoint`.

    Raises:
        InputError: The arguments contradict each other or are out of range, or the strategy needs
            row counts that some shards lack.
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
    """Return one worker's shards as a list, in the order to read them.

    This is `build_worker_plan(...).records`, and it takes the same arguments.
    """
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
    """Return the plans of all the workers, as a dict from worker id to plan.

    The arguments are those of `build_worker_plan`, except that `stable` is false by default. The
    checkpoint is read once for all the plans, so they can safely divide just the remaining work.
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
