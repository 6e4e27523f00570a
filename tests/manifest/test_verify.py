"""Roots, and `verify` against a manifest."""

import os
import unicodedata
from dataclasses import replace

import pytest
from support import write

from shardflow import (
    ShardManifest,
    ShardRecord,
    build_manifest,
    save_manifest,
    validate_manifest,
    verify_manifest,
)


@pytest.fixture
def data(cli, tmp_path):
    write("data/en/a.jsonl")
    write("data/de/b.jsonl")
    return tmp_path / "data"


def errors(cli, *arguments):
    result = cli("verify", "--manifest", "m.json", *arguments, code=2).json
    assert result["passed"] is False
    return result["errors"]


def test_an_absolute_input_verifies_from_any_folder_and_after_a_move(cli, data, monkeypatch):
    manifest = data.parent / "m.json"
    cli("index", data, "-o", manifest)
    monkeypatch.chdir("/")
    outcome = cli("verify", "--manifest", manifest)
    assert (outcome.json["passed"], outcome.err) == (True, f"root: {data}\n")

    moved = data.rename(data.with_name("moved"))
    assert "--base-dir" in cli("verify", "--manifest", manifest, code=2).err
    cli("verify", "--manifest", manifest, "--base-dir", moved)


@pytest.mark.parametrize(
    ("arguments", "root", "paths"),
    [
        (["data"], None, ["data/de/b.jsonl", "data/en/a.jsonl"]),
        (["data/en/../de"], "data/de", ["b.jsonl"]),
        (["{}/en/a.jsonl"], "data/en", ["a.jsonl"]),
        (["{}/en", "data/de"], "data", ["de/b.jsonl", "en/a.jsonl"]),
        (["{}/*/a.jsonl"], "data", ["en/a.jsonl"]),
        (["data/en", "--root", "data"], "data", ["en/a.jsonl"]),
    ],
)
def test_roots(arguments, root, paths, cli, data):
    outcome = cli("index", *(argument.format(data) for argument in arguments))
    assert (outcome.json.get("root"), outcome.paths) == (root and os.path.abspath(root), paths)
    cli("verify", "--manifest", write("m.json", outcome.out))


def test_an_input_outside_the_root_is_refused(cli, data):
    cli("index", "data/en", "--root", "data/de", code=1).assert_refused("not inside the root")


def test_the_library_keeps_paths_as_given_unless_it_gets_a_root(data):
    plain, rooted = build_manifest([data]), build_manifest([data], root=data)
    assert (plain.root, plain.records[0].path) == (None, str(data / "de/b.jsonl"))
    assert (rooted.root, rooted.records[0].path) == (str(data), "de/b.jsonl")
    assert plain.fingerprint == rooted.fingerprint
    assert verify_manifest(plain) == verify_manifest(plain, base_dir=data) == []
    assert verify_manifest(rooted) == []


def test_plans_give_paths_that_are_ready_to_open(cli, data):
    cli("index", data, "-o", "m.json")
    shards = cli("plan", "--manifest", "m.json", "--seed", "1").json["shards"]
    assert {shard["path"] for shard in shards} == {f"{data}/de/b.jsonl", f"{data}/en/a.jsonl"}


def test_the_fingerprint_follows_names_and_content_alone(data):
    manifest = build_manifest([data], root=data)
    first, second = manifest.records
    # sha256sum of the lines that docs/formats/manifest.md gives.
    assert (
        manifest.fingerprint == "0ee9c584953a5554ea195deb421795720130c128310cc4de1e5753fee315771d"
    )
    assert ShardManifest([second, replace(first, row_count=9)]).fingerprint == manifest.fingerprint
    for change in ({"path": "de/c.jsonl"}, {"size_bytes": 1}, {"sha256": "0" * 64}):
        assert ShardManifest([replace(first, **change), second]).fingerprint != manifest.fingerprint


