"""Many small files, and manifests of many records."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import corpus
import pytest
from commands import SHARDFLOW, assert_agrees, peak_megabytes, quietly, rhash, shardflow

from shardflow import load_manifest, save_manifest
from shardflow.models.table import Table

MILLION = 1_000_000


@pytest.mark.parametrize("state", ["cached", "evicted"])
def test_index_small_files(state, race, report, tmp_path):
    data, manifest = corpus.small_files(200_000), tmp_path / "m.json"
    ours, peer = race(
        lambda: shardflow("index", data, "-o", manifest),
        lambda: rhash(data),
        **({"before": lambda: corpus.evict(data), "rounds": 3} if state == "evicted" else {}),
    )
    assert_agrees(manifest, rhash(data))
    report("times as fast as rhash", peer / ours, "x", at_least=1.3 if state == "cached" else 1.5)
    report("time", ours, "s")
    report("peak memory", peak_megabytes("index", data), "MB")


def test_update_small_files(race, report, tmp_path):
    data, manifest = corpus.small_files(200_000), tmp_path / "m.json"
    shardflow("index", data, "-o", manifest)
    fresh = manifest.read_bytes()
    command = [SHARDFLOW, "index", data, "-o", manifest, "--update"]

    def update():
        assert subprocess.run(command, capture_output=True).stderr == b"0 hashed, 200000 reused\n"

    ours, peer = race(update, lambda: quietly("find", data, "-printf", "%s %T@ %p\n"))
    assert manifest.read_bytes() == fresh
    report("time over find's", ours / peer, "x", at_most=2.5)
    report("time", ours, "s")


def json_load(path):
    """Return the seconds of a bare `json.load`, without the interpreter's start and exit."""
    script = (
        "import json, os, sys, time; started = time.perf_counter();"
        "loaded = json.load(open(sys.argv[1]));"
        "print(time.perf_counter() - started, flush=True); os._exit(0)"
    )
    return float(subprocess.check_output([sys.executable, "-c", script, path]))


# Each command, and its most time as a multiple of `json.load`'s.
COMMANDS = {
    "inspect": ("inspect --manifest old.json", 1),
    "plan-1-of-1": ("plan --manifest old.json --seed 1", 1),
    "plan-1-of-64": ("plan --manifest old.json --seed 1 --worker-count 64", 1),
    "plan-all-64": ("plan --manifest old.json --seed 1 --worker-count 64 --all-workers", 2),
    "diff": ("diff old.json new.json", 2),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_million_records(name, race, report):
    line, target = COMMANDS[name]
    small, large = (
        [corpus.manifests(count) / w if w.endswith(".json") else w for w in line.split()]
        for count in (MILLION // 10, MILLION)
    )
    loads = []
    ours, tenth, _ = race(
        lambda: quietly(SHARDFLOW, *large),
        lambda: quietly(SHARDFLOW, *small),
        lambda: loads.append(json_load(corpus.manifests(MILLION) / "old.json")),
        rounds=5,
    )
    result = json.loads(shardflow(*small))
    if name == "diff":
        assert [len(result[key]) for key in ("added", "removed", "changed")] == [990, 1000, 1000]
    else:
        shares = result.values() if "all" in name else [result]
        assert sum(share["shard_count"] for share in shares) in (100_000, 1563)

    report("time over json.load's", ours / sorted(loads)[len(loads) // 2], "x", at_most=target)
    report("time", ours, "s")
    report("time at 100,000", tenth, "s")
    report("peak memory", peak_megabytes(*large), "MB", at_most=700 if target == 1 else None)
    report("peak memory at 100,000", peak_megabytes(*small), "MB")


def test_inspect_parquet(race, report, tmp_path):
    source, table = corpus.manifests(MILLION) / "old.json", tmp_path / "m.parquet"
    shardflow("merge", source, "-o", table)
    ours, plain = race(
        lambda: shardflow("inspect", "--manifest", table),
        lambda: shardflow("inspect", "--manifest", source),
    )
    assert shardflow("inspect", "--manifest", table) == shardflow("inspect", "--manifest", source)
    report("times as fast as on JSON", plain / ours, "x", at_least=4)
    report("time", ours, "s")
    report("bytes a record", table.stat().st_size / MILLION, "B")
    report("bytes a record in JSON", source.stat().st_size / MILLION, "B")


def test_ten_million_records(race, report, tmp_path):
    million = load_manifest(corpus.manifests(MILLION) / "old.json")
    copies = [million._table().rebased("", f"{n}/") for n in range(10)]
    save_manifest(million._with_table(Table.concat(copies)), tmp_path / "m.parquet")
    plan = ["plan", "--manifest", tmp_path / "m.parquet", "--seed", "1", "--worker-count", "1000"]
    (seconds,) = race(lambda: shardflow(*plan), rounds=3)
    assert json.loads(shardflow(*plan))["shard_count"] == 10_000
    report("load and plan", seconds, "s")
    report("peak memory", peak_megabytes(*plan), "MB")


@pytest.mark.parametrize("kind", ["files", "links", "listed"])
def test_slow_storage(kind, race, report, tmp_path):
    """5 ms for each open and stat, on a file system that does not say that it is remote."""
    count, data, library = 2000, tmp_path / "d", tmp_path / "slow.so"
    quietly(
        "cc",
        "-shared",
        "-fPIC",
        "-o",
        library,
        Path(__file__).parent.parent / "tests/helpers/slow_storage.c",
    )
    data.mkdir()
    paths = [data / f"{n}.jsonl" for n in range(count)]
    for path in paths:
        (tmp_path / path.name if kind == "links" else path).write_text("{}\n")
        if kind == "links":
            path.symlink_to(tmp_path / path.name)
    time.sleep(0.1)
    command = [SHARDFLOW, "index", *(paths if kind == "listed" else [data])]
    slow = os.environ | {"LD_PRELOAD": str(library), "SLOW_LOOKUP": "5"}
    (seconds,) = race(lambda: subprocess.check_output(command, env=slow), rounds=3)
    report("time over one 5 ms wait a file", seconds / (0.005 * count), "x", at_most=0.25)
