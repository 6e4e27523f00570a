"""The command-line options that several commands share."""

import re
from typing import Annotated, Literal

import typer
from typer import Option

from shardflow import _arguments
from shardflow.errors import InputError
from shardflow.models.format_options import FormatOptions, TokenType
from shardflow.models.part import Part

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
    Literal["auto", "direct", "mmap", "read"],
    Option(help="auto maps what is cached, and reads the rest past the page cache."),
]
IoDepth = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        metavar="N",
        help="Reads waiting at once. Default: 16 or more; 32 or more for network storage.",
    ),
]
Executor = Annotated[
    Literal["local", "ray"], Option(help="ray reads on a cluster that is already running.")
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The Ray cluster. Default: RAY_ADDRESS.")
]
Include = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Keep only what matches. Repeatable.")
]
Exclude = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Leave out what matches. Repeatable.")
]
Hidden = Annotated[
    bool | None,
    Option(
        "--hidden/--no-hidden",
        help="Also take other tools' bookkeeping, such as hidden names. Default: no.",
    ),
]
AsShard = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Take what matches as data, whatever its name. Repeatable."),
]

Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether CSV and TSV files have a header row. Default: yes, unless in doubt.",
    ),
]
Delimiter = Annotated[
    str | None,
    Option(metavar="CHAR", help="What separates the cells of CSV and TSV, such as ';' or tab."),
]
SkipRows = Annotated[
    int | None,
    Option(min=0, metavar="N", help="How many lines lie above the table in CSV and TSV."),
]
Escape = Annotated[
    str | None,
    Option(
        metavar="CHAR",
        help="What escapes a quote in CSV and TSV, such as '\\'. With '', quotes are text.",
    ),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The encoding of text, such as cp1252. Default: UTF-8.")
]
Field = Annotated[
    str | None,
    Option(
        metavar="KEY",
        help="Where the rows are in a .json file of one object. With '.', it is one row.",
    ),
]
Tokens = Annotated[
    TokenType | None,
    Option(help="The type of the tokens in .bin and .npy files that have no header."),
]


def parse_format_options(
    header: Header,
    delimiter: Delimiter,
    skip_rows: SkipRows,
    escape: Escape,
    encoding: Encoding,
    field: Field,
    tokens: Tokens,
) -> FormatOptions:
    # A tab is awkward to type in a shell.
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    try:
        return FormatOptions(
            header, delimiter, skip_rows, escape, encoding, field, tokens
        ).checked()
    except InputError as error:
        raise typer.BadParameter(f"--{error}") from None


def parse_part(text: str | None) -> Part | None:
    if text is None:
        return None
    numbers = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if numbers is None or int(numbers[1]) >= int(numbers[2]):
        raise typer.BadParameter(f"{text!r} is not I/N, with I from 0 to N-1", param_hint="--part")
    return Part(int(numbers[1]), int(numbers[2]))


def parse_size(text: str) -> int:
    try:
        return _arguments.parse_size(text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
