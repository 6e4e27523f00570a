"""Turns one side of a `join` into blocks of rows with their keys."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardflow._rows.arrays import flat
from shardflow._rows.chunks import Chunk, Chunks, is_batch, to_dicts
from shardflow._rows.column_types import SchemaLog
from shardflow._rows.values.arrow import array_to_list
from shardflow.dataset._plan.ops import JoinKey
from shardflow.dataset._shuffle import blocks
from shardflow.dataset._shuffle.blocks import Block
from shardflow.dataset._shuffle.join_sides import SideSummary
from shardflow.dataset._shuffle.keys import (
    NormalKey,
    has_null,
    integer_ids,
    key_id,
    key_kind,
    normalize_key,
    readable_key,
)
from shardflow.dataset._shuffle.spill import Spilled
from shardflow.errors import InputError

# Bounds the names that are gathered from records whose keys are data.
_MAX_COLUMNS = 100_000


class KeyedSide:
    """One shard of one side."""

    def __init__(self, key: JoinKey, how: str, shard: int, *, is_left: bool) -> None:
        self._key, self._shard, self._is_left = key, shard, is_left
        self._is_merged = how != "anti"
        self._keeps_nulls = is_left and how != "inner"
        self._columns: dict[Any, None] = {}
        self.log = SchemaLog()
        self.examples: dict[str, str] = {}
        # The keys of the items that have been pickled, and are not yet in a block.
        self._pending: list[NormalKey] = []

    def send(self, chunks: Chunks, num_partitions: int, prefix: str) -> Spilled:
        file = blocks.scatter(self.blocks(chunks), num_partitions, prefix)
        return Spilled((file,), self.log.schemas, SideSummary(tuple(self._columns), self.examples))

    def blocks(self, chunks: Chunks) -> Iterator[Block]:
        return filter(len, (block for c in self.log.watch(chunks) for block in self._blocks(c)))

    def _blocks(self, chunk: Chunk) -> Iterator[Block]:
        is_arrow = is_batch(chunk.rows)
        if is_arrow and self._is_merged:
            self._columns.update(dict.fromkeys(chunk.rows.schema.names))
        for batch in blocks.to_batches(chunk, self._see):
            ids = self._ids_of(batch, chunk.path) if is_arrow else self._ids(self._pending)
            self._pending.clear()
            # Rows with null keys stay together, and so are spread as their shards were.
            crcs = [self._shard if each is None else zlib.crc32(each) for each in ids]
            hashes, keys = blocks.mix(np.array(crcs, np.uint64)), flat.build_bytes(ids, pa.binary())
            if self._is_left or self._is_merged:
                block = Block(batch, not is_arrow, hashes, keys)
            else:
                block = Block(blocks.no_columns(len(ids)), False, hashes, keys)
            if keys.null_count and not self._keeps_nulls:
                block = block.take(np.flatnonzero([each is not None for each in ids]))
            yield block

    def _see(self, item: Any) -> Any:
        key = self._key
        if not isinstance(item, dict):
            if self._is_merged or not callable(key):
                raise InputError(f"this join needs records that are dicts, not {item!r:.80}")
        elif self._is_merged and not self._is_left and not item.keys() <= self._columns.keys():
            self._columns.update(dict.fromkeys(item))
            if len(self._columns) > _MAX_COLUMNS:
                raise InputError(f"a join's records have over {_MAX_COLUMNS:,} different keys")
        if callable(key):
            value = key(item)
        else:
            value = item.get(key[0]) if len(key) == 1 else tuple(map(item.get, key))
        self._pending.append(normalize_key(value))
        return item

    def _ids_of(self, batch: Any, path: str | None) -> list[bytes | None]:
        if callable(self._key):
            return self._ids([normalize_key(self._key(row)) for row in to_dicts(batch, path)])
        names = batch.schema.names
        columns = [
            array_to_list(batch.column(name), name) if name in names else [None] * batch.num_rows
            for name in self._key
        ]
        keys: list[Any] = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        if set(map(type, keys)) == {int}:
            self._ids([normalize_key(keys[0])])  # for its example
            return integer_ids(keys)
        return self._ids(list(map(normalize_key, keys)))

    def _ids(self, normals: list[NormalKey]) -> list[bytes | None]:
        for kind, normal in {key_kind(normal): normal for normal in normals}.items():
            if kind not in self.examples and not has_null(normal):
                self.examples[kind] = f"{readable_key(normal)!r:.80}"
        return [None if has_null(normal) else key_id(normal) for normal in normals]
