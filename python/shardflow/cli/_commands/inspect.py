"""`shardflow inspect`."""

from shardflow.cli._console import emit
from shardflow.cli._options import FormatOrTable, Manifest, open_manifest
from shardflow.reports import manifest_summary_json, manifest_summary_markdown


def command(manifest: Manifest, output_format: FormatOrTable = "json") -> None:
    """Summarise a manifest: totals, formats, problems, duplicates and schemas.

    Example: shardflow inspect --manifest corpus.json --format table
    """
    loaded = open_manifest(manifest, may_be_invalid=True)
    if output_format == "table":
        from shardflow.cli._tables import drawn
        from shardflow.reports.views import manifest_view

        emit(drawn(manifest_view(loaded)))
    else:
        emit(
            (manifest_summary_json if output_format == "json" else manifest_summary_markdown)(
                loaded
            )
        )
