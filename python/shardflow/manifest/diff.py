"""Compares two manifests, path by path."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from shardflow._scan.selection import input_folder
from shardflow.errors import InputError
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import digests_of, require_manifest
from shardflow.models.table import Table, parse_field

# The lists of a diff that make two manifests differ.
CATEGORIES = ("added", "removed", "changed")


def diff_manifests(
    baseline: ShardManifest, candidate: ShardManifest, *, relative: bool = False
) -> dict[str, Any]:
    """Compare two manifests path by path, as `shardflow diff` does. No shard is read.

    The result is a dict with these keys:

    - `added` and `removed` list the records, as dicts, that only one manifest has.
    - `changed` lists the files whose size or digest differs. Each entry has the `path`, and the
      `baseline` and `candidate` records.
    - `moved` pairs a removed path, `from`, with an added path, `to`, that has the same content.
      Both also stay in `removed` and `added`.
    - `summary` compares the totals of shards, bytes and rows.
    - `schema_changes` lists the columns that were added or removed, or whose type changed.
    - `unicode_variants` is present only if a removed and an added path differ in nothing but
      Unicode normalisation, as can happen after a copy from macOS.

    Args:
        baseline: The older manifest.
        candidate: The newer manifest.
        relative: Compare each path relative to the folder that was indexed. Use this when the two
            revisions are in folders with different names.

    Raises:
        InputError: The manifests have no kind of digest in common.
    """
    require_manifest(baseline)
    require_manifest(candidate)
    return compare_manifests(baseline, candidate, relative=relative)


def compare_manifests(
    baseline: ShardManifest,
    candidate: ShardManifest,
    *,
    relative: bool = False,
    keep_tables: bool = False,
) -> dict[str, Any]:
    """Return the diff that `diff_manifests` describes.

    With `keep_tables`, `added` and `removed` may be native tables, which `_json.pieces` prints
    without making a dict for each record.
    """
    old = _prepare_side(baseline, "baseline", relative)
    new = _prepare_side(candidate, "candidate", relative)
    digests = [name for name in digests_of(old.table) if name in digests_of(new.table)]
    if not digests:
        raise InputError("the manifests have no digest in common; index one again with --hash both")
    removed_rows, added_rows, pairs = old.table.compare(new.table, ["size_bytes", *digests])
    before, after = old.dicts([a for a, _ in pairs]), new.dicts([b for _, b in pairs])
    removed, added = old.files(removed_rows, digests[0]), new.files(added_rows, digests[0])
    diff: dict[str, Any] = {
        "added": new.table_or_dicts(added_rows) if keep_tables else new.dicts(added_rows),
        "removed": old.table_or_dicts(removed_rows) if keep_tables else old.dicts(removed_rows),
        "changed": [
            {"path": a["path"], "baseline": a, "candidate": b}
            for a, b in zip(before, after, strict=True)
        ],
        "moved": _find_moves(removed, added),
        "summary": _compare_totals(old, new),
        "schema_changes": list(_schema_changes(_column_types(old), _column_types(new))),
    }
    if variants := _unicode_variants(removed.paths, added.paths):
        diff["unicode_variants"] = variants
    return diff


def has_differences(diff: dict[str, Any]) -> bool:
    return any(len(diff[category]) for category in CATEGORIES)


class _Files(NamedTuple):
    paths: list[str]
    digests: list[str]


class _Side(NamedTuple):
    """One of the two manifests. `table` has its records with the paths that are compared."""

    manifest: ShardManifest
    table: Table

    def dicts(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        pairs = zip(
            self.manifest._records_at(rows), self.table.take(rows).column("path"), strict=True
        )
        return [{**record.to_dict(), "path": path} for record, path in pairs]

    def table_or_dicts(self, rows: Sequence[int]) -> Table | list[dict[str, Any]]:
        """A table that was made from Python records lacks their metadata, so those give dicts."""
        return self.dicts(rows) if self.manifest._lazy_table() is None else self.table.take(rows)

    def files(self, rows: Sequence[int], digest: str) -> _Files:
        table = self.table.take(rows)
        return _Files(table.column("path"), table.column(digest))


def _prepare_side(manifest: ShardManifest, role: str, relative: bool) -> _Side:
    table = manifest._table()
    if table.suspect_rows() and len(table.sorted_unique()) < len(table):
        manifest = _drop_repeated_paths(manifest, role)
        table = manifest._table()
    if relative:
        table = table.rebased(input_folder(manifest.selection, table), "")
    return _Side(manifest, table)


def _drop_repeated_paths(manifest: ShardManifest, role: str) -> ShardManifest:
    """Keep the first record of each path, or raise if a later one has other content."""
    content = attrgetter("size_bytes", "sha256", "blake3")
    records: dict[str, ShardRecord] = {}
    for record in manifest.records:
        if content(records.setdefault(record.path, record)) != content(record):
            message = f"Duplicate shard path in the {role}, with other content: {record.path}"
            raise InputError(message)
    unique = list(records.values())
    return ShardManifest(unique, selection=manifest.selection, schemas=manifest.schemas)


def _find_moves(removed: _Files, added: _Files) -> list[dict[str, str]]:
    """Pair removed and added paths that have the same digest, using each path once.

    Among identical files, a first pass pairs those that kept their file name.
    """
    if not (removed.paths and added.paths):
        return []
    sources: dict[str, str] = {}
    for by_name in (True, False):
        paired = set(sources.values())
        unpaired: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        # The lists are filled backwards, so that `pop` gives the first path.
        for path, digest in zip(reversed(removed.paths), reversed(removed.digests), strict=True):
            if path not in paired:
                unpaired[digest.lower(), path.rpartition("/")[2] if by_name else ""].append(path)
        if not unpaired:
            break
        for path, digest in zip(added.paths, added.digests, strict=True):
            matches = unpaired.get((digest.lower(), path.rpartition("/")[2] if by_name else ""))
            if matches and path not in sources:
                sources[path] = matches.pop()
    return [{"from": sources[path], "to": path} for path in added.paths if path in sources]


def _compare_totals(old: _Side, new: _Side) -> dict[str, dict[str, int | None]]:
    totals = zip(old.manifest._totals(), new.manifest._totals(), strict=True)
    return {
        name: {"baseline": a, "candidate": b, "change": None if a is None or b is None else b - a}
        for name, (a, b) in zip(("shards", "size_bytes", "rows"), totals, strict=True)
    }


def _column_types(side: _Side) -> dict[str, set[str]]:
    """Return the types that each column has across the shards. Null counts only if it is alone."""
    columns = defaultdict(set)
    for text, _, _ in side.table.groups("schema_id"):
        for column in side.manifest.schemas.get(parse_field(text), []):
            columns[column["name"]].add(column["type"])
    return {name: types - {"null"} or types for name, types in columns.items()}


def _schema_changes(old: dict[str, set[str]], new: dict[str, set[str]]) -> Iterator[dict[str, Any]]:
    if not (old and new):
        return  # a manifest that records no schemas says nothing of its columns
    for name in sorted(old.keys() | new.keys()):
        before, after = sorted(old.get(name, ())), sorted(new.get(name, ()))
        if before != after:
            kind = "type" if before and after else "added" if after else "removed"
            yield {"column": name, "kind": kind, "baseline": before, "candidate": after}


def _unicode_variants(removed: list[str], added: list[str]) -> list[dict[str, str]]:
    by_nfc = {unicodedata.normalize("NFC", path): path for path in removed}
    pairs = ((by_nfc.get(unicodedata.normalize("NFC", path)), path) for path in added)
    return [{"baseline": old, "candidate": new} for old, new in pairs if old is not None]
