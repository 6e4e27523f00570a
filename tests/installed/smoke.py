"""The main job, from an installed package, in an empty folder. It needs no test library."""

import gzip
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import shardflow
import shardflow_native


def run(line, code=0):
    command = [Path(sys.executable).with_name("shardflow"), *line.split()]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == code, (line, done)
    return done.stdout


for package in (shardflow, shardflow_native):
    assert Path(package.__file__).is_relative_to(sys.prefix), package
    assert Path(package.__file__).with_name("py.typed").exists(), package
assert Path(shardflow_native.__file__).with_name("_native.pyi").exists()

# Enough files to fill the widest kernel, and large enough to be mapped.
Path("data").mkdir()
for shard in range(20):
    lines = b"".join(b'{"id": %d}\n' % (shard * 30_000 + row) for row in range(30_000))
    Path(f"data/{shard:02}.jsonl").write_bytes(lines)
Path("data/last.jsonl.gz").write_bytes(gzip.compress(b'{"id": 600000}\n'))

run("index data -o m.json")
manifest = shardflow.load_manifest("m.json")
digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(Path("data").iterdir())]
assert [record.sha256 for record in manifest.records] == digests
assert shardflow_native.sha256_file("data/00.jsonl") == digests[0]
assert manifest.total_rows == 600_001

run("doctor")
run("verify --manifest m.json --strict")
run("mark --manifest m.json --checkpoint done.json data/00.jsonl")
assert (
    json.loads(run("plan --manifest m.json --seed 1 --checkpoint done.json"))["shard_count"] == 20
)
assert "600,001" in run("inspect --manifest m.json --format table")
assert "600,001" in run("report --manifest m.json")
run("convert data out/{shard}.parquet --manifest out.json")
assert sorted(row["id"] for row in shardflow.RowStream("out.json", seed=1)) == [*range(600_001)]
Path("data/07.jsonl").write_bytes(lines)
run("verify --manifest m.json", code=2)
print(f"{run('--version').strip()} works on Python {sys.version.split()[0]}")
