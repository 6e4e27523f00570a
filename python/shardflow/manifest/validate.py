"""Checks a manifest against itself."""

import re
from collections.abc import Iterator

from shardflow.models import BLAKE3_SCHEMA_VERSION, SCHEMA_VERSION, ShardManifest

VERSIONS = (SCHEMA_VERSION, BLAKE3_SCHEMA_VERSION)

_is_digest = re.compile("[0-9a-fA-F]{64}").fullmatch


def validate_manifest(manifest: ShardManifest) -> list[str]:
    """Return a message for each fault that can be seen without reading a shard."""
    return [message for _, message in faults_of(manifest)]


def faults_of(manifest: ShardManifest) -> Iterator[tuple[str | None, str]]:
    """Yield each fault's path and message."""
    if manifest.schema_version not in VERSIONS:
        yield None, f"Unsupported schema version: {manifest.schema_version}"
    seen = set()
    for record in manifest._records_at(manifest._table().suspect_rows()):
        path = record.path
        if path in seen:
            yield path, f"Duplicate shard path: {path}"
        seen.add(path)
        if not path:
            yield path, f"Empty shard path for {record.shard_id}"
        if (record.size_bytes or 0) < 0:
            yield path, f"Negative size for {path}: {record.size_bytes}"
        if (record.row_count or 0) < 0:
            yield path, f"Negative row count for {path}: {record.row_count}"
        needs_sha256 = record.sha256 is not None or record.blake3 is None
        if needs_sha256 and not _is_digest(record.sha256 or ""):
            yield path, f"Invalid SHA-256 for {path}: {record.sha256}"
        if record.blake3 is not None and not _is_digest(record.blake3):
            yield path, f"Invalid BLAKE3 for {path}: {record.blake3}"
