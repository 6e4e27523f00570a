"""What ShardFlow ML 0.1.1 printed is all still printed, and its files still open."""

import json

import pytest
from support import DATA, read_table

import shardflow

GOLDEN = DATA / "golden"


def assert_keeps(ours, theirs, place="the top"):
    if isinstance(theirs, dict):
        assert theirs.keys() <= ours.keys(), place
        for key, value in theirs.items():
            assert_keeps(ours[key], value, key)
    elif isinstance(theirs, list):
        for mine, expected in zip(ours, theirs, strict=True):
            assert_keeps(mine, expected, place)
    else:
        assert (type(ours), ours) == (type(theirs), theirs), place


@pytest.mark.parametrize("row", read_table(GOLDEN / "commands.tsv"), ids=lambda r: r["expected"])
def test_command(row, cli, monkeypatch):
    monkeypatch.chdir(GOLDEN)
    outcome = cli(*row["arguments"].split(), code=int(row["exit"]))
    expected = (GOLDEN / "expected" / row["expected"]).read_text(encoding="utf-8")
    assert outcome.err == ""
    if row["expected"].endswith(".json"):
        assert_keeps(outcome.json, json.loads(expected))
        assert outcome.out == json.dumps(outcome.json, indent=2, sort_keys=True) + "\n"
    else:
        ours = iter(outcome.out.splitlines())
        assert [line for line in expected.splitlines() if line not in ours] == []


@pytest.mark.parametrize("name", ["manifest.json", "older.json"])
def test_old_manifest_survives_a_load_and_save(name, tmp_path):
    shardflow.save_manifest(shardflow.load_manifest(GOLDEN / name), tmp_path / name)
    assert_keeps(json.loads((tmp_path / name).read_text()), json.loads((GOLDEN / name).read_text()))


def test_old_checkpoint_survives_a_load_and_save(tmp_path):
    shardflow.Checkpoint.load(GOLDEN / "checkpoint.json").save(tmp_path / "c.json")
    assert (tmp_path / "c.json").read_text() == (GOLDEN / "checkpoint.json").read_text().rstrip()


def test_the_library_builds_the_same_records(monkeypatch):
    monkeypatch.chdir(GOLDEN)
    built = shardflow.build_manifest(["data"])
    assert built == shardflow.load_manifest("manifest.json")
    assert shardflow.verify_manifest(built) == []
