"""Describes each field of a manifest, for the `schema` command."""

from shardflow import _json
from shardflow._text import markdown_code, markdown_section, markdown_table
from shardflow.models import SCHEMA_VERSION

_RECORD_FIELDS = {
    "path": "Where the file is: below the root if there is one, otherwise as it was given",
    "size_bytes": "The file's size",
    "sha256": "The SHA-256 of the stored bytes, in lower-case hex; absent with --hash blake3",
    "sha256_reported": "Optional: true if sha256 is the store's word, taken with --trust-store",
    "blake3": "Optional: the BLAKE3 of the stored bytes",
    "shard_id": "The first 16 digits of sha256, or else of blake3",
    "row_count": "The number of records; null if the format has none or the shard is damaged",
    "media_type": "The type of the content, inside any compression",
    "metadata": "The user's own keys and values",
    "compression": "Optional: gzip, zstd, xz, bzip2 or lz4, around the whole file",
    "problem": "Optional: the kind and detail of what makes the shard untrustworthy",
    "schema_id": "Optional: the key of the shard's columns in schemas",
    "role": "Optional: companion, for a file that describes the data and holds none",
    "token_count": "Optional: the number of tokens, in a file of tokens",
    "table_format": "Optional: delta, iceberg or hudi, for a data file of such a table",
}
_MANIFEST_FIELDS = {
    "schema_version": "The version of this format",
    "records": "One record a file, sorted by path",
    "shard_count": "The number of records, with the companions",
    "companion_count": "Optional: how many of the records are companions",
    "total_size_bytes": "The sum of size_bytes",
    "total_rows": "The sum of the shards' row_count; null if any is",
    "total_tokens": "Optional: the sum of token_count; null if total_rows is",
    "missing": "Optional: the path of each file that should be there, and the file that expects it",
    "count_version": "Optional: the version of the rules by which rows were counted",
    "seek_points": "Optional: the name of the seek file beside the manifest",
    "fingerprint": "One SHA-256 over the paths, sizes and digests, wherever the data lies",
    "root": "Optional: the folder that paths are relative to",
    "selection": "Optional: the folders, patterns and options that were indexed",
    "part": "Optional: which share of a run this is, until the parts are merged",
    "schemas": "Optional: each distinct list of column names and types",
}


def manifest_schema_json() -> str:
    """Return JSON text that describes each field of a manifest. This is not a JSON Schema."""
    return _json.dumps(
        {
            "schema_version": SCHEMA_VERSION,
            "record_fields": _RECORD_FIELDS,
            "manifest_fields": _MANIFEST_FIELDS,
        }
    )


def manifest_schema_markdown() -> str:
    """Return Markdown tables that describe each field of a manifest, as `shardflow schema` does."""
    lines = ["# ShardFlow Manifest Schema", "", f"Schema version: {markdown_code(SCHEMA_VERSION)}"]
    for title, fields in (("Record", _RECORD_FIELDS), ("Manifest", _MANIFEST_FIELDS)):
        rows = [(markdown_code(name), meaning) for name, meaning in fields.items()]
        table = markdown_table(("Field", "Description"), rows, "ll")
        lines += markdown_section(f"{title} Fields", table)
    return "\n".join(lines)
