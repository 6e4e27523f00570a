"""Datasets whose rows say which they are."""

from pipelines import save

import shardflow


def indexed(folder, sizes, suffix="jsonl"):
    """Return the manifest of shards of these sizes. The rows' ids count from 0."""
    first = 0
    for number, size in enumerate(sizes):
        rows = [{"id": n, "text": f"row {n}"} for n in range(first, first + size)]
        save(f"{folder}/{number:02}.{suffix}", rows)
        first += size
    return shardflow.build_manifest([folder], root=folder)


def ids(steps):
    return [row["id"] for step in steps for row in (step if isinstance(step, list) else [step])]
