"""Gives each Megatron `.bin` the counts that the native scan found in its `.idx`."""

from dataclasses import replace

from shardflow.models import ShardRecord

TOKENS_MEDIA_TYPE = "application/x-megatron"
INDEX_MEDIA_TYPE = "application/x-megatron-index"
MAGIC = b"MMIDIDX\0\0"

# The bytes of a token, by the type that the index's schema gives it.
_TOKEN_BYTES = {
    f"list<{name}>": size
    for size, names in {
        1: ("uint8", "int8"),
        2: ("uint16", "int16"),
        4: ("int32", "float"),
        8: ("int64", "double"),
    }.items()
    for name in names
}


def index_of(path: str) -> str:
    return path.removesuffix(".bin") + ".idx"


def has_megatron_name(path: str) -> bool:
    """Return whether a file is named as Megatron's own preprocessing names it."""
    return path[:-4].endswith(("_document", "_sentence"))


def with_counts(tokens: ShardRecord, index: ShardRecord, token_type: str | None) -> ShardRecord:
    """Return the record of a `.bin`, given that of its index and the type in the index's schema."""
    if index.media_type != INDEX_MEDIA_TYPE:
        if index.problem or not has_megatron_name(tokens.path) or index.extra:
            return tokens  # `extra` says that a store reported the digest, so nothing was read
        return _with_problem(tokens, "corrupt", f"{_name(index)} is not a Megatron index")

    # Tokens may begin with any bytes, so what the scan took them for says nothing.
    is_placeholder = tokens.problem and tokens.problem["kind"] in ("lfs-pointer", "not-data")
    problem = tokens.problem if is_placeholder else None
    tokens = _uncounted(replace(tokens, media_type=TOKENS_MEDIA_TYPE, compression=None), problem)
    if index.problem and not problem:
        return _with_problem(
            tokens, index.problem["kind"], f"its index, {_name(index)}, is damaged"
        )
    if token_type is None or index.token_count is None:
        return tokens
    size = index.token_count * _TOKEN_BYTES[token_type]
    if size == tokens.size_bytes:
        counts = {name: getattr(index, name) for name in ("row_count", "token_count", "schema_id")}
        return replace(tokens, problem=None, **counts)
    kind = "truncated" if tokens.size_bytes < size else "corrupt"
    cause = f"it has {tokens.size_bytes:,} bytes, but {_name(index)} describes {size:,}"
    return tokens if problem else _with_problem(tokens, kind, cause)


def _name(record: ShardRecord) -> str:
    return record.path.rpartition("/")[2]


def _uncounted(record: ShardRecord, problem: dict[str, str] | None) -> ShardRecord:
    return replace(record, row_count=None, token_count=None, schema_id=None, problem=problem)


def _with_problem(record: ShardRecord, kind: str, cause: str) -> ShardRecord:
    return _uncounted(record, {"kind": kind, "detail": f"{cause}; copy or write both files again"})
