"""Checks a manifest against itself."""

import re

from shardflow.models import SCHEMA_VERSION, ShardManifest

_is_digest = re.compile("[0-9a-fA-F]{64}").fullmatch


def validate_manifest(manifest: ShardManifest) -> list[str]:
    """Return a message for each fault that can be seen without reading a shard."""
    errors = []
    if manifest.schema_version != SCHEMA_VERSION:
        errors.append(f"Unsupported schema version: {manifest.schema_version}")
    seen = set()
    for record in manifest.records:
        path = record.path
        if path in seen:
            errors.append(f"Duplicate shard path: {path}")
        seen.add(path)
        if not path:
            errors.append(f"Empty shard path for {record.shard_id}")
        if record.size_bytes < 0:
            errors.append(f"Negative size for {path}: {record.size_bytes}")
        if (record.row_count or 0) < 0:
            errors.append(f"Negative row count for {path}: {record.row_count}")
        if not _is_digest(record.sha256):
            errors.append(f"Invalid SHA-256 for {path}: {record.sha256}")
    return errors
