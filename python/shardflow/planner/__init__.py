"""Deals shards to workers, the same way for the same seed."""

import random
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from shardflow.errors import InputError
from shardflow.models import ShardRecord

__all__ = ["WorkerPlan", "build_worker_plan", "plan_all_workers", "plan_epoch"]

T = TypeVar("T")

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
        shards = [record.to_dict() for record in self.records]
        size = sum(record.size_bytes for record in self.records)
        return describe_plan(self.seed, self.worker_count, self.worker_id, shards, size)


def describe_plan(
    seed: int, worker_count: int, worker_id: int, shards: Sized, size: int
) -> dict[str, Any]:
    return {
        "seed": seed,
        "worker_count": worker_count,
        "worker_id": worker_id,
        "shard_count": len(shards),
        "total_size_bytes": size,
        "shards": shards,
    }


def plan_epoch(
    records: Iterable[ShardRecord], *, seed: int, worker_count: int = 1, worker_id: int = 0
) -> list[ShardRecord]:
    """Shuffle the records by `seed`, deal them round-robin, and return one worker's share."""
    return deal(records, seed, worker_count, worker_id)[worker_id]


def build_worker_plan(
    records: Iterable[ShardRecord], *, seed: int, worker_count: int = 1, worker_id: int = 0
) -> WorkerPlan:
    share = plan_epoch(records, seed=seed, worker_count=worker_count, worker_id=worker_id)
    return WorkerPlan(seed, worker_count, worker_id, share)


def plan_all_workers(
    records: Iterable[ShardRecord], *, seed: int, worker_count: int
) -> dict[int, WorkerPlan]:
    shares = deal(records, seed, worker_count, None)
    return {n: WorkerPlan(seed, worker_count, n, share) for n, share in shares.items()}


def deal(
    items: Iterable[T], seed: int, worker_count: int, worker_id: int | None
) -> dict[int, list[T]]:
    """Return one worker's share or, for None, each worker's."""
    _require_workers(worker_count, worker_id or 0)
    if seed is None:
        raise InputError("seed must not be None: each worker would shuffle its own way")
    order = list(items)
    random.Random(seed).shuffle(order)
    workers = range(worker_count) if worker_id is None else [worker_id]
    return {worker: order[worker::worker_count] for worker in workers}


def _require_workers(worker_count: int, worker_id: int) -> None:
    if not 1 <= worker_count <= _MOST_WORKERS:
        raise InputError(f"worker_count must be from 1 to {_MOST_WORKERS:,}, not {worker_count}")
    if not 0 <= worker_id < worker_count:
        raise InputError(f"worker_id must be from 0 to {worker_count - 1}, not {worker_id}")
