"""`shardflow checkpoint`."""

from typing import Annotated

from typer import Exit, Option

from shardflow import _json
from shardflow._storage.paths import stored_name
from shardflow.checkpoint.catalog import refuse_shard
from shardflow.checkpoint.journal import Journal
from shardflow.checkpoint.marks import Marks
from shardflow.checkpoint.progress import JobProgress
from shardflow.cli._console import DRIFT, emit, warn
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import FormatOrTable, Manifest
from shardflow.reports.progress import progress_markdown, progress_sections, progress_summary


def command(
    manifest: Manifest,
    checkpoint: Annotated[str, Option(metavar="FILE", help="The checkpoint to read.")],
    compact: Annotated[
        bool, Option("--compact", help="First fold the logs into the file. Others may be marking.")
    ] = False,
    moved: Annotated[
        tuple[str, str] | None,
        Option(metavar="OLD NEW", help="The data's folder changed: move the marks, and compact."),
    ] = None,
    accept_missing: Annotated[
        bool, Option("--accept-missing", help="If its logs are lost, go on with the file as it is.")
    ] = False,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit 2 while any shard remains to do.")
    ] = False,
    output_format: FormatOrTable = "json",
) -> None:
    """Count the shards, rows and bytes that are done, and list the failures.

    Example: shardflow checkpoint --manifest corpus.json --checkpoint progress.json
    """
    loaded, journal = open_manifest(manifest), Journal(checkpoint)
    counts: list[int] = []

    def amend(marks: Marks) -> None:
        if moved:
            counts.append(JobProgress(marks, loaded).move(*map(stored_name, moved)))
        progress = JobProgress(marks, loaded)
        progress.warn_of_assumptions(checkpoint)
        progress.annotate()

    if accept_missing and journal.store.stamp():
        refuse_shard(journal, loaded)
        journal.join(accept_missing=True)
    # A file with no generation has no logs, and is left as it is unless its marks are to move.
    if (compact and journal.current_generation()) or (moved and journal.store.stamp()):
        refuse_shard(journal, loaded)
        journal.compact(amend)
    if moved and not any(counts):
        warn(f"{checkpoint}: no mark below {moved[0]} fits a shard below {moved[1]}, so none moved")
    progress = JobProgress(journal.load().marks, loaded)
    progress.warn(checkpoint)
    summary = progress_summary(progress, loaded)
    if output_format == "table":
        from shardflow.cli._tables import draw_sections

        emit(draw_sections(progress_sections(summary)))
    else:
        emit(_json.dumps(summary) if output_format == "json" else progress_markdown(summary))
    if exit_code and summary["remaining"]:
        raise Exit(DRIFT)
