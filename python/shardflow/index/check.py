"""Recovers the options and inputs that made a manifest, so that `index --check` can repeat them."""

import os
from dataclasses import replace
from typing import NamedTuple

from shardflow._scan.arguments import add_arguments, add_paths
from shardflow._scan.inputs import Inputs
from shardflow._scan.options import FileSet, ScanOptions
from shardflow._scan.outcome import MISSING_ERRNOS, without_rows
from shardflow._scan.patterns import escape_glob
from shardflow._scan.scan import stat_files
from shardflow._scan.selection import PATTERN_KEYS, Filters, decode_selection
from shardflow._storage.paths import local_name, locate, stored_name
from shardflow.errors import FormatError, InputError
from shardflow.index.indexer import IndexOptions
from shardflow.manifest.base import Base
from shardflow.models import ShardManifest
from shardflow.models.manifest import digests_of
from shardflow.models.table import Table


class RecordedRun(NamedTuple):
    """What to index, and the manifest that would result if the data were unchanged."""

    inputs: Inputs
    options: IndexOptions
    expected: ShardManifest


def inherit_options(manifest: ShardManifest, options: IndexOptions) -> IndexOptions:
    """Fill in the options that the user did not give from how the manifest was made."""
    recorded, selection = decode_selection(manifest.selection)[1], manifest.selection or {}
    keys = (*PATTERN_KEYS, "left_out")
    filters = Filters(
        **{key: getattr(options.filters, key) or getattr(recorded, key) for key in keys}
    )
    scan, digests = options.scan, digests_of(manifest._table())
    hash = scan.hash
    if digests and hash not in (*digests, "both"):
        hash = "sha256" if "sha256" in digests else "blake3"
    scan = replace(
        scan,
        hash=hash,
        rows=scan.rows and (scan.deep or selection.get("rows") is not False),
        format=scan.format.over(manifest._format_options()),
        deep=scan.deep or (scan.rows and selection.get("deep") is True),
    )
    return replace(options, filters=filters, scan=scan, seek_file=manifest._seek_path())


def recover_run(manifest: ShardManifest, base: Base, options: IndexOptions) -> RecordedRun:
    """Return the run that indexes the manifest's own inputs again, where they lie below `base`."""
    inputs = _recover_inputs(manifest, base)
    expected = manifest._with_table(manifest._table(whole=True).rebased(base.prefix, ""))
    expected.root = stored_name(base.name)
    if base.prefix:
        expected.selection = None  # its folders still begin with the prefix
    return RecordedRun(inputs, replace(options, root=base.name, allow_empty=True), expected)


def _recover_inputs(manifest: ShardManifest, base: Base) -> Inputs:
    if manifest.part:
        raise InputError(f"{manifest._file}: it is only a part; `merge` the parts first")
    table, (searches, _) = manifest._table(), decode_selection(manifest.selection)
    unusual = table.take(table.rows_with_unsafe_paths()).column("path")
    for path in [*unusual, *(folder for folder, _ in searches)]:
        if refusal := base.refusal(os.path.join(path, "") if path else path):
            raise FormatError(f"{manifest._file}: {refusal}")

    inputs = Inputs()
    for folder, patterns in searches:
        start = base.locate(os.path.join(folder, "")) or os.curdir
        if patterns:
            add_arguments(
                inputs, (os.path.join(escape_glob(start), local_name(p)) for p in patterns)
            )
        else:
            add_paths(inputs, [start])
    # Files that were named one by one are not in the selection, so the records stand for them.
    folders = tuple(os.path.join(folder, "") for folder, patterns in searches if not patterns)
    rows = [row for row, path in enumerate(table.column("path")) if not path.startswith(folders)]
    if rows:
        add_paths(inputs, _existing_paths(table.take(rows), base))
    return inputs


def _existing_paths(records: Table, base: Base) -> list[str]:
    """Locate these records' files. One that is gone is left out, to show up as removed."""
    files, folder = records.rebased(base.prefix, ""), base.folder or ""
    found = stat_files(FileSet(files, folder, base.new_listing()), ScanOptions())
    gone = [row for row, number, _ in found.failures if number in MISSING_ERRNOS]
    return [locate(folder, path) for path in without_rows(files, gone).column("path")]
