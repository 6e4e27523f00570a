"""Reads the files in which other tools list a folder's shards: MDS's `index.json`, and the
`state.json` and `dataset_dict.json` of Hugging Face's `save_to_disk`."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardflow import _json
from shardflow._layout.companions import paths_named
from shardflow._scan.probe import Probe
from shardflow.errors import FormatError
from shardflow.models.table import Table

# An index of 500,000 MDS shards has about this size.
_MAX_LISTING_BYTES = 256 << 20
# The name of each listing, the patterns of the shards that it lists, and a key near its start.
_KINDS = {
    "index.json": (("*.mds", "*.mds.*"), b'"shards"'),
    "state.json": (("data-*-of-*.arrow",), b'"_data_files"'),
    "dataset_dict.json": ((), b'"splits"'),
}


class ListedFile(NamedTuple):
    """What a listing says of a file."""

    path: str
    size_bytes: int | None = None
    sha256: str | None = None
    row_count: int | None = None


class Listing(NamedTuple):
    path: str
    # Each shard has one or more forms, such as plain and compressed, of which one must be there.
    shards: list[list[ListedFile]]
    # The files beside it that look like its shards.
    neighbours: list[str]
    is_empty: bool = False


def find_listings(files: Table, probe: Probe) -> Iterator[Listing]:
    """Read the listings among the files, and those beside their shards that a filter left out."""
    for name, (patterns, key) in _KINDS.items():
        neighbours: dict[str, list[str]] = {}
        for path in paths_named(files, *patterns) if patterns else ():
            neighbours.setdefault(os.path.join(os.path.dirname(path), name), []).append(path)
        paths = paths_named(files, name)
        paths += probe.existing(sorted(neighbours.keys() - paths))
        for path, start in zip(paths, probe.read_starts(paths, 256), strict=True):
            if not start and path in neighbours:
                yield Listing(path, [], [], is_empty=True)
            elif key in start:
                (text,) = probe.read_starts([path], _MAX_LISTING_BYTES)
                try:
                    shards = _parse(name, os.path.dirname(path), _json.loads(text))
                except (FormatError, LookupError, TypeError, AttributeError):
                    continue  # some other file, or a damaged one, which the scan reports
                yield Listing(path, shards, neighbours.get(path, []))


def _parse(name: str, folder: str, data: Any) -> list[list[ListedFile]]:
    def below(*names: str) -> str:
        path = os.path.normpath(os.path.join(*names))
        if path.startswith(("/", "../")):
            raise FormatError("it leads out of its folder")
        return os.path.join(folder, path)

    def mds_file(shard: Any, form: Any) -> ListedFile:
        digest = form["hashes"].get("sha256")
        return ListedFile(below(form["basename"]), form["bytes"], digest, shard["samples"])

    if name == "state.json":
        return [[ListedFile(below(each["filename"]))] for each in data["_data_files"]]
    if name == "dataset_dict.json":
        return [[ListedFile(below(split, "state.json"))] for split in data["splits"]]
    return [
        [mds_file(shard, form) for form in filter(None, (shard["zip_data"], shard["raw_data"]))]
        for shard in data["shards"]
        if shard["format"] == "mds"
    ]
