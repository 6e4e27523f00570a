"""`shardflow ls`."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from typer import Argument, Option

from shardflow import _json
from shardflow._scan.selection import Filters, anchor_filters, input_folder
from shardflow._storage.paths import local_name
from shardflow._text import printable
from shardflow.cli._console import emit_pieces, encoded
from shardflow.cli._options import Manifest, open_manifest, parse_size
from shardflow.models.table import Table, parse_field, record_batches
from shardflow.reports.exports import json_lines

Problem = Literal[
    "any", "none", "truncated", "corrupt", "lfs-pointer", "not-data", "wrong-extension"
]


def command(
    manifest: Manifest,
    patterns: Annotated[
        list[str] | None,
        Argument(metavar="[PATTERN]...", help="Keep paths that match one, as `index --include`."),
    ] = None,
    media_type: Annotated[
        str | None, Option(metavar="TYPE", help="Keep this media type; * is a wildcard.")
    ] = None,
    problem: Annotated[Problem | None, Option(help="Keep shards with this problem.")] = None,
    min_size: Annotated[
        int | None, Option(metavar="SIZE", parser=parse_size, help="At least this, as in 10MB.")
    ] = None,
    max_size: Annotated[
        int | None, Option(metavar="SIZE", parser=parse_size, help="At most this, as in 2GiB.")
    ] = None,
    output_format: Annotated[
        Literal["text", "paths", "json", "jsonl"],
        Option("--format", help="text has path, bytes, rows, media type and problem, with tabs."),
    ] = "text",
) -> None:
    """List a manifest's records, or those that pass every filter.

    Example: shardflow ls --manifest corpus.json 'train/*.parquet' --min-size 1GB
    """
    loaded = open_manifest(manifest, may_be_invalid=True)
    table = loaded._table(whole=True)
    if min_size is not None:
        table = _keep(table, "size_bytes", lambda size: size >= min_size)
    if max_size is not None:
        table = _keep(table, "size_bytes", lambda size: size <= max_size)
    if media_type is not None:
        table = _keep_values(
            table, "media_type", lambda v: fnmatchcase(v.lower(), media_type.lower())
        )
    if problem is not None:
        table = _keep_values(
            table, "problem", lambda v: problem in (("any", v["kind"]) if v else ["none"])
        )
    if patterns:
        # A pattern may start from the inputs' folder, as for `index`, or as the paths are listed.
        base, paths = local_name(loaded.root or ""), table.column("path")
        folders = {"", os.path.dirname(input_folder(loaded.selection, loaded._table()))}
        verdicts = (
            anchor_filters(Filters(tuple(patterns)), base, {f}).admit(paths) for f in folders
        )
        admitted = map(any, zip(*verdicts, strict=True))
        table = table.take([row for row, kept in enumerate(admitted) if kept])

    if output_format == "json":
        emit_pieces(_json.pieces(table))
    elif output_format == "jsonl":
        emit_pieces(encoded(json_lines(loaded._with_table(table))), b"")
    else:
        emit_pieces(encoded(_lines(table, only_paths=output_format == "paths")), b"")


def _keep(table: Table, key: str, test: Callable[[Any], bool]) -> Table:
    return table.take([row for row, value in enumerate(table.column(key)) if test(value)])


def _keep_values(table: Table, key: str, test: Callable[[Any], bool]) -> Table:
    return _keep(
        table, key, {t for t, _, _ in table.groups(key) if test(parse_field(t))}.__contains__
    )


def _lines(table: Table, *, only_paths: bool) -> Iterator[str]:
    if only_paths:
        yield "".join(f"{printable(path)}\n" for path in table.column("path"))
        return
    for batch in record_batches(table):
        rows = (
            (r.path, r.size_bytes, r.row_count, r.media_type, r.problem and r.problem["kind"])
            for r in batch
        )
        yield "".join(
            "\t".join("-" if cell is None else printable(str(cell)) for cell in row) + "\n"
            for row in rows
        )
