"""Whatever opens a manifest's shards reads the place that the user means, or refuses."""

import os
import shutil
from pathlib import Path

import pytest
from pipelines import results
from support import json_lines, write

import shardflow
from shardflow.errors import InputError

# What is indexed, where its manifest is kept, the folder that is copied, and the copy's base.
LAYOUTS = {
    "inside": ("{}/old/data", "old/data/m.json", "old/data", "new"),
    "inside, relative": ("old/data", "old/data/m.json", "old/data", "new"),
    "beside": ("{}/old/data", "old/m.json", "old", "new/data"),
    "beside, relative": ("old/data", "old/m.json", "old", "new"),
}


def readers(cli, manifest):
    """Each gives the id of the first row, or the number of errors."""

    def plan():
        return shardflow.build_worker_plan(shardflow.load_manifest(manifest), seed=0)

    return [
        lambda: cli("head", "--manifest", manifest, "-n", 1).json["id"],
        lambda: results(shardflow.Dataset.from_manifest(manifest).load_file())[0]["id"],
        lambda: min(row["id"] for row in shardflow.Dataset.from_plan(plan()).load_file()),
        lambda: min(row["id"] for row in shardflow.RowStream(manifest, seed=0)),
        lambda: len(shardflow.verify_manifest(shardflow.load_manifest(manifest), strict=True)),
    ]


@pytest.fixture(params=LAYOUTS)
def copied(request, cli):
    """Return the copy's manifest, and its base."""
    indexed, manifest, folder, base = LAYOUTS[request.param]
    for n in range(3):
        write(f"old/data/train/{n}.jsonl", json_lines(2, 2 * n))
    cli("index", indexed.format(os.getcwd()), "-o", manifest)
    shutil.copytree(folder, "new")
    return "new/m.json", os.path.abspath(base)


def shards_of_copy():
    return sorted(Path("new").rglob("*.jsonl"))


@pytest.mark.parametrize(
    "damage", [lambda path: write(path, ""), Path.unlink], ids=["emptied", "not yet copied"]
)
def test_a_copy_is_never_passed_for_its_original(damage, copied, cli):
    manifest, base = copied
    for shard in shards_of_copy():
        damage(shard)
    for command in (["verify", "--manifest"], ["head", "--manifest"], ["index", "--check"]):
        cli(*command, manifest, code=1).assert_refused(base, os.getcwd(), "--base-dir")
    for read in readers(cli, manifest)[1:]:
        with pytest.raises(InputError, match="could be those in"):
            read()
    chosen = cli("verify", "--manifest", manifest, "--base-dir", base, code=2).json
    assert chosen["checked"]["base"] == base


def test_the_way_out_that_the_refusal_names_works(copied, cli):
    manifest, base = copied
    cli("verify", "--manifest", manifest, "--base-dir", base, "--strict")
    write(shards_of_copy()[0].with_name("stray.jsonl"))
    outcome = cli("verify", "--manifest", manifest, "--base-dir", base, "--strict", code=2)
    assert [finding["kind"] for finding in outcome.json["findings"]] == ["extra"]


def test_the_manifests_own_folder_is_the_base_if_only_it_has_the_shards(copied, cli):
    manifest, base = copied
    shutil.rmtree("old")
    assert cli("verify", "--manifest", manifest, "--strict").json["checked"]["base"] == base
    for form in ("markdown", "table"):
        printed = cli("verify", "--manifest", manifest, "--format", form).out
        assert base in "".join(printed.split())  # A table wraps a long path.
    assert [read() for read in readers(cli, manifest)] == [0] * 5
    cli("index", "--check", manifest)
    write(shards_of_copy()[1])
    cli("verify", "--manifest", manifest, code=2)
    assert len(cli("index", "--check", manifest, "--format", "json", code=2).json["changed"]) == 1


