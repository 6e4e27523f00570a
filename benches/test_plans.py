"""Plans of many shards, and checkpoints of many marks."""

import hashlib
import json
import sys

import corpus
import pytest
from commands import SHARDFLOW, quietly, shardflow

from shardflow import Checkpoint, ShardManifest, ShardRecord, remaining_records
from shardflow.checkpoint._journal import Journal
from shardflow.checkpoint._log_format import encode_line
from shardflow.checkpoint.marks import Mark

MILLION = 1_000_000
LOAD = "import shardflow, sys; shardflow.load_manifest(sys.argv[1])"


@pytest.mark.parametrize("strategy", ["shuffle", "bytes", "rows", "exact"])
def test_plan_a_million(strategy, race, report):
    manifest = corpus.manifests(MILLION) / "old.json"
    plan = ["plan", "--manifest", manifest, "--seed", "1", "--strategy", strategy]
    plan += ["--worker-count", "1024"]
    one, load, every = race(
        lambda: quietly(SHARDFLOW, *plan),
        lambda: quietly(sys.executable, "-c", LOAD, manifest),
        lambda: quietly(SHARDFLOW, *plan, "--all-workers"),
        rounds=5,
    )
    plans = json.loads(shardflow(*plan, "--all-workers"))
    assert plans["0"] == json.loads(shardflow(*plan))
    assert len({shard["path"] for plan in plans.values() for shard in plan["shards"]}) == MILLION
    report("time over loading's", one / load, "x", at_most=2)
    report("time", one, "s")
    report("time to load", load, "s")
    report("all printed, over loading's", every / load, "x")
    report("busiest, over the mean", 100 * (plans["0"]["imbalance"] - 1), "%")


def records(count):
    paths = (f"train/part-{n:08}.jsonl" for n in range(count))
    return [ShardRecord(path, 1, hashlib.sha256(path.encode()).hexdigest(), 1) for path in paths]


def marked(path, shards, each):
    """Write what processes that mark `each` shards leave behind, without a sync for every mark."""
    journal = Journal(path)
    generation = journal.join()
    lines = [encode_line([Mark(r.sha256, r.path, True, [], {}, "train/", 1, 1)]) for r in shards]
    for start in range(0, len(lines), each):
        with open(journal.store.locate(generation, f"{start}.log"), "wb") as log:
            log.writelines(lines[start : start + each])
    return journal


@pytest.mark.parametrize("form", ["one-log", "a-log-each", "compacted"])
def test_load_marks(form, race, report, tmp_path):
    def loader(count):
        shards, path = records(count), tmp_path / f"{count}.json"
        journal = marked(path, shards, 1 if form == "a-log-each" else count)
        if form == "compacted":
            journal.compact(lambda marks: None)
        assert remaining_records(ShardManifest(shards), Checkpoint.load(path)) == []
        return lambda: Checkpoint.load(path)

    large, small = race(loader(100_000), loader(10_000), rounds=5)
    report("time a mark, 100,000 over 10,000", large / small / 10, "x", at_most=1.5)
    report("time for 100,000", large, "s")


def test_mark_after_many(race, report, tmp_path):
    shards = records(100_000)
    marked(tmp_path / "full.json", shards, len(shards))
    fresh = iter(records(110_000)[100_000:])

    def marker(name):
        checkpoint = Checkpoint.open(tmp_path / name)
        return lambda: [checkpoint.mark_processed(next(fresh)) for _ in range(200)]

    late, early = race(marker("full.json"), marker("empty.json"))
    assert len(Checkpoint.load(tmp_path / "empty.json").to_dict()["marks"]) == 2000
    report("time after 100,000 over after 0", late / early, "x", at_most=1.5)
    report("time a mark", late / 200 * 1000, "ms")
