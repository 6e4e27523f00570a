"""What `inspect` says of a manifest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from shardflow import _json
from shardflow._text import code, counted, prose, table
from shardflow.models import ShardManifest, ShardRecord
from shardflow.reports._drift import schema_drift

# Markdown is for reading; the JSON has every entry.
_MOST_LISTED = 100


def manifest_summary(manifest: ShardManifest) -> dict[str, Any]:
    """Return totals, formats, problems, empty and identical shards, and schemas with any drift."""
    records = manifest.records
    users: defaultdict[str, list[str]] = defaultdict(list)
    for record in records:
        if record.schema_id in manifest.schemas:
            users[record.schema_id].append(record.path)
    duplicates = _duplicates(records)
    return {
        **({"root": manifest.root} if manifest.root else {}),
        "schema_version": manifest.schema_version,
        "fingerprint": manifest.fingerprint,
        "shard_count": len(records),
        "total_size_bytes": manifest.total_size_bytes,
        "total_rows": manifest.total_rows,
        "known_rows": sum(record.row_count or 0 for record in records),
        "uncounted_shards": sum(record.row_count is None for record in records),
        "media_types": dict(sorted(Counter(record.media_type for record in records).items())),
        "compression": dict(
            sorted(Counter(r.compression for r in records if r.compression).items())
        ),
        "problems": [
            {**record.problem, "path": record.path} for record in records if record.problem
        ],
        "empty_shards": [r.path for r in records if r.size_bytes == 0 or r.row_count == 0],
        "duplicates": duplicates,
        "wasted_bytes": sum(group["wasted_bytes"] for group in duplicates),
        "schemas": {
            key: {"columns": manifest.schemas[key], "shard_count": len(paths), "path": paths[0]}
            for key, paths in users.items()
        },
        "schema_drift": schema_drift(manifest.schemas, users),
    }


def _duplicates(records: Sequence[ShardRecord]) -> list[dict[str, Any]]:
    """Groups of identical shards, the most wasteful first. Empty files are listed elsewhere."""
    copies = Counter(record.sha256 for record in records)
    groups: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for record in records:
        if record.size_bytes and copies[record.sha256] > 1:
            groups[record.sha256, record.size_bytes].append(record.path)
    described: list[dict[str, Any]] = [
        {
            "sha256": digest,
            "size_bytes": size,
            "paths": paths,
            "wasted_bytes": size * (len(paths) - 1),
        }
        for (digest, size), paths in groups.items()
        if len(paths) > 1
    ]
    return sorted(described, key=lambda group: -group["wasted_bytes"])


def manifest_summary_json(manifest: ShardManifest) -> str:
    return _json.dumps(manifest_summary(manifest))


def manifest_summary_markdown(manifest: ShardManifest) -> str:
    summary = manifest_summary(manifest)
    metrics = [
        ("Schema version", prose(summary["schema_version"])),
        ("Shards", summary["shard_count"]),
        ("Total bytes", summary["total_size_bytes"]),
        ("Total rows", summary["total_rows"]),
        ("Known rows", summary["known_rows"]),
        ("Shards with no row count", summary["uncounted_shards"]),
        ("Bytes wasted on identical shards", summary["wasted_bytes"]),
        ("Fingerprint", code(summary["fingerprint"])),
        *([("Root", code(manifest.root))] if manifest.root else []),
    ]
    lines = ["# ShardFlow Manifest Summary", "", *table(("Metric", "Value"), metrics, "lr")]
    for title, headings, align, rows in _sections(summary):
        if rows or title == "Media Types":
            lines += ["", f"## {title}", "", *table(headings, rows[:_MOST_LISTED], align)]
        if len(rows) > _MOST_LISTED:
            lines += ["", f"The JSON format lists {len(rows) - _MOST_LISTED:,} more."]
    return "\n".join(lines)


def _sections(summary: dict[str, Any]) -> Iterator[tuple[str, tuple[str, ...], str, Sequence[Any]]]:
    def counts(key: str) -> list[tuple[str, int]]:
        return [(prose(name), count) for name, count in summary[key].items()]

    yield "Media Types", ("Media type", "Shards"), "lr", counts("media_types")
    yield "Compression", ("Compression", "Shards"), "lr", counts("compression")

    problems = [
        (code(p["path"]), prose(p["kind"]), prose(p["detail"])) for p in summary["problems"]
    ]
    yield "Problems", ("Path", "Kind", "Detail"), "lll", problems
    yield "Empty Shards", ("Path",), "l", [(code(path),) for path in summary["empty_shards"]]

    groups = [
        (_some(list(map(code, g["paths"]))), g["wasted_bytes"]) for g in summary["duplicates"]
    ]
    yield "Identical Shards", ("Paths", "Wasted bytes"), "lr", groups

    schemas = [
        (
            code(s["path"]),
            s["shard_count"],
            _some([code(f"{c['name']}: {c['type']}") for c in s["columns"]]),
        )
        for s in summary["schemas"].values()
    ]
    yield "Schemas", ("First shard", "Shards", "Columns"), "lrl", schemas

    drift = [
        (code(entry["column"]), code(entry["path"]), entry["shard_count"], _difference(entry))
        for entry in summary["schema_drift"]
    ]
    yield "Schema Drift", ("Column", "First shard", "Shards", "Difference"), "llrl", drift


def _some(items: list[str]) -> str:
    left_out = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (
        f" and {counted(left_out, 'other')}" if left_out > 0 else ""
    )


def _difference(entry: dict[str, Any]) -> str:
    other = code(entry["other_path"])
    if entry["kind"] == "type":
        return f"{code(entry['type'])}, but {code(entry['other_type'])} in {other}"
    return (
        f"missing, but in {other}" if entry["kind"] == "missing" else f"not where it is in {other}"
    )
