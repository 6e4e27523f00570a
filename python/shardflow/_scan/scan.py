"""Scans a set of files, natively or through `remote`, and completes what one file cannot tell."""

import json
import os
import time
from dataclasses import replace

from shardflow._native import UNCHECKED_PAGES, scan_table, stat_table
from shardflow._scan import lone_lines, megatron, vortex
from shardflow._scan.options import CacheSettings, FileSet, ProgressCallback, ScanOptions
from shardflow._scan.outcome import FileFailure, ScanOutcome, register_schema
from shardflow._scan.probe import Probe
from shardflow._scan.system_errors import raise_if_out_of_resources
from shardflow.models import ShardRecord
from shardflow.models.table import Table, parse_field


def stat_files(files: FileSet, options: ScanOptions, *, try_open: bool = False) -> ScanOutcome:
    """Find only the sizes. With `try_open`, a local file that cannot be opened fails too."""
    if files.objects is not None:
        from shardflow._scan.remote.driver import stat_objects

        return _split_failures(stat_objects(files.table, files.base, files.objects), files.base)
    return _split_failures(stat_table(files, options, try_open), files.base)


def scan_files(
    files: FileSet,
    options: ScanOptions,
    progress: ProgressCallback | None = None,
    cache: CacheSettings | None = None,
) -> ScanOutcome:
    """Hash the files and count their rows."""
    started = time.time_ns()
    if files.objects is not None or options.executor != "local":
        from shardflow._scan.remote.driver import scan_remotely

        scanned = scan_remotely(files, options, progress, cache)
    else:
        if not isinstance(files.excluded, os.stat_result):  # a URL is none of these files
            files = files._replace(excluded=None)
        scanned = scan_table(files, options, progress, cache)
    outcome = _split_failures(scanned.table, files.base)
    outcome.reused, outcome.cache_error = scanned.reused, scanned.cache_error

    noted = scanned.table.take(scanned.table.rows_with_field("note"))
    for path, note in zip(noted.column("path"), noted.column("note"), strict=True):
        outcome.notes[parse_field(note)].append(path)
    outcome.table = outcome.table.drop_field("note").map_field(
        "schema_id",
        lambda text: text and json.dumps(register_schema(parse_field(text), outcome.schemas)),
    )
    if options.rows:
        probe = Probe(files.base, files.objects)
        _count_vortex(outcome, probe)
        _count_megatron(outcome, probe, options)
        _count_lone_lines(outcome, probe, options)
    if UNCHECKED_PAGES in outcome.notes:
        from shardflow._scan.deep import decode_unchecked_files

        decode_unchecked_files(outcome, Probe(files.base, files.objects), options, cache, started)
    return outcome


def _split_failures(table: Table, base: str) -> ScanOutcome:
    """Move the table's `error` field into a list of failures."""
    rows = table.rows_with_field("error")
    errors = map(parse_field, table.take(rows).column("error"))
    failures = [FileFailure(row, *error) for row, error in zip(rows, errors, strict=True)]
    outcome = ScanOutcome(table.drop_field("error"), failures)
    raise_if_out_of_resources(outcome.unreadable(base))
    return outcome


def _count_vortex(outcome: ScanOutcome, probe: Probe) -> None:
    """Fill in the Vortex files, which the native scan hashes but cannot count."""
    table, wanted = outcome.table, json.dumps(vortex.MEDIA_TYPE)
    if all(group.text != wanted for group in table.groups("media_type")):
        return
    rows = [row for row, text in enumerate(table.column("media_type")) if text == wanted]
    counted = {}
    for row, record in outcome.records(rows).items():
        if record.problem and record.problem["kind"] != "wrong-extension":
            continue
        if note := vortex.why_uncounted(record):
            outcome.notes[note].append(record.path)
        else:
            counted[row] = vortex.count_rows(
                record,
                probe.locate(record.path),
                lambda columns: register_schema(columns, outcome.schemas),
            )
    outcome.replace_records(counted)


def _count_megatron(outcome: ScanOutcome, probe: Probe, options: ScanOptions) -> None:
    """Fill in each `.bin` that has an index. One that is not among the files is read here."""
    table = outcome.table
    rows = table.rows_named(["*.bin"])
    wanted = dict(zip(map(megatron.index_of, table.take(rows).column("path")), rows, strict=True))
    indexes = {r.path: r for r in outcome.records(table.find_rows("path", list(wanted))).values()}
    if others := probe.existing([path for path in wanted if path not in indexes]):
        indexes |= _scan_here(others, outcome, probe, options)

    paired = {}
    for row, record in outcome.records([wanted[path] for path in indexes]).items():
        index = indexes[megatron.index_of(record.path)]
        columns = outcome.schemas.get(index.schema_id or "")
        paired[row] = megatron.with_counts(record, index, columns[0]["type"] if columns else None)
    outcome.replace_records(paired)
    outcome.drop_notes(
        {r.path for r in paired.values() if r.media_type == megatron.TOKENS_MEDIA_TYPE}
    )


def _count_lone_lines(outcome: ScanOutcome, probe: Probe, options: ScanOptions) -> None:
    """Count the `.json` files of one line that their neighbours show to be a row."""
    notes = outcome.notes.items()
    doubtful = [path for note, paths in notes if lone_lines.DOUBT in note for path in paths]
    if paths := lone_lines.rows_among_lines(doubtful, probe.locate):
        options = replace(options, format=options.format._replace(field="."))
        found = _scan_here(paths, outcome, probe, options)
        rows = outcome.records(outcome.table.find_rows("path", list(found))).items()
        outcome.replace_records({row: found[record.path] for row, record in rows})
        outcome.drop_notes(found)


def _scan_here(
    paths: list[str], outcome: ScanOutcome, probe: Probe, options: ScanOptions
) -> dict[str, ShardRecord]:
    """Scan a few more files in this process, and add their schemas to the outcome."""
    files = FileSet(Table.of_paths(paths), probe.base, probe.objects)
    found = scan_files(files, replace(options, executor="local", address=None))
    outcome.schemas |= found.schemas
    return {record.path: record for record in found.records(range(len(paths))).values()}
