"""The classes that hold a manifest and its records."""

from shardflow.models.manifest import BLAKE3_SCHEMA_VERSION, SCHEMA_VERSION, ShardManifest
from shardflow.models.record import ShardRecord, ShardSlice

__all__ = ["BLAKE3_SCHEMA_VERSION", "SCHEMA_VERSION", "ShardManifest", "ShardRecord", "ShardSlice"]
