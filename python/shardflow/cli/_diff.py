"""`shardflow diff`."""

from typing import Annotated

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow.cli._console import DRIFT, emit, emit_pieces
from shardflow.cli._options import Format, open_manifest
from shardflow.errors import InputError
from shardflow.manifest._diff import Side, compare
from shardflow.reports._diff import CATEGORIES, diff_markdown


def command(
    old: Annotated[str, Argument(metavar="OLD", help="The baseline manifest.")],
    new: Annotated[str, Argument(metavar="NEW", help="The candidate manifest.")],
    relative: Annotated[
        bool, Option("--relative", help="Compare paths below each manifest's input folder.")
    ] = False,
    exit_code: Annotated[bool, Option("--exit-code", help="Exit 2 if they differ.")] = False,
    output_format: Format = "json",
) -> None:
    """List the shards added, removed, changed and moved between two manifests.

    Example: shardflow diff march.json april.json --format markdown
    """
    manifests, as_json = (open_manifest(old), open_manifest(new)), output_format == "json"
    try:
        diff = compare(*manifests, relative, Side.printable if as_json else Side.dicts)
    except InputError as error:
        raise InputError(f"{old} and {new}: {error}") from None
    if as_json:
        emit_pieces(_json.pieces(diff))
    else:
        emit(diff_markdown(diff))
    if exit_code and any(len(diff[category]) for category in CATEGORIES):
        raise typer.Exit(DRIFT)
