"""`shardflow export`: writes a manifest in another tool's format."""

import os
from typing import Annotated

from typer import Option

from shardflow._storage.paths import local_name
from shardflow._storage.urls import redact_url
from shardflow.cli._console import encoded, say
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import Manifest, Output
from shardflow.cli._output import Destination
from shardflow.errors import prefix_input_errors
from shardflow.reports.exports import ExportFormat, export_manifest


def command(
    manifest: Manifest,
    output_format: Annotated[
        ExportFormat,
        Option(
            "--format",
            help="The format to write. `sha256sum` and `b3sum` are checksum lists for those "
            "programs. `csv` and `jsonl` have a line for each file. `in-toto` is an unsigned "
            "attestation statement, and `croissant` is MLCommons dataset metadata.",
        ),
    ],
    name: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="The name of the dataset, for --format croissant. Default: the manifest's file "
            "name without its suffixes.",
        ),
    ] = None,
    output: Output = None,
) -> None:
    """Write a manifest in another tool's format.

    No shard is read. Paths are written as the manifest stores them, so run the other tool in the
    manifest's root.

    Example: shardflow export --manifest corpus.json --format sha256sum -o SHA256SUMS
    """
    loaded = open_manifest(manifest)
    if loaded.root:
        say(f"root: {loaded.root}")
    destination = Destination(output)
    destination.refuse_any_of([manifest], "the manifest")
    destination.prepare(loaded._table(), local_name(loaded.root or ""))
    name = name or os.path.basename(redact_url(manifest)).partition(".")[0] or "dataset"
    with prefix_input_errors(manifest):
        destination.write(encoded(export_manifest(loaded, output_format, name)), b"")
