"""`shardflow index`."""

import functools
import re
from collections.abc import Callable
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from shardflow._scan.arguments import add_arguments, add_paths
from shardflow._scan.inputs import Inputs
from shardflow._scan.options import Hash, ScanOptions
from shardflow._scan.roots import default_root
from shardflow._scan.selection import Filters
from shardflow._storage.documents import open_document
from shardflow._storage.paths import stored_name
from shardflow._text import count_noun
from shardflow._threads import in_background
from shardflow.cli._console import DRIFT, error, say, warn
from shardflow.cli._file_list import read_file_list
from shardflow.cli._options import (
    Address,
    Executor,
    Io,
    IoDepth,
    ManifestOutput,
    Threads,
    open_base,
    open_manifest,
)
from shardflow.cli._output import Destination
from shardflow.cli._progress import Meter
from shardflow.errors import FormatError, InputError
from shardflow.index.compare import Changes, align_paths, find_changes, inputs_of, with_settings_of
from shardflow.index.indexer import Indexer
from shardflow.manifest import load_manifest
from shardflow.models import ShardManifest
from shardflow.models.manifest import digests_of

_MOST_NAMED = 100


def command(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="PATH...", help="Files, folders, URLs, or quoted patterns with ** and {a,b}."
        ),
    ] = None,
    output: ManifestOutput = None,
    check: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Print the diff from this manifest instead, and exit 2 if any. It gives the "
            "paths and filters that you do not.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["json", "markdown", "table"] | None,
        Option("--format", help="How --check prints the diff. Default: table."),
    ] = None,
    update: Annotated[
        bool, Option("--update", help="Reuse what earlier runs learned of unchanged files.")
    ] = False,
    append_only: Annotated[
        bool,
        Option(
            "--append-only", help="Keep the old manifest and exit 2 if a shard changed or went."
        ),
    ] = False,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither read nor write the cache.")
    ] = False,
    hash: Annotated[Hash, Option(help="The digests to record.")] = "sha256",
    part: Annotated[
        str | None, Option(metavar="I/N", help="Scan share I of N, from 0, for `merge` to join.")
    ] = None,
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
    trust_store: Annotated[
        bool, Option("--trust-store", help="Take any SHA-256 that the store reports, unread.")
    ] = False,
    executor: Executor = "local",
    address: Address = None,
) -> None:
    """Hash and count shards, and write their manifest.

    Example: shardflow index /data/corpus -o corpus.json
    """
    has_inputs = bool(paths) or files_from is not None
    if not has_inputs and check is None:
        raise typer.BadParameter("name a file, folder or pattern, or use --files-from")
    if deep and no_rows:
        raise typer.BadParameter("--deep cannot check what --no-rows does not decode")
    if check is not None and (output is not None or part is not None):
        raise typer.BadParameter("--check writes no manifest, so it takes neither -o nor --part")
    if check is None and output_format is not None:
        raise typer.BadParameter("--format is for --check; the name after -o picks the form")
    if append_only and (output in (None, "-") or part is not None):
        raise typer.BadParameter("--append-only compares with the whole manifest that -o names")
    metadata = _parse_metadata(meta or [])
    filters = Filters(tuple(include or ()), tuple(exclude or ()), not no_hidden)
    request = ScanOptions(
        hash=hash,
        rows=not no_rows,
        deep=deep,
        header=not no_header,
        threads=threads,
        io=io,
        io_depth=io_depth,
        trust_store=trust_store,
        executor=executor,
        address=address,
    )
    expected = None if check is None else open_manifest(check)
    if expected is not None:
        filters, request = with_settings_of(expected, filters, request)

    meter = Meter("Indexing")
    if expected is not None and not has_inputs:
        base = open_base(expected, root)
        inputs, root, allow_empty = inputs_of(expected, base), base.name, True
        selection = expected.selection
        expected = expected._with_table(expected._table(whole=True).rebased(base.prefix, ""))
        expected.root, expected.selection = stored_name(root), None if base.prefix else selection
    else:
        inputs = Inputs()
        add_arguments(inputs, paths or [])
        add_paths(inputs, [] if files_from is None else read_file_list(files_from))
    indexer = Indexer(
        inputs=inputs,
        warn=warn,
        root=default_root(inputs.anchors()) if root is None else root,
        filters=filters,
        request=request,
        metadata=metadata,
        skip_unreadable=skip_unreadable,
        allow_empty=allow_empty,
        cache=not no_cache,
        update=update,
        part=None if part is None else _parse_part(part),
    )
    # Like an output, the manifest that is checked may lie among the data and is no shard.
    destination = Destination(output if check is None else check)
    if append_only:
        previous = _baseline(destination, hash)
    else:
        has_previous = update and destination.holds_manifest and expected is None
        previous = _previous_output(destination.path if has_previous else None)
    files = indexer.find()
    if expected is None:
        destination.refuse_any_of([files_from or ""], "the list of files")
        destination.prepare(files, indexer.base, for_manifest=True)

    with meter:
        manifest = indexer.scan(files, meter, destination.file, previous)
    table, earlier = manifest._table(), previous()
    found = Changes([], []) if earlier is None else find_changes(earlier, manifest)
    if part is not None:
        found.removed.clear()  # a new file shifts others between the parts
    differs = append_only and any(found)
    if expected is not None:
        from shardflow.cli._commands.diff import print_diff

        names = f"{check} and the data"
        differs = print_diff(*align_paths(expected, manifest), output_format or "table", names)
    elif not differs:
        if not (len(table) or allow_empty or (part and indexer.files_in_all)):
            where = ", ".join((paths or [])[:3]) or files_from
            raise InputError(f"no files found in {where}; --allow-empty writes an empty manifest")
        destination.write_manifest(manifest)

    if update:
        say(f"{len(table) - indexer.reused} hashed, {indexer.reused} reused")
    if any(found):
        _say_changes(found)
    problems, rows = len(table.rows_with_field("problem")), table.totals()["known_rows"]
    meter.summarise(
        f"Indexed {count_noun(len(table), 'shard')}, {count_noun(rows, 'known row')}, "
        f"{count_noun(problems, 'problem')}"
    )
    if append_only and differs:
        error(f"--append-only: shards were changed or removed, so {output} is left as it was")
    if strict and problems:
        error(f"--strict: {count_noun(problems, 'shard')} cannot be trusted")
    if differs or (strict and problems):
        raise typer.Exit(DRIFT)


