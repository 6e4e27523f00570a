"""Saves and loads a manifest as JSON, compressed JSON or Parquet."""

import json
import os
import warnings
from collections.abc import Iterable

from shardflow import _json, _native
from shardflow._storage.documents import (
    MAX_DOCUMENT_BYTES,
    PARQUET_MAGIC,
    compression_of,
    read_document,
    require_json_opening,
    write_atomically,
)
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath, local_name
from shardflow._storage.urls import is_url, normalize_url, redact_url
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.manifest.validate import validate_manifest
from shardflow.models import ShardManifest
from shardflow.models.manifest import describe_missing, require_manifest
from shardflow.models.table import normalize_fields

_CODEC_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
# Python's JSON parser accepts more than the native one and explains errors better, but needs many
# times the file's size in memory. It is given only files up to this size.
_MAX_PYTHON_JSON_BYTES = 1 << 30


def save_manifest(
    manifest: ShardManifest, path: StrPath, *, storage_options: StorageOptions | None = None
) -> None:
    """Write a manifest to a file, atomically, and create its folder if necessary.

    If the manifest has seek points, they go to a second file whose name has `.seek` added.

    Args:
        manifest: The manifest to save.
        path: A path or URL. A name that ends in `.parquet` gives Parquet, `.gz` or `.zst` gives
            compressed JSON, and any other gives plain JSON.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Raises:
        InputError: A file is already there, and it is neither a manifest nor empty.
    """
    from shardflow._storage.file_kinds import FileKind, kind_of, require_replaceable
    from shardflow._storage.overwrite import OutputGuard

    require_manifest(manifest)
    name = normalize_url(os.fspath(path))
    with using_options(storage_options):
        if os.path.isfile(name) or is_url(name):
            OutputGuard([name]).refuse_shards(manifest._table(), local_name(manifest.root or ""))
            require_replaceable(name, kind_of(name), [FileKind.MANIFEST])
        write_manifest(manifest, name)


def write_manifest(manifest: ShardManifest, path: str) -> None:
    """Do as `save_manifest`, for a caller that has checked what is at the path."""
    if manifest.seek_points:
        from shardflow.manifest.seek_points import write_seek_points

        manifest = write_seek_points(manifest, path)
    write_atomically(path, encode_manifest(manifest, redact_url(path)))


def load_manifest(path: StrPath, *, storage_options: StorageOptions | None = None) -> ShardManifest:
    """Read a manifest that was saved as JSON, compressed JSON or Parquet.

    Args:
        path: A path or URL. The format is detected from the content, whatever the name.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Raises:
        FormatError: The file is damaged, or is not a manifest.
        OSError: The file cannot be read.
    """
    with using_options(storage_options):
        return with_file(read_document(path, decode_manifest, require_manifest_opening), path)


def with_file(manifest: ShardManifest, path: StrPath) -> ShardManifest:
    """Record which file the manifest is in, as its data may lie beside it. A pipe is ignored."""
    if is_url(name := normalize_url(os.fspath(path))):
        manifest._file = redact_url(name)
    elif os.path.isfile(name):
        manifest._file = os.path.join(
            os.path.realpath(os.path.dirname(name)), os.path.basename(name)
        )
    return manifest


def load_valid_manifest(given: ShardManifest | StrPath) -> ShardManifest:
    """Load the manifest if given a path. Raise if it is invalid, and warn if it is incomplete."""
    if isinstance(given, ShardManifest):
        manifest, name = given, "the manifest"
    else:
        manifest, name = load_manifest(os.fspath(given)), os.fspath(given)
    if faults := validate_manifest(manifest):
        raise FormatError(f"{name}: {faults[0]}")
    if manifest.part:
        message = f"{name} is only part of a dataset; `merge` joins the parts"
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    if manifest.missing:
        warnings.warn(
            f"{name}: {describe_missing(manifest.missing)}", ShardflowWarning, stacklevel=2
        )
    return manifest


def encode_manifest(manifest: ShardManifest, name: str) -> Iterable[bytes]:
    """Return the file's bytes, in the format that the suffix of `name` asks for."""
    table = manifest._table(whole=True)
    header = manifest._with_table(table)._header()
    suffix = os.path.splitext(name)[1].lower()
    if suffix == ".parquet":
        try:
            return [_native.encode_parquet_manifest(table, json.dumps(header, sort_keys=True))]
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
    chunks = _json.pieces({**header, "records": table})
    codec = _CODEC_BY_SUFFIX.get(suffix)
    return [_native.compress(codec, chunks)] if codec else chunks


def require_manifest_opening(head: bytes) -> None:
    """Refuse a file by its first bytes, so that a huge file of another kind is never read."""
    if not (head.startswith(PARQUET_MAGIC) or compression_of(head)):
        require_json_opening(head)


def decode_manifest(data: bytes) -> ShardManifest:
    if data.startswith(PARQUET_MAGIC):
        return _from_parquet(data)
    if codec := compression_of(data):
        data = _decompress(codec, data)
    return _from_json(data)


def _from_json(data: bytes) -> ShardManifest:
    python_may_parse = len(data) <= _MAX_PYTHON_JSON_BYTES
    try:
        header, table = _native.parse_json_manifest(data)
    except ValueError as error:
        # The native parser takes only UTF-8 and strict JSON. Unless it is certain that the file
        # is wrong, this may be a valid manifest that another program saved, as in UTF-16.
        fault, certain = error.args
        if certain or not python_may_parse:
            raise FormatError(fault) from None
        return ShardManifest.from_dict(_json.loads(data))
    try:
        table = normalize_fields(table)
    except FormatError:
        if python_may_parse:
            ShardManifest.from_dict(_json.loads(data))  # raises too, and names the record
        raise
    parsed = {key: _json.loads(text.encode()) for key, text in header}
    return ShardManifest._from_parts({**parsed, "records": []}, table)


def _decompress(codec: str, data: bytes) -> bytes:
    try:
        require_json_opening(_native.decompress(codec, data, 256))
        plain = _native.decompress(codec, data, MAX_DOCUMENT_BYTES + 1)
    except ValueError as error:
        raise FormatError(str(error)) from None
    if len(plain) > MAX_DOCUMENT_BYTES:
        raise FormatError("unpacked, the file is past the limit of 4 GiB")
    return plain


def _from_parquet(data: bytes) -> ShardManifest:
    try:
        text, table = _native.parse_parquet_manifest(data)
        header = {**json.loads(text), "records": []}
        table = normalize_fields(table)
        # Parquet pages have no checksums here, and nobody edits them by hand, so a fingerprint
        # that does not match means damage.
        if header.get("fingerprint") != table.fingerprint():
            raise FormatError("the records do not match the fingerprint: damaged, or rewritten")
        return ShardManifest._from_parts(header, table)
    except (json.JSONDecodeError, RecursionError, TypeError):
        raise FormatError("the header, or a column of JSON, is damaged") from None
    except ValueError as error:
        raise FormatError(str(error)) from None
