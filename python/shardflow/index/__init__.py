"""Build a manifest from files, folders and patterns."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from shardflow.errors import ShardflowWarning
from shardflow.index._finding import Filters, Inputs
from shardflow.index._indexer import Indexer
from shardflow.models import ShardManifest
from shardflow.storage import StrPath

__all__ = ["build_manifest"]


def build_manifest(
    paths: Iterable[StrPath] | StrPath,
    *,
    root: StrPath | None = None,
    include: Iterable[str] | str = (),
    exclude: Iterable[str] | str = (),
    hidden: bool = True,
    rows: bool = True,
    deep: bool = False,
    header: bool = True,
    metadata: Mapping[str, Any] | None = None,
    skip_unreadable: bool = False,
    threads: int | None = None,
    io: Literal["auto", "mmap", "read"] = "auto",
    io_depth: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> ShardManifest:
    """Hash and count every file, and return records sorted by path.

    A damaged shard gets a `problem`. That, anything skipped, and an empty result each give a
    `ShardflowWarning`. Arguments not listed here are those of `shardflow_native.scan`.

    Args:
        paths: Files, folders, and patterns with `*`, `**`, `?`, `[...]` and braces.
        root: Store this folder, and paths below it. Without it, paths are stored as given.
        include: Keep only files that match one of these patterns.
        exclude: Leave out files and folders that match one of these patterns.
        hidden: False to leave out names that begin with a dot.
        metadata: Copied into every record.
        skip_unreadable: Warn of paths that cannot be read, instead of raising.

    Raises:
        UnreadableError: It lists every path that could not be read. If an input does not exist,
            it is also a `FileNotFoundError`.
    """
    inputs = Inputs()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        inputs.add_argument(os.fspath(path))
    messages: list[str] = []
    indexer = Indexer(
        inputs=inputs,
        warn=messages.append,
        root=None if root is None else os.fspath(root),
        filters=Filters(_as_tuple(include), _as_tuple(exclude), hidden),
        rows=rows,
        deep=deep,
        header=header,
        metadata=metadata or {},
        skip_unreadable=skip_unreadable,
        threads=threads,
        io=io,
        io_depth=io_depth,
    )
    manifest = indexer.scan(indexer.find(), progress)
    if not manifest.records:
        messages.append("no files were found, so the manifest is empty")
    for message in messages:
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    return manifest


def _as_tuple(patterns: Iterable[str] | str) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)
