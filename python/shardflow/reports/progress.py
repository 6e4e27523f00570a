"""How far a job has come."""

from typing import Any

from shardflow._text import markdown_code, markdown_table, markdown_text
from shardflow.checkpoint.marks import gaps
from shardflow.checkpoint.progress import JobProgress
from shardflow.models import ShardManifest

_LISTED = 100
_METRICS = {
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
    shards = manifest._table()
    done = shards.take(list(progress.done)).totals()
    begun = zip(progress.edges.values(), manifest._records_at(list(progress.edges)), strict=True)
    rows = done["known_rows"]
    for edges, record in begun:
        count = record.row_count or 0
        rows += count - sum(end - start for start, end in gaps(edges, 0, count))
    failed = sorted(progress.failures)
    failures = []
    for row, record in zip(failed, manifest._records_at(failed), strict=True):
        reasons = [str(reason) for _, reason in sorted(progress.failures[row].items())]
        names = {"path": record.path, "shard_id": record.shard_id}
        failures.append({**names, "attempts": len(reasons), "reasons": reasons})
    return {
        "total": len(shards),
        "processed": len(progress.done),
        "failed": len(failures),
        "remaining": len(shards) - len(progress.done),
        "partly_done": len(progress.edges),
        "rows_done": rows,
        "total_rows": manifest.total_rows,
        "bytes_done": done["size_bytes"],
        "total_size_bytes": manifest.total_size_bytes,
        "failures": failures,
    }


def progress_markdown(summary: dict[str, Any]) -> str:
    metrics = [(name, summary[key]) for key, name in _METRICS.items()]
    lines = [
        "# ShardFlow Checkpoint Summary",
        "",
        *markdown_table(("Metric", "Value"), metrics, "lr"),
    ]
    if failures := summary["failures"]:
        rows = [
            (markdown_code(f["path"]), f["attempts"], markdown_text(f["reasons"][-1]))
            for f in failures[:_LISTED]
        ]
        lines += [
            "",
            "## Failures",
            "",
            *markdown_table(("Path", "Attempts", "Last reason"), rows, "lrl"),
        ]
        if len(failures) > _LISTED:
            lines += ["", f"And {len(failures) - _LISTED:,} more, which the JSON lists."]
    return "\n".join(lines)
