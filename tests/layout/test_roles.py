"""Bookkeeping is left out, and companions are verified but never counted, planned or loaded."""

import json
import os
import shutil

import pytest
import zstandard
from pipelines import results, rows_in, save
from streams import ids
from support import DATA, json_lines, parquet_bytes, settle, write

import shardflow
from shardflow.dataset import Dataset
from shardflow.errors import FormatError

BOOKKEEPING = [
    ".ipynb_checkpoints/train-checkpoint.jsonl",
    ".git/lfs/objects/ab/abcd",
    ".cache/huggingface/download/train.jsonl.metadata",
    "_temporary/0/attempt_1/part-0.jsonl",
    "__MACOSX/train.jsonl",
    "._train.jsonl",
    "train.jsonl~",
]
COMPANIONS = {
    "README.md": "# A card\n",
    "README.txt": "A card\n",
    "LICENSE.txt": "Free\nfor all\n",
    "_SUCCESS": "",
    "SHA256SUMS": f"{'0' * 64}  train.jsonl\n",
    "dataset_info.json": '{"name": "demo"}',
    "00000_stats.json": '{\n  "count": 3\n}',
    "tokenizer_config.json": '{"model_max_length": 9}',
}


def companions(outcome):
    return {r["path"] for r in outcome.json["records"] if r.get("role") == "companion"}


@pytest.fixture
def data(cli):
    write("d/train.jsonl", json_lines(3))


@pytest.mark.parametrize("name", BOOKKEEPING)
def test_bookkeeping_is_left_out_unless_it_is_asked_for(name, cli, data):
    clean = cli("index", "d").out
    write(f"d/{name}", json_lines(2))
    outcome = cli("index", "d")
    assert outcome.out == clean
    assert outcome.err.startswith("Indexed 1 shard, 0 companions, 1 file left out")
    for pattern in ("d", "d/**/*"):
        assert ids(Dataset.from_files(pattern).load_file()) == [0, 1, 2]
    assert f"d/{name}" in cli("index", "d", "--hidden").paths
    assert (
        cli("index", f"d/{name}").paths == results(Dataset.from_files(f"d/{name}")) == [f"d/{name}"]
    )


@pytest.mark.parametrize(
    ("selection", "extra"),
    [({}, [".b.jsonl", "_temporary/c.jsonl"]), ({"hidden": False}, ["_temporary/c.jsonl"])],
)
def test_a_selection_of_0_2_0_keeps_its_meaning(selection, extra, cli, data):
    manifest = cli("index", "d", "--root", "d").json
    write(
        "m.json", json.dumps(manifest | {"selection": {"inputs": [{"folder": "."}], **selection}})
    )
    write("d/.b.jsonl")
    write("d/_temporary/c.jsonl")
    assert [
        each["path"] for each in cli("verify", "--manifest", "m.json").json["findings"]
    ] == extra
    added = cli("index", "--check", "m.json", "--format", "json", code=2).json["added"]
    assert [record["path"] for record in added] == extra


def test_companions_are_verified_and_otherwise_passed_over(cli, data):
    for name, content in COMPANIONS.items():
        write(f"d/{name}", content)
    outcome = cli("index", "d", "--strict")
    assert companions(outcome) == {f"d/{name}" for name in COMPANIONS}
    assert outcome.json["total_rows"] == 3
    assert outcome.err.startswith("Indexed 1 shard, 8 companions, 0 files left out")

    manifest = shardflow.load_manifest(write("m.json", outcome.out))
    for strategy in ("shuffle", "bytes", "rows", "exact"):
        for source in (manifest, list(manifest.records)):
            planned = shardflow.plan_epoch(source, seed=0, strategy=strategy)
            assert [record.path for record in planned] == ["d/train.jsonl"]
    for dataset in (Dataset.from_files("d/*"), Dataset.from_manifest("m.json")):
        assert ids(dataset.load_file()) == [0, 1, 2]
    assert ids(shardflow.RowStream("m.json", seed=0, shuffle=False)) == [0, 1, 2]
    cli("convert", "d/*", "out/a.jsonl")
    assert ids(rows_in("out")) == [0, 1, 2]
    cli("mark", "--manifest", "m.json", "--checkpoint", "done.json", "d/train.jsonl")
    cli("checkpoint", "--manifest", "m.json", "--checkpoint", "done.json", "--exit-code")

    cli("verify", "--manifest", "m.json", "--strict")
    write("d/README.md", "# A cart\n")
    assert "README.md" in cli("verify", "--manifest", "m.json", code=2).json["errors"][0]
    cli("index", "--check", "m.json", code=2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("LICENSE_PLATES.csv", "plate\nAB 12\n"),
        ("README.jsonl", json_lines(1)),
        ("readme_0001.txt", "a line\n"),
        ("metadata.jsonl", json_lines(1)),
        ("metadata.json", json_lines(2)),
        ("player_stats.json", '[{"id": 1}]'),
        ("00000_stats.json", '[{"id": 1}]'),
        ("index.parquet", parquet_bytes({"id": [1]})),
        ("success.txt", "a line\n"),
        ("train_meta.json", '{"data": [{"id": 1}]}'),
        ("md5_of_passwords.txt", "0" * 32 + "\n"),
        ("train.labels.txt", "cat\n"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_data_is_not_taken_for_a_companion(name, content, cli, data):
    write(f"d/{name}", content)
    assert companions(cli("index", "d")) == set()


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("manifest-md5.txt", ""),
        ("a.parquet.sha256sum", ""),
        ("DATA_LICENSE.txt", ""),
        ("00000.parquet", "00000.tar 00000_stats.json"),
        ("part-0-00000.csv.gz", "part-0-00000.npy"),
        ("label.labels.txt", "features.json"),
        ("a.ds.metadata", "a.ds"),
    ],
)
def test_the_side_files_of_other_tools(name, others, cli, data):
    write(f"d/{name}", f"{'0' * 32}  a.parquet\n")
    for other in others.split():
        write(f"d/{other}")
    assert f"d/{name}" in companions(cli("index", "d"))


