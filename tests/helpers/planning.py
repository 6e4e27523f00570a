"""Made-up shards, for the tests of plans and checkpoints."""

import hashlib
import random
from collections import Counter

from shardflow import ShardManifest, ShardRecord, ShardSlice, save_manifest


def shard(path, rows, content=None):
    digest = hashlib.sha256((content or path).encode()).hexdigest()
    return ShardRecord(path, 10 * (rows or 0), digest, rows)


def id_of(name):
    return shard(name, 0).shard_id


def shards(counts):
    return [shard(f"d/{n:04}.jsonl", rows) for n, rows in enumerate(counts)]


def log_normal(count, sigma, seed=0):
    generator = random.Random(seed)
    return shards(int(generator.lognormvariate(10, sigma)) + 1 for _ in range(count))


def saved(records, name="m.json", **keys):
    save_manifest(ShardManifest(list(records), **keys), name)
    return name


def span(entry):
    is_slice = isinstance(entry, ShardSlice)
    return range(entry.row_start, entry.row_end) if is_slice else range(entry.row_count)


def rows_in(entries):
    return Counter((entry.path, row) for entry in entries for row in span(entry))


def entries_of(plans):
    return [entry for plan in plans.values() for entry in plan.records]
