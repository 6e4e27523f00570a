"""One shard of a source: what it holds, what it is called, and how to tell if it has changed."""

import functools
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardflow._rows.chunks import Chunk, Chunks
from shardflow._rows.readers.loader import as_spec
from shardflow._rows.task import FileContext, Task, current_task
from shardflow._seek.file import EntryRef, is_there
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, redact_url
from shardflow.dataset._plan.sources import Verify
from shardflow.errors import FormatError
from shardflow.models import ShardRecord


@dataclass(frozen=True)
class ExpectedFile:
    """What a manifest records about a file, and how closely to check it."""

    size: int | None
    algorithm: str
    digest: str
    verify: Verify


class InputIdentity(NamedTuple):
    """The values that tell a later run whether it has the same input."""

    # Stays the same when the input is edited, as a file's path does.
    name: Any
    # Changes when the input is edited.
    version: Any


@dataclass(frozen=True)
class InputShard:
    """An item of a source, with what is known about the file that it may name."""

    item: Any
    # Whether the item is known to name a file. Any other string might name one too.
    is_file: bool = False
    size: int = 0
    expected: ExpectedFile | None = None
    context: FileContext | None = None
    # The start and stop, if a worker's plan has only part of the file. Other jobs may write the
    # other parts to the same folder.
    plan_rows: tuple[int, int] | None = None
    # The record and the seek points of such a file, if it has any.
    seek: tuple[ShardRecord, EntryRef] | None = None
    # The stamp that a store's listing gave, which saves a request.
    listed_stamp: Stamp | None = None
    # Set if several tasks read parts of the file. They must all read this version of it.
    pinned_stamp: Stamp | None = None

    @property
    def path(self) -> str | None:
        spec = as_spec(self.item)
        return None if spec is None else spec.path

    @property
    def checkable_path(self) -> str | None:
        """The path, unless it is a URL from a plain list, which may not be meant for fetching."""
        path = self.path
        return path if path is None or self.is_file or not is_url(path) else None

    def identity(self) -> InputIdentity:
        spec, stamp = as_spec(self.item), self._stamp()
        if spec is None or stamp is None:
            # A signed URL has another signature in each run.
            name = redact_url(self.item) if isinstance(self.item, str) else self.item
            return InputIdentity(name, (self.item, self.expected, self.context))
        if self.expected and self.expected.verify == "content":
            stamp = None  # The digest is checked, so a file that was only touched is the same.
        name = store_for(spec.path).canonical(spec.path)
        return InputIdentity(name, (self.item, stamp, self.expected, self.context))

    def label(self) -> str:
        """Describe the shard for an error message."""
        spec = as_spec(self.item)
        if spec is None:
            return f"{self.item!r:.60}"
        if spec.row_start is None and spec.row_end is None:
            return f"{spec.path:.4096}"
        return f"{spec.path}, rows {spec.row_start or 0} to {spec.row_end or 'the end'}"

    def split(self, rows: list[int]) -> list["InputShard"]:
        """Cut the file into several shards, at these row numbers."""
        spec = as_spec(self.item)
        assert spec
        ranges = zip([spec.row_start or 0, *rows], [*rows, spec.row_end], strict=True)
        parts = [replace(spec, row_start=start, row_end=stop) for start, stop in ranges]
        size = self.size // len(parts)
        stamp = self.listed_stamp or store_for(spec.path).stamp(spec.path)
        return [replace(self, item=part, size=size, pinned_stamp=stamp) for part in parts]

    def _stamp(self) -> Stamp | None:
        """Return None if the item names no file."""
        if self.listed_stamp:
            return self.listed_stamp
        try:
            path = self.checkable_path
            return None if path is None else store_for(path).lasting_stamp(path)
        except (OSError, ValueError):
            return None


def open_input(shard: InputShard) -> Chunks:
    """Return the shard's item as a task's first chunk.

    The file is checked against its manifest here, and not by the reader, because the result
    depends on it even if no step reads it.
    """
    task, path = current_task(), shard.path
    if task and path is not None:
        _register(task, shard, path)
    is_path = shard.is_file or not isinstance(shard.item, str) or os.path.isfile(shard.item)
    chunk_path = redact_url(path) if path and (is_path or is_url(path)) else None
    return iter([Chunk([shard.item], chunk_path)])


def _register(task: Task, shard: InputShard, path: str) -> None:
    """Tell the task about its file, verify the file, and arrange to check it again at the end."""
    expected, verified_stamp = shard.expected, None
    if shard.checkable_path is not None:
        task.declared.add(path)
    if shard.context is not None:
        task.contexts[path] = shard.context
    if shard.seek and is_there(shard.seek[1].path):
        from shardflow._seek.entry import SeekEntry
        from shardflow._seek.source import ShardSource

        task.sources[path] = ShardSource(path, shard.seek[0], SeekEntry(shard.seek[1]))
    if expected is not None and expected.verify != "none":
        verified_stamp = _verify(path, expected)
    if stamp := shard.pinned_stamp or verified_stamp:
        task.input_checks.append(functools.partial(_require_unchanged, path, stamp, expected))
    if shard.pinned_stamp:
        _require_unchanged(path, shard.pinned_stamp, expected)


def _require_unchanged(path: str, before: Stamp, expected: ExpectedFile | None) -> None:
    # The whole stamp is compared, as a replacement of the same size and mtime has another ctime.
    if (now := store_for(path).stamp(path)) == before:
        return
    # A new link or mode also moves the ctime. Only the digest can show that the bytes are the same.
    if expected is None or _digest(path, expected.algorithm, now) != expected.digest:
        raise FormatError(f"{redact_url(path)}: changed while reading; run the job again")


def _verify(path: str, expected: ExpectedFile) -> Stamp:
    stamp = store_for(path).require_size(path, expected.size)
    if expected.verify == "content" and _digest(path, expected.algorithm, stamp) != expected.digest:
        raise FormatError(f"Checksum mismatch for {path}: it is not what the manifest records")
    return stamp


@functools.lru_cache(maxsize=64)
def _digest(path: str, algorithm: str, _stamp: Stamp) -> str:
    """Hash a file once for all of its parts. The stamp is only there to key the cache."""
    return store_for(path).digest(path, algorithm)
