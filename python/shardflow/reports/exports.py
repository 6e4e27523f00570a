"""Writes a manifest's records in other tools' formats, for `export` and `ls`.

Each function yields its text in chunks, so that a large manifest needs little memory.
"""

import csv
import io
import json
from collections.abc import Callable, Iterator
from typing import Any, Literal
from urllib.parse import quote

from shardflow import _json
from shardflow._text import escape_controls, printable
from shardflow.errors import InputError
from shardflow.manifest.checksums import format_checksum_line
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import digests_of
from shardflow.models.table import record_batches

ExportFormat = Literal["sha256sum", "b3sum", "csv", "jsonl", "in-toto", "croissant"]

_CSV_COLUMNS = (
    *("path", "size_bytes", "sha256", "blake3", "row_count", "media_type", "compression"),
    *("schema_id", "problem", "problem_detail", "metadata", "role", "token_count"),
)
# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

# The Croissant terms that we use, and the namespaces that its validator expects.
_CROISSANT_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
}
_CODEC_MEDIA_TYPES = {
    "gzip": "application/gzip",
    "zstd": "application/zstd",
    "xz": "application/x-xz",
    "bzip2": "application/x-bzip2",
    "lz4": "application/x-lz4",
}


def export_manifest(manifest: ShardManifest, format: ExportFormat, name: str) -> Iterator[str]:
    """Return the text in this format. `name` is the dataset's, for formats that need one."""
    writers: dict[ExportFormat, Callable[[], Iterator[str]]] = {
        "sha256sum": lambda: _checksums(manifest, "sha256"),
        "b3sum": lambda: _checksums(manifest, "blake3"),
        "csv": lambda: _csv(manifest),
        "jsonl": lambda: json_lines(manifest),
        "in-toto": lambda: _in_toto(manifest),
        "croissant": lambda: _croissant(manifest, name),
    }
    return writers[format]()


def _batches(manifest: ShardManifest) -> Iterator[list[ShardRecord]]:
    return record_batches(manifest._table(whole=True))


def _require_digest(manifest: ShardManifest, digest: str) -> None:
    if digest not in digests_of(manifest._table()):
        raise InputError(f"the manifest has no {digest} digests; index again with --hash both")


def _checksums(manifest: ShardManifest, digest: str) -> Iterator[str]:
    _require_digest(manifest, digest)
    for batch in _batches(manifest):
        # To these tools, a lone dash is standard input.
        yield "".join(
            format_checksum_line(getattr(r, digest), "./-" if r.path == "-" else r.path, digest)
            for r in batch
        )


def _csv(manifest: ShardManifest) -> Iterator[str]:
    def cells(record: ShardRecord) -> list[object]:
        problem = record.problem or {}
        values = [getattr(record, key) for key in _CSV_COLUMNS[:-5]]
        values += [problem.get("kind"), problem.get("detail"), json.dumps(record.metadata)]
        values += [record.role, record.token_count]
        return [_escape_cell(value) if isinstance(value, str) else value for value in values]

    yield ",".join(_CSV_COLUMNS) + "\r\n"
    for batch in _batches(manifest):
        text = io.StringIO()
        csv.writer(text).writerows(map(cells, batch))
        yield text.getvalue()


def _escape_cell(cell: str) -> str:
    """Keep text from acting as a formula in a spreadsheet, or as a command in a terminal."""
    text = escape_controls(cell)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def json_lines(manifest: ShardManifest) -> Iterator[str]:
    for batch in _batches(manifest):
        yield "".join(json.dumps(record.to_dict(), sort_keys=True) + "\n" for record in batch)


def _in_toto(manifest: ShardManifest) -> Iterator[str]:
    def subject(record: ShardRecord) -> dict[str, Any]:
        digests = {"sha256": record.sha256, "blake3": record.blake3}
        return {"name": record.path, "digest": {k: v for k, v in digests.items() if v}}

    subjects = [subject(record) for batch in _batches(manifest) for record in batch]
    if not subjects:
        raise InputError("an in-toto statement needs at least one shard")
    header = manifest._header()
    keys = ("fingerprint", "shard_count", "total_size_bytes", "total_rows")
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "urn:shardflow:manifest:v1",
        "predicate": {key: header[key] for key in keys},
    }
    yield _json.dumps(statement) + "\n"


def _croissant(manifest: ShardManifest, name: str) -> Iterator[str]:
    def file_object(record: ShardRecord) -> dict[str, Any]:
        return {
            "@type": "cr:FileObject",
            "@id": quote(record.path, errors="surrogatepass"),
            "name": record.path,
            "contentUrl": record.path,
            "contentSize": f"{record.size_bytes} B",
            "encodingFormat": _CODEC_MEDIA_TYPES.get(record.compression or "", record.media_type),
            "sha256": record.sha256,
        }

    _require_digest(manifest, "sha256")
    dataset = {
        "@context": _CROISSANT_CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": name,
        "description": f"The files of the revision with fingerprint {manifest.fingerprint}.",
        "distribution": [file_object(record) for batch in _batches(manifest) for record in batch],
    }
    yield _json.dumps(dataset) + "\n"


def text_lines(manifest: ShardManifest) -> Iterator[str]:
    """Yield each record's path, bytes, rows, media type and problem, with tabs between."""
    for batch in _batches(manifest):
        rows = (
            (r.path, r.size_bytes, r.row_count, r.media_type, r.problem and r.problem["kind"])
            for r in batch
        )
        yield "".join(
            "\t".join("-" if cell is None else printable(str(cell)) for cell in row) + "\n"
            for row in rows
        )


def path_lines(manifest: ShardManifest) -> Iterator[str]:
    yield "".join(f"{printable(path)}\n" for path in manifest._table().column("path"))
