"""`shardflow mark` records shards, or some of their rows, as done or as failed."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from shardflow._storage.paths import stored_name
from shardflow.checkpoint.marks import RowRange
from shardflow.checkpoint.operations import mark_shards
from shardflow.cli._inputs import open_manifest, read_names
from shardflow.cli._options import Manifest


def command(
    shards: Annotated[
        list[str],
        Argument(
            metavar="PATH_OR_ID...",
            help="The shards to mark. Give each as the path that `shardflow plan` prints, as its "
            "path in the manifest, or as its shard id. Give - to read them from stdin, one "
            "on each line or each ended by NUL.",
        ),
    ],
    manifest: Manifest,
    checkpoint: Annotated[
        str,
        Option(
            metavar="FILE",
            help="The checkpoint to add the marks to. It is created if it does not exist.",
        ),
    ],
    failed: Annotated[
        str | None,
        Option(
            metavar="REASON",
            help="Record a failed attempt with this reason, instead of marking the shards as done.",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        Option(
            metavar="START:END",
            help="Mark only the rows from START up to, but not including, END. Rows count from 0.",
        ),
    ] = None,
) -> None:
    """Record in a checkpoint that shards are done or have failed.

    A checkpoint is a file that tracks the progress of a job. Give it to `shardflow plan` to leave
    out the work that is done. Any number of processes and hosts can mark at once.

    Example: shardflow mark --manifest corpus.json --checkpoint progress.json train/part-0.jsonl
    """
    row_range = None if rows is None else _parse_rows(rows)
    if row_range is not None and failed is not None:
        raise typer.BadParameter("a failure belongs to the whole shard, so it takes no --rows")
    names = [stored_name(name) for name in shards if name != "-"]
    if "-" in shards:
        names += [name.decode("utf-8", "surrogateescape") for name in read_names("-")]
    loaded = open_manifest(manifest, may_be_part=True)
    mark_shards(checkpoint, loaded, names, manifest_path=manifest, rows=row_range, failure=failed)


def _parse_rows(text: str) -> RowRange:
    match = re.fullmatch(r"([0-9]{1,19}):([0-9]{1,19})", text.strip())
    if not match or int(match[1]) > int(match[2]):
        raise typer.BadParameter("must be START:END, as in 0:500", param_hint="--rows")
    return int(match[1]), int(match[2])
