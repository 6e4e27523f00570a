"""Builds a manifest from files, folders and patterns."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from shardflow._scan.arguments import add_arguments
from shardflow._scan.inputs import Inputs
from shardflow._scan.options import ExecutorName, Hash, IoMode, ProgressCallback, ScanOptions
from shardflow._scan.selection import Filters
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath
from shardflow.errors import ShardflowWarning
from shardflow.index.indexer import Indexer, IndexOptions
from shardflow.models import ShardManifest
from shardflow.models.format_options import FormatKeywords, format_options
from shardflow.models.manifest import describe_missing
from shardflow.models.part import Part

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["build_manifest"]


def build_manifest(
    paths: Iterable[StrPath] | StrPath,
    *,
    root: StrPath | None = None,
    include: Iterable[str] | str = (),
    exclude: Iterable[str] | str = (),
    hidden: bool = False,
    as_shard: Iterable[str] | str = (),
    as_companion: Iterable[str] | str = (),
    hash: Hash = "sha256",
    rows: bool = True,
    deep: bool = False,
    seek: bool = False,
    metadata: Mapping[str, Any] | None = None,
    skip_unreadable: bool = False,
    cache: bool = False,
    update: bool = False,
    part: tuple[int, int] | None = None,
    threads: int | None = None,
    io: IoMode = "auto",
    io_depth: int | None = None,
    progress: ProgressCallback | None = None,
    storage_options: StorageOptions | None = None,
    trust_store: bool = False,
    executor: ExecutorName = "local",
    address: str | None = None,
    **format: "Unpack[FormatKeywords]",
) -> ShardManifest:
    """Hash and count every file, and return records sorted by path.

    A damaged shard gets a `problem`. That, anything skipped or missing, and an empty result each
    give a `ShardflowWarning`. Arguments not listed here, such as `delimiter` and `tokens`, are
    those of `shardflow_native.scan`. The manifest keeps them for its readers.

    Args:
        paths: Files, folders, and patterns with `*`, `**`, `?`, `[...]` and braces, or URLs.
        root: Store this folder, and paths below it. Without it, local paths are stored as given.
        include: Keep only files that match one of these patterns.
        exclude: Leave out files and folders that match one of these patterns.
        hidden: Also take other tools' bookkeeping, such as names that begin with a dot.
        as_shard: Take what matches one of these patterns as data, whatever its name.
        as_companion: Take what matches as a file that only describes the data.
        seek: Also note seek points, which `save_manifest` writes beside the manifest.
        metadata: Copied into every record.
        skip_unreadable: Warn of paths that cannot be read, instead of raising.
        cache: Record the results in the user's cache, as the command does.
        update: Reuse what the cache knows of unchanged files. It implies `cache`.
        part: `(i, n)` to scan only share `i` of `n`, from 0, for `merge_manifests`.
        trust_store: Take a SHA-256 that the store reports, and read only that file's footer.
        executor: `ray` reads on a running cluster, at `address` or `RAY_ADDRESS`.

    Raises:
        UnreadableError: It lists every path that could not be read. If an input does not exist,
            it is also a `FileNotFoundError`.
    """
    options = IndexOptions(
        root=None if root is None else os.fspath(root),
        filters=Filters.of(
            hidden, include=include, exclude=exclude, as_shard=as_shard, as_companion=as_companion
        ),
        scan=ScanOptions(
            hash=hash,
            rows=rows,
            deep=deep,
            format=format_options(format),
            threads=threads,
            io=io,
            io_depth=io_depth,
            trust_store=trust_store,
            executor=executor,
            address=address,
        ),
        metadata=metadata or {},
        skip_unreadable=skip_unreadable,
        cache=cache or update,
        update=update,
        part=Part.given(part),
        seek=seek,
    )
    messages: list[str] = []
    with using_options(storage_options):
        inputs = Inputs()
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        add_arguments(inputs, (os.fspath(path) for path in given))
        indexer = Indexer(inputs, options, messages.append)
        manifest = indexer.scan(indexer.find(), progress).manifest
    if not len(indexer.all_files):
        messages.append("no files were found, so the manifest is empty")
    if manifest.missing:
        messages.append(describe_missing(manifest.missing))
    for message in messages:
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    return manifest
