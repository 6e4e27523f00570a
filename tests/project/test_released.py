"""What 0.2.0 wrote still opens, and the names that its manual lists are still there."""

import importlib
import json
import shutil
from pathlib import Path

import pytest
from pipelines import results
from support import DATA

import shardflow

RELEASED = DATA / "0.2.0"
FILES = ["--manifest", "manifests/plain.json"]

# A star marks those that `shardflow` exports too. Dots lead to attributes.
NAMES = {
    "shardflow.models": """ShardRecord* ShardSlice* ShardManifest* SCHEMA_VERSION
        BLAKE3_SCHEMA_VERSION ShardRecord.shard_id ShardRecord.to_dict ShardRecord.from_dict
        ShardManifest.root ShardManifest.total_rows ShardManifest.fingerprint
        ShardManifest.shard_ids ShardManifest.to_dict ShardManifest.from_dict""",
    "shardflow.index": "build_manifest*",
    "shardflow.manifest": """save_manifest* load_manifest* validate_manifest* verify_manifest*
        diff_manifests* merge_manifests* remaining_records*""",
    "shardflow.planner": """plan_epoch* build_worker_plan* plan_all_workers* load_plan* WorkerPlan*
        WorkerPlan.root WorkerPlan.shard_ids WorkerPlan.to_dict""",
    "shardflow.checkpoint": """Checkpoint* Checkpoint.open Checkpoint.load Checkpoint.save
        Checkpoint.mark_processed Checkpoint.mark_failed Checkpoint.remaining Checkpoint.summary
        Checkpoint.to_dict Checkpoint.from_dict""",
    "shardflow.dataset": """Dataset* Context* ZephyrContext* InputFileSpec* col* lit*
        worker_context* ExecutionResult ShardInfo GlobSource FileEntry resolve_glob CountOp
        DeduplicateOp FilterOp FlatMapOp GroupByOp JoinOp LoadFileOp MapBatchesOp MapOp MapShardOp
        ReduceOp ReshardOp SelectOp TakePerShardOp WindowByOp WindowOp WriteOp Context.execute
        Context.put Dataset.operations Dataset.explain Dataset.from_list Dataset.from_iterable
        Dataset.from_files Dataset.from_manifest Dataset.from_plan Dataset.load_file
        Dataset.load_jsonl Dataset.load_parquet Dataset.load_vortex Dataset.map Dataset.flat_map
        Dataset.filter Dataset.select Dataset.take_per_shard Dataset.window Dataset.window_by
        Dataset.map_shard Dataset.map_batches Dataset.reshard Dataset.group_by Dataset.deduplicate
        Dataset.sorted_merge_join Dataset.reduce Dataset.count Dataset.write_jsonl
        Dataset.write_parquet Dataset.write_vortex Dataset.write_binary""",
    "shardflow.dataset.readers": """load_file load_jsonl load_parquet load_vortex load_zip_members
        InputFileSpec""",
    "shardflow.dataset.writers": """write_jsonl_file write_parquet_file write_vortex_file
        write_binary_file""",
    "shardflow.dataset.expr": """Expr col lit to_pyarrow_expr Expr.evaluate Expr.is_null
        Expr.is_not_null Expr.is_in""",
    "shardflow.dataset.counters": "pipeline pipeline.update_counter",
    "shardflow.stream": """RowStream* RowStream.set_epoch RowStream.state_dict
        RowStream.load_state_dict RowStream.epoch RowStream.dropped_rows RowStream.repeated_rows""",
    "shardflow.reports": """manifest_summary* manifest_summary_json manifest_summary_markdown
        diff_to_json diff_to_markdown worker_plan_json worker_plan_markdown all_worker_plans_json
        manifest_schema_json manifest_schema_markdown""",
    "shardflow.doctor": """run_diagnostics* DoctorCheck* diagnostics_to_json*
        diagnostics_to_markdown*""",
    "shardflow.errors": """ShardflowError FormatError InputError UnreadableError MissingInputError
        ShardError StoreError ShardflowWarning""",
    "shardflow.cli": "run main",
    "shardflow_native": """scan ScanResult Scanner Scanner.update Scanner.finish sha256_file
        blake3_file count_newlines parquet_footer kernels""",
}
FLAGS = {
    "index": """--output --check --format --update --no-cache --hash --part --root --files-from
        --include --exclude --no-hidden --skip-unreadable --allow-empty --meta --no-rows --no-header
        --deep --strict --threads --io --io-depth --trust-store --executor --address
        --storage-option""",
    "merge": "--output",
    "inspect": "--manifest --format",
    "ls": "--manifest --media-type --problem --min-size --max-size --format",
    "verify": """--manifest --base-dir --strict --quick --sample --seed --plan --hash --format
        --threads --io --io-depth --executor --address""",
    "diff": "--relative --exit-code --format",
    "report": "--manifest --baseline --relative --checkpoint --plan --output",
    "export": "--manifest --format --name --output",
    "plan": """--manifest --seed --epoch --worker-count --worker-id --from-env --all-workers
        --strategy --batch-size --remainder --checkpoint --stable --max-attempts --format -0
        --output""",
    "mark": "--manifest --checkpoint --failed --rows",
    "checkpoint": "--manifest --checkpoint --compact --moved --format",
    "head": "--manifest -n --base-dir",
    "convert": "--columns --shard-size --manifest --workers",
    "schema": "--format",
    "doctor": "--data-dir --format",
}


