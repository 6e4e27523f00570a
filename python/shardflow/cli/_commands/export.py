"""`shardflow export`."""

import os
from typing import Annotated, Literal

from typer import Option

from shardflow._storage.paths import local_name
from shardflow._storage.urls import redact_url
from shardflow.cli._console import encoded, say
from shardflow.cli._options import Manifest, Output, open_manifest
from shardflow.cli._output import Destination
from shardflow.errors import InputError
from shardflow.reports.exports import export


def command(
    manifest: Manifest,
    output_format: Annotated[
        Literal["sha256sum", "b3sum", "csv", "jsonl", "in-toto", "croissant"],
        Option("--format", help="The format to write."),
    ],
    name: Annotated[
        str | None,
        Option(metavar="TEXT", help="The dataset's name, for croissant. Default: the file's."),
    ] = None,
    output: Output = None,
) -> None:
    """Write a manifest in another tool's format, reading no shard.

    Example: shardflow export --manifest corpus.json --format sha256sum -o SHA256SUMS
    """
    loaded = open_manifest(manifest)
    if loaded.root:
        say(f"root: {loaded.root}")
    destination = Destination(output)
    destination.refuse_any_of([manifest], "the manifest")
    destination.prepare(loaded._table(), local_name(loaded.root or ""))
    name = name or os.path.basename(redact_url(manifest)).partition(".")[0] or "dataset"
    try:
        destination.write(encoded(export(loaded, output_format, name)), b"")
    except InputError as error:
        raise InputError(f"{manifest}: {error}") from None
