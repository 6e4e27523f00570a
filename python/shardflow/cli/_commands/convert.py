"""`shardflow convert`."""

from typing import Annotated

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow._scan.selection import Filters
from shardflow._storage.file_kinds import FileKind
from shardflow._text import count_noun
from shardflow.cli._console import emit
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
    pattern: Annotated[str, Argument(metavar="PATTERN", help="The files to read, in quotes.")],
    output_pattern: Annotated[
        str,
        Argument(
            metavar="OUTPUT_PATTERN",
            help="With {shard}, and perhaps {total}. The suffix picks format and compression.",
        ),
    ],
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Keep these columns, in this order. May be repeated."),
    ] = None,
    shard_size: Annotated[
        int,
        Option(
            metavar="SIZE", parser=parse_size, help="About the most that an output takes on disk."
        ),
    ] = "256MB",  # type: ignore[assignment]
    manifest: Annotated[
        str | None, Option(metavar="FILE", help="Save the manifest of the outputs here.")
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Replace or remove other files that fit OUTPUT_PATTERN. Never an input.",
        ),
    ] = False,
    workers: Annotated[
        int | None,
        Option(min=1, max=1024, metavar="N", help="Processes. Default: the cores allowed."),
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
    """Rewrite files of any formats as even shards of one. Run it again to resume.

    Example: shardflow convert 'raw/**/*.jsonl.gz' 'clean/{shard:05d}.parquet' --manifest clean.json
    """
    from shardflow.dataset import GlobSource
    from shardflow.dataset.convert import ConvertOptions, convert_files, index_inputs

    names = _parse_columns(columns or [])
    if shard_size < 1:
        raise typer.BadParameter("must be at least 1 byte", param_hint="--shard-size")
    options = ConvertOptions(
        output_pattern=output_pattern,
        shard_size=shard_size,
        columns=names,
        manifest=manifest,
        overwrite=overwrite,
        workers=workers,
    )
    filters = Filters.of(hidden, include=include, exclude=exclude, as_shard=as_shard)
    format = parse_format_options(header, delimiter, skip_rows, escape, encoding, field, tokens)

    with Meter("Indexing") as meter:
        inputs = index_inputs(GlobSource(pattern, filters=filters), format, meter)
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
        "shard_count": shard_count,
        "shards_already_done": result.shards_already_done,
        "total_rows": outputs.total_rows,
        "total_size_bytes": outputs.total_size_bytes,
    }
    emit(_json.dumps(summary))


def _parse_columns(values: list[str]) -> tuple[str, ...] | None:
    """Split each value of `--columns` at its commas, and drop repeated names."""
    names = tuple(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    if "" in names:
        raise typer.BadParameter("a name is empty", param_hint="--columns")
    return names or None
