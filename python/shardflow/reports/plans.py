"""Workers' plans, as JSON, Markdown or sections."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardflow import _json
from shardflow._text import count_noun, markdown_code, markdown_table, markdown_text
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.reports.sections import (
    MAX_LISTED,
    Cell,
    Section,
    format_bytes,
    format_count,
    key_value_section,
    list_section,
    make_bar,
)

if TYPE_CHECKING:
    from shardflow.planner import WorkerPlan


class Load(NamedTuple):
    """How much one worker has to read."""

    worker: int
    shards: int
    size_bytes: int
    rows: int | None


def worker_plan_json(plan: "WorkerPlan") -> str:
    """Return one worker's plan as JSON text, which `load_plan` can read back from a file."""
    return _json.dumps(plan.to_dict())


def all_worker_plans_json(plans: Mapping[int, "WorkerPlan"]) -> str:
    """Return the plans from `plan_all_workers` as JSON text: an object of plans by worker id."""
    return _json.dumps({str(worker): plan.to_dict() for worker, plan in plans.items()})


def worker_plan_markdown(plan: "WorkerPlan") -> str:
    """Return one worker's plan as Markdown, with a table of totals and a table of its shards."""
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
    shards = (_markdown_cells(record)[: len(headings)] for record in plan.records)
    lines = ["# ShardFlow Worker Plan", "", *markdown_table(("Metric", "Value"), metrics, "lr"), ""]
    lines += markdown_table(headings, shards, "llrrlr"[: len(headings)])
    return "\n".join([*lines, ""])


def _markdown_cells(record: ShardRecord) -> tuple[object, ...]:
    return (
        markdown_code(record.shard_id),
        markdown_code(record.path),
        record.size_bytes,
        record.row_count,
        markdown_text(record.media_type),
        _row_range(record),
    )


def _row_range(record: ShardRecord) -> str | None:
    if not isinstance(record, ShardSlice):
        return None
    return f"{record.row_start}:{record.row_end}{' again' if record.repeated else ''}"


def plan_sections(plan: "WorkerPlan", loads: Sequence[Load], left_out: int = 0) -> list[Section]:
    """Show a plan's settings, which any one worker's `plan` gives, and the workers' loads.

    `left_out` is the number of the manifest's shards that no worker has.
    """
    settings = {
        "Strategy": plan.strategy + ", stable" * plan.stable,
        "Seed": str(plan.seed),
        "Epoch": str(plan.epoch),
        "Workers": format_count(plan.worker_count),
        "Busiest over mean": None if plan.imbalance is None else f"{plan.imbalance:.4f}",
        "Cut shards": format_count(plan.cut_shards) if plan.strategy == "exact" else None,
        "Batch size": None if plan.batch_size is None else format_count(plan.batch_size),
        "Dropped rows": format_count(plan.dropped_rows) if plan.dropped_rows else None,
        "Repeated rows": format_count(plan.repeated_rows) if plan.repeated_rows else None,
    }
    by_rows = plan.strategy in ("rows", "exact")

    def weight(load: Load) -> int:
        return (load.rows or 0) if by_rows else load.size_bytes

    note = f"The bars show {'rows' if by_rows else 'bytes'}."
    if plan.cut_shards or plan.repeated_rows or plan.dropped_rows:
        note += " A shard's whole size counts each time that any of it is read."
    if left_out:
        note += f" The plan leaves out {count_noun(left_out, 'shard')} of the manifest."
    if len(loads) < plan.worker_count:
        note += f" This is only {len(loads):,} of the {plan.worker_count:,} workers."
    heaviest = max(map(weight, loads))
    if len(loads) > MAX_LISTED:
        half, loads = MAX_LISTED // 2, sorted(loads, key=weight, reverse=True)
        note += f" These are the {half} busiest and the {half} idlest of {len(loads):,}."
        loads = [*loads[:half], *loads[-half:]]
    rows: list[tuple[Cell, ...]] = [
        (
            str(load.worker),
            format_count(load.shards),
            format_bytes(load.size_bytes),
            format_count(load.rows),
            make_bar(weight(load), heaviest),
        )
        for load in loads
    ]
    headings = ("Worker", "Shards", "Size", "Rows", "")
    return [
        key_value_section("Plan", settings),
        Section("Worker load", headings, "rrrrl", rows, note),
    ]


def reading_order_sections(plan: "WorkerPlan") -> list[Section]:
    def cells(record: ShardRecord) -> tuple[Cell, ...]:
        rows = _row_range(record) or format_count(record.row_count)
        return record.path, format_bytes(record.size_bytes), rows

    return list_section("Shards, in order", ("Path", "Size", "Rows"), "lrr", plan.records, cells)


def saved_plan_sections(plans: Sequence["WorkerPlan"], manifest: ShardManifest) -> list[Section]:
    """Show plans that were read from a file, or raise if they are not for this manifest."""
    plans = sorted(plans, key=lambda plan: plan.worker_id)
    _require_plans_match(plans, manifest)
    loads = [Load(p.worker_id, len(p.records), p.total_size_bytes, p.total_rows) for p in plans]
    if len(plans) != plans[0].worker_count:
        return plan_sections(plans[0], loads)
    planned = {record.path for plan in plans for record in plan.records}
    return plan_sections(
        plans[0], loads, left_out=manifest._table().totals()["shards"] - len(planned)
    )


def _require_plans_match(plans: Sequence["WorkerPlan"], manifest: ShardManifest) -> None:
    if {plan.fingerprint for plan in plans} - {None, manifest.fingerprint}:
        cause = "it is of other shards, or of an index with another --hash"
        raise InputError(f"not a plan for this manifest: {cause}")
    if any(plan.fingerprint is None for plan in plans):
        table = manifest._table()
        known = set(zip(table.column("path"), table.column("shard_id"), strict=True))
        for record in (record for plan in plans for record in plan.records):
            if (record.path, record.shard_id) not in known:
                raise InputError(f"not a plan for this manifest, which lacks {record.path}")
