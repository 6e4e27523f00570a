"""Joins the parts that `index --part` wrote into one manifest."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from shardflow._scan.outcome import used_schemas, without_rows
from shardflow._storage.paths import local_name, locate, stored_name
from shardflow._storage.urls import is_url
from shardflow.errors import InputError
from shardflow.manifest.seek_points import seek_files_of
from shardflow.models import ShardManifest
from shardflow.models.manifest import require_manifest, version_for
from shardflow.models.table import Table

# The settings that all parts must share, each with the words that an error uses for it.
_SHARED_SETTINGS = {
    "count": "the number of parts",
    "root": "the root",
    "selection": "the inputs or options",
    "hash": "the hash",
    "metadata": "--meta",
    "seek": "--seek",
    "listing": "the files found; if the parts lie among the data, write them elsewhere",
}


def merge_manifests(parts: Iterable[ShardManifest]) -> ShardManifest:
    """Join the parts of a manifest into the manifest that a single run would have built.

    Args:
        parts: Every manifest from `build_manifest(..., part=(i, n))`. If you give one whole
            manifest instead, it is returned unchanged.

    Raises:
        InputError: A part is missing or repeated, or the parts were built from different files or
            with different options.
    """
    return merge_named([(f"manifest {n}", part) for n, part in enumerate(parts, 1)])


def merge_named(named: list[tuple[str, ShardManifest]]) -> ShardManifest:
    """Like `merge_manifests`, with a name for each part to use in errors."""
    if not named:
        raise InputError("there are no parts to merge")
    for _, part in named:
        require_manifest(part)
    _, first = named[0]
    if len(named) == 1 and first.part is None:
        return first
    _require_complete(named)

    joined = Table.concat([part._table(whole=True) for _, part in named])
    table = joined.sorted_unique()
    if len(table) < len(joined):
        ((path, _),) = Counter(joined.column("path")).most_common(1)
        raise InputError(f"{path} is in more than one part")
    template = replace(
        first._with_table(table.take([])),
        schema_version=version_for(table),
        schemas={key: value for _, part in named for key, value in part.schemas.items()},
        part=None,
        _file=None,
        _seek_files=tuple(file for _, part in named for file in seek_files_of(part)),
    )
    return template._with_table(table)


def drop_record_of(manifest: ShardManifest, file: str) -> ShardManifest:
    """Return the manifest without any record of this file, or any schema that only it had."""
    table = without_file(manifest._table(whole=True), local_name(manifest.root or ""), file)
    result = manifest._with_table(table)
    result.schemas = used_schemas(table, manifest.schemas)
    return result


def without_file(table: Table, base: str, file: str) -> Table:
    """Return the table without any row whose path, below `base`, leads to this file."""
    resolve = str if is_url(file) else os.path.realpath
    target = resolve(file)
    name = stored_name(os.path.basename(target))
    rows = [
        row
        for row, path in enumerate(table.column("path"))
        if path.endswith(name) and resolve(locate(base, path)) == target
    ]
    return without_rows(table, rows)


def _require_complete(named: list[tuple[str, ShardManifest]]) -> None:
    """Raise unless these are all the parts of one run, each exactly once."""
    first_name, first = named[0]
    expected = _settings(first_name, first)
    count = expected["count"]
    names: dict[int, str] = {}
    for name, part in named:
        settings = _settings(name, part)
        for key, words in _SHARED_SETTINGS.items():
            if settings.get(key) != expected.get(key):
                raise InputError(f"{name} and {first_name} are mismatched: they differ in {words}")
        index = settings["index"]
        if not 0 <= index < count:
            raise InputError(f"{name}: there is no part {index} of {count}")
        if index in names:
            raise InputError(f"part {index}/{count} is repeated: {names[index]} and {name}")
        names[index] = name
    if missing := count - len(names):
        # The count comes from a file and may be huge, so only the first few are looked for.
        shown = [str(n) for n in range(min(count, len(names) + 10)) if n not in names]
        more = f" and {missing - len(shown):,} more" if missing > len(shown) else ""
        raise InputError(f"missing from the {count:,} parts: {', '.join(shown)}{more}")


def _settings(name: str, manifest: ShardManifest) -> dict[str, Any]:
    if manifest.part is None:
        raise InputError(
            f"{name} is a whole manifest, not a part from `index --part`; "
            "to combine datasets, index their folders together"
        )
    stated = {"root": manifest.root, "selection": manifest.selection or None}
    return {**manifest.part, **stated, "seek": bool(manifest.seek_points)}
