"""Save, load, check and compare manifests."""

from collections.abc import Container
from typing import TYPE_CHECKING, Protocol

from shardflow._lazy import lazy_names
from shardflow.models import ShardManifest, ShardRecord

if TYPE_CHECKING:
    from shardflow.manifest._diff import diff_manifests
    from shardflow.manifest._files import load_manifest, save_manifest
    from shardflow.manifest._merge import merge_manifests
    from shardflow.manifest._validate import validate_manifest
    from shardflow.manifest._verify import verify_manifest
else:
    __getattr__, __dir__ = lazy_names(
        globals(), "_files", "_validate", "_verify", "_diff", "_merge"
    )

__all__ = [
    "diff_manifests",
    "load_manifest",
    "merge_manifests",
    "remaining_records",
    "save_manifest",
    "validate_manifest",
    "verify_manifest",
]


class _Progress(Protocol):
    @property
    def processed(self) -> Container[str]: ...


def remaining_records(manifest: ShardManifest, checkpoint: _Progress) -> list[ShardRecord]:
    """Return the records that a `Checkpoint` does not have as processed, in manifest order."""
    return [record for record in manifest.records if record.shard_id not in checkpoint.processed]
