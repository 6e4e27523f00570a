"""Finds shardflow's own manifests among scanned files, as people keep them beside the data.

A manifest may have any name, so only what the scan has read can show which files to look at.
"""

from shardflow._scan.outcome import ScanOutcome
from shardflow._scan.probe import Probe
from shardflow._storage.file_kinds import FileKind, kind_of
from shardflow.models.table import parse_field

_COLUMNS = {"path", "size_bytes", "sha256", "shard_id"}
# The scan's remark on a JSON object that has a list of objects under this key.
_WRAPPED_RECORDS = 'field="records"'


def find_manifests(outcome: ScanOutcome, probe: Probe) -> set[str]:
    """Return the paths of the manifests, in any of their forms."""
    notes = outcome.notes.items()
    paths = [path for note, each in notes if _WRAPPED_RECORDS in note for path in each]
    schemas = outcome.schemas.items()
    if ids := {key for key, each in schemas if {c["name"] for c in each} >= _COLUMNS}:
        pairs = zip(outcome.table.column("path"), outcome.table.column("schema_id"), strict=True)
        paths += [path for path, schema_id in pairs if parse_field(schema_id) in ids]
    return {path for path in paths if kind_of(probe.locate(path)) is FileKind.MANIFEST}
