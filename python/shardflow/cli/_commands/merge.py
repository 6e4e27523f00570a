"""`shardflow merge`."""

import os
from typing import Annotated

from typer import Argument

from shardflow._scan.scan import without_rows
from shardflow._storage.paths import local_name, locate, stored_name
from shardflow._storage.urls import is_url
from shardflow.cli._options import ManifestOutput, open_manifest
from shardflow.cli._output import Destination
from shardflow.manifest.merge import merge_named
from shardflow.models.table import parse_field


def command(
    parts: Annotated[list[str], Argument(metavar="PART...", help="Every part, or one manifest.")],
    output: ManifestOutput = None,
) -> None:
    """Join the parts from `index --part`, or convert one manifest to another form.

    Example: shardflow merge parts/*.json -o corpus.parquet
    """
    named = [(path, open_manifest(path, may_be_part=True)) for path in parts]
    manifest = merge_named(named)
    table, base = manifest._table(whole=True), local_name(manifest.root or "")

    destination = Destination(output)
    destination.prepare(table, base, for_manifest=True)
    if named[0][1].part and destination.holds_manifest:
        destination.refuse_any_of(parts, "one of the parts")
        # One run would have left out its own earlier output, which the parts knew nothing of.
        resolve = str if is_url(destination.path or "") else os.path.realpath
        target = resolve(destination.path or "")
        name = stored_name(os.path.basename(target))
        candidates = (pair for pair in enumerate(table.column("path")) if pair[1].endswith(name))
        own = [row for row, path in candidates if resolve(locate(base, path)) == target]
        table = without_rows(table, own)
        used = {parse_field(text) for text, _, _ in table.groups("schema_id")}
        manifest.schemas = {key: value for key, value in manifest.schemas.items() if key in used}
        manifest = manifest._with_table(table)
    destination.write_manifest(manifest)
