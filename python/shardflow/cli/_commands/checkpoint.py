"""`shardflow checkpoint` shows how far a job has come, and compacts or repairs its checkpoint."""

from typing import Annotated

from typer import Exit, Option

from shardflow import _json
from shardflow.checkpoint.operations import (
    accept_missing_logs,
    compact_checkpoint,
    load_progress,
    move_marks,
)
from shardflow.cli._console import DRIFT, emit
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import FormatOrTable, Manifest
from shardflow.reports.progress import progress_markdown, progress_sections, progress_summary


def command(
    manifest: Manifest,
    checkpoint: Annotated[str, Option(metavar="FILE", help="The checkpoint to read.")],
    compact: Annotated[
        bool,
        Option(
            "--compact",
            help="First fold the checkpoint's log files into its main file. Do this before you "
            "copy that file. It is safe while other workers are marking.",
        ),
    ] = False,
    moved: Annotated[
        tuple[str, str] | None,
        Option(
            metavar="OLD NEW",
            help="Say that the data has moved from the folder OLD to the folder NEW, so that its "
            "marks count there. This also compacts the checkpoint.",
        ),
    ] = None,
    accept_missing: Annotated[
        bool,
        Option(
            "--accept-missing",
            help="If the checkpoint's log files are lost, carry on without them. The work that "
            "only they recorded will be done again.",
        ),
    ] = False,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with 2 if any shard is not done yet.")
    ] = False,
    output_format: FormatOrTable = "json",
) -> None:
    """Show a job's progress, or compact or repair its checkpoint.

    This counts the shards, rows and bytes that `shardflow mark` has recorded as done, and lists the
    failures.

    Example: shardflow checkpoint --manifest corpus.json --checkpoint progress.json
    """
    loaded = open_manifest(manifest)
    if accept_missing:
        accept_missing_logs(checkpoint, loaded)
    if moved:
        move_marks(checkpoint, loaded, *moved)
    elif compact:
        compact_checkpoint(checkpoint, loaded)
    summary = progress_summary(load_progress(checkpoint, loaded), loaded)

    if output_format == "table":
        from shardflow.cli._tables import draw_sections

        emit(draw_sections(progress_sections(summary)))
    else:
        emit(_json.dumps(summary) if output_format == "json" else progress_markdown(summary))
    if exit_code and summary["remaining"]:
        raise Exit(DRIFT)
