"""`shardflow convert`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from shardflow import _json
from shardflow._storage.urls import is_url, join_url, normalize_url, redact_url
from shardflow._text import count_noun
from shardflow.cli._console import emit, warn
from shardflow.cli._options import parse_size
from shardflow.cli._output import Destination
from shardflow.cli._progress import Meter
from shardflow.errors import FormatError, InputError
from shardflow.models import ShardManifest
from shardflow.models.record import is_shard

if TYPE_CHECKING:
    from shardflow.dataset.convert.conversion import MatchedFiles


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
) -> None:
    """Rewrite files of any formats as even shards of one. Run it again to resume.

    Example: shardflow convert 'raw/**/*.jsonl.gz' 'clean/{shard:05d}.parquet' --manifest clean.json
    """
    from shardflow.dataset._context import Context
    from shardflow.dataset._plan.ops import WriteOp
    from shardflow.dataset._plan.output_patterns import fields_of
    from shardflow.dataset._run.writing import SKIPPED
    from shardflow.dataset.convert.conversion import conversion, format_of

    names = columns and tuple(dict.fromkeys(n.strip() for each in columns for n in each.split(",")))
    if names and "" in names:
        raise typer.BadParameter("a name is empty", param_hint="--columns")
    if shard_size < 1:
        raise typer.BadParameter("must be at least 1 byte", param_hint="--shard-size")
    if "stem" in fields_of(output_pattern):
        raise InputError(f"{output_pattern}: an output may hold several inputs, so it has no stem")
    op = WriteOp(
        format_of(output_pattern),
        normalize_url(output_pattern),
        skip_existing=True,
        manifest=manifest and normalize_url(manifest),
        overwrite=overwrite,
    )

    indexed = _indexed(pattern)
    source = indexed.manifest
    if manifest is not None:
        Destination(manifest).prepare(source._table(), "", for_manifest=True)
    stage = conversion(indexed, op, names or None, shard_size)
    with Meter("Converting") as meter:
        size = source.total_size_bytes
        result = Context(workers)._execute(
            stage, None, lambda _, n, of: meter(size * n // of, size)
        )
    made, skipped = result.manifest, result.counters.get(SKIPPED, 0)
    assert made
    if made.total_rows != source.total_rows:
        raise FormatError(f"{made.total_rows} rows were written, but {source.total_rows} indexed")
    if len(made.schemas) > 1:
        warn("the outputs differ in their columns or types; `inspect` shows how")
    meter.summarise(f"Wrote {count_noun(stage.total - skipped, 'shard')}")
    summary = {"input_count": len(source.records), "shards_already_done": skipped}
    totals = ("fingerprint", "shard_count", "total_rows", "total_size_bytes")
    emit(
        _json.dumps(
            summary | {key: value for key, value in made._header().items() if key in totals}
        )
    )


def _indexed(pattern: str) -> "MatchedFiles":
    """Count the inputs' rows, and find any damage before hours go into the others."""
    from shardflow._storage.registry import store_for
    from shardflow.dataset._plan.glob import resolve_glob
    from shardflow.dataset.convert.conversion import MatchedFiles
    from shardflow.index import build_manifest

    stamps = {e.path: e._stamp or store_for(e.path).stamp(e.path) for e in resolve_glob(pattern)}
    paths = list(stamps)
    with Meter("Indexing") as meter:
        # An object's version proves that it is unchanged. A file's times do not, as a write
        # through a mapping may leave them as they were.
        manifest = build_manifest(paths, update=is_url(paths[0]), progress=meter)
    records = manifest.records
    if manifest.root:
        by_name = {redact_url(path): path for path in paths}
        records = [
            replace(r, path=by_name[redact_url(join_url(manifest.root, r.path))]) for r in records
        ]
    uncounted = [record for record in records if record.row_count is None]
    if bad := [record.path for record in uncounted if is_shard(record)]:
        more = f" and {count_noun(len(bad) - 1, 'other')}" if bad[1:] else ""
        raise FormatError(f"cannot read the records of {bad[0]}{more}; mend or leave them out")
    if len(uncounted) == len(records):
        raise InputError(f"{pattern}: no file that matches is of a format that has records")
    if uncounted:
        warn(
            f"left out {count_noun(len(uncounted), 'file')} with no records, "
            f"such as {uncounted[0].path}"
        )
    counted_records = [record for record in records if record.row_count is not None]
    return MatchedFiles(pattern, stamps, ShardManifest(counted_records, schemas=manifest.schemas))