def test_bookkeeping_that_a_shell_has_named_gets_a_warning(cli, data):
    write("d/_temporary/a.jsonl")
    assert "bookkeeping" in cli("index", "d/_temporary", "d/train.jsonl").err
    assert cli("index", "d/_temporary").err == ""


def test_a_partition_of_a_hudi_table(cli):
    save("d/americas/brazil/a.parquet", [{"id": 1}])
    write("d/americas/brazil/.hoodie_partition_metadata")
    write("d/.hoodie/hoodie.properties")
    assert cli("index", "d/americas").json["total_rows"] is None


def test_objects_with_describing_names_among_other_objects_are_data(cli):
    for name in ("alabama.json", "washington_state.json", "config.json"):
        write(f"d/{name}", '{\n "id": 1\n}')
    assert cli("index", "d").json["total_rows"] == 3


def test_flags_overrule_the_rule_and_the_manifest_keeps_them(cli, data):
    write("d/README.txt", "one\ntwo\n")
    write("d/notes/a.txt", "three\n")
    outcome = cli("index", "d", "--as-shard", "README.txt", "--as-companion", "notes")
    assert (companions(outcome), outcome.json["total_rows"]) == ({"d/notes/a.txt"}, 5)
    write("m.json", outcome.out)
    cli("verify", "--manifest", "m.json", "--strict")
    cli("index", "--check", "m.json")
    assert len(results(Dataset.from_files("d/README.txt").load_file())) == 2


def test_an_unpacked_mds_shard_counts_once(cli):
    shutil.copytree(DATA / "folders/mds-zstd", "d")
    with zstandard.open("d/shard.00000.mds.zstd") as packed:
        write("d/shard.00000.mds", packed.read())
    assert cli("index", "d", "--strict").json["total_rows"] == 30
    assert ids(Dataset.from_files("d").load_file()) == list(range(30))


@pytest.mark.parametrize(
    ("table_format", "log"),
    [
        ("delta", "_delta_log/00000000000000000000.json"),
        ("iceberg", "metadata/00001-a.metadata.json"),
        ("hudi", ".hoodie/hoodie.properties"),
    ],
)
@pytest.mark.parametrize("given", ["d", "d/data", "d/**/*.parquet"])
def test_a_table_with_a_log_is_hashed_but_not_read(table_format, log, given, cli):
    save("d/data/day=1/old.parquet", [{"id": 1}])
    write(f"d/{log}")
    outcome = cli("index", given)
    assert (outcome.json["total_rows"], table_format.title() in outcome.err) == (None, True)
    write("m.json", outcome.out)
    cli("verify", "--manifest", "m.json", "--strict")
    for dataset in (Dataset.from_files(given), Dataset.from_manifest("m.json")):
        with pytest.raises(FormatError, match=f"{table_format.title()} table"):
            list(dataset.load_file())
    cli("convert", given, "out/a.jsonl", code=1).assert_refused(table_format.title())
    assert not os.path.exists("out")
    cli("plan", "--manifest", "m.json", "--seed", 0, code=1).assert_refused(table_format.title())
    assert cli("index", given, "--as-shard", "*.parquet").json["total_rows"] == 1


@pytest.mark.parametrize("name", ["v2.json", "v2.json.gz", "v2.json.zst", "v2.parquet"])
def test_a_manifest_among_the_shards_adds_no_rows(cli, name):
    write("data/a.parquet", parquet_bytes({"id": [1, 2]}))
    cli("index", "data", "-o", f"data/{name}")
    for _ in range(2):  # the second run takes its results from the cache
        settle()
        indexed = cli("index", "data", "--strict", "--seek", "--update", "-o", "m.json")
        assert "warning" not in indexed.err
        assert list(shardflow.RowStream("m.json", seed=0, shuffle=False)) == [{"id": 1}, {"id": 2}]
    cli("verify", "--manifest", "m.json", "--strict")
    cli("head", f"data/{name}", code=1).assert_refused("is a manifest", "--manifest")
    with pytest.raises(shardflow.errors.ShardError, match=name):
        list(shardflow.Dataset.from_files("data").load_file())
    cli("convert", "data", "out/{shard}.jsonl", code=1).assert_refused(name, "is a manifest")


def test_data_that_only_looks_like_a_manifest_is_a_shard(cli):
    columns = {name: ["x"] for name in ("path", "size_bytes", "sha256", "shard_id")}
    write("data/a.parquet", parquet_bytes(columns))
    write("data/b.json", '{"records": [{"a": 1}, {"a": 2}]}')
    assert [record.get("role") for record in cli("index", "data").json["records"]] == [None, None]


def test_an_excluded_word_that_only_begins_a_name_gets_a_warning(cli):
    write("data/train-0.jsonl")
    write("data/test-0.jsonl")
    assert "exclude 'test*'" in cli("index", "data", "--exclude", "test").err
    assert cli("index", "data", "--exclude", "test*", "--exclude", "tra").err == ""
