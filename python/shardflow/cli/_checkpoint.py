"""`shardflow checkpoint`."""

from typing import Annotated

from typer import Option

from shardflow import _json
from shardflow.checkpoint import Checkpoint
from shardflow.cli._console import emit
from shardflow.cli._options import Format, Manifest, open_manifest
from shardflow.reports._plans import checkpoint_summary_markdown


def command(
    manifest: Manifest,
    checkpoint: Annotated[str, Option(metavar="FILE", help="The checkpoint to read.")],
    output_format: Format = "json",
) -> None:
    """Count the shards processed, failed and remaining.

    Example: shardflow checkpoint --manifest corpus.json --checkpoint progress.json
    """
    shard_ids = open_manifest(manifest).shard_ids()
    summary = Checkpoint.load(checkpoint).summary(shard_ids)
    emit(_json.dumps(summary) if output_format == "json" else checkpoint_summary_markdown(summary))
