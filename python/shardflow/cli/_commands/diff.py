"""`shardflow diff`."""

from typing import Annotated

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow.cli._console import DRIFT, emit, emit_pieces
from shardflow.cli._options import FormatOrTable, Relative, open_manifest
from shardflow.errors import InputError
from shardflow.manifest.diff import DiffSide, compare
from shardflow.models import ShardManifest
from shardflow.reports.diff import CATEGORIES, diff_markdown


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
    manifests = open_manifest(old, may_be_invalid=True), open_manifest(new, may_be_invalid=True)
    if print_diff(*manifests, output_format, f"{old} and {new}", relative=relative) and exit_code:
        raise typer.Exit(DRIFT)


def print_diff(
    old: ShardManifest, new: ShardManifest, form: str, names: str, *, relative: bool = False
) -> bool:
    """Return whether they differ."""
    try:
        diff = compare(old, new, relative, DiffSide.printable if form == "json" else DiffSide.dicts)
    except InputError as error:
        raise InputError(f"{names}: {error}") from None
    if form == "json":
        emit_pieces(_json.pieces(diff))
    elif form == "table":
        from shardflow.cli._tables import drawn
        from shardflow.reports.views import diff_view

        emit(drawn(diff_view(diff)))
    else:
        emit(diff_markdown(diff))
    return any(len(diff[category]) for category in CATEGORIES)
