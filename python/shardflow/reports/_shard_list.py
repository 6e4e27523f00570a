"""Packs the list of shards for the HTML report, within a budget. `_page.js` unpacks it."""

import base64
import gzip
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardflow._text import printable
from shardflow.models.table import Table, parse_field

_BLOCK = 1024
_LONGEST_PATH = 4096
_ROUNDED_DIGITS = 2
# JavaScript's numbers are exact up to here.
_MOST_EXACT = 1 << 53


class ShardList(NamedTuple):
    """Two gzip streams in base64, and what had to be given up."""

    paths: str
    columns: str
    note: str


def packed(shards: Table, budget: int) -> ShardList:
    """Round the numbers if need be, and then leave out the smallest shards that have no problem."""
    paths = _paths(shards)
    if len(paths) < budget and len(paths) + len(columns := _columns(shards, False)) <= budget:
        return ShardList(paths, columns, "")
    note = f"To keep the page small, sizes and rows are rounded to {_ROUNDED_DIGITS} digits"
    columns = _columns(shards, True)
    if len(paths) + len(columns) <= budget:
        return ShardList(paths, columns, f"{note}.")

    sizes, damaged = shards.column("size_bytes"), set(shards.rows_with_field("problem"))
    ranked = sorted(range(len(shards)), key=lambda row: (row not in damaged, -(sizes[row] or 0)))
    while ranked and (length := len(paths) + len(columns)) > budget:
        del ranked[int(len(ranked) * budget / length * 0.9) :]
        kept = shards.take(sorted(ranked))
        paths, columns = _paths(kept), _columns(kept, True)
    note += f", and only {len(ranked):,} of {len(shards):,} shards are listed and searched: "
    note += "those with problems, then the largest. `shardflow ls` searches them all."
    return ShardList(paths, columns, note)


def _paths(shards: Table) -> str:
    """Blocks of a width, a count and padded names, each less the one before, byte by byte.

    Numbered names then come to a few bits each, where gzip alone needs over two bytes.
    """
    paths, pieces = shards.column("path"), []
    for start in range(0, len(paths), _BLOCK):
        names = np.array(
            [printable(path[:_LONGEST_PATH]).encode() for path in paths[start : start + _BLOCK]]
        )
        letters = names.view(np.uint8).reshape(len(names), -1)
        pieces.append(np.array([letters.shape[1], len(names)], "<u4").tobytes())
        pieces.append(np.diff(letters, axis=0, prepend=np.uint8(0)).tobytes())
    return _encoded(b"".join(pieces))


def _columns(shards: Table, rounded: bool) -> str:
    problems = shards.map_field(
        "problem", lambda text: text and json.dumps(parse_field(text)["kind"])
    )
    pairs = list(zip(shards.column("media_type"), problems.column("problem"), strict=True))
    kinds = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
    columns = {
        "rounded": rounded,
        "sizes": _numbers(shards.column("size_bytes"), rounded),
        "rows": _numbers(shards.column("row_count"), rounded),
        "kinds": [kinds[pair] for pair in pairs],
        "names": [[printable(parse_field(text) or "") for text in pair] for pair in kinds],
    }
    return _encoded(json.dumps(columns, separators=(",", ":")).encode())


def _numbers(values: Sequence[int | None], rounded: bool) -> list[int | str | None]:
    if rounded:
        return [value and round(value, _ROUNDED_DIGITS - len(str(value))) for value in values]
    return [str(value) if value and value > _MOST_EXACT else value for value in values]


def _encoded(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
