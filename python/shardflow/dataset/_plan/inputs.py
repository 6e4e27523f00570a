"""A source's shards: what each holds, what it is called, and how to tell if it has changed."""

import functools
import os
from dataclasses import dataclass, replace
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks
from shardflow._rows.readers.loader import as_spec
from shardflow._rows.task import ManifestEntry, current_task
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, redact_url
from shardflow.dataset._plan.sources import Verify
from shardflow.errors import FormatError


@dataclass(frozen=True)
class Expected:
    """What a manifest records of a file."""

    size: int | None
    algorithm: str
    digest: str
    verify: Verify
    indexed: ManifestEntry


@dataclass(frozen=True)
class Input:
    item: Any
    # Whether the item is known to name a file. Any other text may, too.
    is_file: bool = False
    size: int = 0
    expected: Expected | None = None
    # Set for a plan's part of a file, whose other parts may be written beside it by other jobs.
    part: tuple[int, int] | None = None
    # Where a listing gave it.
    listed: Stamp | None = None
    # Set if several tasks read parts of the file, which must all be of this version.
    pinned: Stamp | None = None

    @property
    def path(self) -> str | None:
        spec = as_spec(self.item)
        return None if spec is None else spec.path

    @property
    def declared(self) -> str | None:
        """The path, if it is ours to look at: a list of URLs may be there for any reason."""
        path = self.path
        return path if path is None or self.is_file or not is_url(path) else None

    def stamp(self) -> Stamp | None:
        """None if the item names no file."""
        try:
            path = self.declared
            return self.listed or (None if path is None else store_for(path).lasting_stamp(path))
        except (OSError, ValueError):
            return None

    def identity(self) -> tuple[Any, Any]:
        """Return what stays the same as the shard is edited, and what does not."""
        spec, stamp = as_spec(self.item), self.stamp()
        if spec is None or stamp is None:
            # A web address is signed anew for each run.
            origin = redact_url(self.item) if isinstance(self.item, str) else self.item
            return origin, (self.item, self.expected)
        if self.expected and self.expected.verify == "content":
            stamp = None
        place = store_for(spec.path).canonical(spec.path)
        return place, (self.item, stamp, self.expected)

    def label(self) -> str:
        spec = as_spec(self.item)
        if spec is None:
            return f"{self.item!r:.60}"
        if spec.row_start is None and spec.row_end is None:
            return f"{spec.path:.4096}"
        return f"{spec.path}, rows {spec.row_start or 0} to {spec.row_end or 'the end'}"

    def split(self, points: list[int]) -> list["Input"]:
        spec = as_spec(self.item)
        assert spec
        ranges = zip([spec.row_start or 0, *points], [*points, spec.row_end], strict=True)
        specs = [replace(spec, row_start=start, row_end=stop) for start, stop in ranges]
        size, pinned = self.size // len(specs), self.listed or store_for(spec.path).stamp(spec.path)
        return [replace(self, item=each, size=size, pinned=pinned) for each in specs]


def open_input(shard: Input) -> Chunks:
    """Check a shard against its manifest, at once: even steps that never read it depend on it."""
    task, path, expected = current_task(), shard.path, shard.expected
    if task and shard.declared is not None:
        task.declared.add(shard.declared)
    if task and path is not None and expected is not None:
        task.indexed[path] = expected.indexed
    if task and path is not None:
        stamp = _verified(path, expected) if expected and expected.verify != "none" else None
        if stamp := shard.pinned or stamp:
            task.checks.append(functools.partial(require_unchanged, path, stamp, expected))
            if shard.pinned:
                task.checks[-1]()
    is_named = shard.is_file or not isinstance(shard.item, str) or os.path.isfile(shard.item)
    return iter(
        [Chunk([shard.item], path and redact_url(path) if is_named or is_url(path or "") else None)]
    )


def require_unchanged(path: str, before: Stamp, expected: Expected | None) -> None:
    """A file can be replaced at the same size and mtime, but its ctime then moves."""
    if (now := store_for(path).stamp(path)) == before:
        return
    # So it does for a new link or mode, which only the digest tells from a change.
    if expected is None or _digest(path, expected.algorithm, now) != expected.digest:
        raise FormatError(f"{redact_url(path)}: changed while reading; run the job again")


def _verified(path: str, expected: Expected) -> Stamp:
    stamp = store_for(path).require_size(path, expected.size)
    if expected.verify == "content" and _digest(path, expected.algorithm, stamp) != expected.digest:
        raise FormatError(f"Checksum mismatch for {path}: it is not what the manifest records")
    return stamp


@functools.lru_cache(maxsize=64)
def _digest(path: str, algorithm: str, _stamp: Stamp) -> str:
    """Remembered for the file's other parts."""
    return store_for(path).digest(path, algorithm)
