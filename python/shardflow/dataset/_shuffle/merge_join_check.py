"""Proves that no key is in one shard on the left of a join and in another on the right.

Each side's tasks send their distinct keys through a shuffle of their own, which brings together all
the places of one key.
"""

import itertools
import operator
from collections.abc import Iterable

from shardflow._rows.chunks import Chunk, Chunks, iter_items
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.keys import NormalKey, key_id, partition_of, readable_key

_first = operator.itemgetter(0)


def send_keys(
    keys: Iterable[NormalKey], side: str, shard: int, num_partitions: int, prefix: str
) -> spill.SpillFile:
    """The entries are the key's id, its side, its shard, and the text to show for it."""
    entries = ((key_id(key), side, shard, f"{readable_key(key)!r:.80}") for key in keys)
    pairs = ((partition_of(entry[0], num_partitions), entry) for entry in entries)
    return spill.write_partitions(pairs, prefix)


def receive_keys(partition: spill.Partition) -> Chunks:
    yield Chunk(spill.external_sort(partition.entries(), _first, partition.scratch_folder))


def find_missed_match(chunks: Chunks, _: None) -> str | None:
    """Describe the first key whose items would not all meet."""
    for _, group in itertools.groupby(iter_items(chunks), _first):
        places = list(group)
        if len(places) > 1:
            left = [shard for _, side, shard, _ in places if side == "left"]
            right = [shard for _, side, shard, _ in places if side == "right"]
            for one, other in itertools.product(left, right):
                if one != other:
                    return (
                        f"the join would miss matches: {places[0][-1]} is in shard {one} on the "
                        f"left and shard {other} on the right; group_by the join's key on both "
                        "sides, with the same num_output_shards"
                    )
    return None
