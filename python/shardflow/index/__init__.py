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
    """Hash the given files and count their rows, as `shardflow index` does.

    A damaged file does not raise. Its record gets a `problem`, and you get a `ShardflowWarning`.
    You are also warned of files that were skipped or seem to be missing, and of an empty result.

    Args:
        paths: The files, folders or URLs to index, or patterns with `*`, `**`, `?`, `[...]` and
            braces. Give one or a list.
        root: Store this folder as the manifest's root, and store each path relative to it. Without
            it, local paths are stored as they were given.
        include: Keep only the files that match one of these patterns.
        exclude: Leave out the files and folders that match one of these patterns.
        hidden: Also index other tools' working files, such as names that begin with a dot.
        as_shard: Treat the files that match one of these patterns as data, even if they look like
            companions. A companion is a file that only describes the data, such as a README.
        as_companion: Treat the files that match one of these patterns as companions.
        hash: Which digests to record: `"sha256"`, `"blake3"` or `"both"`.
        rows: If false, only hash the files, without decompressing them or counting rows.
        deep: Also look for damage inside the rows, for example by parsing every line of JSON Lines
            and checking every page of Parquet.
        seek: Also record seek points, the places where a reader can start in the middle of a shard.
            `save_manifest` writes them to a second file beside the manifest.
        metadata: Keys and values to copy into the `metadata` of every record.
        skip_unreadable: Warn of a path that cannot be read and leave it out, instead of raising.
        cache: Store the results in the user's cache folder, for a later `update` to reuse.
        update: Do not read a file again if the cache has its result and its size and timestamps are
            unchanged. This also turns on `cache`.
        part: `(i, n)` to index only part `i` of `n`, counted from 0. Join the parts with
            `merge_manifests`.
        threads: How many threads hash and decompress at once. The default is the number of cores
            that this process may use.
        io: How local files are read. `"auto"` uses what the page cache already holds and bypasses
            it for the rest. `"direct"` always bypasses it. `"mmap"` and `"read"` always go through
            it.
        io_depth: How many reads or requests may wait at once. The default depends on the kind of
            storage.
        progress: A function that is called from time to time with the bytes read so far and the
            total bytes to read.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
        trust_store: If a store reports a file's SHA-256, record that instead of downloading the
            file. Such a file is not checked for damage, and gets a row count only if it is Parquet
            or Vortex.
        executor: `"local"` reads the files on this machine. `"ray"` reads them on a Ray cluster
            that is already running.
        address: The `host:port` of the Ray cluster. The default comes from `RAY_ADDRESS`.
        **format: Options for files that could be read in more than one way: `header`, `delimiter`,
            `skip_rows`, `escape`, `encoding`, `field` and `tokens`. `shardflow_native.scan`
            describes each. The manifest keeps them, so later readers use them too.

    Returns:
        The manifest, with its records sorted by path. Save it with `save_manifest`.

    Raises:
        UnreadableError: Some paths could not be read. Its `failures` lists them all.
        MissingInputError: An input does not exist. This is a kind of `UnreadableError`, and of
            `FileNotFoundError`.
        StoreError: A store does not answer, or refuses the login.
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
