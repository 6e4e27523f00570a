"""Builds the manifest of a write's outputs from their receipts, without reading the files back."""

import os

from shardflow._scan.megatron import index_of
from shardflow._scan.options import ScanOptions
from shardflow._scan.outcome import register_schema
from shardflow._scan.roots import default_root, folder_namer
from shardflow._scan.selection import Filters, Search, encode_selection
from shardflow._storage.paths import stored_name
from shardflow._storage.urls import is_url
from shardflow.dataset._resume.receipts import Receipt
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import COUNT_VERSION
from shardflow.models.record import COMPANION


def build_output_manifest(
    receipts: list[Receipt], input_fingerprints: list[str], *, is_from_plan: bool
) -> ShardManifest:
    """Return a manifest with the records that `index` would give for these files."""
    root = default_root({os.path.dirname(receipt.path) for receipt in receipts})
    manifest = ShardManifest([], root=root and stored_name(root), count_version=COUNT_VERSION)
    name_folder = folder_namer(root)
    files = [(receipt.path, receipt.written, None) for receipt in receipts]
    indexes = [(index_of(path), each.index, COMPANION) for path, each, _ in files if each.index]
    for path, written, role in [*files, *indexes]:
        schema = None if role else written.schema
        folder, name = os.path.split(path if root or is_url(path) else os.path.normpath(path))
        record = ShardRecord(
            os.path.join(name_folder(folder), stored_name(name)),
            written.stamp.size,
            written.sha256,
            written.row_count,
            written.media_type,
            compression=written.compression,
            problem=written.problem,
            token_count=written.token_count,
            role=role,
            schema_id=None if schema is None else register_schema(schema, manifest.schemas),
        )
        manifest.records.append(record)
    manifest.records.sort(key=lambda record: record.path)
    # The selection lets `verify` report extra files beside the outputs. The outputs of one worker's
    # plan get none, because the other workers may write to the same folders.
    if receipts and not is_from_plan:
        folders = sorted({os.path.dirname(record.path) for record in manifest.records})
        filters = Filters()
        if len(folders) == 1:  # It may be the working directory, so its subfolders are left out.
            filters = Filters(exclude=("/*/*",), below=folders[0])
        searched = [Search(folder, ()) for folder in folders]
        manifest.selection = encode_selection(searched, filters, ScanOptions())
    if input_fingerprints:
        manifest.extra["input_fingerprints"] = list(dict.fromkeys(input_fingerprints))
    return manifest
