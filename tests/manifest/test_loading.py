"""Manifests and checkpoints as people save them, and files that are neither."""

import gzip
import json

import pytest
from support import DATA, json_lines, parquet_bytes, write

from shardflow import Checkpoint, load_manifest, save_manifest
from shardflow.errors import FormatError

GOOD = DATA / "golden/manifest.json"
TEXT = GOOD.read_text()


def edited(**changes):
    return json.dumps(json.loads(TEXT) | changes)


def with_record(**changes):
    return json.dumps({"records": [json.loads(TEXT)["records"][0] | changes]})


BAD = {
    "empty object": ("{}", 'no "records"'),
    "plan": ((DATA / "golden/expected/plan.json").read_text(), 'no "records"'),
    "cut": (TEXT[:700], "cut short"),
    "empty": ("", "empty"),
    "list": ("[]", "not a JSON object"),
    "binary": (b"\x89PNG\xff\x00", "not a JSON object"),
    "cut Parquet": (b"PAR1\xff\x00", "footer is missing"),
    "a Parquet shard": (parquet_bytes({"path": ["a"]}), "not a manifest"),
    "cut gzip": (gzip.compress(TEXT.encode())[:-5], "cut or damaged"),
    "compressed lines": (gzip.compress(json_lines(3)), "not valid JSON"),
    "huge number": (with_record(size_bytes=2**63), "too large"),
    "many keys": (with_record(**{str(n): n for n in range(300)}), "limit"),
    "zeros": (bytes(4096), "zeros"),
    "nested": ('{"records": ' + "[" * 200_000, "nested too deeply"),
    "count": (edited(shard_count=9), "shard_count is 9"),
    "size": (edited(total_size_bytes=1), "total_size_bytes is 1"),
    "rows": (edited(total_rows=5), "total_rows is 5"),
    "records": (edited(records={}), '"records" must be a list'),
    "record": ('{"records": [5]}', "record 1"),
    "field": ('{"records": [{"path": "a"}]}', '"size_bytes" is missing'),
    "type": (with_record(size_bytes="46"), '"size_bytes" must be a whole number'),
    "flag": (with_record(row_count=True), '"row_count" must be a whole number'),
    "problem": (with_record(problem={"kind": "corrupt"}), '"detail" in problem is missing'),
    "schemas": (edited(schemas={"x": 1}), "column"),
}
COMMANDS = [
    ["inspect", "--manifest"],
    ["verify", "--manifest"],
    ["plan", "--seed", "1", "--manifest"],
    ["checkpoint", "--checkpoint", DATA / "golden/checkpoint.json", "--manifest"],
    ["diff", GOOD],
    ["merge"],
    ["ls", "--manifest"],
    ["export", "--format", "csv", "--manifest"],
]


@pytest.mark.parametrize("fault", BAD)
def test_every_command_names_the_file_and_the_fault(fault, cli):
    content, words = BAD[fault]
    write("bad.json", content)
    for command in COMMANDS:
        cli(*command, "bad.json", code=1).assert_refused("bad.json: ", words)
    with pytest.raises(FormatError):
        load_manifest("bad.json")


def test_a_missing_file_or_a_folder_as_the_manifest(cli):
    for command in COMMANDS:
        cli(*command, "gone.json", code=1).assert_refused("gone.json", "No such file")
        cli(*command, DATA, code=1).assert_refused(str(DATA), "is a folder")


def test_an_unknown_version_is_not_taken_at_its_word(cli):
    write("m.json", edited(schema_version="shardflow.manifest.v9"))
    cli("inspect", "--manifest", "m.json", code=1).assert_refused("Unsupported schema version")
    errors = cli("verify", "--manifest", "m.json", code=2).json["errors"]
    assert errors[0].startswith("Unsupported schema version")


def test_a_huge_file_gets_a_quick_refusal(cli):
    with write("huge.json", "{" + " " * 300).open("r+b") as file:
        file.truncate(5 << 30)
    cli("inspect", "--manifest", "huge.json", code=1).assert_refused("limit of 4 GiB")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_manifest_saved_by_another_program(encoding, tmp_path):
    data = json.loads(TEXT)
    for record in data["records"]:
        record["sha256"], record["shard_id"] = record["sha256"].upper(), record["shard_id"].upper()
    text = json.dumps(data, indent=4, ensure_ascii=False).replace("\n", "\r\n")
    assert load_manifest(write(tmp_path / "m.json", text.encode(encoding))) == load_manifest(GOOD)


@pytest.mark.parametrize("copies", [1, 200])
def test_unknown_keys_and_metadata_survive(copies, tmp_path):
    record = json.loads(TEXT)["records"][0]
    record |= {"later": [1], "metadata": {"big": 2**70, "é": {"x": None}, "f": 0.1, "e": {}}}
    data = {"records": [record] * copies, "licence": "CC0"}
    save_manifest(load_manifest(write(tmp_path / "a.json", json.dumps(data))), tmp_path / "b.json")
    text = (tmp_path / "b.json").read_text()
    assert json.loads(text).items() >= data.items()
    assert text == json.dumps(json.loads(text), indent=2, sort_keys=True)


@pytest.mark.parametrize(
    "content", [TEXT, '{"processed": "abc"}', '{"processed": [1]}', '{"failed": []}', '{"proc']
)
def test_a_bad_checkpoint_is_never_taken_for_an_empty_one(content, cli):
    write("c.json", content)
    for command in (["checkpoint"], ["plan", "--seed", "1"]):
        cli(*command, "--manifest", GOOD, "--checkpoint", "c.json", code=1).assert_refused("c.json")


def test_a_missing_checkpoint_is_empty_with_a_warning(cli):
    outcome = cli("checkpoint", "--manifest", GOOD, "--checkpoint", "gone.json")
    assert outcome.json.items() >= {"failed": 0, "processed": 0, "remaining": 8}.items()
    assert outcome.err.startswith("warning: gone.json: no such checkpoint")


def test_a_checkpoint_saved_as_utf_16(tmp_path):
    path = write(tmp_path / "c.json", '{\r\n"processed": ["é"]}'.encode("utf-16"))
    assert Checkpoint.load(path) == Checkpoint({"é"})


@pytest.mark.parametrize("name", ["m.json", "m.parquet"])
def test_keys_of_the_user_s_own_that_have_since_got_a_meaning(name, cli):
    write("d/a.jsonl")
    old = cli("index", "d").json
    del old["count_version"]
    old |= {"missing": "none", "total_tokens": 7}
    old["records"][0] |= {"role": {"split": "train"}, "token_count": 1.5, "table_format": "csv"}
    cli("merge", write("old.json", json.dumps(old)), "-o", name)
    cli("plan", "--manifest", name, "--seed", 0)
    assert cli("merge", name).json == old
    loaded = load_manifest(name)
    assert (len(loaded.records), loaded.to_dict()) == (1, old)
