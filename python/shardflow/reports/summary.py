"""A summary of a manifest, as JSON, Markdown or sections. `inspect` prints it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from shardflow import _json
from shardflow._scan.outcome import without_rows
from shardflow._text import (
    count_noun,
    markdown_code,
    markdown_section,
    markdown_table,
    markdown_text,
)
from shardflow._threads import in_background
from shardflow.models import ShardManifest
from shardflow.models.manifest import require_manifest
from shardflow.models.table import Table, parse_field
from shardflow.reports._breakdown import breakdown_sections, find_breakdown, group_name
from shardflow.reports._schema_drift import SchemaUse, find_schema_drift
from shardflow.reports.sections import (
    Section,
    format_bytes,
    format_count,
    histogram_section,
    join_first,
    key_value_section,
    list_section,
)

# Markdown is for reading; the JSON has every entry.
_MAX_MARKDOWN_ITEMS = 100
_DRIFT_HEADINGS = ("Column", "First shard", "Shards", "Difference")
_MISSING_HEADINGS = ("Path", "Expected by")
_GROUP_KEYS = {"shard_count": "Shards", "size_bytes": "Bytes", "rows": "Rows", "tokens": "Tokens"}


def manifest_summary(manifest: ShardManifest) -> dict[str, Any]:
    """Summarise a manifest, as `shardflow inspect` does.

    The result is a dict with these keys:

    - `fingerprint` and `schema_version` are the manifest's, and so is `root` if it has one.
    - `shard_count` and `total_size_bytes` cover every file, including companions. `companion_count`
      and `companions` give the number and the paths of those.
    - `total_rows` and `total_tokens` are None if any shard has no row count. `known_rows` adds up
      the counts that there are, and `uncounted_shards` is the number of shards without one.
    - `folders` and `partitions` give totals for each folder and each `key=value` partition.
    - `media_types` and `compression` count the shards of each format and each compression.
    - `problems`, `missing` and `empty_shards` list the files that are damaged, absent or empty.
    - `duplicates` lists the groups of identical shards, and `wasted_bytes` is the size of the extra
      copies.
    - `schemas` has each distinct list of columns, and `schema_drift` says how they disagree.
    """
    require_manifest(manifest)
    shards = manifest._table()
    wait_for_fingerprint = in_background(shards.fingerprint)
    totals, duplicates = shards.totals(), _find_duplicates(shards)
    uses, (folders, partitions) = _find_schema_uses(manifest, shards), find_breakdown(manifest)
    companions = shards.companion_rows()
    damaged = shards.take(shards.rows_with_field("problem"))
    problems = zip(damaged.column("problem"), damaged.column("path"), strict=True)
    return {
        **({"root": manifest.root} if manifest.root else {}),
        "schema_version": manifest.schema_version,
        "shard_count": len(shards),
        "total_size_bytes": totals["size_bytes"],
        "total_rows": None if totals["without_rows"] else totals["known_rows"],
        "total_tokens": manifest.total_tokens if totals["with_tokens"] else None,
        "companion_count": len(companions),
        "companions": shards.take(companions).column("path"),
        "missing": manifest.missing,
        "folders": folders,
        "partitions": partitions,
        "known_rows": totals["known_rows"],
        "uncounted_shards": totals["without_rows"],
        "media_types": _count_by(shards, "media_type", companions),
        "compression": _count_by(shards, "compression", companions),
        "problems": [{**parse_field(problem), "path": path} for problem, path in problems],
        "empty_shards": shards.take(shards.empty_rows()).column("path"),
        "duplicates": duplicates,
        "wasted_bytes": sum(group["wasted_bytes"] for group in duplicates),
        "schemas": {
            key: {"columns": manifest.schemas[key], "shard_count": count, "path": path}
            for key, (count, path) in uses.items()
        },
        "schema_drift": find_schema_drift(manifest.schemas, uses),
        "fingerprint": wait_for_fingerprint(),
    }


def _find_schema_uses(manifest: ShardManifest, shards: Table) -> dict[str, SchemaUse]:
    groups = [(parse_field(text), count, row) for text, count, row in shards.groups("schema_id")]
    groups = [group for group in groups if group[0] in manifest.schemas]
    paths = shards.take([row for _, _, row in groups]).column("path")
    pairs = zip(groups, paths, strict=True)
    return {schema_id: SchemaUse(count, path) for (schema_id, count, _), path in pairs}


def _count_by(shards: Table, key: str, companions: list[int]) -> dict[str, int]:
    counts = Counter({text: count for text, count, _ in shards.groups(key) if text})
    counts -= Counter(shards.take(companions).column(key))
    return dict(sorted((parse_field(text), count) for text, count in counts.items()))


def _find_duplicates(shards: Table) -> list[dict[str, Any]]:
    """Return the groups of identical shards that are not empty, the most wasteful first."""
    groups = shards.duplicate_rows()
    paths = iter(shards.take([row for rows in groups for row in rows]).column("path"))
    firsts = shards.take([rows[0] for rows in groups])
    columns = (firsts.column(key) for key in ("sha256", "blake3", "size_bytes"))
    described: list[dict[str, Any]] = [
        {
            **({"blake3": blake3} if sha256 is None else {"sha256": sha256}),
            "size_bytes": size,
            "paths": [next(paths) for _ in rows],
            "wasted_bytes": size * (len(rows) - 1),
        }
        for rows, sha256, blake3, size in zip(groups, *columns, strict=True)
    ]
    return sorted(described, key=lambda group: -group["wasted_bytes"])


def manifest_summary_json(manifest: ShardManifest) -> str:
    """Return the result of `manifest_summary` as JSON text."""
    return _json.dumps(manifest_summary(manifest))


def manifest_summary_markdown(manifest: ShardManifest) -> str:
    """Return the result of `manifest_summary` as Markdown. Each list stops at 100 entries."""
    summary = manifest_summary(manifest)
    metrics = [
        ("Schema version", markdown_text(summary["schema_version"])),
        ("Shards", summary["shard_count"] - summary["companion_count"]),
        ("Companions", summary["companion_count"]),
        ("Total bytes", summary["total_size_bytes"]),
        ("Total rows", summary["total_rows"]),
        *([] if summary["total_tokens"] is None else [("Total tokens", summary["total_tokens"])]),
        ("Known rows", summary["known_rows"]),
        ("Shards with no row count", summary["uncounted_shards"]),
        ("Bytes wasted on identical shards", summary["wasted_bytes"]),
        ("Fingerprint", markdown_code(summary["fingerprint"])),
        *([("Root", markdown_code(manifest.root))] if manifest.root else []),
    ]
    problems = [
        (markdown_code(p["path"]), markdown_text(p["kind"]), markdown_text(p["detail"]))
        for p in summary["problems"]
    ]
    missing = [
        (markdown_code(m["path"]), markdown_code(m["expected_by"])) for m in summary["missing"]
    ]
    folders, partitions = (
        [(markdown_code(group_name(g)), *(g[key] for key in _GROUP_KEYS)) for g in summary[name]]
        for name in ("folders", "partitions")
    )
    empty = [(markdown_code(path),) for path in summary["empty_shards"]]
    duplicates = [(_join_as_code(g["paths"]), g["wasted_bytes"]) for g in summary["duplicates"]]
    schemas = [
        (
            markdown_code(schema["path"]),
            schema["shard_count"],
            _join_as_code([f"{c['name']}: {c['type']}" for c in schema["columns"]]),
        )
        for schema in summary["schemas"].values()
    ]
    drift = [
        (
            markdown_code(entry["column"]),
            markdown_code(entry["path"]),
            entry["shard_count"],
            _describe_drift(entry, markdown_code),
        )
        for entry in summary["schema_drift"]
    ]
    media_types, codecs = (
        [(markdown_text(name), count) for name, count in summary[key].items()]
        for key in ("media_types", "compression")
    )
    lines = [
        "# ShardFlow Manifest Summary",
        "",
        *markdown_table(("Metric", "Value"), metrics, "lr"),
        *_markdown_list("Media Types", ("Media type", "Shards"), "lr", media_types, always=True),
        *_markdown_list("Compression", ("Compression", "Shards"), "lr", codecs),
        *_markdown_list("Folders", ("Folder", *_GROUP_KEYS.values()), "lrrrr", folders),
        *_markdown_list("Partitions", ("Partition", *_GROUP_KEYS.values()), "lrrrr", partitions),
        *_markdown_list("Missing Files", _MISSING_HEADINGS, "ll", missing),
        *_markdown_list("Problems", ("Path", "Kind", "Detail"), "lll", problems),
        *_markdown_list("Empty Shards", ("Path",), "l", empty),
        *_markdown_list("Identical Shards", ("Paths", "Wasted bytes"), "lr", duplicates),
        *_markdown_list("Schemas", ("First shard", "Shards", "Columns"), "lrl", schemas),
        *_markdown_list("Schema Drift", _DRIFT_HEADINGS, "llrl", drift),
    ]
    return "\n".join(lines)


def _markdown_list(
    title: str,
    headings: Sequence[str],
    align: str,
    rows: Sequence[Sequence[object]],
    *,
    always: bool = False,
) -> list[str]:
    """Return a section with the first rows. Unless `always`, it is left out if there are none."""
    if not (rows or always):
        return []
    body = markdown_table(headings, rows[:_MAX_MARKDOWN_ITEMS], align)
    if len(rows) > _MAX_MARKDOWN_ITEMS:
        body += ["", f"The JSON format lists {len(rows) - _MAX_MARKDOWN_ITEMS:,} more."]
    return markdown_section(title, body)


def _join_as_code(items: list[str]) -> str:
    left_out = len(items) - _MAX_MARKDOWN_ITEMS
    others = f" and {count_noun(left_out, 'other')}" if left_out > 0 else ""
    return ", ".join(map(markdown_code, items[:_MAX_MARKDOWN_ITEMS])) + others


def _describe_drift(entry: dict[str, Any], quote: Callable[[str], str]) -> str:
    other = quote(entry["other_path"])
    if entry["kind"] == "type":
        return f"{quote(entry['type'])}, but {quote(entry['other_type'])} in {other}"
    if entry["kind"] == "missing":
        return f"missing, but in {other}"
    return f"not where it is in {other}"


def summary_sections(manifest: ShardManifest) -> list[Section]:
    summary, shards = manifest_summary(manifest), manifest._table()
    shards = without_rows(shards, shards.companion_rows())
    rows = format_count(summary["known_rows"])
    if uncounted := summary["uncounted_shards"]:
        rows += f", and {count_noun(uncounted, 'shard')} with no count"
    part = manifest.part
    totals = {
        "Root": manifest.root or None,
        "Only part": f"{part['index']}/{part['count']}" if part else None,
        "Shards": format_count(summary["shard_count"] - summary["companion_count"]),
        "Companions": join_first(summary["companions"]) or None,
        "Size": format_bytes(summary["total_size_bytes"]),
        "Rows": rows,
        "Tokens": None
        if summary["total_tokens"] is None
        else format_count(summary["total_tokens"]),
        "Problems": format_count(len(summary["problems"])),
        "Missing": count_noun(len(manifest.missing), "file") if manifest.missing else None,
        "Formats": _join_counts(summary["media_types"]),
        "Compression": _join_counts(summary["compression"]),
        "Duplicated": format_bytes(summary["wasted_bytes"]) if summary["duplicates"] else None,
        "Fingerprint": summary["fingerprint"],
    }
    return [
        key_value_section("Totals", totals),
        *histogram_section("Shard sizes", shards.column("size_bytes"), format_bytes),
        *histogram_section("Rows in a shard", shards.column("row_count"), format_count),
        *breakdown_sections(summary["folders"], summary["partitions"]),
        *_fault_sections(summary),
    ]


def _fault_sections(summary: dict[str, Any]) -> list[Section]:
    return [
        *list_section(
            "Missing files",
            _MISSING_HEADINGS,
            "ll",
            summary["missing"],
            lambda each: (each["path"], each["expected_by"]),
            is_bad=True,
        ),
        *list_section(
            "Problems",
            ("Path", "Kind", "Detail"),
            "lll",
            summary["problems"],
            lambda each: (each["path"], each["kind"], each["detail"]),
            is_bad=True,
        ),
        *list_section(
            "Schema drift",
            _DRIFT_HEADINGS,
            "llrl",
            summary["schema_drift"],
            lambda e: (
                e["column"],
                e["path"],
                format_count(e["shard_count"]),
                _describe_drift(e, str),
            ),
            is_bad=True,
        ),
        *list_section(
            "Identical shards",
            ("Paths", "Wasted"),
            "lr",
            summary["duplicates"],
            lambda group: (join_first(group["paths"]), format_bytes(group["wasted_bytes"])),
        ),
        *list_section(
            "Empty shards", ("Path",), "l", summary["empty_shards"], lambda path: (path,)
        ),
    ]


def _join_counts(counts: dict[str, int]) -> str | None:
    commonest = sorted(counts, key=lambda name: -counts[name])
    return join_first([f"{name} ({counts[name]:,})" for name in commonest]) or None
