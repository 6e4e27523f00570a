"""`shardflow index`."""

import itertools
from typing import Annotated

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow._text import counted
from shardflow.cli._console import DRIFT, error, warn
from shardflow.cli._file_list import read_file_list
from shardflow.cli._options import Io, IoDepth, Output, Threads
from shardflow.cli._output import Destination
from shardflow.cli._progress import Meter
from shardflow.errors import InputError
from shardflow.index._finding import Filters, Inputs
from shardflow.index._indexer import Indexer
from shardflow.index._roots import default_root
from shardflow.storage import stored_name


def command(
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH...", help="Files, folders, or quoted patterns with ** and {a,b}."),
    ] = None,
    output: Output = None,
    root: Annotated[
        str | None, Option(metavar="DIR", help="Store this folder, and paths below it.")
    ] = None,
    files_from: Annotated[
        str | None, Option(metavar="FILE", help="Read more paths, one a line; - is stdin.")
    ] = None,
    include: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Keep only what matches. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Leave out what matches. Repeatable.")
    ] = None,
    no_hidden: Annotated[
        bool, Option("--no-hidden", help="Leave out names that begin with a dot.")
    ] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Warn of what cannot be read, instead of failing.")
    ] = False,
    allow_empty: Annotated[
        bool, Option("--allow-empty", help="Write a manifest even if no file is found.")
    ] = False,
    meta: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Put this in every record's metadata. Repeatable."),
    ] = None,
    no_rows: Annotated[
        bool, Option("--no-rows", help="Hash without decompressing or counting.")
    ] = False,
    no_header: Annotated[
        bool, Option("--no-header", help="CSV and TSV files have no header row.")
    ] = False,
    deep: Annotated[bool, Option("--deep", help="Also check that every JSON line parses.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 2 if any shard has a problem.")] = False,
    threads: Threads = None,
    io: Io = "auto",
    io_depth: IoDepth = None,
) -> None:
    """Hash and count shards, and write their manifest.

    Example: shardflow index /data/corpus -o corpus.json
    """
    if not paths and files_from is None:
        raise typer.BadParameter("name a file, folder or pattern, or use --files-from")
    if deep and no_rows:
        raise typer.BadParameter("--deep cannot check what --no-rows does not decode")
    metadata = _parse_metadata(meta or [])

    meter = Meter("Indexing")
    inputs = Inputs()
    for path in paths or []:
        inputs.add_argument(path)
    for path in [] if files_from is None else read_file_list(files_from):
        inputs.add_path(path)
    indexer = Indexer(
        inputs=inputs,
        warn=warn,
        root=default_root(inputs.anchors()) if root is None else root,
        filters=Filters(tuple(include or ()), tuple(exclude or ()), not no_hidden),
        rows=not no_rows,
        deep=deep,
        header=not no_header,
        metadata=metadata,
        skip_unreadable=skip_unreadable,
        allow_empty=allow_empty,
        threads=threads,
        io=io,
        io_depth=io_depth,
    )
    files = indexer.find()

    destination = Destination(output)
    if not destination.holds_manifest() and not destination.is_placeholder():
        destination.refuse_any_of(itertools.chain(inputs.files, files), "one of the shards")
        destination.refuse_any_of([files_from or ""], "the list of files")
    destination.prepare()

    with meter:
        manifest = indexer.scan(files, meter, destination.files())
    if not manifest.records and not allow_empty:
        where = ", ".join((paths or [])[:3]) or files_from
        raise InputError(f"no files found in {where}; --allow-empty writes an empty manifest")
    destination.write(_json.dumps(manifest.to_dict()))

    problems = sum(record.problem is not None for record in manifest.records)
    rows = sum(record.row_count or 0 for record in manifest.records)
    shards = counted(len(manifest.records), "shard")
    meter.summarise(
        f"Indexed {shards}, {counted(rows, 'known row')}, {counted(problems, 'problem')}"
    )
    if strict and problems:
        error(f"--strict: {counted(problems, 'shard')} cannot be trusted")
        raise typer.Exit(DRIFT)


def _parse_metadata(pairs: list[str]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for pair in map(stored_name, pairs):
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise typer.BadParameter(f"{pair!r} is not KEY=VALUE", param_hint="--meta")
        if metadata.setdefault(key, value) != value:
            raise typer.BadParameter(f"{key!r} is given two values", param_hint="--meta")
    return metadata