def _say_changes(found: Changes) -> None:
    say(f"{len(found.changed)} changed, {len(found.removed)} removed")
    for kind, paths in found._asdict().items():
        for path in paths[:_MOST_NAMED]:
            say(f"{kind}: {path}")
        if len(paths) > _MOST_NAMED:
            say(f"{kind}: and {len(paths) - _MOST_NAMED:,} more")


def _baseline(destination: Destination, hash: Hash) -> Callable[[], ShardManifest | None]:
    """Unlike an update's earlier output, it must be sound, and have a digest to compare."""
    if destination.path is None or destination.is_new:
        return lambda: None
    manifest = open_manifest(destination.path)
    if hash not in (*digests_of(manifest._table()), "both"):
        raise InputError(
            f"{destination.path}: it has no {hash} digests to compare; use --hash both"
        )
    return lambda: manifest


def _previous_output(path: str | None) -> Callable[[], ShardManifest | None]:
    if path is None:
        return lambda: None
    loading = in_background(lambda: load_manifest(path))

    @functools.cache
    def wait() -> ShardManifest | None:
        try:
            return loading()
        except FormatError as fault:
            with open_document(path) as file:
                text = file.read()
            # Only plain JSON shows at a glance that there is no metadata to lose.
            if not text.startswith(b'{\n  "') or re.search(rb'"metadata": *\{\s*"', text):
                remedy = "its metadata would be lost, so mend or remove it and update again"
                raise FormatError(f"{fault}; {remedy}") from None
            warn(f"{fault}; it is replaced")
            return None

    return wait


def _parse_part(text: str) -> tuple[int, int]:
    numbers = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if numbers is None or int(numbers[1]) >= int(numbers[2]):
        raise typer.BadParameter(f"{text!r} is not I/N, with I from 0 to N-1", param_hint="--part")
    return int(numbers[1]), int(numbers[2])


def _parse_metadata(pairs: list[str]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for pair in map(stored_name, pairs):
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise typer.BadParameter(f"{pair!r} is not KEY=VALUE", param_hint="--meta")
        if re.search("[\ud800-\udfff]", pair):
            raise typer.BadParameter(f"{pair!r} is not UTF-8", param_hint="--meta")
        if metadata.setdefault(key, value) != value:
            raise typer.BadParameter(f"{key!r} is given two values", param_hint="--meta")
    return metadata
