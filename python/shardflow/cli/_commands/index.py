"""`shardflow index`: writes a manifest or, with `--check`, compares the data with one."""

import os
import re
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import typer
from typer import Argument, Option

from shardflow._scan.arguments import add_arguments, add_paths
from shardflow._scan.inputs import Inputs
from shardflow._scan.options import Hash, ScanOptions
from shardflow._scan.roots import default_root
from shardflow._scan.selection import Filters
from shardflow._storage.file_kinds import FileKind
from shardflow._storage.paths import stored_name
from shardflow._storage.urls import is_url
from shardflow._text import count_noun
from shardflow.cli._console import DRIFT, error, say, warn
from shardflow.cli._inputs import open_base, open_manifest, read_file_list, report_faults
from shardflow.cli._options import (
    Address,
    AsShard,
    Delimiter,
    Encoding,
    Escape,
    Exclude,
    Executor,
    Field,
    Header,
    Hidden,
    Include,
    Io,
    IoDepth,
    ManifestOutput,
    SkipRows,
    Threads,
    Tokens,
    parse_format_options,
    parse_part,
)
from shardflow.cli._output import Destination
from shardflow.cli._progress import Meter
from shardflow.errors import InputError, prefix_input_errors
from shardflow.index.changes import Changes, align_paths
from shardflow.index.indexer import Indexer, IndexOptions, IndexResult, PreviousManifest
from shardflow.models.manifest import describe_missing
from shardflow.models.table import Table

_MAX_CHANGES_LISTED = 100
# A folder that is left out, such as `.git` or `.snapshot`, may be far larger than the data.
_MAX_LEFT_OUT_COUNTED = 10_000


class _Sources(NamedTuple):
    """What the user asked to index."""

    paths: list[str]
    files_from: str | None

    @property
    def is_empty(self) -> bool:
        return not self.paths and self.files_from is None


