"""Matches the two sides of a `join`. The right side's rows are held, and the left's stream past.

A right side that fits in memory is *broadcast*: every task holds all of it, and the left side is
not moved. Otherwise both are partitioned by key, and each task matches one pair of partitions.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardflow._rows.chunks import Chunk, Chunks
from shardflow._rows.column_types import SchemaSet, common_schema
from shardflow.dataset._shuffle import blocks, spill
from shardflow.dataset._shuffle.blocks import Block
from shardflow.dataset._shuffle.join_keys import KeyedSide
from shardflow.dataset._shuffle.join_lookup import Lookup
from shardflow.dataset._shuffle.join_sides import RightSide
from shardflow.dataset._shuffle.spill import Partition
from shardflow.errors import InputError

# Is told of each column of the right side, and whether a left record has one of that name.
ClashObserver = Callable[[str, bool], None]


def load_whole_side(paths: Iterable[str]) -> Lookup | None:
    """Read every partition of these spill files. Return None if they have no rows."""
    entries = (e for path in paths for _, frame in spill.read_frames(path) for e in frame)
    return next(map(Lookup, blocks.coalesce(map(blocks.from_entry, entries), math.inf)), None)


class Matcher:
    """Makes the records of one shard of the joined dataset."""

    def __init__(self, right: RightSide, right_schemas: SchemaSet, observe: ClashObserver) -> None:
        self._right, self._right_schemas, self._observe = right, right_schemas, observe
        self._left_schemas: SchemaSet = frozenset()
        # The right side's columns that the left records have too, once one has been seen.
        self._clashes: set[Any] | None = None
        self._names: dict[Any, Any] = {}

    def join_broadcast(
        self, side: KeyedSide, chunks: Chunks, lookup: Lookup | None, num_partitions: int
    ) -> Chunks:
        """`num_partitions` is the number that the right side was written in."""
        for block in side.blocks(chunks):
            self._left_schemas = side.log.schemas
            block = replace(block, hashes=blocks.split_hashes(block.hashes, num_partitions)[1])
            found = np.zeros(len(block), bool)
            yield from self._matches(block, lookup, found)
            yield from self._unmatched(block, found)
        self._right.require_comparable(side.examples)
        self._left_schemas = side.log.schemas
        yield self._columns_alone()

    def join_partitions(self, left: Partition, right: Partition) -> Chunks:
        self._left_schemas = left.schemas
        with blocks.split_to_fit(right, left) as (rights, lefts):
            for one, other in zip(lefts, rights, strict=True):
                yield from self._join_parts(one, other)
        yield self._columns_alone()

    def _join_parts(self, left: Partition, right: Partition) -> Chunks:
        """If a few keys have more rows than fit in memory, the left side is read several times."""
        held = blocks.coalesce(blocks.read_blocks(right), spill.BUFFER_BYTES)
        # For each block of the left side, its rows that earlier passes matched.
        earlier: dict[int, Any] = {}
        for lookup, is_last in _with_is_last(map(Lookup, held)):
            pieces = blocks.read_blocks(left)
            for n, block in enumerate(blocks.coalesce(pieces, spill.FRAME_BYTES, only_alike=True)):
                found = earlier.pop(n) if n in earlier else np.zeros(len(block), bool)
                yield from self._matches(block, lookup, found)
                if is_last:
                    yield from self._unmatched(block, found)
                else:
                    earlier[n] = found

    def _matches(self, left: Block, lookup: Lookup | None, found: Any) -> Chunks:
        """Yield the merged records, and set `found` for the rows that have any."""
        if lookup is None:
            return
        starts, counts = lookup.find(left)
        found |= counts > 0
        for lefts, rights in lookup.pairs(starts, counts) if self._right.how != "anti" else ():
            sizes = left.row_sizes[lefts] + lookup.block.row_sizes[rights]
            cuts = np.flatnonzero(np.diff(sizes.cumsum() // blocks.OUTPUT_BYTES)) + 1
            for ones, others in zip(np.split(lefts, cuts), np.split(rights, cuts), strict=True):
                yield self._merged(left.take(ones), lookup.block.take(others))

    def _merged(self, left: Block, right: Block) -> Chunk:
        if left.is_pickled or right.is_pickled:
            records = list(left.items())
            for record, other in zip(records, right.items(), strict=True):
                names = self._names_beside(record)
                record.update((names[key], value) for key, value in other.items() if key in names)
            return Chunk(records, None, self._schema(self._names))
        batch, names = left.rows, self._names_beside(left.rows.schema.names)
        for field, column in zip(right.rows.schema, right.rows.columns, strict=True):
            if field.name in names:
                batch = batch.append_column(field.with_name(names[field.name]), column)
        return Chunk(batch)

    def _unmatched(self, left: Block, found: Any) -> Chunks:
        if self._right.how == "inner" or found.all():
            return
        left = left.take(np.flatnonzero(~found))
        if not self._right.columns:
            yield left.to_chunk(self._schema({}))
        elif left.is_pickled:
            records = [x | dict.fromkeys(self._names_beside(x).values()) for x in left.items()]
            yield Chunk(records, None, self._schema(self._names))
        else:
            batch = left.rows
            known = {field.name: field for field in common_schema(self._right_schemas) or ()}
            for old, new in self._names_beside(batch.schema.names).items():
                field = known.get(old, pa.field(old, pa.null())).with_name(new).with_nullable(True)
                batch = batch.append_column(field, pa.nulls(batch.num_rows, field.type))
            yield Chunk(batch)

    def _names_beside(self, taken: Collection[Any]) -> dict[Any, Any]:
        """Return the name that each of the right side's columns takes beside these."""
        clashes = {name for name in self._right.columns if name in taken}
        if clashes != self._clashes:
            self._clashes, self._names = clashes, self._renamed(clashes)
            for name in self._right.columns:
                self._observe(name, name in clashes)
        for name in clashes:
            if (new := self._names[name]) in taken or new in self._names:
                raise InputError(
                    f"both sides of the join have a column {name!r}, and {new!r} is taken too; "
                    "give another `suffix`, or `select` the columns that you need"
                )
        return self._names

    def _renamed(self, taken: Collection[Any]) -> dict[Any, Any]:
        suffix = self._right.suffix
        return {name: f"{name}{suffix}" if name in taken else name for name in self._right.columns}

    def _schema(self, names: dict[Any, Any]) -> Any:
        """Return what is known of the types of the joined records' columns."""
        left, right = (common_schema(s) or () for s in (self._left_schemas, self._right_schemas))
        added = [field.with_name(names[field.name]) for field in right if field.name in names]
        fields = {field.name: field for field in [*left, *added]}
        return pa.schema(fields.values()) if fields else None

    def _columns_alone(self) -> Chunk:
        """A shard with no rows still has the columns."""
        taken = [field.name for field in common_schema(self._left_schemas) or ()]
        return Chunk([], None, self._schema(self._names or self._renamed(taken)))


def _with_is_last(lookups: Iterator[Lookup]) -> Iterator[tuple[Lookup | None, bool]]:
    """Pair each with whether it is the last. If there is none, yield None as the last."""
    lookup = next(lookups, None)
    for following in lookups:
        yield lookup, False
        lookup = following
    yield lookup, True
