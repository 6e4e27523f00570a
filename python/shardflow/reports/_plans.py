"""Plans as text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from shardflow import _json
from shardflow._text import markdown_code, markdown_table, markdown_text
from shardflow.models import ShardRecord, ShardSlice

if TYPE_CHECKING:
    from shardflow.planner import WorkerPlan


def worker_plan_json(plan: "WorkerPlan") -> str:
    return _json.dumps(plan.to_dict())


def all_worker_plans_json(plans: Mapping[int, "WorkerPlan"]) -> str:
    return _json.dumps({str(worker): plan.to_dict() for worker, plan in plans.items()})


def worker_plan_markdown(plan: "WorkerPlan") -> str:
    metrics: list[tuple[str, object]] = [
        ("Seed", plan.seed),
        ("Worker", f"{plan.worker_id} / {plan.worker_count}"),
        ("Shards", len(plan.records)),
        ("Total bytes", plan.total_size_bytes),
        ("Total rows", plan.total_rows),
        ("Strategy", markdown_text(plan.strategy) + ", stable" * plan.stable),
        ("Epoch", plan.epoch),
        ("Imbalance", plan.imbalance),
        ("Fingerprint", plan.fingerprint and markdown_code(plan.fingerprint)),
    ]
    if plan.root is not None:
        metrics.append(("Root", markdown_code(plan.root)))
    headings = ["Shard ID", "Path", "Bytes", "Rows", "Media type"]
    if plan.strategy == "exact":
        headings.append("Rows to read")
        metrics.append(("Cut shards, all workers", plan.cut_shards))
    if plan.batch_size is not None:
        metrics.append(("Batch size", plan.batch_size))
        metrics.append(("Dropped rows, all workers", plan.dropped_rows))
        metrics.append(("Repeated rows, all workers", plan.repeated_rows))
    shards = (_cells(record)[: len(headings)] for record in plan.records)
    lines = ["# ShardFlow Worker Plan", "", *markdown_table(("Metric", "Value"), metrics, "lr"), ""]
    lines += markdown_table(headings, shards, "llrrlr"[: len(headings)])
    return "\n".join([*lines, ""])


def _cells(r: ShardRecord) -> tuple[object, ...]:
    span = (
        f"{r.row_start}:{r.row_end}{' again' * r.repeated}" if isinstance(r, ShardSlice) else None
    )
    return (
        markdown_code(r.shard_id),
        markdown_code(r.path),
        r.size_bytes,
        r.row_count,
        markdown_text(r.media_type),
        span,
    )