def released(pattern):
    return sorted(str(path.relative_to(RELEASED)) for path in RELEASED.glob(pattern))


@pytest.fixture(autouse=True)
def _in_a_copy(cli):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("module", NAMES)
def test_names(module):
    for name in NAMES[module].split():
        found = importlib.import_module(module)
        for part in name.removesuffix("*").split("."):
            found = getattr(found, part)
        assert not name.endswith("*") or getattr(shardflow, name[:-1]) is found


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, cli):
    shown = cli(command, "--help").out.replace(",", " ").split()
    assert [flag for flag in FLAGS[command].split() if flag not in shown] == []


@pytest.mark.parametrize("path", released("manifests/*"))
def test_manifests(path, cli):
    manifest = shardflow.load_manifest(path)
    assert (len(manifest.records), manifest.total_rows) == (6, 39)
    base = "data" if manifest.root else "."
    checked = cli("verify", "--manifest", path, "--base-dir", base, "--strict").json["checked"]
    assert (checked["row_counts"], checked["extra_files"]) == (6, True)
    twin = "manifests/plain.json" if "plain" in path else path
    if twin.endswith(".json"):
        assert manifest.to_dict() == json.loads(Path(twin).read_text())


def test_parts(cli):
    whole = json.loads(Path("manifests/plain.json").read_text())
    assert cli("merge", *released("parts/*")).json == whole


@pytest.mark.parametrize("path", released("plans/*"))
def test_plans(path):
    stored = json.loads(Path(path).read_text())
    manifest = shardflow.load_manifest("manifests/plain.json")
    names = ("seed", "epoch", "worker_count", "worker_id", "strategy", "batch_size", "remainder")
    for data in [stored] if "shards" in stored else stored.values():
        plan = shardflow.load_plan(path, data["worker_id"])
        assert plan.to_dict() == data
        assert plan == shardflow.build_worker_plan(manifest, **{n: data.get(n) for n in names})
        read = results(shardflow.Dataset.from_plan(path, worker_id=plan.worker_id).load_file())
        assert len(read) == data["total_rows"]


@pytest.mark.parametrize("path", released("checkpoints/*.json"))
def test_checkpoints(path, cli):
    summary = json.loads(Path(path).with_suffix(".summary").read_text())
    files = [*FILES, "--checkpoint", path]
    assert cli("checkpoint", *files).json == summary
    cli("mark", *files, "data/train/copy-of-a.jsonl")
    after = cli("checkpoint", *files, "--compact").json
    assert (after["rows_done"], after["failures"]) == (
        summary["rows_done"] + 7,
        summary["failures"],
    )


@pytest.mark.parametrize("path", released("streams/*"))
def test_stream_states(path):
    stored = json.loads(Path(path).read_text())
    for rank, rest in enumerate(stored["rest"]):
        stream = shardflow.RowStream(
            "manifests/plain.json", seed=7, rank=rank, world_size=2, **stored["settings"]
        )
        stream.load_state_dict(stored["states"])
        assert (stream.epoch, list(stream)) == (2, rest)
