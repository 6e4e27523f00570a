"""`shardflow merge`: joins the parts of a manifest, or converts one to another format."""

from typing import Annotated

from typer import Argument, Exit, Option

from shardflow._storage.file_kinds import FileKind
from shardflow._storage.paths import local_name
from shardflow.cli._console import DRIFT
from shardflow.cli._inputs import open_manifest, report_faults, warn_if_missing
from shardflow.cli._options import ManifestOutput
from shardflow.cli._output import Destination
from shardflow.manifest.merge import drop_record_of, merge_named


def command(
    parts: Annotated[
        list[str],
        Argument(
            metavar="PART...",
            help="All the parts that `shardflow index --part` wrote, or one whole manifest.",
        ),
    ],
    output: ManifestOutput = None,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Exit with 2 if any file is damaged, or if one seems to be missing, as from a "
            "numbered set. The manifest is still written.",
        ),
    ] = False,
) -> None:
    """Join the parts of a manifest, or change its format.

    The parts from `shardflow index --part` give the same manifest that a single run would. Given
    one whole manifest, this saves it in the format that --output names.

    Example: shardflow merge parts/*.json -o corpus.parquet
    """
    named = [(path, open_manifest(path, may_be_part=True)) for path in parts]
    manifest = merge_named(named)

    destination = Destination(output)
    destination.prepare(manifest._table(), local_name(manifest.root or ""), [FileKind.MANIFEST])
    _, first = named[0]
    if first.part and destination.path and destination.kind is FileKind.MANIFEST:
        destination.refuse_any_of(parts, "one of the parts")
        # A single run leaves out its own earlier output. The parts did not know of this one.
        manifest = drop_record_of(manifest, destination.path)
    destination.write_manifest(manifest)
    warn_if_missing(destination.path or parts[0], manifest)
    if strict and report_faults(manifest):
        raise Exit(DRIFT)
