"""A set that says what it should hold is checked against that."""

import os
import shutil
from pathlib import Path

import pytest
from support import DATA, json_lines, write

import shardflow
from shardflow.dataset import Dataset
from shardflow.errors import FormatError, ShardflowWarning


def missing(outcome):
    return [each["path"] for each in outcome.json.get("missing", [])]


@pytest.mark.parametrize(
    "path",
    [
        "mds/shard.00002.mds",
        "mds-zstd/shard.00000.mds.zstd",
        "megatron/p1_text_document.bin",
        "megatron/p1_text_document.idx",
        "save_to_disk/train/data-00001-of-00002.arrow",
        "save_to_disk/test/data-00000-of-00001.arrow",
        "tfrecord/c4-train.tfrecord-00001-of-00003",
    ],
)
def test_a_missing_file_is_named_and_fails_strict(path, cli):
    shutil.copytree(DATA / "folders", "d")
    assert missing(cli("index", "d", "--strict")) == []
    os.remove(f"d/{path}")
    whole = cli("index", "d")
    assert (missing(whole), path in whole.err) == ([f"d/{path}"], True)
    cli("index", "d", "--strict", "-o", "m.parquet", code=2)
    assert missing(cli("inspect", "--manifest", "m.parquet")) == [f"d/{path}"]
    cli("verify", "--manifest", "m.parquet")
    assert path in cli("verify", "--manifest", "m.parquet", "--strict", code=2).json["errors"][0]

    for part in range(3):
        cli("index", "d", "--part", f"{part}/3", "-o", f"{part}.json")
    assert cli("merge", "0.json", "1.json", "2.json", "--strict", code=2).out == whole.out


@pytest.mark.parametrize(
    ("present", "absent"),
    [
        ("a-00000-of-00003.jsonl a-00002-of-00003.jsonl", "a-00001-of-00003.jsonl"),
        ("a-00001-of-00002.jsonl", "a-00000-of-00002.jsonl"),
        ("a-00001-of-00002.jsonl a-00002-of-00002.jsonl", ""),
        ("a-1-of-3.jsonl a-3-of-3.jsonl", "a-2-of-3.jsonl"),
        ("model-00001-of-00002.gguf", "model-00002-of-00002.gguf"),
        ("a-00000-of-00002-0123456789abcdef.jsonl", "a-00001-of-00002-*.jsonl"),
        ("x/a-00000-of-00001.jsonl y/a-00000-of-00002.jsonl", "y/a-00001-of-00002.jsonl"),
        ("top-10-of-2023.jsonl", ""),
        ("a-00000-of-00002.jsonl a-00001-of-00002.jsonl.gz", ""),
        ("a-00000-of-00002.jsonl a-00001-of-00002.jsonl.crdownload", "a-00001-of-00002.jsonl"),
        ("x/a-00-of-02.jsonl y/a-01-of-02.jsonl", "x/a-01-of-02.jsonl y/a-00-of-02.jsonl"),
    ],
)
def test_numbered_names(present, absent, cli):
    for name in present.split():
        write(f"d/{name}")
    assert missing(cli("index", "d", "--root", "d")) == absent.split()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("d", [3]),
        ("d/*.jsonl", [3]),
        ("d/a-00000-of-00004.jsonl d/a-00001-of-00004.jsonl d/a-00002-of-00004.jsonl", [3]),
        ("d --exclude *1-of*", [3]),
        ("d --exclude *3-of*", []),
        ("d --include a-0000[01]*", []),
        ("d/a-0000[01]*", []),
        ("d/a-00000-of-00004.jsonl", []),
        ("d/a-00000-of-00004.jsonl d/a-00001-of-00004.jsonl", []),
    ],
)
def test_what_the_user_leaves_out_is_not_missing(arguments, expected, cli):
    for number in range(3):
        write(f"d/a-0000{number}-of-00004.jsonl", json_lines(1, number))
    found = missing(cli("index", *arguments.split()))
    assert found == [f"d/a-0000{number}-of-00004.jsonl" for number in expected]


def test_a_large_set_may_be_spread_over_folders(cli):
    for number in range(19):
        write(f"d/{number // 10}/a-{number:02}-of-20.jsonl")
    assert missing(cli("index", "d")) == ["d/0/a-19-of-20.jsonl"]


def test_two_sets_of_one_name_get_a_warning(cli):
    for name in ("0-of-01", "0-of-02", "1-of-02"):
        write(f"d/a-0{name}.jsonl")
    assert "two sets of one name" in cli("index", "d").err


def test_a_split_that_a_shell_s_pattern_would_have_named(cli):
    shutil.copytree(DATA / "folders/save_to_disk", "d")
    assert missing(cli("index", "d/dataset_dict.json", "d/train")) == []
    shutil.rmtree("d/test")
    assert missing(cli("index", "d/dataset_dict.json", "d/train")) == ["d/test/state.json"]


def test_an_empty_listing_is_damaged(cli):
    shutil.copytree(DATA / "folders/mds", "d")
    write("d/index.json", "")
    assert "d/index.json: truncated" in cli("index", "d", "--strict", code=2).err


def test_readers_and_plans_warn(cli):
    write("d/a-00000-of-00002.jsonl")
    cli("index", "d", "-o", "m.json")
    assert "a-00001-of-00002" in cli("plan", "--manifest", "m.json", "--seed", 0).err
    for read in (
        lambda: Dataset.from_files("d").load_file(),
        lambda: Dataset.from_manifest("m.json").load_file(),
        lambda: shardflow.RowStream("m.json", seed=0),
    ):
        with pytest.warns(ShardflowWarning, match="a-00001-of-00002"):
            list(read())


@pytest.mark.parametrize("name", ["shard.00001.mds", "shard.00007.mds"])
def test_a_shard_that_its_listing_contradicts(name, cli):
    shutil.copytree(DATA / "folders/mds", "d")
    write(f"d/{name}", Path("d/shard.00000.mds").read_bytes())
    cli("index", "d", "--strict", "-o", "m.json", code=2)
    listed = cli("ls", "--manifest", "m.json", "--problem", "inconsistent", "--format", "paths")
    assert listed.out == f"d/{name}\n"
    cli("verify", "--manifest", "m.json", "--strict", code=2)
    patterns = ("d", f"d/{{shard.00000.mds,{name}}}")
    for dataset in (Dataset.from_manifest("m.json"), *map(Dataset.from_files, patterns)):
        with pytest.raises(FormatError, match=r"index\.json"):
            list(dataset.load_file())
    cli("convert", "d", "out/a.jsonl", code=1).assert_refused(name, "index.json")
