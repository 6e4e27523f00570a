"""A diff as text."""

from typing import Any

from shardflow import _json
from shardflow._text import markdown_code, markdown_table
from shardflow.manifest import diff_manifests
from shardflow.models import ShardManifest

CATEGORIES = ("added", "removed", "changed")
_TOTALS = {"shards": "Shards", "size_bytes": "Bytes", "rows": "Rows"}


def diff_to_json(
    baseline: ShardManifest, candidate: ShardManifest, *, relative: bool = False
) -> str:
    return _json.dumps(diff_manifests(baseline, candidate, relative=relative))


def diff_to_markdown(
    baseline: ShardManifest, candidate: ShardManifest, *, relative: bool = False
) -> str:
    return diff_markdown(diff_manifests(baseline, candidate, relative=relative))


def diff_markdown(diff: dict[str, Any]) -> str:
    counts = [(category.title(), len(diff[category])) for category in (*CATEGORIES, "moved")]
    totals = [
        (
            _TOTALS[key],
            t["baseline"],
            t["candidate"],
            None if t["change"] is None else f"{t['change']:+}",
        )
        for key, t in diff["summary"].items()
    ]
    sections = {
        **{
            c.title(): [f"- {markdown_code(entry['path'])}" for entry in diff[c]]
            for c in CATEGORIES
        },
        "Moved": [
            f"- {markdown_code(move['from'])} to {markdown_code(move['to'])}"
            for move in diff["moved"]
        ],
        "Same Name in Another Unicode Normalisation (NFC, NFD)": [
            f"- {markdown_code(pair['candidate'])}" for pair in diff.get("unicode_variants", [])
        ],
        "Schema Changes": [
            f"- {markdown_code(c['column'])}: {_types(c['baseline'])}, now {_types(c['candidate'])}"
            for c in diff["schema_changes"]
        ],
        "Summary": markdown_table(("Total", "Baseline", "Candidate", "Change"), totals, "lrrr"),
    }
    lines = ["# ShardFlow Manifest Diff", "", *markdown_table(("Category", "Count"), counts, "lr")]
    for title, body in sections.items():
        lines += ["", f"## {title}", "", *body] if body else []
    return "\n".join(lines)


def _types(types: list[str]) -> str:
    return " or ".join(map(markdown_code, types)) or "absent"
