"""The command-line options that several commands share."""

import re
from typing import Annotated, Literal

import typer
from typer import Option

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


def parse_size(text: str) -> int:
    """Parse a number of bytes. `kB` is 1,000, and `KiB` is 1,024."""
    from fractions import Fraction

    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i)?)?b?", text.strip().lower())
    if match is None:
        raise typer.BadParameter(f"{text!r} is not a size such as 1500, 10MB or 2GiB")
    scale: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return round(Fraction(match[1]) * scale)