def command(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="PATH...",
            help="The files, folders or URLs to index, or patterns such as 'data/**/*.jsonl'. Put "
            "a pattern in quotes.",
        ),
    ] = None,
    output: ManifestOutput = None,
    check: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Write no manifest. Compare the data with this manifest, print the differences, "
            "and exit with 2 if there are any. If you give no PATH, the manifest's own "
            "inputs and filters are used.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["json", "markdown", "table"] | None,
        Option("--format", help="How --check prints the differences. Default: table."),
    ] = None,
    update: Annotated[
        bool,
        Option(
            "--update",
            help="Do not read a file again if its size and timestamps are unchanged since an "
            "earlier run. This also resumes a run that was interrupted.",
        ),
    ] = False,
    append_only: Annotated[
        bool,
        Option(
            "--append-only",
            help="Allow only new files. If a file in the manifest at --output has changed or is "
            "gone, keep that manifest and exit with 2.",
        ),
    ] = False,
    no_cache: Annotated[
        bool,
        Option(
            "--no-cache", help="Neither read nor write the cache of results that --update uses."
        ),
    ] = False,
    hash: Annotated[
        Hash,
        Option(
            help="Which digests to record. BLAKE3 is faster, but ShardFlow ML 0.1.1 needs SHA-256."
        ),
    ] = "sha256",
    part: Annotated[
        str | None,
        Option(
            metavar="I/N",
            help="Index only part I of N, counted from 0, to share the work among machines. Join "
            "the parts with `shardflow merge`.",
        ),
    ] = None,
    root: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Store this folder as the manifest's root, and store each path relative to it. "
            "Default: none for relative paths, and otherwise the folder that the inputs "
            "share.",
        ),
    ] = None,
    files_from: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also index the paths in this file, one on each line or each ended by NUL. Give "
            "- to read them from stdin.",
        ),
    ] = None,
    include: Include = None,
    exclude: Exclude = None,
    hidden: Hidden = None,
    as_shard: AsShard = None,
    as_companion: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN",
            help="Treat the files that match this pattern as companions. A companion only "
            "describes the data, so it is hashed but has no rows. Can be repeated.",
        ),
    ] = None,
    skip_unreadable: Annotated[
        bool,
        Option(
            "--skip-unreadable",
            help="Warn of a file that cannot be read and leave it out, instead of failing.",
        ),
    ] = False,
    allow_empty: Annotated[
        bool,
        Option(
            "--allow-empty",
            help="Allow a pattern to match nothing, and write a manifest even if no file is found.",
        ),
    ] = False,
    meta: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="Add this key and value to the metadata of every record. Can be repeated.",
        ),
    ] = None,
    no_rows: Annotated[
        bool,
        Option(
            "--no-rows", help="Only hash the files, without decompressing them or counting rows."
        ),
    ] = False,
    header: Header = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = None,
    escape: Escape = None,
    encoding: Encoding = None,
    field: Field = None,
    tokens: Tokens = None,
    deep: Annotated[
        bool,
        Option(
            "--deep",
            help="Also look for damage inside the rows, for example by parsing every line of JSON "
            "Lines and checking every page of Parquet.",
        ),
    ] = False,
    seek: Annotated[
        bool,
        Option(
            "--seek",
            help="Also record the places where a reader can start in the middle of a shard. "
            "Streams use them to mix rows and to resume. They are written beside --output, "
            "with .seek added to its name.",
        ),
    ] = False,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Exit with 2 if any file is damaged, or if one seems to be missing, as from a "
            "numbered set. The manifest is still written.",
        ),
    ] = False,
    threads: Threads = None,
    io: Io = "auto",
    io_depth: IoDepth = None,
    trust_store: Annotated[
        bool,
        Option(
            "--trust-store",
            help="If a store reports a file's SHA-256, record that instead of downloading the "
            "file. Such a file is not checked for damage, and gets a row count only if it is "
            "Parquet or Vortex.",
        ),
    ] = False,
    executor: Executor = "local",
    address: Address = None,
) -> None:
    """Hash files, count their rows, and write a manifest.

    Each file is read once. A damaged file does not stop the command: you get a warning, and the
    manifest records the problem.

    Example: shardflow index /data/corpus -o corpus.json
    """
    sources = _Sources(paths or [], files_from)
    if sources.is_empty and check is None:
        raise typer.BadParameter("name a file, folder or pattern, or use --files-from")
    if deep and no_rows:
        raise typer.BadParameter("--deep cannot check what --no-rows does not decode")
    if check is not None and (output is not None or part is not None):
        raise typer.BadParameter("--check writes no manifest, so it takes neither -o nor --part")
    if check is None and output_format is not None:
        raise typer.BadParameter("--format is for --check; the name after -o picks the form")
    if append_only and (output in (None, "-") or part is not None):
        raise typer.BadParameter("--append-only compares with the whole manifest that -o names")
    if seek and not Destination(output).can_have_seek_file:
        raise typer.BadParameter("--seek writes a file beside the manifest, so it needs -o FILE")
    options = IndexOptions(
        root=root,
        metadata=_parse_metadata(meta or []),
        filters=Filters.of(
            hidden, include=include, exclude=exclude, as_shard=as_shard, as_companion=as_companion
        ),
        scan=ScanOptions(
            hash=hash,
            rows=not no_rows,
            deep=deep,
            format=parse_format_options(
                header, delimiter, skip_rows, escape, encoding, field, tokens
            ),
            threads=threads,
            io=io,
            io_depth=io_depth,
            trust_store=trust_store,
            executor=executor,
            address=address,
        ),
        skip_unreadable=skip_unreadable,
        allow_empty=allow_empty,
        cache=not no_cache,
        update=update,
        part=parse_part(part),
        seek=seek,
    )

    meter = Meter("Indexing")
    if check is None:
        indexer, result, differs = _index(sources, options, output, meter, append_only=append_only)
    else:
        indexer, result, differs = _check(sources, options, check, meter, output_format or "table")

    manifest, table = result.manifest, result.manifest._table()
    if manifest.missing:
        warn(describe_missing(manifest.missing))
    if update:
        say(f"{len(table) - result.reused} hashed, {result.reused} reused")
    if any(result.changes):
        _print_changes(result.changes)
    _summarise(table, indexer.count_left_out(_MAX_LEFT_OUT_COUNTED), meter)
    if append_only and differs:
        error(f"--append-only: shards were changed or removed, so {output} is left as it was")
    if (strict and report_faults(manifest)) or differs:
        raise typer.Exit(DRIFT)


def _summarise(table: Table, left_out: int, meter: Meter) -> None:
    """Say what was seen. Away from a terminal, say so only if some files are not shards."""
    totals = table.totals()
    companions, problems = len(table) - totals["shards"], len(table.rows_with_field("problem"))
    at_least = "at least " if left_out == _MAX_LEFT_OUT_COUNTED else ""
    counts = [
        count_noun(totals["shards"], "shard"),
        count_noun(companions, "companion"),
        f"{at_least}{count_noun(left_out, 'file')} left out",
        count_noun(totals["known_rows"], "known row"),
        count_noun(problems, "problem"),
    ]
    meter.summarise(f"Indexed {', '.join(counts)}", always=bool(companions or left_out))


