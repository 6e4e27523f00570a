"""One worker of a job over JSON Lines shards. Kill it, run it again, and it carries on.

It takes its place from torchrun or Slurm. By hand:
    shardflow index examples/data/train -o build/train.json
    WORLD_SIZE=2 RANK=0 python examples/worker_loop.py build/train.json build/progress.json
    WORLD_SIZE=2 RANK=1 python examples/worker_loop.py build/train.json build/progress.json
    shardflow checkpoint --manifest build/train.json --checkpoint build/progress.json
"""

import gzip
import itertools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import shardflow

BATCH = 100


def batches(path: str, start: int, end: int) -> Iterator[list[Any]]:
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        rows = map(json.loads, itertools.islice(filter(bytes.strip, file), start, end))
        while batch := list(itertools.islice(rows, BATCH)):
            yield batch


def main(manifest_path: str, checkpoint_path: str) -> None:
    manifest = shardflow.load_manifest(manifest_path)
    checkpoint = shardflow.Checkpoint.open(checkpoint_path, manifest)
    plan = shardflow.build_worker_plan(
        manifest,
        seed=42,
        from_env=True,
        strategy="exact",
        checkpoint=checkpoint,
        max_attempts=10,
    )
    count = 0
    for part in plan.records:
        assert isinstance(part, shardflow.ShardSlice)
        path, at = os.path.join(plan.root or "", part.path), part.row_start
        try:
            for batch in batches(path, part.row_start, part.row_end):
                count += len(batch)  # the real work goes here, and is saved before it is marked
                checkpoint.mark_processed(part, rows=(at, at + len(batch)))
                at += len(batch)
            if at < part.row_end:
                raise EOFError(f"it ends at row {at}")
        except (OSError, EOFError, ValueError) as error:
            checkpoint.mark_failed(part, str(error))
        else:
            checkpoint.mark_processed(part)  # an empty shard has no batch
    print(f"worker {plan.worker_id} of {plan.worker_count} read {count} rows")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: worker_loop.py MANIFEST CHECKPOINT")
    main(*sys.argv[1:])
