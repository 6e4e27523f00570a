"""Plans and progress as text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from shardflow import _json
from shardflow._text import code, prose, table

if TYPE_CHECKING:
    from shardflow.planner import WorkerPlan


def worker_plan_json(plan: "WorkerPlan") -> str:
    return _json.dumps(plan.to_dict())


def all_worker_plans_json(plans: Mapping[int, "WorkerPlan"]) -> str:
    return _json.dumps({str(worker): plan.to_dict() for worker, plan in plans.items()})


def worker_plan_markdown(plan: "WorkerPlan") -> str:
    metrics = [
        ("Seed", plan.seed),
        ("Worker", f"{plan.worker_id} / {plan.worker_count}"),
        ("Shards", len(plan.records)),
        ("Total bytes", sum(record.size_bytes for record in plan.records)),
    ]
    shards = (
        (code(r.shard_id), code(r.path), r.size_bytes, r.row_count, prose(r.media_type))
        for r in plan.records
    )
    lines = ["# ShardFlow Worker Plan", "", *table(("Metric", "Value"), metrics, "lr"), ""]
    lines += table(("Shard ID", "Path", "Bytes", "Rows", "Media type"), shards, "llrrl")
    return "\n".join([*lines, ""])


def checkpoint_summary_markdown(summary: Mapping[str, int]) -> str:
    rows = [(name.title(), count) for name, count in summary.items()]
    lines = ["# ShardFlow Checkpoint Summary", "", *table(("Metric", "Value"), rows, "lr")]
    return "\n".join(lines)
