"""Which shards a job has finished."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardflow import _json
from shardflow.errors import FormatError, ShardflowWarning
from shardflow.storage import StrPath, read_json, write_atomically

__all__ = ["Checkpoint"]


@dataclass
class Checkpoint:
    """Processed ids, and failed ids with their reasons. Ids are any strings."""

    processed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)

    def mark_processed(self, shard_id: str) -> None:
        self.processed.add(shard_id)
        self.failed.pop(shard_id, None)

    def mark_failed(self, shard_id: str, reason: str) -> None:
        """Record a failure, unless the shard is already processed."""
        if shard_id not in self.processed:
            self.failed[shard_id] = reason

    def remaining(self, shard_ids: Iterable[str]) -> list[str]:
        """Return the ids still to do, failed ones included, in their order."""
        return [shard_id for shard_id in shard_ids if shard_id not in self.processed]

    def summary(self, shard_ids: Iterable[str]) -> dict[str, int]:
        """Count only the given ids: marks for other shards are not progress."""
        shard_ids = list(shard_ids)
        remaining = self.remaining(shard_ids)
        return {
            "total": len(shard_ids),
            "processed": len(shard_ids) - len(remaining),
            "failed": sum(shard_id in self.failed for shard_id in remaining),
            "remaining": len(remaining),
        }

    def to_dict(self) -> dict[str, Any]:
        return {"processed": sorted(self.processed), "failed": dict(sorted(self.failed.items()))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Checkpoint":
        if not isinstance(data, Mapping) or (data and not data.keys() & {"processed", "failed"}):
            raise FormatError('not a checkpoint: it has neither "processed" nor "failed"')
        processed, failed = data.get("processed", []), data.get("failed", {})
        if not isinstance(processed, list | set | tuple) or not _all_text(processed):
            raise FormatError('"processed" must be a list of ids')
        if not isinstance(failed, Mapping):
            raise FormatError('"failed" must be an object of ids and reasons')
        return cls(set(processed), dict(failed))

    def save(self, path: StrPath) -> None:
        """Replace the file atomically. Of several writers, the last wins."""
        write_atomically(path, _json.pieces(self.to_dict()))

    @classmethod
    def load(cls, path: StrPath) -> "Checkpoint":
        """Read a checkpoint. One that does not exist is empty, with a warning."""
        try:
            return read_json(path, cls.from_dict)
        except FileNotFoundError:
            message = f"{path}: no such checkpoint, so nothing counts as processed"
            warnings.warn(message, ShardflowWarning, stacklevel=2)
            return cls()


def _all_text(items: Iterable[object]) -> bool:
    return all(isinstance(item, str) for item in items)
