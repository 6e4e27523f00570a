"""Joins the parts of a manifest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from shardflow.errors import InputError
from shardflow.models import ShardManifest
from shardflow.models.manifest import version_for
from shardflow.models.table import Table

# What parts must agree on, and what it means if they do not.
_DIFFERENCES = {
    "count": "the number of parts",
    "root": "the root",
    "selection": "the inputs or options",
    "hash": "the hash",
    "metadata": "--meta",
    "listing": "the files found; if the parts lie among the data, write them elsewhere",
}


def merge_manifests(parts: Iterable[ShardManifest]) -> ShardManifest:
    """Return the manifest that one run would have made. A lone whole manifest is returned as it is.

    Raises:
        InputError: A part is missing, repeated, or of another run.
    """
    return merge_named([(f"manifest {n}", part) for n, part in enumerate(parts, 1)])


def merge_named(named: list[tuple[str, ShardManifest]]) -> ShardManifest:
    if not named:
        raise InputError("there are no parts to merge")
    first_name, first = named[0]
    if len(named) == 1 and first.part is None:
        return first
    names: dict[int, str] = {}
    count = _settings(first_name, first)["count"]
    for name, part in named:
        settings, expected = _settings(name, part), _settings(first_name, first)
        for key, meaning in _DIFFERENCES.items():
            if settings.get(key) != expected.get(key):
                raise InputError(
                    f"{name} and {first_name} are mismatched: they differ in {meaning}"
                )
        index = settings["index"]
        if not 0 <= index < count:
            raise InputError(f"{name}: there is no part {index} of {count}")
        if index in names:
            raise InputError(f"part {index}/{count} is repeated: {names[index]} and {name}")
        names[index] = name
    if lacking := count - len(names):
        absent = [str(n) for n in range(min(count, len(names) + 10)) if n not in names]
        listed = ", ".join(absent) + (
            f" and {lacking - len(absent):,} more" * (lacking > len(absent))
        )
        raise InputError(f"missing from the {count:,} parts: {listed}")

    joined = Table.concat([part._table(whole=True) for _, part in named])
    table = joined.sorted_unique()
    if len(table) < len(joined):
        ((path, _),) = Counter(joined.column("path")).most_common(1)
        raise InputError(f"{path} is in more than one part")
    head = replace(
        first._with_table(table.take([])),
        schema_version=version_for(table),
        schemas={key: value for _, part in named for key, value in part.schemas.items()},
        part=None,
        _file=None,
    )
    return head._with_table(table)


def _settings(name: str, manifest: ShardManifest) -> dict[str, Any]:
    if manifest.part is None:
        raise InputError(f"{name} is a whole manifest, not a part from `index --part`")
    return {**manifest.part, "root": manifest.root, "selection": manifest.selection or None}
