"""The shuffle for `join`. Both sides are partitioned by key, and each pair is matched in memory.

The right side's rows are held, and the left side's stream past them.
"""

import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardflow._rows.chunks import Chunk, Chunks, is_batch, to_dicts
from shardflow._rows.column_types import SchemaLog, common_schema
from shardflow._rows.values.arrow import array_to_list
from shardflow.dataset._plan.ops import JoinKey
from shardflow.dataset._shuffle import blocks, spill
from shardflow.dataset._shuffle.blocks import Block
from shardflow.dataset._shuffle.join_layout import JoinLayout, SideSummary, key_kind
from shardflow.dataset._shuffle.keys import NormalKey, has_null, key_id, normalize_key, readable_key
from shardflow.dataset._shuffle.spill import Partition, Spilled
from shardflow.errors import InputError

# Bounds the names that are gathered from records whose keys are data.
_MAX_COLUMNS = 100_000
# Bounds the pairs of row numbers that exist at one time.
_PAIRS_PER_STEP = 1 << 16


class Sender:
    """Ends a task of one side."""

    def __init__(self, key: JoinKey, shard: int, *, keeps_rows: bool, keeps_nulls: bool) -> None:
        self._key, self._shard = key, shard
        self._keeps_rows, self._keeps_nulls = keeps_rows, keeps_nulls
        self._columns: dict[Any, None] = {}
        self._examples: dict[object, str] = {}
        self._has_other_items = False
        # The keys of the items that have been pickled, and are not yet in a block.
        self._pending: list[NormalKey] = []

    def send(self, chunks: Chunks, num_partitions: int, prefix: str) -> Spilled:
        log = SchemaLog()
        keyed = (block for chunk in log.watch(chunks) for block in self._blocks(chunk))
        file = blocks.scatter(filter(len, keyed), num_partitions, prefix)
        summary = SideSummary(tuple(self._columns), self._examples, self._has_other_items)
        return Spilled((file,), log.schemas, summary)

    def _blocks(self, chunk: Chunk) -> Iterator[Block]:
        is_arrow = is_batch(chunk.rows)
        if is_arrow:
            self._columns.update(dict.fromkeys(chunk.rows.schema.names))
        for batch in blocks.to_batches(chunk, self._see):
            ids = self._ids(self._keys_of(batch, chunk.path) if is_arrow else self._pending)
            self._pending.clear()
            # Rows with null keys stay together, and so are spread as their shards were.
            crcs = [self._shard if each is None else zlib.crc32(each) for each in ids]
            hashes, keys = blocks.mix(np.array(crcs, np.uint64)), pa.array(ids, pa.binary())
            if self._keeps_rows:
                block = Block(batch, not is_arrow, hashes, keys)
            else:
                block = Block(blocks.no_columns(len(ids)), False, hashes, keys)
            if keys.null_count and not self._keeps_nulls:
                block = block.take(np.flatnonzero(keys.is_valid()))
            yield block

    def _see(self, item: Any) -> None:
        key = self._key
        if isinstance(item, dict):
            if self._keeps_rows and not item.keys() <= self._columns.keys():
                self._columns.update(dict.fromkeys(item))
                if len(self._columns) > _MAX_COLUMNS:
                    raise InputError(f"a join's records have over {_MAX_COLUMNS:,} different keys")
        elif callable(key):
            self._has_other_items = True
        else:
            raise InputError(f"a join on columns needs records that are dicts, not {item!r:.80}")
        if callable(key):
            value = key(item)
        else:
            value = item.get(key[0]) if len(key) == 1 else tuple(map(item.get, key))
        self._pending.append(normalize_key(value))

    def _keys_of(self, batch: Any, path: str | None) -> list[NormalKey]:
        if callable(self._key):
            return [normalize_key(self._key(row)) for row in to_dicts(batch, path)]
        names = batch.schema.names
        columns = [
            array_to_list(batch.column(name), name) if name in names else [None] * batch.num_rows
            for name in self._key
        ]
        keys = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        return list(map(normalize_key, keys))

    def _ids(self, normals: list[NormalKey]) -> list[bytes | None]:
        for kind, index in {key_kind(normal): n for n, normal in enumerate(normals)}.items():
            if kind not in self._examples and not has_null(normals[index]):
                self._examples[kind] = f"{readable_key(normals[index])!r:.80}"
        return [None if has_null(normal) else key_id(normal) for normal in normals]


