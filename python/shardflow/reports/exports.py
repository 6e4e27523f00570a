"""A manifest in other tools' formats, made a piece at a time. No shard is read."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from shardflow import _json
from shardflow._text import without_controls
from shardflow.errors import InputError
from shardflow.manifest.checksums import format_line
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import digests_of
from shardflow.models.table import record_batches

CSV_COLUMNS = (
    *("path", "size_bytes", "sha256", "blake3", "row_count", "media_type", "compression"),
    *("schema_id", "problem", "problem_detail", "metadata"),
)
# What a spreadsheet takes for the start of a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")

# The Croissant terms that we use, and the namespaces that its validator expects.
_CROISSANT_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
}
_PACKED_TYPES = {
    "gzip": "application/gzip",
    "zstd": "application/zstd",
    "xz": "application/x-xz",
    "bzip2": "application/x-bzip2",
    "lz4": "application/x-lz4",
}


def _records(manifest: ShardManifest) -> Iterator[list[ShardRecord]]:
    return record_batches(manifest._table(whole=True))


def _require(manifest: ShardManifest, digest: str) -> None:
    if digest not in digests_of(manifest._table()):
        raise InputError(f"the manifest has no {digest} digests; index again with --hash both")


def _checksums(manifest: ShardManifest, digest: str) -> Iterator[str]:
    _require(manifest, digest)
    for batch in _records(manifest):
        # To these tools, a lone dash is standard input.
        paths = ("./-" if record.path == "-" else record.path for record in batch)
        pairs = zip(batch, paths, strict=True)
        yield "".join(format_line(getattr(r, digest), path, digest) for r, path in pairs)


def _csv(manifest: ShardManifest) -> Iterator[str]:
    def cells(record: ShardRecord) -> list[object]:
        problem = record.problem or {}
        values = [getattr(record, key) for key in CSV_COLUMNS[:-3]]
        values += [problem.get("kind"), problem.get("detail"), json.dumps(record.metadata)]
        return [_inert(value) if isinstance(value, str) else value for value in values]

    yield ",".join(CSV_COLUMNS) + "\r\n"
    for batch in _records(manifest):
        text = io.StringIO()
        csv.writer(text).writerows(map(cells, batch))
        yield text.getvalue()


def _inert(cell: str) -> str:
    """Keep it from being a formula to a spreadsheet, or a command to a terminal."""
    text = without_controls(cell)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA) else text


def json_lines(manifest: ShardManifest) -> Iterator[str]:
    for batch in _records(manifest):
        yield "".join(json.dumps(record.to_dict(), sort_keys=True) + "\n" for record in batch)


def _each(manifest: ShardManifest, describe: Callable[[ShardRecord], dict[str, Any]]) -> list[Any]:
    return [describe(record) for batch in _records(manifest) for record in batch]


def _in_toto(manifest: ShardManifest) -> Iterator[str]:
    def subject(record: ShardRecord) -> dict[str, Any]:
        digests = {"sha256": record.sha256, "blake3": record.blake3}
        return {"name": record.path, "digest": {k: v for k, v in digests.items() if v}}

    subjects = _each(manifest, subject)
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
            "encodingFormat": _PACKED_TYPES.get(record.compression or "", record.media_type),
            "sha256": record.sha256,
        }

    _require(manifest, "sha256")
    dataset = {
        "@context": _CROISSANT_CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": name,
        "description": f"The files of the revision with fingerprint {manifest.fingerprint}.",
        "distribution": _each(manifest, file_object),
    }
    yield _json.dumps(dataset) + "\n"


def export(manifest: ShardManifest, form: str, name: str) -> Iterator[str]:
    """`name` is the dataset's, for the formats that need one."""
    forms: dict[str, Callable[[ShardManifest], Iterator[str]]] = {
        "sha256sum": lambda manifest: _checksums(manifest, "sha256"),
        "b3sum": lambda manifest: _checksums(manifest, "blake3"),
        "csv": _csv,
        "jsonl": json_lines,
        "in-toto": _in_toto,
        "croissant": lambda manifest: _croissant(manifest, name),
    }
    return forms[form](manifest)
