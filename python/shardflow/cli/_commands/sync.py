"""`shardflow sync`: makes a folder or a bucket match a manifest."""

import os
from typing import Annotated, Literal

import typer
from typer import Option

from shardflow import _json
from shardflow._scan.options import ScanOptions
from shardflow._storage.paths import local_name
from shardflow._sync.job import SyncOptions, SyncResult, run_sync
from shardflow._text import count_noun, readable_size
from shardflow.cli._console import DRIFT, emit, emit_paths, error, say
from shardflow.cli._inputs import open_manifest, read_planned_rows, warn_if_missing
from shardflow.cli._options import IoDepth, Manifest, Threads, parse_part
from shardflow.cli._progress import Meter

_MAX_LISTED = 20


def command(
    manifest: Manifest,
    targets: Annotated[
        list[str], Option("--to", metavar="DIR", help="The folder or URL to copy to.")
    ],
    sources: Annotated[
        list[str] | None,
        Option(
            "--from",
            metavar="DIR",
            help="The folder or URL to copy from. Repeat it to give mirrors, which are tried in "
            "turn. Default: the manifest's root, or else the working folder.",
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Discard a wrong file in the target when it is replaced. Without this, it is "
            "moved to .shardflow/set-aside/ in the target.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Write nothing, and list what would be copied.")
    ] = False,
    quick: Annotated[
        bool,
        Option(
            "--quick",
            help="Assume that a file in the target is right if its size is, without reading it.",
        ),
    ] = False,
    plan: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Copy only the shards in this plan, a file from `shardflow plan`."
        ),
    ] = None,
    part: Annotated[
        str | None,
        Option(
            metavar="I/N",
            help="Copy only part I of N, counted from 0, to share the work among machines.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["json", "paths"],
        Option(
            "--format",
            help="How to print the result. `paths` lists only the files that were copied.",
        ),
    ] = "json",
    threads: Threads = None,
    io_depth: IoDepth = None,
) -> None:
    """Copy files until a folder or bucket matches a manifest.

    Only the files that are missing or wrong are copied, and each copy is checked against its
    digest. Files that the manifest does not list are left alone. If no source has a correct copy of
    some file, the command copies the rest and exits with 2.

    Example: shardflow sync --manifest corpus.json --from s3://bucket/corpus --to /scratch/copy
    """
    share = parse_part(part)
    if len(targets) > 1:
        raise typer.BadParameter("a sync has one target", param_hint="--to")
    loaded = open_manifest(manifest)
    options = SyncOptions(
        scan=ScanOptions(threads=threads, io_depth=io_depth),
        overwrite=overwrite,
        dry_run=dry_run,
        quick=quick,
        rows=None if plan is None else read_planned_rows(loaded, plan),
        part=share,
    )
    with Meter("Syncing") as meter:
        result = run_sync(
            loaded, sources or [local_name(loaded.root or os.curdir)], targets[0], options, meter
        )

    if output_format == "json":
        emit(_json.dumps({"passed": not result.failed, "dry_run": dry_run, **result._asdict()}))
    else:
        emit_paths(result.copied)
    warn_if_missing(manifest, loaded)
    for path, place in list(result.set_aside.items())[:_MAX_LISTED]:
        say(f"set aside: {path} is now {place}")
    for path, reason in list(result.failed.items())[
        : None if output_format == "paths" else _MAX_LISTED
    ]:
        error(f"{path}: {reason}")
    if result.failed and not sources:
        say(f"the only source was {loaded.root or 'the working folder'}; name others with --from")
    meter.summarise(_outcome(result, dry_run), always=True)
    if result.failed:
        raise typer.Exit(DRIFT)


def _outcome(result: SyncResult, dry_run: bool) -> str:
    copied = f"{count_noun(len(result.copied), 'file')} ({readable_size(result.bytes_copied)})"
    counts = {"replacing another": len(result.replaced), "failed": len(result.failed)}
    parts = [f"{'Would copy' if dry_run else 'Copied'} {copied}", f"{result.unchanged:,} unchanged"]
    return ", ".join([*parts, *(f"{count:,} {words}" for words, count in counts.items() if count)])
