"""Finds a manifest's seek points, and writes them beside it."""

import os
from collections.abc import Sequence
from typing import cast

from shardflow._seek.file import (
    REMEDY,
    SUFFIX,
    SeekFile,
    encode_options,
    find_entry,
    keys_of,
    write_seek_file,
)
from shardflow._storage.paths import local_name, stored_name
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import FormatError, InputError
from shardflow.models import ShardManifest


def seek_files_of(manifest: ShardManifest) -> Sequence[SeekFile]:
    """Return the files that hold the manifest's entries. There are none without seek points."""
    if (path := manifest._seek_path()) is None:
        return cast(Sequence[SeekFile], manifest._seek_files if manifest.seek_points else ())
    file = SeekFile.load(local_name(path))
    if file.options != encode_options(manifest._format_options()):
        raise FormatError(f"{redact_url(path)}: it was made with other format options; {REMEDY}")
    return [file]


def seek_path_for(manifest_path: str) -> str:
    if is_url(manifest_path) and "?" in manifest_path.replace(redact_url(manifest_path), ""):
        raise InputError(f"{redact_url(manifest_path)}: a signed URL has no place for a seek file")
    return manifest_path + SUFFIX


def write_seek_points(manifest: ShardManifest, path: str) -> ShardManifest:
    """Write the seek file for a manifest that is about to be saved at `path`.

    Return the manifest to save, which names that file.
    """
    if not (files := seek_files_of(manifest)):
        return manifest
    table, target = manifest._table(whole=True), seek_path_for(path)
    entries = filter(None, (find_entry(files, key) for key in keys_of(table) if key))
    write_seek_file(target, files[0].options, entries)
    named = manifest._with_table(table)
    named.seek_points = stored_name(os.path.basename(target))
    return named
