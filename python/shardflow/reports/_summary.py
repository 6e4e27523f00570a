"""What `inspect` says of a manifest."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardflow import _json
from shardflow._text import count_noun, markdown_code, markdown_table, markdown_text
from shardflow._threads import in_background
from shardflow.models import ShardManifest
from shardflow.models.table import Table, parse_field
from shardflow.reports._drift import Users, schema_drift

# Markdown is for reading; the JSON has every entry.
_MOST_LISTED = 100


def manifest_summary(manifest: ShardManifest) -> dict[str, Any]:
    """Return totals, formats, problems, empty and identical shards, and schemas with any drift."""
    shards = manifest._table()
    fingerprint = in_background(shards.fingerprint)
    totals, duplicates = shards.totals(), _duplicates(shards)
    used = [(parse_field(text), count, row) for text, count, row in shards.groups("schema_id")]
    used = [group for group in used if group[0] in manifest.schemas]
    first_paths = shards.take([row for _, _, row in used]).column("path")
    users = {
        key: Users(count, path) for (key, count, _), path in zip(used, first_paths, strict=True)
    }
    damaged = shards.take(shards.rows_with_field("problem"))
    problems = zip(damaged.column("problem"), damaged.column("path"), strict=True)
    return {
        **({"root": manifest.root} if manifest.root else {}),
        "schema_version": manifest.schema_version,
        "shard_count": len(shards),
        "total_size_bytes": totals["size_bytes"],
        "total_rows": None if totals["without_rows"] else totals["known_rows"],
        "known_rows": totals["known_rows"],
        "uncounted_shards": totals["without_rows"],
        "media_types": _counts(shards, "media_type"),
        "compression": _counts(shards, "compression"),
        "problems": [{**parse_field(problem), "path": path} for problem, path in problems],
        "empty_shards": shards.take(shards.empty_rows()).column("path"),
        "duplicates": duplicates,
        "wasted_bytes": sum(group["wasted_bytes"] for group in duplicates),
        "schemas": {
            key: {"columns": manifest.schemas[key], "shard_count": count, "path": path}
            for key, (count, path) in users.items()
        },
        "schema_drift": schema_drift(manifest.schemas, users),
        "fingerprint": fingerprint(),
    }


def _counts(shards: Table, key: str) -> dict[str, int]:
    return dict(sorted((parse_field(text), count) for text, count, _ in shards.groups(key) if text))


def _duplicates(shards: Table) -> list[dict[str, Any]]:
    """Groups of identical shards, the most wasteful first. Empty files are listed elsewhere."""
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
    return _json.dumps(manifest_summary(manifest))


def manifest_summary_markdown(manifest: ShardManifest) -> str:
    summary = manifest_summary(manifest)
    metrics = [
        ("Schema version", markdown_text(summary["schema_version"])),
        ("Shards", summary["shard_count"]),
        ("Total bytes", summary["total_size_bytes"]),
        ("Total rows", summary["total_rows"]),
        ("Known rows", summary["known_rows"]),
        ("Shards with no row count", summary["uncounted_shards"]),
        ("Bytes wasted on identical shards", summary["wasted_bytes"]),
        ("Fingerprint", markdown_code(summary["fingerprint"])),
        *([("Root", markdown_code(manifest.root))] if manifest.root else []),
    ]
    lines = [
        "# ShardFlow Manifest Summary",
        "",
        *markdown_table(("Metric", "Value"), metrics, "lr"),
    ]
    for title, headings, align, rows in _sections(summary):
        if rows or title == "Media Types":
            lines += ["", f"## {title}", "", *markdown_table(headings, rows[:_MOST_LISTED], align)]
        if len(rows) > _MOST_LISTED:
            lines += ["", f"The JSON format lists {len(rows) - _MOST_LISTED:,} more."]
    return "\n".join(lines)


def _sections(summary: dict[str, Any]) -> Iterator[tuple[str, tuple[str, ...], str, Sequence[Any]]]:
    def counts(key: str) -> list[tuple[str, int]]:
        return [(markdown_text(name), count) for name, count in summary[key].items()]

    yield "Media Types", ("Media type", "Shards"), "lr", counts("media_types")
    yield "Compression", ("Compression", "Shards"), "lr", counts("compression")

    problems = [
        (markdown_code(p["path"]), markdown_text(p["kind"]), markdown_text(p["detail"]))
        for p in summary["problems"]
    ]
    yield "Problems", ("Path", "Kind", "Detail"), "lll", problems
    yield (
        "Empty Shards",
        ("Path",),
        "l",
        [(markdown_code(path),) for path in summary["empty_shards"]],
    )

    groups = [
        (_some(list(map(markdown_code, g["paths"]))), g["wasted_bytes"])
        for g in summary["duplicates"]
    ]
    yield "Identical Shards", ("Paths", "Wasted bytes"), "lr", groups

    schemas = [
        (
            markdown_code(s["path"]),
            s["shard_count"],
            _some([markdown_code(f"{c['name']}: {c['type']}") for c in s["columns"]]),
        )
        for s in summary["schemas"].values()
    ]
    yield "Schemas", ("First shard", "Shards", "Columns"), "lrl", schemas

    drift = [
        (
            markdown_code(entry["column"]),
            markdown_code(entry["path"]),
            entry["shard_count"],
            drift_in_words(entry),
        )
        for entry in summary["schema_drift"]
    ]
    yield "Schema Drift", ("Column", "First shard", "Shards", "Difference"), "llrl", drift


def _some(items: list[str]) -> str:
    left_out = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (
        f" and {count_noun(left_out, 'other')}" if left_out > 0 else ""
    )


def drift_in_words(entry: dict[str, Any], quote: Callable[[str], str] = markdown_code) -> str:
    other = quote(entry["other_path"])
    if entry["kind"] == "type":
        return f"{quote(entry['type'])}, but {quote(entry['other_type'])} in {other}"
    return (
        f"missing, but in {other}" if entry["kind"] == "missing" else f"not where it is in {other}"
    )
