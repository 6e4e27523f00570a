"""Finds one shard's seek points as it is read, for a manifest that has none."""

from shardflow._scan.options import FileSet, Hash, ScanOptions
from shardflow._scan.scan import scan_files
from shardflow._seek.entry import SeekEntry
from shardflow._seek.file import find_entry, keys_of
from shardflow._seek.source import ShardSource
from shardflow._seek.spool import Spool
from shardflow._storage.listing import ObjectListing
from shardflow._storage.paths import stored_name
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError, UnreadableError
from shardflow.models.format_options import FormatOptions
from shardflow.models.table import Table, from_records


def scan_for_entry(source: ShardSource, format: FormatOptions) -> SeekEntry | None:
    """Read the whole shard once, which also checks its digest. A small one needs no entry."""
    (key,) = keys_of(from_records([source.record], whole=False))
    if key is None:
        return None
    folder, _, name = source.path.rpartition("/")
    objects = ObjectListing() if source.is_remote else None
    files = FileSet(Table.of_paths([stored_name(name)]), folder or "/", objects)
    spool = Spool(None, reuse=False)
    hash: Hash = "sha256" if source.record.sha256 else "blake3"
    outcome = scan_files(files, ScanOptions(hash=hash, format=format, spool=spool.path))
    if outcome.failures:
        raise UnreadableError(outcome.unreadable(files.base))
    if not (stored := find_entry([spool.directory(b"")], key)):
        name = redact_url(source.path)
        raise FormatError(f"Checksum mismatch for {name}: it is not what the manifest records")
    return SeekEntry(stored, in_memory=True)
