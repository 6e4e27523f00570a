"""`shardflow head` prints the first records of a shard, or of a manifest's shards."""

import os
import re
from typing import Annotated

import typer
from typer import Argument, Option

from shardflow._storage.file_kinds import FileKind, kind_of
from shardflow._storage.urls import is_url
from shardflow._text import CONTROLS
from shardflow.cli._console import emit_pieces
from shardflow.cli._inputs import open_base, open_manifest
from shardflow.cli._options import (
    Delimiter,
    Encoding,
    Escape,
    Field,
    Header,
    SkipRows,
    Tokens,
    parse_format_options,
)
from shardflow.errors import InputError


def command(
    file: Annotated[
        str | None,
        Argument(metavar="[FILE]", help="The shard to read, in any format that has rows."),
    ] = None,
    manifest: Annotated[
        str | None,
        Option(metavar="FILE", help="Read the shards of this manifest, in order, instead of FILE."),
    ] = None,
    count: Annotated[
        int, Option("-n", "--lines", min=0, metavar="N", help="How many rows to print.")
    ] = 10,
    base_dir: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The folder or URL that the manifest's paths are relative to. Default: found as "
            "in `shardflow verify`.",
        ),
    ] = None,
    header: Header = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = None,
    escape: Escape = None,
    encoding: Encoding = None,
    field: Field = None,
    tokens: Tokens = None,
) -> None:
    """Print the first rows of a shard or of a dataset.

    The rows are printed as JSON Lines, whatever the format of the files.

    Example: shardflow head train/part-0.parquet -n 3
    """
    if (file is None) == (manifest is None):
        raise typer.BadParameter("give either a file or --manifest")
    if manifest is None and base_dir is not None:
        raise typer.BadParameter("--base-dir needs --manifest")
    options = parse_format_options(header, delimiter, skip_rows, escape, encoding, field, tokens)

    # Imported here so that `--help`, which loads every command, does not load the readers.
    from shardflow._rows.preview import preview_file, preview_manifest

    if manifest is None:
        _require_shard(file or "")
        lines = preview_file(file or "", count, options)
    else:
        loaded = open_manifest(manifest, may_be_part=True)
        lines = preview_manifest(loaded, manifest, open_base(loaded, base_dir), count, options)

    emit_pieces((_escape_controls(line) + b"\n" for line in lines), b"")


def _require_shard(path: str) -> None:
    """Say what to do with a local manifest, folder or pattern, which are easily given instead."""
    if is_url(path):
        return
    if kind_of(path) is FileKind.MANIFEST:
        raise InputError(f"{path} is a manifest; to see the rows of its shards, pass --manifest")
    if os.path.isdir(path) or ("*" in path and not os.path.lexists(path)):
        raise InputError(f"{path} is not a file; name one shard, or index it and pass --manifest")


def _escape_controls(line: bytes) -> bytes:
    """Escape direction marks and 8-bit controls, which JSON allows but a terminal would obey."""
    return re.sub(CONTROLS, lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()
