"""Finds the files that a pattern matches, with the walk that `index` uses."""

import itertools
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from shardflow._layout.partitions import Partition, infer_types, partition_of
from shardflow._layout.survey import survey
from shardflow._native import match_paths
from shardflow._rows.readers.request import InputFileSpec
from shardflow._scan.arguments import add_arguments
from shardflow._scan.finding import FoundFiles, find_files
from shardflow._scan.inputs import NO_MATCH, NO_SUCH_INPUT, Inputs
from shardflow._scan.options import FileSet, ScanOptions
from shardflow._scan.patterns import escape_glob, expand_braces, has_wildcard, split_at_wildcard
from shardflow._scan.probe import Probe
from shardflow._scan.roots import default_root
from shardflow._scan.scan import stat_files
from shardflow._scan.selection import Filters
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import local_name, locate
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, join_url, normalize_url, redact_url
from shardflow.dataset._plan.sources import GlobSource
from shardflow.errors import FormatError, MissingInputError, ShardflowWarning, UnreadableError
from shardflow.models.manifest import describe_missing
from shardflow.models.table import Table

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

_ONLY_COMPANIONS = "all its files only describe data; as_shard= (--as-shard) takes them as data"


@dataclass(frozen=True)
class FileEntry:
    """A file that `resolve_glob` found.

    Attributes:
        spec: The file, in the form that the readers take.
        size: Its size in bytes.
    """

    spec: InputFileSpec
    size: int
    # Set for an object, whose stamp comes with the store's listing.
    _stamp: Stamp | None = field(default=None, repr=False, compare=False)
    _partition: Partition = field(default=(), repr=False, compare=False)

    @property
    def path(self) -> str:
        """The path or URL of the file."""
        return self.spec.path


def resolve_glob(
    source: GlobSource | str, *, storage_options: StorageOptions | None = None
) -> list[FileEntry]:
    """List the files that `Dataset.from_files` would take for a pattern.

    A wildcard passes over other tools' working files, and over companions such as a README.

    Args:
        source: A file, a folder, a URL or a pattern, or the `source` of a dataset from
            `Dataset.from_files`. A folder gives all the shards in it.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Returns:
        One entry for each file, sorted by path.

    Raises:
        MissingInputError: Nothing matches, and the source does not have `empty_glob_ok`.
    """
    glob = source if isinstance(source, GlobSource) else GlobSource(os.fspath(source))
    with using_options(glob.storage_options if storage_options is None else storage_options):
        found, probe, entries = _match(glob)
        layout = survey(found, probe)

    named = set(found.named)
    # A name that is spelled out is taken, also after a wildcard, as in `*/README.txt`.
    spelled = {each.rpartition("/")[2] for search in found.searches for each in search.patterns}
    shards = {
        path: entry
        for path, entry in entries.items()
        if path not in layout.companions or path in named or os.path.basename(path) in spelled
    }
    for path, entry in shards.items():
        # Braces name files too, but only a file that is asked for alone is taken as it is.
        if named != {path} and (reason := layout.why_not_read(path, entry.size)):
            raise FormatError(f"{redact_url(entry.path)}: {reason}")
    if not (shards or glob.empty_glob_ok):
        raise MissingInputError(
            [(redact_url(glob.pattern), _ONLY_COMPANIONS if entries else NO_MATCH)]
        )
    for message in layout.warnings:
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    if layout.missing:
        warnings.warn(describe_missing(layout.missing), ShardflowWarning, stacklevel=2)

    folders = {os.path.dirname(redact_url(entry.path)) for entry in shards.values()}
    types = infer_types(sorted(folders), redact_url(locate(probe.base, found.filters.below)))
    if not types:
        return list(shards.values())
    return [replace(each, _partition=partition_of(each.path, types)) for each in shards.values()]


