"""Compares two manifests, path by path."""

import unicodedata
from typing import Any

from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord


def diff_manifests(baseline: ShardManifest, candidate: ShardManifest) -> dict[str, Any]:
    """Return the `added`, `removed` and `changed` shards, each sorted by path.

    A shard has changed if its size or digest has. `unicode_variants` appears when a removed and an
    added path differ only in Unicode normalisation, as after a copy from macOS.
    """
    old, new = _by_path(baseline, "baseline"), _by_path(candidate, "candidate")
    added, removed = sorted(new.keys() - old.keys()), sorted(old.keys() - new.keys())
    changed = sorted(p for p in old.keys() & new.keys() if _content(old[p]) != _content(new[p]))
    diff: dict[str, Any] = {
        "added": [new[path].to_dict() for path in added],
        "removed": [old[path].to_dict() for path in removed],
        "changed": [
            {"path": path, "baseline": old[path].to_dict(), "candidate": new[path].to_dict()}
            for path in changed
        ],
    }
    if variants := _unicode_variants(removed, added):
        diff["unicode_variants"] = variants
    return diff


def _by_path(manifest: ShardManifest, role: str) -> dict[str, ShardRecord]:
    records: dict[str, ShardRecord] = {}
    for record in manifest.records:
        if _content(records.setdefault(record.path, record)) != _content(record):
            raise InputError(
                f"Duplicate shard path in the {role}, with other content: {record.path}"
            )
    return records


def _content(record: ShardRecord) -> tuple[int, str]:
    return record.size_bytes, record.sha256.lower()


def _unicode_variants(removed: list[str], added: list[str]) -> list[dict[str, str]]:
    gone = {unicodedata.normalize("NFC", path): path for path in removed}
    pairs = ((gone.get(unicodedata.normalize("NFC", path)), path) for path in added)
    return [{"baseline": old, "candidate": new} for old, new in pairs if old is not None]
