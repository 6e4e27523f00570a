"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Option

from shardflow.cli._console import warn
from shardflow.errors import FormatError
from shardflow.manifest import load_manifest, validate_manifest
from shardflow.models import SCHEMA_VERSION, ShardManifest

Format = Annotated[Literal["json", "markdown"], Option("--format", help="How to print the result.")]
Manifest = Annotated[str, Option("--manifest", metavar="FILE", help="The manifest to read.")]
Output = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="Write here, atomically, instead of printing."),
]
Threads = Annotated[
    int | None,
    Option(
        min=1, max=1024, metavar="N", help="Threads that hash at once. Default: the cores allowed."
    ),
]
Io = Annotated[
    Literal["auto", "mmap", "read"],
    Option(help="auto maps large files on local disks and reads the rest."),
]
IoDepth = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        metavar="N",
        help="Reads waiting at once. Default: the threads; 16 or more on network file systems.",
    ),
]


def open_manifest(path: str) -> ShardManifest:
    """Load a manifest whose records are to be taken at their word, as `verify`'s are not."""
    manifest = load_manifest(path)
    faults = validate_manifest(manifest)
    if manifest.schema_version != SCHEMA_VERSION:
        raise FormatError(f"{path}: {faults[0]}; this shardflow reads {SCHEMA_VERSION}")
    if faults:
        more = f" (and {len(faults) - 1:,} more, which `verify` lists)" if faults[1:] else ""
        warn(f"{path}: {faults[0]}{more}")
    return manifest
