"""What is written fits docs/schemas, and has no key that they leave out."""

import json
import shutil
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pipelines import execute
from referencing import Registry, Resource
from streams import indexed
from support import DATA, REPOSITORY

import shardflow


def closed(schema, inside_condition=False):
    """Readers must allow unknown keys, but we must not write any that is not specified.

    A part that others extend has a comment, and stays open."""
    if not isinstance(schema, dict):
        return schema
    inner = {k: closed(v, inside_condition or k in ("if", "then")) for k, v in schema.items()}
    if "properties" in schema and not inside_condition and "$comment" not in schema:
        inner["unevaluatedProperties"] = False
    return inner


def faults(name, document):
    schemas = {p.stem: json.loads(p.read_text()) for p in (REPOSITORY / "docs/schemas").iterdir()}
    Draft202012Validator.check_schema(schemas[name])
    registry = Registry().with_resource(
        "manifest.json", Resource.from_contents(schemas["manifest"])
    )
    validator = Draft202012Validator(closed(schemas[name]), registry=registry)
    return [error.message for error in validator.iter_errors(document)]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--hash blake3 --part 1/2 --root .",
        "--hash both --deep --no-header --no-hidden --exclude *.npy --include *.* --meta a=b",
        "--no-rows d/*.csv",
    ],
)
def test_manifests(flags, cli):
    shutil.copytree(DATA / "cases/files", "d")
    assert faults("manifest", cli("index", "d", *flags.split()).json) == []


def test_the_manifest_of_a_pipeline(tmp_path):
    dataset = shardflow.Dataset.from_manifest(indexed(tmp_path, [2])).load_file()
    written = execute(dataset.write_parquet(f"{tmp_path}/out/{{shard}}.parquet")).manifest.to_dict()
    assert ("input_fingerprints" in written, faults("manifest", written)) == (True, [])


@pytest.mark.parametrize(
    "flags",
    ["", "--strategy bytes --all-workers", "--strategy exact --batch-size 4 --remainder pad"],
)
def test_plans(flags, cli, tmp_path):
    manifest = indexed(tmp_path, [5, 0, 9])
    shardflow.save_manifest(manifest, "m.json")
    plan = cli("plan", "--manifest", "m.json", "--seed", -1, "--worker-count", 3, *flags.split())
    assert faults("plan", plan.json) == []
    assert faults("plan", shardflow.build_worker_plan(manifest, seed=1).to_dict()) == []


def test_checkpoints_and_their_logs(cli, tmp_path):
    manifest = indexed(tmp_path, [5, 0, 0, 9])
    shardflow.save_manifest(manifest, "m.json")
    checkpoint = shardflow.Checkpoint.open("c.json", manifest)
    checkpoint.mark_processed(manifest.records[0], rows=(1, 3))
    checkpoint.mark_processed(manifest.records[1])
    checkpoint.mark_failed(manifest.records[3], "why")
    checkpoint.mark_processed(manifest.records[3].shard_id)
    lines = [line for log in Path().rglob("*.log") for line in log.read_text().splitlines()]
    logged = [mark for line in lines for mark in json.loads(line.partition(" ")[2])]
    assert len(logged) == 4
    assert faults("checkpoint", json.loads(Path("c.json").read_text()) | {"marks": logged}) == []
    cli("checkpoint", "--manifest", "m.json", "--checkpoint", "c.json", "--compact")
    assert faults("checkpoint", json.loads(Path("c.json").read_text())) == []


@pytest.mark.parametrize("change", [{"sha256": "AB"}, {"size_bytes": -1}, {"unheard_of": 1}])
def test_a_wrong_record_does_not_fit(change, tmp_path):
    manifest = indexed(tmp_path, [1]).to_dict()
    manifest["records"][0] |= change
    assert faults("manifest", manifest)
