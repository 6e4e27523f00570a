"""`shardflow plan`."""

import os
from collections.abc import Iterable
from typing import Annotated

import typer
from typer import Option

from shardflow import _json
from shardflow.checkpoint import Checkpoint
from shardflow.cli._console import encoded, say
from shardflow.cli._options import Format, Manifest, Output, open_manifest
from shardflow.cli._output import Destination
from shardflow.errors import FormatError, InputError
from shardflow.models._tables import Table, to_records
from shardflow.planner import WorkerPlan, deal, describe_plan
from shardflow.reports import worker_plan_markdown


def command(
    manifest: Manifest,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same plan.")],
    worker_count: Annotated[int, Option(metavar="N", help="How many workers there are.")] = 1,
    worker_id: Annotated[int, Option(metavar="N", help="This worker, counted from 0.")] = 0,
    all_workers: Annotated[bool, Option("--all-workers", help="Give every worker's plan.")] = False,
    checkpoint: Annotated[
        str | None, Option(metavar="FILE", help="Leave out the shards that it has as processed.")
    ] = None,
    output_format: Format = "json",
    output: Output = None,
) -> None:
    """Shuffle the shards and deal them to workers.

    Example: shardflow plan --manifest corpus.json --seed 42 --worker-count 8 --worker-id 3
    """
    loaded = open_manifest(manifest)
    shards = loaded._table(whole=True)
    if loaded.root:
        say(f"root: {loaded.root}")
        shards = _joined(loaded.root, shards, manifest)
    rows: Iterable[int] = range(len(shards))
    if checkpoint is not None:
        done = Checkpoint.load(checkpoint).processed
        rows = (row for row, name in enumerate(shards.column("shard_id")) if name not in done)
    try:
        dealt = deal(rows, seed, worker_count, None if all_workers else worker_id)
    except InputError as error:
        raise typer.BadParameter(str(error).replace("worker_", "--worker-")) from None

    destination = Destination(output)
    destination.refuse_any_of([manifest], "the manifest")
    destination.refuse_any_of([checkpoint or ""], "the checkpoint")
    destination.prepare(shards, "")
    shares = {worker: shards.take(share) for worker, share in dealt.items()}
    if output_format == "markdown":
        plans = (
            WorkerPlan(seed, worker_count, n, to_records(share)) for n, share in shares.items()
        )
        destination.write(encoded(["\n".join(map(worker_plan_markdown, plans))]))
        return
    described = {
        str(worker): describe_plan(seed, worker_count, worker, share, share.totals()["size_bytes"])
        for worker, share in shares.items()
    }
    destination.write(_json.pieces(described if all_workers else described[str(worker_id)]))


def _joined(root: str, shards: Table, manifest: str) -> Table:
    for path in shards.take(shards.unusual_paths()).column("path"):
        if ".." in path.split("/"):
            raise FormatError(f"{manifest}: Shard path escapes base directory: {path}")
    return shards.rebased("", os.path.join(root, ""))
