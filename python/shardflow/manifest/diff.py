"""Compares two manifests, path by path."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardflow._scan.selection import input_folder
from shardflow.errors import InputError
from shardflow.models import ShardManifest
from shardflow.models.manifest import digests_of
from shardflow.models.table import Table, parse_field


def diff_manifests(
    baseline: ShardManifest, candidate: ShardManifest, *, relative: bool = False
) -> dict[str, Any]:
    """Return the `added`, `removed` and `changed` shards, each sorted by path, and more.

    A shard has changed if its size or digest has. `moved` pairs removed and added paths of one
    content; they stay in those lists too. `summary` and `schema_changes` compare the wholes.
    `unicode_variants` appears when a removed and an added path differ only in Unicode
    normalisation, as after a copy from macOS.

    Args:
        relative: Compare the paths below each manifest's input folder.

    Raises:
        InputError: The manifests have no digest in common.
    """
    return compare(baseline, candidate, relative, DiffSide.dicts)


@dataclass
class DiffSide:
    manifest: ShardManifest
    table: Table

    def dicts(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        pairs = zip(self.manifest._records_at(rows), self.values("path", rows), strict=True)
        return [{**record.to_dict(), "path": path} for record, path in pairs]

    def printable(self, rows: Sequence[int]) -> object:
        """The same, or a table that `_json.pieces` prints as that."""
        return self.dicts(rows) if self.manifest._lazy_table() is None else self.table.take(rows)

    def values(self, key: str, rows: Sequence[int]) -> list[Any]:
        return self.table.take(rows).column(key)


def compare(
    baseline: ShardManifest,
    candidate: ShardManifest,
    relative: bool,
    listed: Callable[[DiffSide, Sequence[int]], object],
) -> dict[str, Any]:
    old, new = _side(baseline, "baseline", relative), _side(candidate, "candidate", relative)
    digests = [name for name in digests_of(old.table) if name in digests_of(new.table)]
    if not digests:
        raise InputError("the manifests have no digest in common; index one again with --hash both")
    removed, added, pairs = old.table.compare(new.table, ["size_bytes", *digests])
    before, after = old.dicts([a for a, _ in pairs]), new.dicts([b for _, b in pairs])
    gone, come = old.values("path", removed), new.values("path", added)
    diff: dict[str, Any] = {
        "added": listed(new, added),
        "removed": listed(old, removed),
        "changed": [
            {"path": a["path"], "baseline": a, "candidate": b}
            for a, b in zip(before, after, strict=True)
        ],
        "moved": _moves(gone, old.values(digests[0], removed), come, new.values(digests[0], added)),
        "summary": _summary(old, new),
        "schema_changes": list(_schema_changes(_columns(old), _columns(new))),
    }
    if variants := _unicode_variants(gone, come):
        diff["unicode_variants"] = variants
    return diff


def _side(manifest: ShardManifest, role: str, relative: bool) -> DiffSide:
    table = manifest._table()
    if table.suspect_rows() and len(table.sorted_unique()) < len(table):
        records: dict[str, Any] = {}
        for record in manifest.records:
            first = records.setdefault(record.path, record)
            if (first.size_bytes, first.sha256, first.blake3) != (
                record.size_bytes,
                record.sha256,
                record.blake3,
            ):
                message = f"Duplicate shard path in the {role}, with other content: {record.path}"
                raise InputError(message)
        unique = ShardManifest(
            list(records.values()), selection=manifest.selection, schemas=manifest.schemas
        )
        return _side(unique, role, relative)
    return DiffSide(
        manifest, table.rebased(input_folder(manifest.selection, table), "") if relative else table
    )


def _moves(
    gone: list[str], old_digests: list[str], come: list[str], new_digests: list[str]
) -> list[dict[str, str]]:
    """Pair each path once. Among identical files, those that kept their name go first."""
    sources: dict[str, str] = {}
    for by_name in (True, False):
        taken = set(sources.values())
        waiting: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for path, digest in zip(reversed(gone), reversed(old_digests), strict=True):
            if path not in taken:
                waiting[digest.lower(), path.rpartition("/")[2] * by_name].append(path)
        for path, digest in zip(come if waiting else [], new_digests, strict=False):
            same = waiting.get((digest.lower(), path.rpartition("/")[2] * by_name))
            if same and path not in sources:
                sources[path] = same.pop()
    return [{"from": sources[path], "to": path} for path in come if path in sources]


def _summary(old: DiffSide, new: DiffSide) -> dict[str, dict[str, int | None]]:
    totals = zip(old.manifest._totals(), new.manifest._totals(), strict=True)
    return {
        name: {"baseline": a, "candidate": b, "change": None if a is None or b is None else b - a}
        for name, (a, b) in zip(("shards", "size_bytes", "rows"), totals, strict=True)
    }


def _columns(side: DiffSide) -> dict[str, set[str]]:
    """Return the types that each column has in some shard."""
    columns = defaultdict(set)
    for text, _, _ in side.table.groups("schema_id"):
        for column in side.manifest.schemas.get(parse_field(text), []):
            columns[column["name"]].add(column["type"])
    return {name: types - {"null"} or types for name, types in columns.items()}


def _schema_changes(old: dict[str, set[str]], new: dict[str, set[str]]) -> Iterator[dict[str, Any]]:
    # A manifest that records no schemas says nothing of its columns.
    for name in sorted(old.keys() | new.keys() if old and new else ()):
        before, after = sorted(old.get(name, ())), sorted(new.get(name, ()))
        if before != after:
            kind = "type" if before and after else "added" if after else "removed"
            yield {"column": name, "kind": kind, "baseline": before, "candidate": after}


def _unicode_variants(removed: list[str], added: list[str]) -> list[dict[str, str]]:
    gone = {unicodedata.normalize("NFC", path): path for path in removed}
    pairs = ((gone.get(unicodedata.normalize("NFC", path)), path) for path in added)
    return [{"baseline": old, "candidate": new} for old, new in pairs if old is not None]
