"""Checks that a manifest is consistent in itself, without reading any shard."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardflow.models import BLAKE3_SCHEMA_VERSION, SCHEMA_VERSION, ShardManifest
from shardflow.models.manifest import require_manifest

SUPPORTED_VERSIONS = (SCHEMA_VERSION, BLAKE3_SCHEMA_VERSION)

_is_digest = re.compile("[0-9a-fA-F]{64}").fullmatch


class ManifestFault(NamedTuple):
    # None if the fault is not in one record.
    path: str | None
    message: str


def validate_manifest(manifest: ShardManifest) -> list[str]:
    """Check that a manifest is consistent in itself, without reading any shard.

    This finds repeated or empty paths, negative sizes and counts, malformed digests, and an unknown
    `schema_version`. To compare a manifest with its files, use `verify_manifest`.

    Returns:
        A message for each fault. An empty list means that the manifest is valid.
    """
    require_manifest(manifest)
    return [fault.message for fault in find_faults(manifest)]


def find_faults(manifest: ShardManifest) -> Iterator[ManifestFault]:
    if manifest.schema_version not in SUPPORTED_VERSIONS:
        yield ManifestFault(None, f"Unsupported schema version: {manifest.schema_version}")
    seen = set()
    # Rust picks out the few records that may be wrong, so the rest need no Python objects.
    for record in manifest._records_at(manifest._table().suspect_rows()):
        path = record.path
        if path in seen:
            yield ManifestFault(path, f"Duplicate shard path: {path}")
        seen.add(path)
        if not path:
            yield ManifestFault(path, f"Empty shard path for {record.shard_id}")
        if (record.size_bytes or 0) < 0:
            yield ManifestFault(path, f"Negative size for {path}: {record.size_bytes}")
        if (record.row_count or 0) < 0:
            yield ManifestFault(path, f"Negative row count for {path}: {record.row_count}")
        needs_sha256 = record.sha256 is not None or record.blake3 is None
        if needs_sha256 and not _is_digest(record.sha256 or ""):
            yield ManifestFault(path, f"Invalid SHA-256 for {path}: {record.sha256}")
        if record.blake3 is not None and not _is_digest(record.blake3):
            yield ManifestFault(path, f"Invalid BLAKE3 for {path}: {record.blake3}")
