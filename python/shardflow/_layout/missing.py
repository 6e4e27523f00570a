"""Finds the files that a set says it has, but which are not there."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from shardflow._layout.companions import paths_named
from shardflow._layout.listings import Listing
from shardflow._layout.numbered import NumberedSet, find_gaps
from shardflow._scan import megatron
from shardflow._scan.finding import FoundFiles
from shardflow._scan.patterns import escape_glob
from shardflow._scan.probe import Probe
from shardflow._scan.selection import Search
from shardflow._storage.paths import locate, stored_name
from shardflow.models.manifest import MissingFile

# Bounds the size of the manifest. Whatever is missing, it fails `--strict` all the same.
_MAX_MISSING = 100_000


def find_missing(
    found: FoundFiles,
    probe: Probe,
    listings: list[Listing],
    numbered: list[NumberedSet],
    lone: list[str],
) -> list[MissingFile]:
    """`lone` has the Megatron indexes whose tokens were not found."""
    missing = dict(_absent_indexes(found, probe))
    implied = functools.cache(lambda: list(_implied_searches(found, probe)))
    for owner, paths in _gaps(found, listings, numbered, lone):
        # What the user's patterns and filters would have left out is not missing.
        expected = found.filters.select(implied(), paths)
        absent = set(expected).difference(probe.existing(expected))
        for path in absent.union(found.filters.select(found.searches, paths)):
            missing.setdefault(path, owner)
        if len(missing) >= _MAX_MISSING:
            break
    pairs = sorted(missing.items())[:_MAX_MISSING]
    return [{"path": path, "expected_by": owner} for path, owner in pairs]


def lone_indexes(found: FoundFiles, probe: Probe, companions: set[str]) -> list[str]:
    """Return the Megatron indexes that have no `.bin` among the files."""
    return _megatron_indexes(
        [p for p in paths_named(found.files, "*.idx") if p not in companions], probe
    )


def _megatron_indexes(paths: list[str], probe: Probe) -> list[str]:
    starts = zip(paths, probe.read_starts(paths, len(megatron.MAGIC)), strict=True)
    return [path for path, start in starts if start == megatron.MAGIC]


def _gaps(
    found: FoundFiles, listings: list[Listing], numbered: list[NumberedSet], lone: list[str]
) -> Iterator[tuple[str, list[str]]]:
    """Yield each file that expects others, with those of them that were not found."""
    files = found.files
    for listing in listings:
        wanted = [form.path for forms in listing.shards for form in forms]
        present = set(files.take(files.find_rows("path", wanted)).column("path"))
        shards = (forms for forms in listing.shards if present.isdisjoint(f.path for f in forms))
        if absent := [forms[0].path for forms in shards if forms]:
            yield listing.path, absent
    yield from ((path, [path.removesuffix(".idx") + ".bin"]) for path in lone)
    yield from find_gaps(numbered)


def _absent_indexes(found: FoundFiles, probe: Probe) -> Iterable[tuple[str, str]]:
    """Return the `.idx` that each Megatron `.bin` lacks. No filter excuses that, as it needs one.

    A `.bin` is Megatron's if it is named so, or if another in its folder has such an index.
    """
    files = found.files
    owners = {megatron.index_of(path): path for path in paths_named(files, "*.bin")}
    present = files.take(files.find_rows("path", list(owners))).column("path")
    if not (absent := owners.keys() - present):
        return []
    folders = set(map(os.path.dirname, absent))
    samples = {os.path.dirname(path): path for path in present if os.path.dirname(path) in folders}
    folders = set(map(os.path.dirname, _megatron_indexes(list(samples.values()), probe)))
    needed = [p for p in absent if megatron.has_megatron_name(p) or os.path.dirname(p) in folders]
    return ((path, owners[path]) for path in set(needed).difference(probe.existing(needed)))


def _implied_searches(found: FoundFiles, probe: Probe) -> Iterator[Search]:
    """Yield the patterns that a shell may have expanded into the files that were named one by one.

    A pattern such as `*.parquet` is assumed if it matches just those files, and more than one.
    """
    named = defaultdict(set)
    inputs = [*found.named, *(folder for folder, patterns in found.searches if not patterns)]
    for folder, name in map(os.path.split, inputs if probe.objects is None else ()):
        named[folder].add(name)
    for folder, names in named.items():
        if len(names) > 1:
            local = locate(probe.base, folder)
            others = set(map(stored_name, probe.names_in(local))) - names
            others = {n for n in others if n[0] != "." and not os.path.isdir(locate(local, n))}
            ends = {os.path.splitext(name)[1] for name in names} if others else {""}
            unnamed = itertools.product(ends, others)
            ends -= {end for end, other in unnamed if other.endswith(end)}
            yield from (Search(folder, (f"*{escape_glob(end)}",)) for end in sorted(ends))
