"""`shardflow diff`: compares two manifests."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow.cli._console import DRIFT, emit, emit_pieces
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import FormatOrTable, Relative
from shardflow.errors import prefix_input_errors
from shardflow.manifest.diff import compare_manifests, has_differences
from shardflow.reports.diff import diff_markdown, diff_sections


def command(
    old: Annotated[
        str,
        Argument(metavar="OLD", help="The older manifest, which the result calls the baseline."),
    ],
    new: Annotated[
        str,
        Argument(metavar="NEW", help="The newer manifest, which the result calls the candidate."),
    ],
    relative: Relative = False,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with 2 if any shard was added, removed or changed.")
    ] = False,
    output_format: FormatOrTable = "json",
) -> None:
    """Compare two manifests.

    This lists the shards that were added, removed, changed or moved. No shard is read.

    Example: shardflow diff march.json april.json --format markdown
    """
    baseline = open_manifest(old, may_be_invalid=True)
    candidate = open_manifest(new, may_be_invalid=True)
    with prefix_input_errors(f"{old} and {new}"):
        diff = compare_manifests(
            baseline, candidate, relative=relative, keep_tables=output_format == "json"
        )
    print_diff(diff, output_format)
    if exit_code and has_differences(diff):
        raise typer.Exit(DRIFT)


def print_diff(diff: dict[str, Any], output_format: str) -> None:
    """Print a diff. Only the JSON format can take one that was made with `keep_tables`."""
    if output_format == "json":
        emit_pieces(_json.pieces(diff))
    elif output_format == "markdown":
        emit(diff_markdown(diff))
    else:
        from shardflow.cli._tables import draw_sections

        emit(draw_sections(diff_sections(diff)))