def list_matches(pattern: str) -> list[str]:
    """Return every file that matches, whatever it is."""
    glob = GlobSource(pattern, empty_glob_ok=True, filters=Filters(left_out="nothing"))
    return [entry.path for entry in _match(glob)[2].values()]


def _match(glob: GlobSource) -> tuple[FoundFiles, Probe, dict[str, FileEntry]]:
    """Walk, and return the files that the pattern itself matches by their stored paths."""
    inputs = Inputs()
    add_arguments(inputs, [glob.pattern])
    root = None if inputs.objects is None else default_root(inputs.anchors()) or ""
    found = find_files(inputs, root, glob.filters, ScanOptions())
    absent = sorted({path for path, why in found.unreadable if why in (NO_MATCH, NO_SUCH_INPUT)})
    if failures := [failure for failure in found.unreadable if failure[0] not in absent]:
        raise UnreadableError(sorted(failures))
    if absent and not glob.empty_glob_ok:
        raise MissingInputError([(path, NO_MATCH) for path in absent])
    for path, reason in sorted(set(found.skipped)):
        warnings.warn(f"skipped {path}: {reason}", ShardflowWarning, stacklevel=3)

    stored = found.files.column("path")
    paths = [redact_url(join_url(root, p)) if root is not None else local_name(p) for p in stored]
    matches = _matching_exactly(paths, inputs)
    found.files = found.files.take(list(matches.values()))
    entries = (
        _remote_entries(inputs.objects, matches)
        if inputs.objects
        else _local_entries(found.files, matches)
    )
    return (
        found,
        Probe(root or "", inputs.objects),
        dict(zip(found.files.column("path"), entries, strict=True)),
    )


def first_match(pattern: str, paths: Sequence[str]) -> str | None:
    """Return the first of these paths that `resolve_glob` would list if the file existed."""
    patterns = []
    for choice in expand_braces(normalize_url(pattern)):
        folder, below = (choice, "") if is_url(choice) else split_at_wildcard(choice)
        if is_url(choice):
            absolute = redact_url(choice).rstrip("/")
        elif has_wildcard(below) and not os.path.lexists(choice):
            absolute = f"{escape_glob(os.path.realpath(folder))}/{below}"
        else:
            absolute = escape_glob(os.path.realpath(choice))
        # A name with no wildcard may be a folder.
        patterns += [absolute] if has_wildcard(below or absolute) else [absolute, f"{absolute}/**"]
    names = [store_for(path).canonical(path).lstrip("/") for path in paths]
    return next(itertools.compress(paths, match_paths(patterns, names)), None)


def _local_entries(files: Table, paths: Iterable[str]) -> list[FileEntry]:
    sizes = stat_files(FileSet(files, ""), ScanOptions())
    if failures := sizes.unreadable(""):
        raise UnreadableError(sorted(failures))
    pairs = zip(paths, sizes.table.column("size_bytes"), strict=True)
    return [FileEntry(InputFileSpec(path), size) for path, size in pairs]


def _remote_entries(objects: "ObjectListing", urls: Iterable[str]) -> list[FileEntry]:
    from shardflow._storage.remote.store import stamp_of

    entries = (objects.entries[url] for url in urls)
    return [FileEntry(InputFileSpec(e.url), e.size or 0, stamp_of(e)) for e in entries]


def _matching_exactly(paths: list[str], inputs: Inputs) -> dict[str, int]:
    """Return the paths that the pattern itself matches, each with its index in the list.

    The walk gives more than that: it also lists all the files in a folder that a wildcard matches.
    """
    patterns = [f"{escape_glob(folder) or '.'}/**" for folder in inputs.folders]
    for search in inputs.searches.values():
        patterns += [
            f"{escape_glob(folder)}/{each}" for folder, below in search.items() for each in below
        ]
    named = set(inputs.files)
    matches = match_paths(patterns, [path.lstrip("/") for path in paths])
    return {path: n for n, path in enumerate(paths) if matches[n] or path in named}
