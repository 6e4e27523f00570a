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
    old: Annotated[str, Argument(metavar="OLD", help="The baseline manifest.")],
    new: Annotated[str, Argument(metavar="NEW", help="The candidate manifest.")],
    relative: Relative = False,
    exit_code: Annotated[bool, Option("--exit-code", help="Exit 2 if they differ.")] = False,
    output_format: FormatOrTable = "json",
) -> None:
    """List the shards added, removed, changed and moved between two manifests.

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
