"""`diff`."""

import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import json_lines, parquet_bytes, write

from shardflow import ShardManifest, ShardRecord, diff_manifests, load_manifest

contents = st.dictionaries(st.text("ab/", min_size=1, max_size=3), st.sampled_from("123"))


def manifest_of(files):
    return ShardManifest([ShardRecord(path, 1, digit * 64) for path, digit in files.items()])


@given(old=contents, new=contents)
def test_against_sets(old, new):
    diff = diff_manifests(manifest_of(old), manifest_of(new))
    paths = {key: [entry["path"] for entry in diff[key]] for key in ("added", "removed", "changed")}
    assert paths == {
        "added": sorted(new.keys() - old.keys()),
        "removed": sorted(old.keys() - new.keys()),
        "changed": sorted(path for path in old.keys() & new.keys() if old[path] != new[path]),
    }
    sources, targets = ({move[end] for move in diff["moved"]} for end in ("from", "to"))
    assert len(sources) == len(targets) == len(diff["moved"])
    assert all(old[move["from"]] == new[move["to"]] for move in diff["moved"])
    unpaired = {old[path] for path in set(paths["removed"]) - sources}
    assert unpaired.isdisjoint(new[path] for path in set(paths["added"]) - targets)


def test_identical_files_that_move_keep_their_names():
    diff = diff_manifests(
        manifest_of({"a/x": "1", "a/y": "1"}), manifest_of({"b/y": "1", "c/x": "1"})
    )
    assert diff["moved"] == [{"from": "a/y", "to": "b/y"}, {"from": "a/x", "to": "c/x"}]


def test_content_alone_counts_and_an_ambiguous_path_is_refused():
    record = ShardRecord("a", 1, "a" * 64)
    same = ShardManifest([replace(record, sha256="A" * 64, row_count=5)])
    diff = diff_manifests(ShardManifest([record, record]), same)
    assert diff["added"] == diff["removed"] == diff["changed"] == []
    with pytest.raises(ValueError, match="Duplicate shard path"):
        diff_manifests(ShardManifest([record, replace(record, size_bytes=2)]), same)


def test_summary_schema_changes_and_exit_code(cli):
    write("d/a.jsonl", json_lines(2))
    old = (
        write("d/t.parquet", parquet_bytes({"id": [1], "gone": [1], "same": ["a"]})).stat().st_size
    )
    cli("index", "d", "-o", "old.json")
    os.rename("d/a.jsonl", "d/b.jsonl")
    table = parquet_bytes({"id": ["a"] * 5, "new": [0.5] * 5, "same": ["a"] * 5})
    write("d/t.parquet", table)
    cli("index", "d", "-o", "new.json")

    diff = cli("diff", "old.json", "new.json", "--exit-code", code=2).json
    assert diff == diff_manifests(load_manifest("old.json"), load_manifest("new.json"))
    assert diff["moved"] == [{"from": "d/a.jsonl", "to": "d/b.jsonl"}]
    assert diff["summary"]["rows"] == {"baseline": 3, "candidate": 7, "change": 4}
    assert diff["summary"]["size_bytes"]["change"] == len(table) - old
    assert diff["schema_changes"] == [
        {"column": "gone", "kind": "removed", "baseline": ["int64"], "candidate": []},
        {"column": "id", "kind": "type", "baseline": ["int64"], "candidate": ["string"]},
        {"column": "new", "kind": "added", "baseline": [], "candidate": ["double"]},
    ]
    markdown = cli("diff", "old.json", "new.json", "--format", "markdown").out
    for line in (
        "- `d/a.jsonl` to `d/b.jsonl`",
        "- `id`: `int64`, now `string`",
        "| Rows | 3 | 7 | +4 |",
    ):
        assert line in markdown
    cli("diff", "old.json", "old.json", "--exit-code")


@pytest.mark.parametrize(
    "second", [["copy/v2"], ["copy/v2", "--root", "copy"], ["copy/v2/**/*.jsonl"]]
)
def test_relative_goes_by_the_input_folder(second, cli):
    for path in ("v1/train/a.jsonl", "v1/test/b.jsonl", "copy/v2/train/a.jsonl"):
        write(path, f'"{os.path.basename(path)}"\n')
    cli("index", "v1", "-o", "old.json")
    cli("index", *second, "-o", "new.json")
    diff = cli("diff", "old.json", "new.json", "--relative").json
    assert ([entry["path"] for entry in diff["removed"]], diff["added"]) == (["test/b.jsonl"], [])


def test_manifests_need_a_digest_in_common(cli):
    write("d/a.jsonl")
    for name in ("sha256", "blake3", "both"):
        cli("index", "d", "--hash", name, "-o", f"{name}.json")
    cli("diff", "sha256.json", "blake3.json", code=1).assert_refused(
        "blake3.json", "no digest in common"
    )
    cli("diff", "both.json", "blake3.json", "--exit-code")
    write("d/a.jsonl", b'{"a": 2}\n')
    cli("index", "d", "--hash", "blake3", "-o", "blake3.json")
    cli("diff", "both.json", "blake3.json", "--exit-code", code=2)
