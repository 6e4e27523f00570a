"""`index` on compressed JSON Lines, Parquet, CSV and the formats that people train from."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import corpus
import pytest
from commands import peak_megabytes, shardflow

from shardflow.dataset.readers import load_file

# How many times as fast as the Python peer.
TARGETS = {"zstd": 1.3, "gzip": 1.0, "parquet": 1.8}


def python_peer(data):
    script = Path(__file__).with_name("python_peer.py")
    return json.loads(subprocess.check_output([sys.executable, script, data]))


@pytest.mark.parametrize("workload", TARGETS)
def test_format(workload, race, report, tmp_path):
    data, manifest = corpus.folder(workload), tmp_path / "m.json"
    ours, peer = race(lambda: shardflow("index", data, "-o", manifest), lambda: python_peer(data))
    records = json.loads(manifest.read_text())["records"]
    assert [[r["path"], r["sha256"], r["row_count"]] for r in records] == python_peer(data)

    report("times as fast as Python", peer / ours, "x", at_least=TARGETS[workload])
    report("time", ours, "s")
    report("peak memory", peak_megabytes("index", data), "MB", at_most=300)


def test_quoted_csv(race, report, tmp_path):
    tables, lines, manifest = corpus.folder("csv"), corpus.folder("64x32MiB"), tmp_path / "m.json"
    ours, plain = race(
        lambda: shardflow("index", tables, "-o", manifest),
        lambda: shardflow("index", lines, "-o", tmp_path / "lines.json"),
    )
    first = json.loads(manifest.read_text())["records"][0]
    with (tables / first["path"]).open(newline="") as file:
        assert first["row_count"] == sum(1 for _ in csv.reader(file)) - 1
    report("time over that on JSON Lines", ours / plain, "x", at_most=1.3)


@pytest.mark.parametrize("workload", ["megatron", "tokens", "mds", "tfrecord", "wet"])
def test_training_format(workload, race, report, tmp_path):
    data, lines, manifest = corpus.folder(workload), corpus.folder("64x32MiB"), tmp_path / "m.json"
    token_type = "uint16" if workload == "tokens" else None
    flags = ["--tokens", token_type] if token_type else []
    ours, plain = race(
        lambda: shardflow("index", data, *flags, "--strict", "-o", manifest),
        lambda: shardflow("index", lines, "-o", tmp_path / "lines.json"),
    )
    first = json.loads(manifest.read_text())["records"][0]
    assert first["row_count"] == sum(1 for _ in load_file(data / first["path"], tokens=token_type))
    report("time over that on JSON Lines", ours / plain, "x", at_most=1.1)
