"""The shuffle for `shuffle`, which gives each item a random hash and sorts them all by it.

The hash depends only on the seed, and on the item's shard and its place there.
"""

import math
from collections.abc import Iterator
from hashlib import sha256

import numpy as np

from shardflow._rows.chunks import Chunk, Chunks, is_batch
from shardflow._rows.column_types import SchemaLog, common_schema
from shardflow.dataset._shuffle import blocks
from shardflow.dataset._shuffle.blocks import Block
from shardflow.dataset._shuffle.spill import Partition, Spilled

# The step between SplitMix64's states.
_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def send(chunks: Chunks, seed: int, shard: int, num_partitions: int, prefix: str) -> Spilled:
    log = SchemaLog()
    file = blocks.scatter(_with_hashes(log.watch(chunks), seed, shard), num_partitions, prefix)
    return Spilled((file,), log.schemas)


def _with_hashes(chunks: Chunks, seed: int, shard: int) -> Iterator[Block]:
    state = np.frombuffer(sha256(b"%d %d" % (seed, shard)).digest(), "<u8")[0]
    position = 0
    for chunk in chunks:
        for batch in blocks.to_batches(chunk):
            positions = np.arange(position, position + batch.num_rows, dtype=np.uint64)
            position += batch.num_rows
            yield Block(batch, not is_batch(chunk.rows), blocks.mix(state + positions * _GAMMA))


def receive(partition: Partition) -> Chunks:
    schema = common_schema(partition.schemas)
    if not partition.size:
        yield Chunk([], None, schema)
    with blocks.split_to_fit(partition) as (parts,):
        for part in parts:
            for block in blocks.coalesce(blocks.read_blocks(part), math.inf):
                order = block.hashes.argsort(kind="stable")
                for indices in np.array_split(order, math.ceil(block.size / blocks.OUTPUT_BYTES)):
                    yield block.take(indices).to_chunk(schema)
