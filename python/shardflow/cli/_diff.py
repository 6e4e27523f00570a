"""`shardflow diff`."""

from typing import Annotated

from typer import Argument

from shardflow.cli._console import emit
from shardflow.cli._options import Format, open_manifest
from shardflow.reports import diff_to_json, diff_to_markdown


def command(
    old: Annotated[str, Argument(metavar="OLD", help="The baseline manifest.")],
    new: Annotated[str, Argument(metavar="NEW", help="The candidate manifest.")],
    output_format: Format = "json",
) -> None:
    """List the shards added, removed and changed between two manifests.

    Example: shardflow diff march.json april.json --format markdown
    """
    render = diff_to_json if output_format == "json" else diff_to_markdown
    emit(render(open_manifest(old), open_manifest(new)))
