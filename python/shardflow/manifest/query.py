"""Picks the records of a manifest that pass some filters, for `ls`."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from shardflow._scan.selection import Filters, anchor_filters, input_folder
from shardflow._storage.paths import local_name
from shardflow.models import ShardManifest
from shardflow.models.table import Table, parse_field


class RecordQuery(NamedTuple):
    """Conditions that a record must all meet. One that is None or empty is left out."""

    # The path must match one of these.
    patterns: tuple[str, ...] = ()
    # This may have wildcards, and its case is ignored.
    media_type: str | None = None
    # A kind of problem, or "any" or "none".
    problem: str | None = None
    min_size: int | None = None
    max_size: int | None = None


def filter_records(manifest: ShardManifest, query: RecordQuery) -> Table:
    table = manifest._table(whole=True)
    if (min_size := query.min_size) is not None:
        table = _filter_column(table, "size_bytes", lambda size: size >= min_size)
    if (max_size := query.max_size) is not None:
        table = _filter_column(table, "size_bytes", lambda size: size <= max_size)
    if query.media_type is not None:
        pattern = query.media_type.lower()
        table = _filter_field(table, "media_type", lambda name: fnmatchcase(name.lower(), pattern))
    if query.problem is not None:
        table = _filter_field(table, "problem", lambda p: query.problem in _names_for_problem(p))
    if query.patterns:
        table = _filter_paths(table, manifest, Filters(query.patterns))
    return table


def _names_for_problem(problem: dict[str, str] | None) -> tuple[str, ...]:
    return ("any", problem["kind"]) if problem else ("none",)


def _filter_column(table: Table, key: str, keep: Callable[[Any], bool]) -> Table:
    return table.take([row for row, value in enumerate(table.column(key)) if keep(value)])


def _filter_field(table: Table, key: str, keep: Callable[[Any], bool]) -> Table:
    """Filter by a field of JSON text, parsing and testing each distinct value only once."""
    kept = {text for text, _, _ in table.groups(key) if keep(parse_field(text))}
    return _filter_column(table, key, kept.__contains__)


def _filter_paths(table: Table, manifest: ShardManifest, filters: Filters) -> Table:
    """Match a pattern from the input folder, as `index` does, or from the start of the path."""
    base, paths = local_name(manifest.root or ""), table.column("path")
    folders = {"", os.path.dirname(input_folder(manifest.selection, manifest._table()))}
    matches = (anchor_filters(filters, base, {folder}).admit(paths) for folder in folders)
    kept = map(any, zip(*matches, strict=True))
    return table.take([row for row, is_kept in enumerate(kept) if is_kept])
