"""The difference between two manifests, as JSON, Markdown or sections."""

from collections.abc import Callable
from typing import Any

from shardflow import _json
from shardflow._text import markdown_code, markdown_section, markdown_table
from shardflow.manifest.diff import CATEGORIES, diff_manifests
from shardflow.models import ShardManifest
from shardflow.reports.sections import (
    Section,
    format_bytes,
    format_count,
    join_first,
    list_section,
)

_TOTAL_LABELS = {"shards": "Files", "size_bytes": "Bytes", "rows": "Rows"}


def diff_to_json(
    baseline: ShardManifest, candidate: ShardManifest, *, relative: bool = False
) -> str:
    """Compare two manifests with `diff_manifests`, and return the result as JSON text."""
    return _json.dumps(diff_manifests(baseline, candidate, relative=relative))


def diff_to_markdown(
    baseline: ShardManifest, candidate: ShardManifest, *, relative: bool = False
) -> str:
    """Compare two manifests with `diff_manifests`, and return the result as Markdown."""
    return diff_markdown(diff_manifests(baseline, candidate, relative=relative))


def diff_markdown(diff: dict[str, Any]) -> str:
    counts = [(category.title(), len(diff[category])) for category in (*CATEGORIES, "moved")]
    totals = [
        (
            _TOTAL_LABELS[key],
            t["baseline"],
            t["candidate"],
            None if t["change"] is None else f"{t['change']:+}",
        )
        for key, t in diff["summary"].items()
    ]
    bodies = {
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
    for title, body in bodies.items():
        lines += markdown_section(title, body)
    return "\n".join(lines)


def _types(types: list[str]) -> str:
    return " or ".join(map(markdown_code, types)) or "absent"


def diff_sections(diff: dict[str, Any]) -> list[Section]:
    def total_cells(
        name: str, key: str, format_value: Callable[[int | None], str]
    ) -> tuple[str, ...]:
        old, new, change = (diff["summary"][key][k] for k in ("baseline", "candidate", "change"))
        sign = "+" if (change or 0) > 0 else ""
        return name, format_value(old), format_value(new), sign + format_value(change)

    def shard_section(category: str, end: str) -> list[Section]:
        """Leave out shards that only moved, which have their own list and would crowd this one."""
        moved = {move[end] for move in diff["moved"]}
        return list_section(
            category.title(),
            ("Path", "Size", "Rows"),
            "lrr",
            [each for each in diff[category] if each["path"] not in moved],
            lambda each: (
                each["path"],
                format_bytes(each["size_bytes"]),
                format_count(each["row_count"]),
            ),
        )

    def changed_cells(each: dict[str, Any]) -> tuple[str, ...]:
        old, new = each["baseline"], each["candidate"]
        rows = (format_count(record["row_count"]) for record in (old, new))
        growth = new["size_bytes"] - old["size_bytes"]
        notes = ["+" * (growth > 0) + format_bytes(growth) if growth else "same size"]
        notes += [new["problem"]["kind"]] if new.get("problem") else []
        return each["path"], format_bytes(new["size_bytes"]), *rows, ", ".join(notes)

    counts = ", ".join(f"{len(diff[key]):,} {key}" for key in CATEGORIES)
    if moved := len(diff["moved"]):
        counts += f"; {moved:,} of those added and removed only moved"
    totals = [
        total_cells("Files", "shards", format_count),
        total_cells("Size", "size_bytes", format_bytes),
        total_cells("Rows", "rows", format_count),
    ]
    headings = ("Path", "Size", "Old rows", "New rows", "Change")
    return [
        Section("Difference", ("Total", "Old", "New", "Change"), "lrrr", totals, f"{counts}."),
        *shard_section("added", "to"),
        *shard_section("removed", "from"),
        *list_section("Changed", headings, "lrrrl", diff["changed"], changed_cells),
        *list_section("Moved", ("From", "To"), "ll", diff["moved"], lambda m: (m["from"], m["to"])),
        *list_section(
            "The same name in another Unicode normalisation",
            ("Path",),
            "l",
            diff.get("unicode_variants", []),
            lambda pair: (pair["candidate"],),
        ),
        *list_section(
            "Schema changes",
            ("Column", "Old", "New"),
            "lll",
            diff["schema_changes"],
            lambda c: (
                c["column"],
                *(join_first(c[k]) or "absent" for k in ("baseline", "candidate")),
            ),
        ),
    ]