class _Lookup:
    """Finds the rows of a block of the right side by their keys."""

    def __init__(self, block: Block) -> None:
        encoded = block.keys.dictionary_encode()
        codes = encoded.indices.to_numpy()
        self._distinct, self._rows = encoded.dictionary, codes.argsort(kind="stable")
        # The last entries are for a key that is not there.
        self._counts = np.bincount(codes, minlength=len(self._distinct) + 1)
        self._starts = self._counts.cumsum() - self._counts

    def find(self, keys: Any) -> tuple[Any, Any]:
        """Return where each key's matches start in the sorted rows, and how many there are."""
        codes = pc.index_in(keys, self._distinct).fill_null(len(self._distinct)).to_numpy()
        return self._starts[codes], self._counts[codes]

    def pairs(self, starts: Any, counts: Any) -> Iterator[tuple[Any, Any]]:
        """Yield the left and right row numbers of the matches, in the left side's order."""
        ends = counts.cumsum()
        for first in range(0, int(ends[-1]), _PAIRS_PER_STEP):
            numbers = np.arange(first, min(first + _PAIRS_PER_STEP, ends[-1]))
            lefts = ends.searchsorted(numbers, "right")
            yield lefts, self._rows[starts[lefts] + numbers - (ends[lefts] - counts[lefts])]


class Receiver:
    """Begins a task of the joined dataset."""

    def __init__(self, layout: JoinLayout, left: Partition, right: Partition) -> None:
        self._layout, self._left, self._right = layout, left, right
        self._renamed = layout.right_names

    def receive(self) -> Chunks:
        yield Chunk([], None, self._schema)  # A shard with no rows still has the columns.
        with blocks.split_to_fit(self._right, self._left) as (rights, lefts):
            for left, right in zip(lefts, rights, strict=True):
                yield from self._join(left, right)

    def _join(self, left: Partition, right: Partition) -> Chunks:
        """If a few keys have more rows than fit in memory, the left side is read again for each."""
        how = self._layout.how
        held = blocks.coalesce(blocks.read_blocks(right), spill.BUFFER_BYTES)
        # For each block of the left side, its rows that earlier passes matched.
        matched: dict[int, Any] = {}
        for other, is_last in _with_is_last(held):
            lookup = other and _Lookup(other)
            streamed = blocks.coalesce(
                blocks.read_blocks(left), spill.BUFFER_BYTES // 4, only_alike=True
            )
            for number, block in enumerate(streamed):
                found = matched.pop(number, None)
                found = np.zeros(len(block), bool) if found is None else found
                if other and lookup:
                    starts, counts = lookup.find(block.keys)
                    found |= counts > 0
                    if how != "anti":
                        yield from self._matches(block, other, lookup.pairs(starts, counts))
                if not is_last:
                    matched[number] = found
                elif how != "inner" and not found.all():
                    yield self._unmatched(block.take(np.flatnonzero(~found)))

    def _matches(self, left: Block, right: Block, pairs: Iterable[tuple[Any, Any]]) -> Chunks:
        left_sizes, right_sizes = _row_sizes(left), _row_sizes(right)
        for lefts, rights in pairs:
            steps = (left_sizes[lefts] + right_sizes[rights]).cumsum() // blocks.OUTPUT_BYTES
            cuts = np.flatnonzero(np.diff(steps)) + 1
            for ones, others in zip(np.split(lefts, cuts), np.split(rights, cuts), strict=True):
                yield self._merged(left.take(ones), right.take(others))

    def _merged(self, left: Block, right: Block) -> Chunk:
        renamed = self._renamed
        if left.is_pickled or right.is_pickled:
            records = (
                one | {renamed[name]: value for name, value in other.items() if name in renamed}
                for one, other in zip(left.items(), right.items(), strict=True)
            )
            return Chunk(records, None, self._schema)
        batch = left.rows
        for field, column in zip(right.rows.schema, right.rows.columns, strict=True):
            if field.name in renamed:
                batch = batch.append_column(field.with_name(renamed[field.name]), column)
        return Chunk(batch)

    def _unmatched(self, left: Block) -> Chunk:
        added = self._renamed.values()
        if left.is_pickled:
            nulls = dict.fromkeys(added)
            return Chunk((x | nulls if nulls else x for x in left.items()), None, self._schema)
        batch, known = left.rows, {field.name: field for field in self._schema or ()}
        for name in added:
            field = known.get(name, pa.field(name, pa.null())).with_nullable(True)
            batch = batch.append_column(field, pa.nulls(batch.num_rows, field.type))
        return Chunk(batch)

    @functools.cached_property
    def _schema(self) -> Any:
        """What is known of the types of the joined records' columns."""
        left, right = (common_schema(side.schemas) or () for side in (self._left, self._right))
        added = [f.with_name(self._renamed[f.name]) for f in right if f.name in self._renamed]
        return pa.schema([*left, *added]) if left or added else None


def _with_is_last(held: Iterator[Block]) -> Iterator[tuple[Block | None, bool]]:
    """Pair each block with whether it is the last. If there is none, yield None as the last."""
    block = next(held, None)
    for following in held:
        yield block, False
        block = following
    yield block, True


def _row_sizes(block: Block) -> Any:
    """Estimate each row's bytes, so that many copies of one long row still come a few at a time."""
    sizes, rest = np.zeros(len(block), np.int64), block.size
    for column in block.rows.columns:
        if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
            rest -= column.nbytes
    return sizes + rest // len(block)
