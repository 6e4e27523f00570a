"""Each command's result as sections, for `--format table` and the HTML report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from shardflow._text import count_noun
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.reports._shape import folders, histogram
from shardflow.reports._summary import drift_in_words, manifest_summary
from shardflow.reports.sections import (
    MOST_LISTED,
    Cell,
    Section,
    bar,
    facts,
    listing,
    number,
    percent,
    size,
)
from shardflow.reports.verdict import verdict_metrics

if TYPE_CHECKING:
    from shardflow.manifest.verify import VerifyResult
    from shardflow.planner import WorkerPlan

_MOST_IN_A_CELL = 8


class Load(NamedTuple):
    worker: int
    shards: int
    size_bytes: int
    rows: int | None


def manifest_view(manifest: ShardManifest) -> list[Section]:
    summary, shards = manifest_summary(manifest), manifest._table()
    rows = number(summary["known_rows"])
    if uncounted := summary["uncounted_shards"]:
        rows += f", and {count_noun(uncounted, 'shard')} with no count"
    part = manifest.part
    totals = {
        "Root": manifest.root or None,
        "Only part": f"{part['index']}/{part['count']}" if part else None,
        "Shards": number(summary["shard_count"]),
        "Size": size(summary["total_size_bytes"]),
        "Rows": rows,
        "Problems": number(len(summary["problems"])),
        "Formats": _tally(summary["media_types"]),
        "Compression": _tally(summary["compression"]),
        "Duplicated": size(summary["wasted_bytes"]) if summary["duplicates"] else None,
        "Fingerprint": summary["fingerprint"],
    }
    return [
        facts("Totals", totals),
        *histogram("Shard sizes", shards.column("size_bytes"), size),
        *histogram("Rows in a shard", shards.column("row_count"), number),
        *folders(shards),
        *_flaws(summary),
    ]


def _flaws(summary: dict[str, Any]) -> list[Section]:
    return [
        *listing(
            "Problems",
            ("Path", "Kind", "Detail"),
            "lll",
            summary["problems"],
            lambda each: (each["path"], each["kind"], each["detail"]),
            is_bad=True,
        ),
        *listing(
            "Schema drift",
            ("Column", "First shard", "Shards", "Difference"),
            "llrl",
            summary["schema_drift"],
            lambda e: (e["column"], e["path"], number(e["shard_count"]), drift_in_words(e, str)),
            is_bad=True,
        ),
        *listing(
            "Identical shards",
            ("Paths", "Wasted"),
            "lr",
            summary["duplicates"],
            lambda group: (_few(group["paths"]), size(group["wasted_bytes"])),
        ),
        *listing("Empty shards", ("Path",), "l", summary["empty_shards"], lambda path: (path,)),
    ]


def _tally(counts: dict[str, int]) -> str | None:
    commonest = sorted(counts, key=lambda name: -counts[name])
    return _few([f"{name} ({counts[name]:,})" for name in commonest]) or None


def _few(texts: Sequence[str]) -> str:
    more = len(texts) - _MOST_IN_A_CELL
    return ", ".join(texts[:_MOST_IN_A_CELL]) + f" and {more:,} more" * (more > 0)


def verdict_view(verdict: "VerifyResult") -> list[Section]:
    failed = bool(verdict.errors)
    findings = sorted(verdict.findings, key=lambda finding: not finding.fails)
    return [
        facts("Verification", verdict_metrics(verdict, number, size), is_bad=failed),
        *listing(
            "Findings",
            ("Kind", "Fails", "Detail"),
            "lll",
            findings,
            lambda finding: (finding.kind, "yes" if finding.fails else "no", finding.message),
            is_bad=failed,
        ),
    ]


def diff_view(diff: dict[str, Any]) -> list[Section]:
    def total(name: str, key: str, say: Any) -> tuple[str, ...]:
        old, new, change = (diff["summary"][key][k] for k in ("baseline", "candidate", "change"))
        return name, say(old), say(new), "+" * ((change or 0) > 0) + say(change)

    def shards(category: str, end: str) -> list[Section]:
        """Those that only moved have their own list, and would push the rest out of this one."""
        moved = {move[end] for move in diff["moved"]}
        return listing(
            category.title(),
            ("Path", "Size", "Rows"),
            "lrr",
            [each for each in diff[category] if each["path"] not in moved],
            lambda each: (each["path"], size(each["size_bytes"]), number(each["row_count"])),
        )

    def change(each: dict[str, Any]) -> tuple[str, ...]:
        old, new = each["baseline"], each["candidate"]
        rows = (number(record["row_count"]) for record in (old, new))
        growth = new["size_bytes"] - old["size_bytes"]
        notes = ["+" * (growth > 0) + size(growth) if growth else "same size"]
        notes += [new["problem"]["kind"]] if new.get("problem") else []
        return each["path"], size(new["size_bytes"]), *rows, ", ".join(notes)

    counts = ", ".join(f"{len(diff[key]):,} {key}" for key in ("added", "removed", "changed"))
    if moved := len(diff["moved"]):
        counts += f"; {moved:,} of those added and removed only moved"
    totals = [
        total("Shards", "shards", number),
        total("Size", "size_bytes", size),
        total("Rows", "rows", number),
    ]
    changed = ("Path", "Size", "Old rows", "New rows", "Change")
    return [
        Section("Difference", ("Total", "Old", "New", "Change"), "lrrr", totals, f"{counts}."),
        *shards("added", "to"),
        *shards("removed", "from"),
        *listing("Changed", changed, "lrrrl", diff["changed"], change),
        *listing("Moved", ("From", "To"), "ll", diff["moved"], lambda m: (m["from"], m["to"])),
        *listing(
            "The same name in another Unicode normalisation",
            ("Path",),
            "l",
            diff.get("unicode_variants", []),
            lambda pair: (pair["candidate"],),
        ),
        *listing(
            "Schema changes",
            ("Column", "Old", "New"),
            "lll",
            diff["schema_changes"],
            lambda c: (c["column"], *(_few(c[k]) or "absent" for k in ("baseline", "candidate"))),
        ),
    ]


def plan_view(plan: "WorkerPlan", loads: Sequence[Load], left_out: int = 0) -> list[Section]:
    """`plan` gives the settings, which all its workers share."""
    settings = {
        "Strategy": plan.strategy + ", stable" * plan.stable,
        "Seed": str(plan.seed),
        "Epoch": str(plan.epoch),
        "Workers": number(plan.worker_count),
        "Busiest over mean": None if plan.imbalance is None else f"{plan.imbalance:.4f}",
        "Cut shards": number(plan.cut_shards) if plan.strategy == "exact" else None,
        "Batch size": None if plan.batch_size is None else number(plan.batch_size),
        "Dropped rows": number(plan.dropped_rows) if plan.dropped_rows else None,
        "Repeated rows": number(plan.repeated_rows) if plan.repeated_rows else None,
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
    most = max(map(weight, loads))
    if len(loads) > MOST_LISTED:
        half, loads = MOST_LISTED // 2, sorted(loads, key=weight, reverse=True)
        note += f" These are the {half} busiest and the {half} idlest of {len(loads):,}."
        loads = [*loads[:half], *loads[-half:]]
    rows = [
        (str(w.worker), number(w.shards), size(w.size_bytes), number(w.rows), bar(weight(w), most))
        for w in loads
    ]
    headings = ("Worker", "Shards", "Size", "Rows", "")
    return [facts("Plan", settings), Section("Worker load", headings, "rrrrl", rows, note)]


def reading_order_view(plan: "WorkerPlan") -> list[Section]:
    def cells(record: ShardRecord) -> tuple[Cell, ...]:
        rows = number(record.row_count)
        if isinstance(record, ShardSlice):
            rows = f"{record.row_start}:{record.row_end}{' again' * record.repeated}"
        return record.path, size(record.size_bytes), rows

    return listing("Shards, in order", ("Path", "Size", "Rows"), "lrr", plan.records, cells)


def progress_view(summary: dict[str, Any]) -> list[Section]:
    def row(name: str, done: int, total: int | None, say: Any) -> tuple[Cell, ...]:
        drawn = bar(done, total or 0, has_track=True)
        return name, say(done), say(total), percent(done, total or 0), drawn

    rows = [
        row("Shards", summary["processed"], summary["total"], number),
        row("Rows", summary["rows_done"], summary["total_rows"], number),
        row("Size", summary["bytes_done"], summary["total_size_bytes"], size),
    ]
    note = (
        f"{count_noun(summary['remaining'], 'shard')} to do, of which {summary['partly_done']:,} "
    )
    note += f"begun and {summary['failed']:,} failed."
    return [
        Section("Progress", ("", "Done", "Of", "Share", ""), "lrrrl", rows, note),
        *listing(
            "Failures",
            ("Path", "Attempts", "Last reason"),
            "lrl",
            summary["failures"],
            lambda each: (each["path"], number(each["attempts"]), each["reasons"][-1]),
            is_bad=True,
        ),
    ]
