"""Deals shards to workers, the same way for the same seed."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from shardflow.errors import InputError
from shardflow.models import ShardRecord

__all__ = ["WorkerPlan", "build_worker_plan", "plan_all_workers", "plan_epoch"]

_MOST_WORKERS = 1_000_000


@dataclass(frozen=True)
class WorkerPlan:
    """One worker's shards, in the order to read them."""

    seed: int
    worker_count: int
    worker_id: int
    records: list[ShardRecord]

    def shard_ids(self) -> list[str]:
        return [record.shard_id for record in self.records]

    def to_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "worker_count": self.worker_count,
            "worker_id": self.worker_id,
            "shard_count": len(self.records),
            "total_size_bytes": sum(record.size_bytes for record in self.records),
            "shards": [record.to_dict() for record in self.records],
        }


def plan_epoch(
    records: Iterable[ShardRecord], *, seed: int, worker_count: int = 1, worker_id: int = 0
) -> list[ShardRecord]:
    """Shuffle the records by `seed`, deal them round-robin, and return one worker's share."""
    _require_workers(worker_count, worker_id)
    return _shuffled(records, seed)[worker_id::worker_count]


def build_worker_plan(
    records: Iterable[ShardRecord], *, seed: int, worker_count: int = 1, worker_id: int = 0
) -> WorkerPlan:
    share = plan_epoch(records, seed=seed, worker_count=worker_count, worker_id=worker_id)
    return WorkerPlan(seed, worker_count, worker_id, share)


def plan_all_workers(
    records: Iterable[ShardRecord], *, seed: int, worker_count: int
) -> dict[int, WorkerPlan]:
    _require_workers(worker_count, 0)
    order = _shuffled(records, seed)
    return {
        worker: WorkerPlan(seed, worker_count, worker, order[worker::worker_count])
        for worker in range(worker_count)
    }


def _shuffled(records: Iterable[ShardRecord], seed: int) -> list[ShardRecord]:
    if seed is None:
        raise InputError("seed must not be None: each worker would shuffle its own way")
    order = list(records)
    random.Random(seed).shuffle(order)
    return order


def _require_workers(worker_count: int, worker_id: int) -> None:
    if not 1 <= worker_count <= _MOST_WORKERS:
        raise InputError(f"worker_count must be from 1 to {_MOST_WORKERS:,}, not {worker_count}")
    if not 0 <= worker_id < worker_count:
        raise InputError(f"worker_id must be from 0 to {worker_count - 1}, not {worker_id}")
