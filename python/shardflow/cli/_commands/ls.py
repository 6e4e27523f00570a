"""`shardflow ls`: lists a manifest's records."""

from typing import Annotated, Literal

from typer import Argument, Option

from shardflow import _json
from shardflow.cli._console import emit_pieces, encoded
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import Manifest, parse_size
from shardflow.manifest.query import RecordQuery, filter_records
from shardflow.reports.exports import json_lines, path_lines, text_lines

Problem = Literal[
    "any",
    "none",
    "truncated",
    "corrupt",
    "lfs-pointer",
    "not-data",
    "wrong-extension",
    "inconsistent",
]


def command(
    manifest: Manifest,
    patterns: Annotated[
        list[str] | None,
        Argument(
            metavar="[PATTERN]...",
            help="List only the paths that match one of these patterns. Put each in quotes.",
        ),
    ] = None,
    media_type: Annotated[
        str | None,
        Option(
            metavar="TYPE",
            help="List only the files of this media type, such as text/csv. * is a wildcard.",
        ),
    ] = None,
    problem: Annotated[
        Problem | None,
        Option(
            help="List only the files with this kind of problem, with any problem, or with none."
        ),
    ] = None,
    min_size: Annotated[
        int | None,
        Option(
            metavar="SIZE",
            parser=parse_size,
            help="List only the files of at least this size, such as 10MB.",
        ),
    ] = None,
    max_size: Annotated[
        int | None,
        Option(
            metavar="SIZE",
            parser=parse_size,
            help="List only the files of at most this size, such as 2GiB.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["text", "paths", "json", "jsonl"],
        Option(
            "--format",
            help="How to print the list. `text` gives the path, size, rows, media type and "
            "problem, separated by tabs. `json` and `jsonl` give whole records.",
        ),
    ] = "text",
) -> None:
    """List the files in a manifest.

    If you give several filters, a file is listed only if it passes them all.

    Example: shardflow ls --manifest corpus.json 'train/*.parquet' --min-size 1GB
    """
    query = RecordQuery(
        patterns=tuple(patterns or ()),
        media_type=media_type,
        problem=problem,
        min_size=min_size,
        max_size=max_size,
    )
    loaded = open_manifest(manifest, may_be_invalid=True)
    table = filter_records(loaded, query)
    if output_format == "json":
        emit_pieces(_json.pieces(table))
    else:
        lines = {"text": text_lines, "paths": path_lines, "jsonl": json_lines}[output_format]
        emit_pieces(encoded(lines(loaded._with_table(table))), b"")