def test_one_changed_byte_with_size_and_time_restored(cli, data):
    cli("index", "data", "-o", "m.json")
    before = os.stat("data/en/a.jsonl")
    write("data/en/a.jsonl", b'{"a": 2}\n')
    os.utime("data/en/a.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    (error,) = errors(cli)
    assert error.startswith("Checksum mismatch for data/en/a.jsonl")


def test_a_folder_or_fifo_in_a_shard_s_place(cli, data):
    cli("index", "data", "-o", "m.json")
    for path, make in (("data/de/b.jsonl", os.mkdir), ("data/en/a.jsonl", os.mkfifo)):
        os.unlink(path)
        make(path)
    assert [error.split(":")[0] for error in errors(cli)] == ["Unreadable shard path"] * 2


def test_paths_that_leave_the_base_are_never_opened(cli, data):
    (record,) = build_manifest(["data/en"]).records
    outside = [replace(record, path=path) for path in ("../en/a.jsonl", str(data / "en/a.jsonl"))]
    save_manifest(ShardManifest([*outside, replace(record, path="*.jsonl")]), "m.json")
    escapes, absolute, pattern = errors(cli, "--base-dir", "data/de")
    assert escapes.startswith("Shard path escapes base directory")
    assert absolute.startswith("Absolute shard path is not allowed")
    assert pattern.startswith("Missing shard path")


def test_a_mismatch_behind_a_link_that_leaves_the_base_shows_nothing_of_its_target(cli, data):
    cli("index", data, "-o", "m.json")
    (secret,) = build_manifest([write("secret", b"x" * 12345)]).records
    os.unlink("data/en/a.jsonl")
    os.symlink("../../secret", "data/en/a.jsonl")
    found = errors(cli)
    assert [error.split(" for ")[0] for error in found] == ["Size mismatch", "Checksum mismatch"]
    assert not any("12345" in error or secret.shard_id in error for error in found)


def test_a_name_in_another_normalisation_is_pointed_out_and_never_merged(cli):
    nfd, nfc = (unicodedata.normalize(form, "d/é.jsonl") for form in ("NFD", "NFC"))
    write(nfd)
    cli("index", "d", "-o", "m.json")
    os.rename(nfd, nfc)
    (error,) = errors(cli)
    assert error.startswith("Missing shard path")
    assert "normalisation" in error

    cli("index", "d", "-o", "new.json")
    diff = cli("diff", "m.json", "new.json").json
    assert (len(diff["added"]), len(diff["removed"])) == (1, 1)
    assert diff["unicode_variants"] == [{"baseline": nfd, "candidate": nfc}]
    assert "Normalisation" in cli("diff", "m.json", "new.json", "--format", "markdown").out
    write(nfd)
    assert cli("index", "d").paths == [nfd, nfc]


def test_validation():
    good = ShardRecord("a", 1, "a" * 64)
    assert validate_manifest(ShardManifest([good, replace(good, path="identical")])) == []
    found = validate_manifest(ShardManifest([good, good, ShardRecord("", -1, "xyz", -1)], "v9"))
    assert [message.split()[:2] for message in found] == [
        ["Unsupported", "schema"],
        ["Duplicate", "shard"],
        ["Empty", "shard"],
        ["Negative", "size"],
        ["Negative", "row"],
        ["Invalid", "SHA-256"],
    ]


def test_a_base_that_is_the_indexed_folder_itself_gets_a_hint(cli, data):
    cli("index", "data", "-o", "m.json")
    failed = cli("verify", "--manifest", "m.json", "--base-dir", "data", code=2)
    assert failed.err.endswith(f"pass --base-dir {os.getcwd()}\n")
    os.rename("data", "copy")
    assert (
        "copy/m.json --base-dir"
        in cli("verify", "--manifest", "m.json", "--base-dir", "copy", code=2).err
    )
    assert cli("verify", "--manifest", "m.json", code=2).err == ""
    os.rename("m.json", "copy/m.json")
    cli("verify", "--manifest", "copy/m.json")
