"""`shardflow checkpoint`."""

from typing import Annotated

from typer import Option

from shardflow import _json
from shardflow.cli._console import emit
from shardflow.cli._options import Format, Manifest, open_manifest
from shardflow.models._progress import Progress
from shardflow.reports._progress import progress_markdown, progress_summary
from shardflow.storage._journal import Journal


def command(
    manifest: Manifest,
    checkpoint: Annotated[str, Option(metavar="FILE", help="The checkpoint to read.")],
    compact: Annotated[
        bool, Option("--compact", help="First fold the logs into the file. Others may be marking.")
    ] = False,
    output_format: Format = "json",
) -> None:
    """Count the shards, rows and bytes that are done, and list the failures.

    Example: shardflow checkpoint --manifest corpus.json --checkpoint progress.json
    """
    loaded, journal = open_manifest(manifest), Journal(checkpoint)
    # A file with no generation has no logs, and is left as it is.
    if compact and journal.current_generation():
        journal.compact(lambda marks: Progress(marks, loaded).annotate())
    progress = Progress(journal.load().marks, loaded)
    progress.warn(checkpoint)
    summary = progress_summary(progress, loaded)
    emit(_json.dumps(summary) if output_format == "json" else progress_markdown(summary))
