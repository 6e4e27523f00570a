"""Adds up a manifest's shards by folder and by partition."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from shardflow._layout.partitions import partition_of, types_of_manifest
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

# Each has `shard_count`, `size_bytes`, `rows` and `tokens`, and the keys that say what it is of.
Groups = list[dict[str, Any]]


def find_breakdown(manifest: ShardManifest) -> tuple[Groups, Groups]:
    """Return the totals of the shards directly in each folder, and those of each key's values."""
    folders = manifest._table().folder_totals()
    types, root = types_of_manifest(manifest), manifest.root or ""
    members = defaultdict(list)
    for folder, totals in folders.items() if types else ():
        for number, column in enumerate(partition_of(os.path.join(root, folder), types)):
            members[number, column.value is None, column.value, column.name].append(totals)
    return (
        [
            {"folder": folder.rstrip("/") or folder or ".", **_add([totals])}
            for folder, totals in folders.items()
        ],
        [
            {"key": key, "value": value, **_add(each)}
            for (*_, value, key), each in sorted(members.items())
        ],
    )


def _add(parts: Sequence[Mapping[str, Any]]) -> dict[str, int | None]:
    """Rows and tokens are None if a shard has no count, and tokens also if none has tokens."""

    def total(key: str) -> int:
        return sum(part[key] for part in parts)

    is_counted = not total("without_rows")
    return {
        "shard_count": total("shards"),
        "size_bytes": total("size_bytes"),
        "rows": total("known_rows") if is_counted else None,
        "tokens": total("known_tokens") if is_counted and total("with_tokens") else None,
    }


def group_name(group: Mapping[str, Any]) -> str:
    if "folder" in group:
        return os.path.join(group["folder"], "")
    return f"{group['key']}={'(null)' if group['value'] is None else group['value']}"


def breakdown_sections(folders: Groups, partitions: Groups) -> list[Section]:
    """List the largest folders, and the largest partitions of each key."""
    total = sum(group["size_bytes"] for group in folders)
    sections = _section("Folders by size", "Folder", folders, total)
    for key in dict.fromkeys(group["key"] for group in partitions):
        groups = [group for group in partitions if group["key"] == key]
        sections += _section(f"Partitions by {key}", "Partition", groups, total)
    return sections


def _section(title: str, heading: str, groups: Groups, total: int) -> list[Section]:
    largest = sorted(groups, key=lambda group: -group["size_bytes"])
    counts = ["rows", *(["tokens"] if any(g["tokens"] is not None for g in groups) else [])]

    def cells(group: dict[str, Any]) -> tuple[Cell, ...]:
        size = group["size_bytes"]
        return (
            *(group_name(group), format_count(group["shard_count"]), format_bytes(size)),
            *(format_count(group[name]) for name in counts),
            *(format_percent(size, total), make_bar(size, largest[0]["size_bytes"])),
        )

    headings = (heading, "Shards", "Size", *map(str.title, counts), "Share", "")
    return list_section(title, headings, f"l{'r' * (len(headings) - 2)}l", largest, cells)
