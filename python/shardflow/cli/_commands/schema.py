"""`shardflow schema`: describes the fields of a manifest."""

from shardflow.cli._console import emit
from shardflow.cli._options import Format
from shardflow.reports.fields import manifest_schema_json, manifest_schema_markdown


def command(output_format: Format = "markdown") -> None:
    """Describe the fields of a manifest.

    Example: shardflow schema --format json
    """
    emit(manifest_schema_json() if output_format == "json" else manifest_schema_markdown())
