"""A manifest, a result or a checkpoint replaces only a file of its own kind."""

import json
import os
from pathlib import Path

import pytest
from support import json_lines, parquet_bytes, write

from shardflow import Checkpoint, ShardManifest, ShardRecord, load_manifest, save_manifest
from shardflow.errors import InputError

PLAN = ["plan", "--manifest", "m.json", "--seed", "1"]
EXPORT = ["export", "--manifest", "m.json", "--format"]
RESULTS = [
    *([*PLAN, "--format", name] for name in ("json", "markdown", "table", "paths")),
    [*PLAN, "-0"],
    [*PLAN, "--worker-count", "2", "--all-workers"],
    [*PLAN, "--strategy", "exact"],
    *([*EXPORT, name] for name in ("sha256sum", "csv", "jsonl", "in-toto", "croissant")),
    ["report", "--manifest", "m.json"],
]
# The kind of each file that the fixture makes.
KINDS = {
    "other.json": "manifest",
    "other.json.zst": "manifest",
    "other.parquet": "manifest",
    "plan.json": "result",
    "notes.txt": "text",
    "done.json": "checkpoint",
    "logged.json": "checkpoint",
    "mds/index.json": "json",
    "config.json": "json",
    "rows.json": "shard",
    "flags.jsonl": "shard",
    "table.parquet": "shard",
    "wide.csv": "shard",
}


@pytest.fixture(autouse=True)
def _files(cli):
    write("d/a.jsonl", json_lines(2))
    for name in ("m.json", "other.json", "other.json.zst", "other.parquet"):
        cli("index", "d", "-o", name)
    cli(*PLAN, "-o", "plan.json")
    cli("mark", "--manifest", "m.json", "--checkpoint", "logged.json", "d/a.jsonl")
    Checkpoint({"0" * 16}).save("done.json")
    write("notes.txt", "Do not lose this.\n")
    write("mds/index.json", '{"shards": [{"samples": 3}], "version": 2}')
    write("config.json", json.dumps({"batch_size": 32, "lr": 0.1}, indent=2))
    write("rows.json", json_lines(3))
    write("flags.jsonl", '{"processed": []}\n{"processed": []}\n')
    write("wide.csv", "a,b\n1,2\n".encode("utf-16"))
    write("table.parquet", parquet_bytes({"a": [1]}))


def others(*kinds):
    return [name for name, kind in KINDS.items() if kind not in kinds]


def contents():
    return {name: Path(name).read_bytes() for name in KINDS}


@pytest.mark.parametrize(
    ("command", "replaces"),
    [
        (["index", "d"], ["manifest"]),
        (["merge", "m.json"], ["manifest"]),
        (PLAN, ["result", "text"]),
        ([*EXPORT, "csv"], ["result", "text"]),
        (["report", "--manifest", "m.json"], ["result", "text"]),
    ],
)
def test_a_command_spares_other_kinds(command, replaces, cli):
    before = contents()
    for name in others(*replaces):
        cli(*command, "-o", name, code=1)
    assert contents() == before
    for name in KINDS.keys() - others(*replaces):
        cli(*command, "-o", name)


@pytest.mark.parametrize("kind", ["manifest", "checkpoint"])
@pytest.mark.filterwarnings("ignore:.*logged marks were kept")
def test_a_save_spares_other_kinds(kind):
    def save(name):
        if kind == "manifest":
            save_manifest(load_manifest("m.json"), name)
        else:
            Checkpoint({"1" * 16}).save(name)

    before = contents()
    for name in [*others(kind), *map(str, Path(".shardflow").rglob("*.log"))]:
        with pytest.raises(InputError, match=f"refusing to overwrite {name}"):
            save(name)
    assert contents() == before
    write("empty.parquet", "")
    for name in ["empty.parquet", *KINDS.keys() - others(kind)]:
        save(name)


@pytest.mark.parametrize("command", RESULTS, ids=" ".join)
def test_every_result_replaces_its_earlier_self(command, cli):
    name = f"out.{command[-1]}" if command[-1] in ("csv", "jsonl") else "out"
    cli(*command, "-o", name)
    first = Path(name).read_bytes()
    cli(*command, "-o", name)
    assert Path(name).read_bytes() == first


@pytest.mark.parametrize("name", ["big.json", "big.json.gz", "big.json.zst"])
def test_a_manifest_is_known_although_its_first_record_is_huge(name):
    record = ShardRecord("a", 1, "0" * 64, metadata={"note": os.urandom(400_000).hex()})
    save_manifest(ShardManifest([record]), name)
    save_manifest(ShardManifest([]), name)
    assert load_manifest(name).records == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checkpoint_that_an_editor_saved_is_still_one(encoding):
    text = json.dumps({"comment": "epoch 0", "processed": ["0" * 16]}, indent=4)
    write("edited.json", text.replace("\n", "\r\n").encode(encoding))
    Checkpoint({"1" * 16}).save("edited.json")
    assert Checkpoint.load("edited.json").processed == {"1" * 16}


def test_a_checkpoint_cannot_have_the_name_of_a_folder(cli):
    mark = ["mark", "--manifest", "m.json", "--checkpoint", "new/", "d/a.jsonl"]
    cli(*mark, code=1).assert_refused("new/", "folder")
    assert not os.path.exists("new")
