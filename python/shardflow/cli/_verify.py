"""`shardflow verify`."""

import os
from dataclasses import replace
from typing import Annotated

import typer

from shardflow import _json
from shardflow._text import counted
from shardflow.cli._console import DRIFT, emit, say, warn
from shardflow.cli._options import Io, IoDepth, Manifest, Threads
from shardflow.cli._progress import Meter
from shardflow.manifest import load_manifest, verify_manifest
from shardflow.storage import local_name


def command(
    manifest: Manifest,
    base_dir: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where the data is now. Default: the root, or here."),
    ] = None,
    threads: Threads = None,
    io: Io = "auto",
    io_depth: IoDepth = None,
) -> None:
    """Read every shard and compare it with the manifest. Exits 2 on drift.

    Example: shardflow verify --manifest corpus.json --base-dir /scratch/corpus
    """
    loaded = load_manifest(manifest)
    if base_dir is None and loaded.root:
        say(f"root: {loaded.root}")
        if not os.path.isdir(local_name(loaded.root)):
            warn("the root is not a folder here; if the data has moved, use --base-dir")
    elif base_dir is not None and not os.path.isdir(base_dir or "."):
        warn(f"--base-dir {base_dir} is not a folder")

    with Meter("Verifying") as meter:
        errors = verify_manifest(
            # The command always has a base, so that no manifest can send it up through `..`.
            replace(loaded, root=loaded.root or os.curdir),
            base_dir=base_dir,
            threads=threads,
            io=io,
            io_depth=io_depth,
            progress=meter,
        )
    emit(_json.dumps({"passed": not errors, "errors": errors}))
    if damaged := sum(record.problem is not None for record in loaded.records):
        warn(f"the manifest records problems in {counted(damaged, 'shard')}; `inspect` lists them")
    shards = counted(len(loaded.records), "shard")
    meter.summarise(f"Checked {shards}, {counted(len(errors), 'error')}")
    if errors:
        raise typer.Exit(DRIFT)
