"""A manifest as a file."""

from shardflow import _json
from shardflow.models import ShardManifest
from shardflow.storage import StrPath, read_json, write_atomically


def save_manifest(manifest: ShardManifest, path: StrPath) -> None:
    """Write the manifest atomically, making its folder if need be."""
    write_atomically(path, _json.dumps(manifest.to_dict()))


def load_manifest(path: StrPath) -> ShardManifest:
    """Read a manifest, or raise `FormatError` with the file's name and the fault."""
    return read_json(path, ShardManifest.from_dict)
