"""A job's progress according to its checkpoint, as a dict, Markdown or sections."""

from collections.abc import Callable
from typing import Any

from shardflow._text import (
    count_noun,
    markdown_code,
    markdown_section,
    markdown_table,
    markdown_text,
)
from shardflow.checkpoint.marks import gaps
from shardflow.checkpoint.progress import JobProgress
from shardflow.models import ShardManifest
from shardflow.reports.sections import (
    Cell,
    Section,
    format_bytes,
    format_count,
    format_percent,
    list_section,
    make_bar,
)

_MAX_MARKDOWN_FAILURES = 100
_FAILURE_HEADINGS = ("Path", "Attempts", "Last reason")
_METRIC_LABELS = {
    "total": "Total",
    "processed": "Processed",
    "failed": "Failed",
    "remaining": "Remaining",
    "partly_done": "Partly done",
    "rows_done": "Rows done",
    "total_rows": "Total rows",
    "bytes_done": "Bytes done",
    "total_size_bytes": "Total bytes",
}


def progress_summary(progress: JobProgress, manifest: ShardManifest) -> dict[str, Any]:
    """Count the shards, rows and bytes that are done, and list the failures."""
    shards = manifest._table()
    companions = set(shards.companion_rows())
    done, totals = shards.take(list(progress.done - companions)).totals(), shards.totals()
    partly_done = zip(
        progress.edges.values(), manifest._records_at(list(progress.edges)), strict=True
    )
    rows = done["known_rows"]
    for edges, record in partly_done:
        count = record.row_count or 0
        rows += count - sum(end - start for start, end in gaps(edges, 0, count))
    failed = sorted(progress.failures)
    failures = []
    for row, record in zip(failed, manifest._records_at(failed), strict=True):
        reasons = [str(reason) for _, reason in sorted(progress.failures[row].items())]
        names = {"path": record.path, "shard_id": record.shard_id}
        failures.append({**names, "attempts": len(reasons), "reasons": reasons})
    return {
        "total": totals["shards"],
        "processed": done["shards"],
        "failed": len(failures),
        "remaining": totals["shards"] - done["shards"],
        "partly_done": len(progress.edges),
        "rows_done": rows,
        "total_rows": manifest.total_rows,
        "bytes_done": done["size_bytes"],
        "total_size_bytes": totals["size_bytes"]
        - shards.take(list(companions)).totals()["size_bytes"],
        "failures": failures,
    }


def progress_markdown(summary: dict[str, Any]) -> str:
    metrics = [(name, summary[key]) for key, name in _METRIC_LABELS.items()]
    lines = ["# ShardFlow Checkpoint Summary", ""]
    lines += markdown_table(("Metric", "Value"), metrics, "lr")
    if failures := summary["failures"]:
        rows = [
            (markdown_code(f["path"]), f["attempts"], markdown_text(f["reasons"][-1]))
            for f in failures[:_MAX_MARKDOWN_FAILURES]
        ]
        lines += markdown_section("Failures", markdown_table(_FAILURE_HEADINGS, rows, "lrl"))
        if unlisted := len(failures) - len(rows):
            lines += ["", f"And {unlisted:,} more, which the JSON lists."]
    return "\n".join(lines)


def progress_sections(summary: dict[str, Any]) -> list[Section]:
    def cells(
        name: str, done: int, total: int | None, format_value: Callable[[int | None], str]
    ) -> tuple[Cell, ...]:
        bar = make_bar(done, total or 0, has_track=True)
        return name, format_value(done), format_value(total), format_percent(done, total or 0), bar

    rows = [
        cells("Shards", summary["processed"], summary["total"], format_count),
        cells("Rows", summary["rows_done"], summary["total_rows"], format_count),
        cells("Size", summary["bytes_done"], summary["total_size_bytes"], format_bytes),
    ]
    note = (
        f"{count_noun(summary['remaining'], 'shard')} to do, of which "
        f"{summary['partly_done']:,} begun and {summary['failed']:,} failed."
    )
    return [
        Section("Progress", ("", "Done", "Of", "Share", ""), "lrrrl", rows, note),
        *list_section(
            "Failures",
            _FAILURE_HEADINGS,
            "lrl",
            summary["failures"],
            lambda each: (each["path"], format_count(each["attempts"]), each["reasons"][-1]),
            is_bad=True,
        ),
    ]
