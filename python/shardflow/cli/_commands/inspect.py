"""`shardflow inspect`: summarises a manifest."""

from shardflow.cli._console import emit
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import FormatOrTable, Manifest
from shardflow.reports.summary import (
    manifest_summary_json,
    manifest_summary_markdown,
    summary_sections,
)


def command(manifest: Manifest, output_format: FormatOrTable = "json") -> None:
    """Summarise a manifest.

    This prints the totals, the formats, any damaged, empty or identical shards, and the columns. No
    shard is read.

    Example: shardflow inspect --manifest corpus.json --format table
    """
    loaded = open_manifest(manifest, may_be_invalid=True)
    if output_format == "json":
        emit(manifest_summary_json(loaded))
    elif output_format == "markdown":
        emit(manifest_summary_markdown(loaded))
    else:
        from shardflow.cli._tables import draw_sections

        emit(draw_sections(summary_sections(loaded)))
