"""Datasets whose rows say which they are."""

import hashlib
import itertools
import pickle
from pathlib import Path

from pipelines import save

import shardflow


def indexed(folder, sizes, suffix="jsonl", *, first=0, padding=0, seek=False, group=None):
    """Return the manifest of shards of these sizes. The rows' ids count from 0."""
    for number, size in enumerate(sizes):
        rows = [
            {"id": n, "text": f"row {n}" + filler(n, padding)} for n in range(first, first + size)
        ]
        save(f"{folder}/{number:02}.{suffix}", rows, group=group or (40 if padding else 3))
        first += size
    return shardflow.build_manifest([folder], root=folder, seek=seek)


def ids(steps):
    return [row["id"] for step in steps for row in (step if isinstance(step, list) else [step])]


def ranks(manifest, world_size, state=None, kind=shardflow.RowStream, **options):
    options = {"seed": 7, "world_size": world_size} | options
    streams = [kind(manifest, rank=rank, **options) for rank in range(world_size)]
    for stream in streams if state is not None else ():
        stream.load_state_dict(state)
    return streams


def global_batches(streams, steps=None):
    """Return each step's rows of all ranks, in the order of the ranks."""
    steps = itertools.zip_longest(*(itertools.islice(s, steps) for s in streams), fillvalue=[])
    return [ids(step) for step in steps]


def workers_of(stream, count):
    """Return an iterator for each of a loader's workers, as `RowDataset` makes them."""
    readers = (stream._reader._replace(worker=n, workers=count) for n in range(count))
    (source := stream._source).prepare()
    return [
        pickle.loads(pickle.dumps(source)).start(0, stream._settings, r).steps() for r in readers
    ]


def in_turn(iterators):
    return [
        step for steps in itertools.zip_longest(*iterators) for step in steps if step is not None
    ]


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def filler(number, length):
    return hashlib.shake_128(b"%d" % number).hexdigest(length // 2)
