"""`shardflow convert`."""

import os
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow._scan.selection import Filters
from shardflow._storage.file_kinds import FileKind
from shardflow._text import count_noun
from shardflow.cli._console import emit
from shardflow.cli._inputs import open_base, open_manifest, warn_if_missing
from shardflow.cli._options import (
    AsShard,
    Delimiter,
    Encoding,
    Escape,
    Exclude,
    Field,
    Header,
    Hidden,
    Include,
    SkipRows,
    Tokens,
    parse_format_options,
    parse_size,
)
from shardflow.cli._output import Destination
from shardflow.cli._progress import Meter


def command(
    paths: Annotated[
        list[str],
        Argument(
            metavar="[PATTERN] OUTPUT_PATTERN",
            help="PATTERN matches the files to read. OUTPUT_PATTERN names the files to write, and "
            "its suffix chooses their format and compression. In it, {shard} is the number "
            "of an output, {total} is how many there are, and {dir} is an input's folder. "
            "Put both patterns in quotes.",
        ),
    ],
    from_manifest: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Read the shards of this manifest. Then give only OUTPUT_PATTERN."
        ),
    ] = None,
    base_dir: Annotated[
        str | None,
        Option(
            metavar="FOLDER",
            help="The folder or URL that the paths of --from-manifest are relative to. Default: "
            "found as in `shardflow verify`.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Keep only these columns, in this order. Can be repeated."),
    ] = None,
    shard_size: Annotated[
        int,
        Option(
            metavar="SIZE",
            parser=parse_size,
            help="Roughly the largest size that an output file should have on disk.",
        ),
    ] = "256MB",  # type: ignore[assignment]
    as_json: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Store these columns as JSON text in Parquet or Vortex. Use it for a column "
            "whose values have mixed types. Can be repeated.",
        ),
    ] = None,
    on_error: Annotated[
        Literal["raise", "skip"],
        Option(
            help="What to do with a row that cannot be parsed or stored. `raise` stops with an "
            "error. `skip` drops the row and counts it."
        ),
    ] = "raise",
    merge_splits: Annotated[
        bool,
        Option(
            "--merge-splits",
            help="Allow rows from the train, validation and test splits to go into the same "
            "output files. Without this, that is an error.",
        ),
    ] = False,
    manifest: Annotated[
        str | None, Option(metavar="FILE", help="Save a manifest of the output files here.")
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Replace or remove any other files that fit OUTPUT_PATTERN. Without this, they "
            "stop the command. An input is never replaced.",
        ),
    ] = False,
    workers: Annotated[
        int | None,
        Option(
            min=1,
            max=1024,
            metavar="N",
            help="How many processes convert at once. Default: the number of cores available.",
        ),
    ] = None,
    include: Include = None,
    exclude: Exclude = None,
    hidden: Hidden = None,
    as_shard: AsShard = None,
    header: Header = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = None,
    escape: Escape = None,
    encoding: Encoding = None,
    field: Field = None,
    tokens: Tokens = None,
) -> None:
    """Rewrite files as evenly sized shards of one format.

    The inputs can be in any format that has rows. The outputs are JSON Lines, Parquet or Vortex. If
    the command is interrupted, run it again to resume.

    Example: shardflow convert 'raw/**/*.jsonl.gz' 'clean/{shard:05d}.parquet' --manifest clean.json
    """
    from shardflow.dataset._plan.listing import list_manifest, list_source
    from shardflow.dataset._plan.sources import GlobSource
    from shardflow.dataset.convert import (
        ConvertOptions,
        convert_files,
        index_inputs,
        require_splits_apart,
    )

    _check_sources(paths, from_manifest, base_dir)
    if from_manifest is not None and (hidden is not None or as_shard):
        raise typer.BadParameter(
            "it has settled what is a shard, so --hidden and --as-shard do not apply",
            param_hint="--from-manifest",
        )
    if shard_size < 1:
        raise typer.BadParameter("must be at least 1 byte", param_hint="--shard-size")
    options = ConvertOptions(
        output_pattern=paths[-1],
        shard_size=shard_size,
        columns=_parse_names(columns, "--columns") or None,
        as_json=_parse_names(as_json, "--as-json"),
        on_error=on_error,
        merge_splits=merge_splits,
        manifest=manifest,
        overwrite=overwrite,
        workers=workers,
    )
    filters = Filters.of(hidden, include=include, exclude=exclude, as_shard=as_shard)
    format = parse_format_options(header, delimiter, skip_rows, escape, encoding, field, tokens)

    if from_manifest is None:
        listing = list_source(GlobSource(paths[0], filters=filters))
    else:
        loaded = open_manifest(from_manifest)
        warn_if_missing(from_manifest, loaded)
        listing = list_manifest(loaded, open_base(loaded, base_dir), "size", filters)
    require_splits_apart(listing, options)
    with Meter("Indexing") as meter:
        inputs = index_inputs(listing, format, meter, on_error)
    if manifest is not None:
        # The write decides on other files, which --overwrite may replace.
        never = {FileKind.SHARD, FileKind.CHECKPOINT, FileKind.CHECKPOINT_LOG}
        Destination(manifest).prepare(inputs.table(), "", set(FileKind) - never)
    with Meter("Converting") as meter:
        result = convert_files(inputs, options, meter)

    outputs, shard_count = result.manifest, len(result.manifest.records)
    meter.summarise(f"Wrote {count_noun(shard_count - result.shards_already_done, 'shard')}")
    summary = {
        "fingerprint": outputs.fingerprint,
        "input_count": len(inputs.manifest.records),
        **({"rows_skipped": result.rows_skipped} if on_error == "skip" else {}),
        "shard_count": shard_count,
        "shards_already_done": result.shards_already_done,
        "total_rows": outputs.total_rows,
        "total_size_bytes": outputs.total_size_bytes,
    }
    emit(_json.dumps(summary))


def _check_sources(paths: list[str], from_manifest: str | None, base_dir: str | None) -> None:
    if from_manifest is not None and len(paths) > 1:
        raise typer.BadParameter("give OUTPUT_PATTERN alone", param_hint="--from-manifest")
    if from_manifest is None and len(paths) != 2:
        quotes = "; put the patterns in quotes, so that the shell leaves them" * (len(paths) > 2)
        other = "; to read a manifest's shards, pass --from-manifest" * (len(paths) < 2)
        raise typer.BadParameter(f"give one PATTERN and one OUTPUT_PATTERN{quotes}{other}")
    if from_manifest is None and _look_expanded(*paths):
        raise typer.BadParameter(
            f"{paths[1]} looks like a second input; put PATTERN in quotes, and give "
            "OUTPUT_PATTERN after it"
        )
    if from_manifest is None and base_dir is not None:
        raise typer.BadParameter("it needs --from-manifest", param_hint="--base-dir")


def _look_expanded(first: str, second: str) -> bool:
    """Return whether both could be the matches of one wildcard, and we did not write the second."""
    from shardflow.dataset._resume.receipts import last_receipt

    kinds = {(os.path.dirname(each), os.path.splitext(each)[1]) for each in (first, second)}
    are_files = first != second and os.path.isfile(first) and os.path.isfile(second)
    return are_files and len(kinds) == 1 and last_receipt(second) is None


def _parse_names(values: list[str] | None, option: str) -> tuple[str, ...]:
    """Split each value at its commas, and drop repeated names."""
    names = tuple(dict.fromkeys(n.strip() for value in values or () for n in value.split(",")))
    if "" in names:
        raise typer.BadParameter("a name is empty", param_hint=option)
    return names
