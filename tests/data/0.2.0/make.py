"""Wrote this folder, under shardflow 0.2.0. It is kept as a record, and must not be run again."""

import contextlib
import io
import itertools
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import shardflow
from shardflow.cli import run


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert run(line.split()) == 0
    return printed.getvalue()


def dump(path, value):
    Path(path).write_text(json.dumps(value, sort_keys=True) + "\n")


assert shardflow.__version__ == "0.2.0"
for folder in ("data/train", "checkpoints", "streams"):
    Path(folder).mkdir(parents=True)
for name, ids in {"a": range(7), "b": range(7, 20), "copy-of-a": range(7), "c": [20]}.items():
    Path(f"data/train/{name}.jsonl").write_text("".join(f'{{"id": {n}}}\n' for n in ids))
Path("data/table.csv").write_text("id\n21\n22\n")
pq.write_table(pa.table({"id": range(23, 32)}), "data/table.parquet", row_group_size=4)

for name in ("plain.json", "plain.json.gz", "plain.json.zst", "plain.parquet"):
    command(f"index data --meta split=train --exclude *.md -o manifests/{name}")
command("index data --hash blake3 -o manifests/blake3.json")
command("index data --hash both -o manifests/both.parquet")
for part in range(2):
    command(f"index data --meta split=train --exclude *.md --part {part}/2 -o parts/{part}.json")
rooted = shardflow.build_manifest(["data"], root="data")
rooted.root = "/data/corpus"
shardflow.save_manifest(rooted, "manifests/rooted.json")

plan = "plan --manifest manifests/plain.json --seed 7 --epoch 1 --worker-count 3"
for strategy in ("shuffle", "bytes", "rows", "exact"):
    command(f"{plan} --strategy {strategy} --all-workers -o plans/{strategy}.json")
command(f"{plan} --strategy exact --batch-size 4 --remainder pad --worker-id 2 -o plans/pad.json")

manifest = shardflow.load_manifest("manifests/plain.json")
for name in ("logged", "compacted", "compacted-then-logged"):
    files = f"--manifest manifests/plain.json --checkpoint checkpoints/{name}.json"
    command(f"mark {files} data/train/a.jsonl {manifest.records[0].shard_id}")
    command(f"mark {files} --rows 2:9 data/train/b.jsonl")
    if name != "logged":
        command(f"checkpoint {files} --compact")
    for reason in ("timeout", "disk-full") if name != "compacted" else ():
        command(f"mark {files} --failed {reason} data/train/c.jsonl")
    Path(f"checkpoints/{name}.summary").write_text(command(f"checkpoint {files}"))
for suffix in ("json", "summary"):
    shutil.copy(f"checkpoints/compacted.{suffix}", f"checkpoints/copied-alone.{suffix}")
saved = shardflow.Checkpoint()
saved.mark_processed(manifest.records[3])
saved.mark_failed(manifest.records[1].shard_id, "timeout")
saved.save("checkpoints/saved.json")
files = "--manifest manifests/plain.json --checkpoint checkpoints/saved.json"
Path("checkpoints/saved.summary").write_text(command(f"checkpoint {files}"))

for name, settings in {
    "rows": {},
    "batches": {"batch_size": 2, "remainder": "pad", "shuffle_buffer": 5},
}.items():
    streams = [
        shardflow.RowStream(manifest, seed=7, rank=rank, world_size=2, **settings)
        for rank in range(2)
    ]
    states, rest = [], []
    for stream in streams:
        stream.set_epoch(2)
        steps = iter(stream)
        list(itertools.islice(steps, 3))
        states.append(stream.state_dict())
        rest.append(list(steps))
    dump(f"streams/{name}.json", {"settings": settings, "states": states, "rest": rest})
