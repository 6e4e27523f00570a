"""The manifest of what a write has made, with no need to read it back."""

import os

from shardflow._scan.options import ScanOptions
from shardflow._scan.roots import default_root, folder_namer
from shardflow._scan.scan import register_schema
from shardflow._scan.selection import Filters, Search, encode_selection
from shardflow._storage.paths import stored_name
from shardflow._storage.urls import is_url
from shardflow.dataset._resume.receipts import Receipt
from shardflow.models import ShardManifest, ShardRecord


def output_manifest(
    receipts: list[Receipt], input_fingerprints: list[str], *, is_share: bool
) -> ShardManifest:
    """Return the records that `index` would give. Other plans may write beside a share's files."""
    root = default_root({os.path.dirname(receipt.path) for receipt in receipts})
    manifest, name_folder = ShardManifest([], root=root and stored_name(root)), folder_namer(root)
    for receipt in receipts:
        path, written = receipt.path, receipt.written
        folder, name = os.path.split(path if root or is_url(path) else os.path.normpath(path))
        record = ShardRecord(
            os.path.join(name_folder(folder), stored_name(name)),
            written.stamp.size,
            written.sha256,
            written.row_count,
            written.media_type,
            compression=written.compression,
            problem=written.problem,
            schema_id=None
            if written.schema is None
            else register_schema(written.schema, manifest.schemas),
        )
        manifest.records.append(record)
    manifest.records.sort(key=lambda record: record.path)
    if receipts and not is_share:
        # `verify` then finds strays beside the outputs. A lone folder may be the working one, so
        # what lies deeper in it is none of this dataset's.
        folders = sorted({os.path.dirname(record.path) for record in manifest.records})
        filters = (
            Filters(hidden=False) if folders[1:] else Filters((), ("/*/*",), False, folders[0])
        )
        manifest.selection = encode_selection(
            [Search(folder, ()) for folder in folders], filters, ScanOptions()
        )
    if input_fingerprints:
        manifest.extra["input_fingerprints"] = list(dict.fromkeys(input_fingerprints))
    return manifest
