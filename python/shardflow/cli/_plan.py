"""`shardflow plan`."""

import os
from dataclasses import replace
from typing import Annotated

import typer
from typer import Option

from shardflow.checkpoint import Checkpoint
from shardflow.cli._console import say
from shardflow.cli._options import Format, Manifest, Output, open_manifest
from shardflow.cli._output import Destination
from shardflow.errors import FormatError, InputError
from shardflow.manifest import remaining_records
from shardflow.models import ShardManifest, ShardRecord
from shardflow.planner import build_worker_plan, plan_all_workers
from shardflow.reports import all_worker_plans_json, worker_plan_json, worker_plan_markdown
from shardflow.storage import local_name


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
    if loaded.root:
        say(f"root: {loaded.root}")
        loaded = ShardManifest(
            [_joined(loaded.root, record, manifest) for record in loaded.records]
        )
    records = loaded.records
    if checkpoint is not None:
        records = remaining_records(loaded, Checkpoint.load(checkpoint))

    try:
        if all_workers:
            plans = plan_all_workers(records, seed=seed, worker_count=worker_count)
        else:
            plan = build_worker_plan(
                records, seed=seed, worker_count=worker_count, worker_id=worker_id
            )
            plans = {worker_id: plan}
    except InputError as error:
        raise typer.BadParameter(str(error).replace("worker_", "--worker-")) from None

    destination = Destination(output)
    destination.refuse_any_of([manifest], "the manifest")
    destination.refuse_any_of([checkpoint or ""], "the checkpoint")
    destination.refuse_any_of((local_name(r.path) for r in loaded.records), "one of the shards")
    destination.prepare()
    if output_format == "markdown":
        destination.write("\n".join(map(worker_plan_markdown, plans.values())))
    else:
        destination.write(all_worker_plans_json(plans) if all_workers else worker_plan_json(plan))


def _joined(root: str, record: ShardRecord, manifest: str) -> ShardRecord:
    if ".." in record.path.split("/"):
        raise FormatError(f"{manifest}: Shard path escapes base directory: {record.path}")
    return replace(record, path=os.path.join(root, record.path))
