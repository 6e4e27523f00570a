"""A short race with a peer for each main job. `judge.py` holds the ratios to their floors."""

import json
import shutil
import sys
from pathlib import Path

import corpus
import pytest
from commands import SHARDFLOW, assert_agrees, quietly, rhash, shardflow
from test_formats import python_peer

from shardflow import RowStream, build_manifest

JOBS = Path(__file__).parent.parent / "pipeline_jobs.py"


@pytest.fixture
def ratio(race, report, benchmark):
    def measure(peer_name, ours, peer, **options):
        our_seconds, peer_seconds = race(ours, peer, **options)
        benchmark.extra_info["peer"] = peer_name
        report("times as fast", peer_seconds / our_seconds, "x")

    return measure


def test_sha256(ratio, tmp_path):
    data, manifest = corpus.folder("64x32MiB"), tmp_path / "m.json"
    ratio("rhash", lambda: shardflow("index", data, "-o", manifest), lambda: rhash(data), rounds=7)
    assert_agrees(manifest, rhash(data))


def test_cold(ratio, tmp_path):
    data, manifest = corpus.folder("64x32MiB"), tmp_path / "m.json"
    jobs = (lambda: shardflow("index", data, "-o", manifest), lambda: rhash(data))
    ratio("rhash", *jobs, before=lambda: corpus.evict(data), rounds=5)
    assert_agrees(manifest, rhash(data))


def test_small_files(ratio, tmp_path):
    data, manifest = corpus.small_files(50_000), tmp_path / "m.json"
    ratio("rhash", lambda: shardflow("index", data, "-o", manifest), lambda: rhash(data), rounds=7)
    assert_agrees(manifest, rhash(data))


def test_zstd(ratio):
    data = corpus.folder("zstd")
    ratio("Python threads", lambda: shardflow("index", data), lambda: python_peer(data), rounds=7)
    records = json.loads(shardflow("index", data))["records"]
    assert [[r["path"], r["sha256"], r["row_count"]] for r in records] == python_peer(data)


def test_inspect(ratio):
    manifest = corpus.manifests(200_000) / "old.json"
    load = [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", manifest]
    inspect = ["inspect", "--manifest", manifest]
    ratio("json.load", lambda: quietly(SHARDFLOW, *inspect), lambda: quietly(*load), rounds=7)
    assert json.loads(shardflow(*inspect))["shard_count"] == 200_000


def test_stream(ratio):
    paths = sorted(corpus.folder("64x32MiB").iterdir())[:8]
    manifest, totals = build_manifest(paths), set()

    def ours():
        totals.add(sum(row["id"] for row in RowStream(manifest, seed=0)))

    def loop():
        total = 0
        for path in paths:
            with path.open(encoding="utf-8") as lines:
                total += sum(json.loads(line)["id"] for line in lines)
        totals.add(total)

    ratio("a json.loads loop", ours, loop, rounds=7)
    assert len(totals) == 1


def test_pipeline(ratio, tmp_path):
    data, rows = corpus.folder("zstd"), set()

    def job(name):
        def run():
            (tmp_path / name).mkdir()
            quietly(sys.executable, JOBS, name, data, tmp_path / name)

        return run

    def count_and_clear():
        for folder in tmp_path.glob("*count-words"):
            rows.add(build_manifest([folder]).total_rows)
            shutil.rmtree(folder)

    ours, loop = job("count-words"), job("loop-count-words")
    ratio("a plain loop", ours, loop, before=count_and_clear, rounds=3)
    count_and_clear()
    assert rows == {build_manifest([data]).total_rows}