def _index(
    sources: _Sources,
    options: IndexOptions,
    output: str | None,
    meter: Meter,
    *,
    append_only: bool,
) -> tuple[Indexer, IndexResult, bool]:
    """Build and write the manifest. Also return whether `--append-only` forbade the write."""
    destination = Destination(output)
    previous = _open_previous(destination, options, append_only=append_only)
    if destination.path and (options.seek or previous):
        options = _with_seek_file(options, destination.path, previous)
    indexer = _make_indexer(sources, options)
    files = indexer.find()
    destination.refuse_any_of([sources.files_from], "the list of files")
    destination.prepare(files, indexer.base, [FileKind.MANIFEST])
    with meter:
        result = indexer.scan(files, meter, destination.file, previous)

    if append_only and any(result.changes):
        return indexer, result, True
    # One part may be empty although the run as a whole found files.
    found = len(indexer.all_files if options.part else result.manifest._table())
    if not (found or options.allow_empty):
        where = ", ".join(sources.paths[:3]) or sources.files_from
        hint = "--hidden takes those that were left out, and " if indexer.count_left_out(1) else ""
        if options.filters.include or options.filters.exclude:
            where = f"{where} that pass --include and --exclude"
        raise InputError(f"no files found in {where}; {hint}--allow-empty writes an empty manifest")
    destination.write_manifest(result.manifest)
    if destination.path and not options.seek and os.path.exists(seek := f"{destination.path}.seek"):
        warn(f"the new manifest does not use {seek}; to keep seek points, index with --seek")
    return indexer, result, False


def _check(
    sources: _Sources, options: IndexOptions, path: str, meter: Meter, output_format: str
) -> tuple[Indexer, IndexResult, bool]:
    """Build a manifest and print its diff from the one at `path`. Also return if they differ."""
    from shardflow.cli._commands.diff import print_diff
    from shardflow.index.check import inherit_options, recover_run
    from shardflow.manifest.diff import compare_manifests, has_differences

    expected = open_manifest(path)
    options = inherit_options(expected, options)
    if sources.is_empty:
        base = open_base(expected, options.root, to_check=True)
        inputs, options, expected = recover_run(expected, base, options)
        indexer = Indexer(inputs, options, warn)
    else:
        indexer = _make_indexer(sources, options)
    # Like an output, the manifest that is checked may lie among the data, and is not a shard.
    excluded = Destination(path).file
    files = indexer.find()
    with meter:
        result = indexer.scan(files, meter, excluded)
    old, new = align_paths(expected, result.manifest)
    with prefix_input_errors(f"{path} and the data"):
        diff = compare_manifests(old, new, keep_tables=output_format == "json")

    print_diff(diff, output_format)
    return indexer, result, has_differences(diff)


def _make_indexer(sources: _Sources, options: IndexOptions) -> Indexer:
    inputs = Inputs()
    add_arguments(inputs, sources.paths)
    if sources.files_from is not None:
        add_paths(inputs, read_file_list(sources.files_from))
    if options.root is None:
        options = replace(options, root=default_root(inputs.anchors()))
    return Indexer(inputs, options, warn)


def _open_previous(
    destination: Destination, options: IndexOptions, *, append_only: bool
) -> PreviousManifest | None:
    """Open the manifest that `-o` is about to replace, if this run compares with it."""
    is_manifest = destination.kind is FileKind.MANIFEST
    if not (destination.path and is_manifest and (append_only or options.update)):
        return None
    from shardflow.index.previous import require_comparable, start_loading_previous

    if append_only:
        # Unlike an update's, it must be valid, and that is checked before any file is read.
        manifest = open_manifest(destination.path)
        with prefix_input_errors(destination.path):
            require_comparable(manifest, options.scan.hash)
        return lambda: manifest
    return start_loading_previous(destination.path, warn)


def _with_seek_file(
    options: IndexOptions, output: str, previous: PreviousManifest | None
) -> IndexOptions:
    """Check that the seek file can be written. An update keeps the one that its manifest has."""
    from shardflow._seek.file import SUFFIX, require_replaceable
    from shardflow.manifest.seek_points import seek_path_for

    if options.seek:
        require_replaceable(seek_path_for(output))
    # Looking for the file first lets the manifest go on loading in the background.
    elif previous and (is_url(output) or os.path.exists(output + SUFFIX)):
        old = previous()
        options = replace(options, seek=bool(old and old.seek_points))
    return replace(options, seek_file=seek_path_for(output)) if options.seek else options


def _print_changes(changes: Changes) -> None:
    say(f"{len(changes.changed)} changed, {len(changes.removed)} removed")
    for kind, paths in (("changed", changes.changed), ("removed", changes.removed)):
        for path in paths[:_MAX_CHANGES_LISTED]:
            say(f"{kind}: {path}")
        if len(paths) > _MAX_CHANGES_LISTED:
            say(f"{kind}: and {len(paths) - _MAX_CHANGES_LISTED:,} more")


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
