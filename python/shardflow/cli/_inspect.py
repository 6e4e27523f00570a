"""`shardflow inspect`."""

from shardflow.cli._console import emit
from shardflow.cli._options import Format, Manifest, open_manifest
from shardflow.reports import manifest_summary_json, manifest_summary_markdown


def command(manifest: Manifest, output_format: Format = "json") -> None:
    """Summarise a manifest: totals, formats, problems, duplicates and schemas.

    Example: shardflow inspect --manifest corpus.json --format markdown
    """
    render = manifest_summary_json if output_format == "json" else manifest_summary_markdown
    emit(render(open_manifest(manifest)))
