"""A manifest and its records."""

from shardflow.models._manifest import BLAKE3_SCHEMA_VERSION, SCHEMA_VERSION, ShardManifest
from shardflow.models._record import ShardRecord, ShardSlice

__all__ = ["BLAKE3_SCHEMA_VERSION", "SCHEMA_VERSION", "ShardManifest", "ShardRecord", "ShardSlice"]
