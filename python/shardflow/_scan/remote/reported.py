"""Takes the SHA-256 that a store reports, and reads no more of the object than its footer."""

from shardflow._native import format_from_suffix, scan_footer
from shardflow._scan.options import ScanOptions
from shardflow._scan.remote.results import FileResult
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.download import RemoteFile
from shardflow._storage.urls import redact_url
from shardflow.models.record import OTHER_MEDIA_TYPE

_HEAD_BYTES = 4 << 10
_FORMATS_WITH_FOOTER = ("application/vnd.apache.parquet", "application/x-vortex")
_UNCOUNTED = "no row count: with the store's digest, only footers are read"


def reported_result(entry: ObjectInfo, options: ScanOptions) -> FileResult | None:
    """Return None if the object has to be read after all, which also reports any fault of its."""
    store = remote_store(entry.url)
    try:
        entry = store.entry(entry.url) if entry.size is None else entry
        if not (
            entry.size and entry.is_versioned and (digest := store.backend.reported_sha256(entry))
        ):
            return None
        result = _count(entry, options)
    except OSError as error:
        raise_if_fatal(error)
        return None
    if result is None or result.error:
        return None
    return result._replace(sha256=digest, sha256_reported=True, version=entry.version)


def _count(entry: ObjectInfo, options: ScanOptions) -> FileResult | None:
    media_type, compression = format_from_suffix(name := redact_url(entry.url))
    if compression or media_type not in _FORMATS_WITH_FOOTER or not options.rows:
        note = _UNCOUNTED if media_type and options.rows else None
        kind = media_type or OTHER_MEDIA_TYPE
        return FileResult(entry.size, media_type=kind, compression=compression, note=note)
    with RemoteFile(remote_store(entry.url).backend, entry) as file:

        def read(offset: int, count: int) -> bytes:
            file.seek(offset)
            return file.read(count)

        # If it is not what its name says, a count of its start alone would be wrong.
        if not (head := read(0, _HEAD_BYTES)).startswith((b"PAR", b"VTXF")):
            return None
        return FileResult.from_native(scan_footer(name, options, head, entry.size or 0, read))