def test_a_copy_with_one_shard_of_many_is_noticed(cli):
    for n in range(1000):
        write(f"old/{n}.jsonl")
    cli("index", os.path.abspath("old"), "-o", "new/m.json")
    write("new/617.jsonl")
    cli("verify", "--manifest", "new/m.json", code=1).assert_refused("could be those in")


def test_a_manifest_in_a_folder_beside_the_copied_data_is_noticed(cli):
    write("old/data/a.jsonl")
    cli("index", os.path.abspath("old/data"), "-o", "old/meta/m.json")
    shutil.copytree("old", "new")
    cli("verify", "--manifest", "old/meta/m.json")
    cli("verify", "--manifest", "new/meta/m.json", code=1).assert_refused("new/data", "old/data")


def test_a_readme_or_a_link_is_no_second_place(cli):
    for name in ("data/a.jsonl", "data/README.md", "kept/README.md"):
        write(name)
    cli("index", os.path.abspath("data"), "-o", "kept/m.json")
    os.symlink("../data", "kept/data")
    assert cli("verify", "--manifest", "kept/m.json").json["checked"]["base"].endswith("0/data")


def test_a_manifest_alone_in_a_store_does_not_check_this_disk(cli):
    write("data/a.jsonl")
    url = f"memory://{os.urandom(8).hex()}"
    for spelling in ("data", os.path.abspath("data")):
        cli("index", spelling, "-o", f"{url}/m.json")
        cli("verify", "--manifest", f"{url}/m.json", code=1).assert_refused("--base-dir")
        with pytest.raises(InputError, match="not beside it"):
            shardflow.RowStream(f"{url}/m.json", seed=0)
    cli("verify", "--manifest", f"{url}/m.json", "--base-dir", "data")
    shardflow.dataset.writers.write_jsonl_file([{"a": 2}], f"{url}/a.jsonl")
    assert cli("verify", "--manifest", f"{url}/m.json", code=2).json["checked"]["base"] == url


@pytest.mark.parametrize("root", [None, "work"])
@pytest.mark.parametrize("kept_in", ["work", "."])
def test_an_absolute_path_outside_the_base_is_not_opened(root, kept_in, cli, monkeypatch):
    secret = shardflow.build_manifest([write("private/a.jsonl").absolute()])
    digest = secret.records[0].sha256
    listed = [shardflow.ShardRecord(secret.records[0].path, 9, "0" * 64, 1)]
    manifest = os.path.abspath(f"{kept_in}/m.json")
    os.mkdir("work")
    shardflow.save_manifest(
        shardflow.ShardManifest(listed, root=root and os.path.abspath(root)), manifest
    )
    monkeypatch.chdir("work")
    outcome = cli("verify", "--manifest", manifest, code=2)
    assert outcome.json["errors"][0].startswith("Absolute shard path is not allowed")
    assert digest not in outcome.out
    for command in (["head", "--manifest"], ["index", "--check"]):
        outcome = cli(*command, manifest, code=1)
        assert (outcome.out, "Absolute shard path is not allowed" in outcome.err) == ("", True)


def test_a_copy_that_has_only_the_manifest_is_not_passed(cli):
    write("old/a.jsonl", json_lines(2))
    cli("index", os.path.abspath("old"), "-o", "old/m.json")
    write("new/m.json", Path("old/m.json").read_bytes())
    for command in (["verify", "--manifest"], ["index", "--check"]):
        cli(*command, "new/m.json", code=1).assert_refused("new/m.json", "old/m.json", "--root")
    with pytest.raises(InputError, match="no shard was copied"):
        shardflow.verify_manifest(shardflow.load_manifest("new/m.json"))
    cli("verify", "--manifest", "new/m.json", "--base-dir", "new", code=2)
    cli("verify", "--manifest", "new/m.json", "--base-dir", "old")
    cli("verify", "--manifest", "old/m.json")
    assert cli("head", "--manifest", "new/m.json", "-n", 1).json["id"] == 0
    # A file that only has the same name is no sign of a copy.
    write("old/m.json", "{}")
    cli("verify", "--manifest", "new/m.json")
