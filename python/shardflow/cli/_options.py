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
    bool,
    Option(
        "--relative",
        help="Compare each path relative to the folder that was indexed. Use this when the two "
        "revisions are in folders with different names.",
    ),
]
Manifest = Annotated[str, Option("--manifest", metavar="FILE", help="The manifest to read.")]
Output = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write the result to this file, atomically, instead of printing it.",
    ),
]
ManifestOutput = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write the manifest to this file, atomically, instead of printing it. The suffix "
        "chooses the format: .json, .json.gz, .json.zst or .parquet.",
    ),
]
Threads = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        metavar="N",
        help="How many threads hash and decompress at once. With Ray, how many tasks run at once. "
        "Default: the number of cores available.",
    ),
]
Io = Annotated[
    Literal["auto", "direct", "mmap", "read"],
    Option(
        help="How to read local files. `auto` uses what the page cache already holds and bypasses "
        "it for the rest. `direct` always bypasses it. `mmap` and `read` always go through "
        "it."
    ),
]
IoDepth = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        metavar="N",
        help="How many reads or requests may wait at once. Default: at least 16 on a disk, 32 on "
        "a network file system, and 64 for URLs.",
    ),
]
Executor = Annotated[
    Literal["local", "ray"],
    Option(
        help="Where to read the files: on this machine, or on a Ray cluster that is already "
        "running."
    ),
]
Address = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        help="The address of the Ray cluster, for --executor ray. Default: RAY_ADDRESS.",
    ),
]
Include = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Take only the files that match this pattern. Can be repeated."),
]
Exclude = Annotated[
    list[str] | None,
    Option(
        metavar="PATTERN",
        help="Leave out the files and folders that match this pattern. Can be repeated.",
    ),
]
Hidden = Annotated[
    bool | None,
    Option(
        "--hidden/--no-hidden",
        help="Whether to also take other tools' working files, such as names that begin with a "
        "dot. Default: no.",
    ),
]
AsShard = Annotated[
    list[str] | None,
    Option(
        metavar="PATTERN",
        help="Treat the files that match this pattern as data, even if they look like companions, "
        "such as a README. Can be repeated.",
    ),
]

Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether CSV and TSV files have a header row. Without either flag they are taken to "
        "have one, unless the first row looks like data or a title. Then you must choose.",
    ),
]
Delimiter = Annotated[
    str | None,
    Option(
        metavar="CHAR",
        help="The character between the cells of CSV and TSV files, such as ';' or the word "
        "`tab`. Default: detected.",
    ),
]
SkipRows = Annotated[
    int | None,
    Option(
        min=0,
        metavar="N",
        help="How many lines to skip above the table in CSV and TSV files. Default: only lines "
        "that are clearly a title.",
    ),
]
Escape = Annotated[
    str | None,
    Option(
        metavar="CHAR",
        help="The character that escapes a quote in CSV and TSV files, such as '\\'. With '', "
        "quotes are ordinary text. Default: a quote is doubled.",
    ),
]
Encoding = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The encoding of text files that have no byte order mark, such as cp1252. Default: "
        "UTF-8.",
    ),
]
Field = Annotated[
    str | None,
    Option(
        metavar="KEY",
        help="For a .json file that holds one object, the key of the array of rows. With '.', the "
        "object itself is the only row.",
    ),
]
Tokens = Annotated[
    TokenType | None,
    Option(
        help="The integer type of the tokens in .bin, .npy, .ds and .tok files that have no header."
    ),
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
