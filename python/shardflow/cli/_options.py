"""Options that several commands share."""

import os
import re
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from shardflow.cli._console import say, warn
from shardflow.errors import FormatError
from shardflow.manifest import load_manifest, validate_manifest
from shardflow.manifest.validate import VERSIONS
from shardflow.models import SCHEMA_VERSION, ShardManifest

if TYPE_CHECKING:
    from shardflow.manifest.base import Base

Format = Annotated[Literal["json", "markdown"], Option("--format", help="How to print the result.")]
FormatOrTable = Annotated[
    Literal["json", "markdown", "table"], Option("--format", help="How to print the result.")
]
Relative = Annotated[
    bool, Option("--relative", help="Compare paths below each manifest's input folder.")
]
Manifest = Annotated[str, Option("--manifest", metavar="FILE", help="The manifest to read.")]
Output = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="Write here, atomically, instead of printing."),
]
ManifestOutput = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write here, atomically, instead of printing: .json, .json.gz, .json.zst or .parquet.",
    ),
]
Threads = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        metavar="N",
        help="Threads, or Ray tasks, at once. Default: the cores allowed.",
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
        help="Reads waiting at once. Default: the threads; 32 or more for network storage.",
    ),
]
Executor = Annotated[
    Literal["local", "ray"], Option(help="ray reads on a cluster that is already running.")
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The Ray cluster. Default: RAY_ADDRESS.")
]


def open_manifest(
    path: str,
    *,
    may_be_part: bool = False,
    may_be_invalid: bool = False,
    warn: Callable[[str], None] = warn,
) -> ShardManifest:
    """Load a manifest whose records are to be taken at their word, as `verify`'s are not.

    `may_be_invalid` is for commands that only show what it holds.
    """
    manifest = load_manifest(path)
    faults = validate_manifest(manifest)
    if manifest.schema_version not in VERSIONS:
        raise FormatError(f"{path}: {faults[0]}; this shardflow reads {SCHEMA_VERSION}")
    if faults:
        more = f" (and {len(faults) - 1:,} more, which `verify` lists)" if faults[1:] else ""
        if not may_be_invalid:
            raise FormatError(f"{path}: {faults[0]}{more}")
        warn(f"{path}: {faults[0]}{more}")
    if not may_be_part:
        warn_if_part(path, manifest, warn)
    return manifest


def open_base(manifest: ShardManifest, base_dir: str | None) -> "Base":
    """A command always has a base, so that no manifest can send it elsewhere."""
    from shardflow.manifest.base import base_of

    base = base_of(manifest, base_dir, confined=True)
    if base_dir is None and base.folder != os.curdir:
        say(f"root: {base.name}")
    return base


def warn_if_part(path: str, manifest: ShardManifest, warn: Callable[[str], None] = warn) -> None:
    if manifest.part:
        part = f"{manifest.part['index']}/{manifest.part['count']}"
        warn(f"{path} is only part {part} of a dataset; `merge` joins the parts")


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i)?)?b?", text.strip().lower())
    if match is None:
        raise typer.BadParameter(f"{text!r} is not a size such as 1500, 10MB or 2GiB")
    scale: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return round(Fraction(match[1]) * scale)
