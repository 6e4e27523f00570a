"""Compresses the list of shards to fit in the HTML report, where `_page.js` decodes it."""

import base64
import gzip
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardflow._text import printable
from shardflow.models.table import Table, parse_field

# Paths are padded to the longest of their block, so one long path costs only that block.
_PATHS_PER_BLOCK = 1024
_MAX_PATH_LENGTH = 4096
_ROUNDED_DIGITS = 2
# JavaScript's numbers are exact up to here.
_MAX_EXACT_NUMBER = 1 << 53


class ShardList(NamedTuple):
    """Two gzip streams in base64, and a note on anything that was rounded or left out."""

    paths: str
    columns: str
    note: str


def encode_shard_list(shards: Table, budget: int) -> ShardList:
    """Encode the shards in at most `budget` bytes.

    If they do not fit, the numbers are rounded. If that is not enough, the smallest shards that
    have no problem are left out.
    """
    paths = _encode_paths(shards)
    if len(paths) < budget:
        columns = _encode_columns(shards, rounded=False)
        if len(paths) + len(columns) <= budget:
            return ShardList(paths, columns, "")
    note = f"To keep the page small, sizes and rows are rounded to {_ROUNDED_DIGITS} digits"
    columns = _encode_columns(shards, rounded=True)
    if len(paths) + len(columns) <= budget:
        return ShardList(paths, columns, f"{note}.")

    sizes, damaged = shards.column("size_bytes"), set(shards.rows_with_field("problem"))
    ranked = sorted(range(len(shards)), key=lambda row: (row not in damaged, -(sizes[row] or 0)))
    while ranked and (length := len(paths) + len(columns)) > budget:
        # Aim a tenth below the budget, so that one more try is usually enough.
        del ranked[int(len(ranked) * budget / length * 0.9) :]
        kept = shards.take(sorted(ranked))
        paths, columns = _encode_paths(kept), _encode_columns(kept, rounded=True)
    note += f", and only {len(ranked):,} of {len(shards):,} shards are listed and searched: "
    note += "those with problems, then the largest. `shardflow ls` searches them all."
    return ShardList(paths, columns, note)


def _encode_paths(shards: Table) -> str:
    """Encode the paths in blocks, each with its width, its count and then the padded paths.

    Each path is stored as its difference, byte by byte, from the one before. Numbered names then
    compress to a few bits each, where gzip alone needs over two bytes.
    """
    paths, chunks = shards.column("path"), []
    for start in range(0, len(paths), _PATHS_PER_BLOCK):
        block = paths[start : start + _PATHS_PER_BLOCK]
        names = np.array([printable(path[:_MAX_PATH_LENGTH]).encode() for path in block])
        matrix = names.view(np.uint8).reshape(len(names), -1)
        chunks.append(np.array([matrix.shape[1], len(names)], "<u4").tobytes())
        chunks.append(np.diff(matrix, axis=0, prepend=np.uint8(0)).tobytes())
    return _gzip_base64(b"".join(chunks))


def _encode_columns(shards: Table, *, rounded: bool) -> str:
    problems = shards.map_field(
        "problem", lambda text: text and json.dumps(parse_field(text)["kind"])
    )
    pairs = list(zip(shards.column("media_type"), problems.column("problem"), strict=True))
    kinds = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
    columns = {
        "rounded": rounded,
        "sizes": _json_numbers(shards.column("size_bytes"), rounded),
        "rows": _json_numbers(shards.column("row_count"), rounded),
        "kinds": [kinds[pair] for pair in pairs],
        "names": [[printable(parse_field(text) or "") for text in pair] for pair in kinds],
    }
    return _gzip_base64(json.dumps(columns, separators=(",", ":")).encode())


def _json_numbers(values: Sequence[int | None], rounded: bool) -> list[int | str | None]:
    if rounded:
        return [value and round(value, _ROUNDED_DIGITS - len(str(value))) for value in values]
    return [str(value) if value and value > _MAX_EXACT_NUMBER else value for value in values]


def _gzip_base64(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
