"""Records, plans and checkpoints, and the names that programs import."""

import dataclasses
import importlib
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

import shardflow
from shardflow import Checkpoint, ShardManifest, ShardRecord
from shardflow.errors import ShardflowWarning

# ShardFlow ML 0.1.1's modules: the names that the package exports too, and the others.
NAMES = {
    "models": ("ShardRecord ShardManifest", ""),
    "index": ("build_manifest", ""),
    "manifest": (
        "save_manifest load_manifest validate_manifest verify_manifest diff_manifests "
        "remaining_records",
        "",
    ),
    "planner": ("plan_epoch build_worker_plan plan_all_workers WorkerPlan", ""),
    "checkpoint": ("Checkpoint", ""),
    "reports": (
        "manifest_summary",
        "manifest_summary_json manifest_summary_markdown diff_to_json diff_to_markdown "
        "worker_plan_json worker_plan_markdown all_worker_plans_json manifest_schema_json "
        "manifest_schema_markdown",
    ),
    "doctor": ("DoctorCheck run_diagnostics diagnostics_to_json diagnostics_to_markdown", ""),
    "cli": ("", "run main"),
}


def records(count):
    return [ShardRecord(f"{n}.jsonl", n, f"{n:016x}" * 4, n) for n in range(count)]


@pytest.mark.parametrize("name", NAMES)
def test_public_names(name):
    module = importlib.import_module(f"shardflow.{name}")
    exported, others = (names.split() for names in NAMES[name])
    assert all(callable(getattr(module, other)) for other in others)
    assert all(getattr(shardflow, each) is getattr(module, each) for each in exported)
    assert set(exported) <= set(shardflow.__all__)


def test_a_record_is_an_immutable_value():
    record = ShardRecord("a", 1, "ab" * 32, metadata={"k": [1]})
    assert (record.shard_id, record.row_count) == ("ab" * 8, None)
    assert record.media_type == "application/octet-stream"
    copies = {record, ShardRecord.from_dict(record.to_dict()), pickle.loads(pickle.dumps(record))}
    assert len(copies) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.path = "b"


def test_total_rows_is_unknown_if_any_count_is():
    assert ShardManifest(records(4)).to_dict()["total_rows"] == 6
    assert ShardManifest([*records(4), ShardRecord("x", 1, "")]).to_dict()["total_rows"] is None


def test_the_shuffle_is_pinned():
    plan = shardflow.plan_epoch(records(10), seed=42)
    assert [record.size_bytes for record in plan] == [7, 3, 2, 8, 5, 6, 9, 4, 0, 1]


@given(count=st.integers(0, 60), workers=st.integers(1, 9), seed=st.integers())
def test_workers_share_every_shard_once(count, workers, seed):
    shards = records(count)
    plans = shardflow.plan_all_workers(shards, seed=seed, worker_count=workers)
    assert shards == records(count)
    dealt = [record for plan in plans.values() for record in plan.records]
    assert sorted(dealt, key=lambda record: record.size_bytes) == shards
    for worker, plan in plans.items():
        alone = shardflow.build_worker_plan(
            shards, seed=seed, worker_count=workers, worker_id=worker
        )
        assert plan == alone


@pytest.mark.parametrize(("workers", "worker"), [(0, 0), (2, 2), (2, -1), (10**9, 0)])
def test_bad_worker_counts(workers, worker):
    with pytest.raises(ValueError, match="worker_"):
        shardflow.plan_epoch([], seed=1, worker_count=workers, worker_id=worker)


def test_checkpoint_marks(tmp_path):
    checkpoint = Checkpoint()
    checkpoint.mark_failed("a", "first try")
    checkpoint.mark_processed("a")
    checkpoint.mark_failed("a", "too late")
    checkpoint.mark_failed("b", "out of memory")
    checkpoint.mark_processed("of another dataset")
    assert checkpoint.failed == {"b": "out of memory"}
    assert checkpoint.remaining("cba") == ["c", "b"]
    assert checkpoint.summary("abc") == {"total": 3, "processed": 1, "failed": 1, "remaining": 2}
    checkpoint.save(tmp_path / "new/c.json")
    assert Checkpoint.load(tmp_path / "new/c.json") == checkpoint
    assert Checkpoint().processed == set()


def test_remaining_records():
    manifest = ShardManifest(records(3))
    checkpoint = Checkpoint({manifest.shard_ids()[1]})
    assert shardflow.remaining_records(manifest, checkpoint) == manifest.records[::2]


def test_build_manifest_warns_of_damage(tmp_path):
    with pytest.warns(ShardflowWarning, match="a.jsonl: truncated"):
        (record,) = shardflow.build_manifest([write(tmp_path / "a.jsonl", b'{"a')]).records
    assert (record.row_count, record.problem["kind"]) == (None, "truncated")


@pytest.mark.parametrize(
    "call",
    [
        shardflow.verify_manifest,
        shardflow.validate_manifest,
        shardflow.manifest_summary,
        lambda path: shardflow.save_manifest(path, ShardManifest([])),
        lambda path: shardflow.diff_manifests(ShardManifest([]), path),
        lambda path: shardflow.merge_manifests([path]),
        lambda path: shardflow.remaining_records(path, Checkpoint()),
        lambda path: Checkpoint.open("done.json", path),
    ],
)
def test_a_path_in_place_of_a_manifest_is_explained(call, cli):
    with pytest.raises(TypeError, match="as from load_manifest, not str"):
        call("m.json")


def test_errors_that_list_failures_show_no_login():
    url = "https://user:password@host/a.jsonl?signature=1"
    errors = (
        shardflow.errors.UnreadableError([(url, "gone")]),
        shardflow.errors.SyncError({url: "gone"}, None),
    )
    assert [re.findall("password|signature=1|host/a.jsonl", str(e)) for e in errors] == [
        ["host/a.jsonl"]
    ] * 2
