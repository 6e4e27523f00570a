"""`sync` between folders. tests/services has the stores."""

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import COMMAND, DATA, json_lines, python, settle, write

import shardflow
from shardflow import ShardManifest, ShardRecord, sync_manifest
from shardflow.errors import FormatError, InputError, ShardflowWarning, SyncError

FILES = {"a.jsonl": json_lines(9000), "e.jsonl": b"", "s/b.jsonl": b"1\n", "s/t/c é.jsonl": b"22\n"}
SYNC = ["sync", "--manifest", "m.json", "--from", "d", "--to", "copy"]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def rot(path):
    """Change a byte, and keep the size and the modification time."""
    status, data = os.stat(path), Path(path).read_bytes()
    Path(path).write_bytes(b"#" + data[1:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def manifest(cli):
    for name, data in FILES.items():
        write(f"d/{name}", data)
    cli("index", "d", "--root", "d", "-o", "m.json")
    return shardflow.load_manifest("m.json")


def test_only_what_is_missing_or_wrong_is_copied_and_nothing_is_lost(cli, manifest):
    assert cli(*SYNC).json["copied"] == sorted(FILES)
    assert (contents("copy"), sorted(os.listdir("copy"))) == (FILES, ["a.jsonl", "e.jsonl", "s"])

    rot("copy/a.jsonl")
    os.chmod("copy/a.jsonl", 0o440)
    write("copy/s/b.jsonl", "my edit\n")
    write("copy/mine.txt", "mine")
    os.remove("copy/e.jsonl")
    before, kept = contents("copy"), os.stat("copy/s/t/c é.jsonl")
    listed = cli(
        "verify", "--manifest", "m.json", "--base-dir", "copy", "--format", "paths", code=2
    )
    assert (
        listed.out
        == cli(*SYNC, "--dry-run", "--format", "paths").out
        == "a.jsonl\ne.jsonl\ns/b.jsonl\n"
    )
    assert contents("copy") == before

    done = cli(*SYNC).json
    assert (done["unchanged"], done["replaced"]) == (1, ["a.jsonl", "s/b.jsonl"])
    aside = {
        os.path.relpath(place, "copy"): before[path] for path, place in done["set_aside"].items()
    }
    assert contents("copy") == FILES | {"mine.txt": b"mine"} | aside
    assert (len(aside), os.stat("copy/a.jsonl").st_mode & 0o777) == (2, 0o440)
    assert os.stat("copy/s/t/c é.jsonl").st_ctime_ns == kept.st_ctime_ns
    os.remove("copy/mine.txt")
    cli("verify", "--manifest", "m.json", "--base-dir", "copy", "--strict")


def test_overwrite_and_quick(cli, manifest):
    cli(*SYNC)
    rot("copy/a.jsonl")
    write("copy/s/b.jsonl", "longer\n")
    assert cli(*SYNC, "--quick", "--overwrite").json["copied"] == ["s/b.jsonl"]
    assert cli(*SYNC, "--overwrite").json["copied"] == ["a.jsonl"]
    assert contents("copy") == FILES


def test_mirrors_are_tried_in_turn_and_a_shard_that_none_has_is_named(cli, manifest):
    shutil.copytree("d", "mirror")
    rot("d/a.jsonl")
    for place in ("d", "mirror"):
        rot(f"{place}/s/b.jsonl")
    os.remove("d/e.jsonl")
    write("copy/s/b.jsonl", "?\n")
    done = cli(
        "sync", "--manifest", "m.json", "--from", "typo", *SYNC[3:], "--from", "mirror", code=2
    )
    assert contents("copy") == FILES | {"s/b.jsonl": b"?\n"}
    assert (
        "d: it has another digest; mirror: it has another digest"
        in done.json["failed"]["s/b.jsonl"]
    )
    assert ("error: s/b.jsonl: no source" in done.err, "typo: No such file" in done.err) == (
        True,
        True,
    )
    with pytest.raises(SyncError, match=r"s/b\.jsonl") as caught:
        sync_manifest(manifest, [Path("d"), "mirror"], "other")
    assert (len(caught.value.result.copied), list(caught.value.failures)) == (3, ["s/b.jsonl"])
    cli(*SYNC[:4], "typo", "--to", "new", code=1).assert_refused("typo", "No such file")


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_nothing_is_written_through_a_link(cli, manifest, flags):
    write("outside/a", "private")
    os.mkdir("copy")
    os.symlink("../outside/a", "copy/a.jsonl")
    os.symlink("../outside/new", "copy/e.jsonl")
    os.symlink("../outside", "copy/s")
    done = cli(*SYNC, *flags, code=2).json
    assert (done["copied"], list(done["failed"])) == (
        ["a.jsonl", "e.jsonl"],
        ["s/b.jsonl", "s/t/c é.jsonl"],
    )
    assert (os.listdir("outside"), contents("outside")) == (["a"], {"a": b"private"})


@pytest.mark.parametrize("link", [".shardflow", ".shardflow/set-aside"])
def test_nothing_is_set_aside_through_a_link(cli, manifest, link):
    write("copy/a.jsonl", "mine")
    for folder in ("outside", os.path.dirname(f"copy/{link}")):
        os.makedirs(folder, exist_ok=True)
    os.symlink(os.path.abspath("outside"), f"copy/{link}")
    assert "link leads" in str(cli(*SYNC, code=None))
    assert (os.listdir("outside"), Path("copy/a.jsonl").read_text()) == ([], "mine")


def test_no_path_leads_out_of_the_target(manifest, tmp_path):
    good = manifest.records[2]
    write("x", FILES[good.path])
    paths = ["../x", "s/../../x", str(tmp_path / "x"), "s/.", "nul\0"]
    records = [ShardRecord(path, good.size_bytes, good.sha256) for path in [good.path, *paths]]
    with pytest.raises(SyncError) as caught:
        sync_manifest(ShardManifest(records), "d", "deep/copy")
    assert (sorted(caught.value.failures), contents("deep")) == (
        sorted(paths),
        {"copy/s/b.jsonl": b"1\n"},
    )


def test_a_folder_is_never_replaced_nor_a_file_that_is_in_a_folders_place(cli, manifest):
    write("copy/a.jsonl/mine", "1")
    write("copy/s", "2")
    done = cli(*SYNC, "--overwrite", code=2).json
    assert contents("copy") == {"a.jsonl/mine": b"1", "s": b"2", "e.jsonl": b""}
    assert set(done["failed"].values()) == {
        "a folder has its name",
        "a file has the name of its folder",
    }
    cli(*SYNC[:-1], "m.json", code=1).assert_refused("m.json", "must be a folder")


@pytest.mark.parametrize("has_one", [False, True])
def test_two_paths_that_are_one_file_do_not_pass(cli, has_one):
    write("d/x/a", "1")
    write("d/y/a", "2")
    cli("index", "d", "--root", "d", "-o", "m.json")
    os.makedirs("copy/x")
    os.symlink("x", "copy/y")
    if has_one:
        write("copy/x/a", "1")
    assert len(cli(*SYNC, "--overwrite", code=2).json["failed"]) == 2 - has_one
    assert contents("copy/x") == ({"a": b"1"} if has_one else {})


def test_a_link_to_a_shard_that_is_replaced_does_not_pass(cli):
    write("d/a", "1")
    write("d/b", "2")
    cli("index", "d", "--root", "d", "-o", "m.json")
    write("copy/b", "1")
    os.symlink("b", "copy/a")
    assert list(cli(*SYNC, code=2).json["failed"]) == ["a"]


def test_room_is_checked_first(cli, manifest, monkeypatch):
    free = SimpleNamespace(total=1 << 40, free=len(FILES["a.jsonl"]))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: free)
    for flags in ([], ["--dry-run"]):
        cli(*SYNC, *flags, code=1).assert_refused("not enough room")
    assert contents("copy") == {}


def test_a_failed_write_ends_the_run_and_leaves_no_part_of_a_file(manifest):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    done = subprocess.run([*COMMAND, *SYNC], preexec_fn=limit, capture_output=True, text=True)
    assert (done.returncode, "copy/a.jsonl: File too large" in done.stderr) == (1, True)
    assert [name for name in contents("copy") if "a.jsonl" in name or "tmp" in name] == []


KILLED = """
import os, shardflow.cli
from shardflow._sync.journal import Journal
from shardflow._sync.targets import FolderTarget
FolderTarget.width, record, count = 1, Journal.record, iter(range(9))
Journal.record = lambda *a: record(*a) or next(count) < 2 or os.kill(os.getpid(), 9)
shardflow.cli.main()
"""


def test_a_killed_sync_goes_on_without_reading_finished_files_and_then_forgets_them(manifest):
    assert python(KILLED, *SYNC).returncode == -9
    finished = {name: data for name, data in contents("copy").items() if name in FILES}
    assert (len(finished), finished.items() <= FILES.items()) == (3, True)

    def bytes_read():
        shown = []
        sync_manifest(manifest, "d", "copy", progress=lambda *n: shown.append(n))
        assert [done for done, _ in shown] == sorted(done for done, _ in shown)
        return shown[-1][0]

    assert bytes_read() == manifest.total_size_bytes - sum(map(len, finished.values()))
    assert contents("copy") == FILES
    assert bytes_read() == manifest.total_size_bytes


def test_a_file_that_changes_after_a_kill_is_read(cli, manifest):
    python(KILLED, *SYNC)
    settle()
    rot(next(f"copy/{name}" for name, data in contents("copy").items() if name in FILES and data))
    assert len(cli(*SYNC).json["replaced"]) == 1


def test_parts_and_plans_divide_the_files(cli, manifest):
    verify = ["verify", "--manifest", "m.json", "--base-dir", "copy", "--strict"]
    assert cli(*SYNC, "--part", "1/3").json["copied"] == ["e.jsonl"]
    assert cli(*verify, "--part", "1/3").json["checked"]["shards"] == 1
    assert (
        cli(*verify, "--part", "0/3", "--format", "paths", code=2).out == "a.jsonl\ns/t/c é.jsonl\n"
    )
    for part in (0, 2):
        sync_manifest(manifest, "d", "copy", part=(part, 3))
    write("copy/extra.jsonl")
    assert [cli(*verify, "--part", f"{n}/3", code=None).code for n in range(3)] == [2, 0, 0]
    with pytest.raises(InputError, match="no part 3 of 3"):
        shardflow.verify_manifest(manifest, part=(3, 3))

    cli("plan", "--manifest", "m.json", "--seed", "0", "--worker-count", "2", "-o", "plan.json")
    planned = cli(*SYNC[:-1], "node", "--plan", "plan.json").json["copied"]
    assert sorted(contents("node")) == planned
    assert 0 < len(planned) < 4
    cli(*verify[:-2], "node", "--plan", "plan.json")


def test_a_plan_brings_the_index_of_its_tokens(cli):
    shutil.copytree(DATA / "folders/megatron", "d")
    cli("index", "d", "--root", "d", "-o", "m.json")
    cli("plan", "--manifest", "m.json", "--seed", "0", "-o", "plan.json")
    assert {Path(name).suffix for name in cli(*SYNC, "--plan", "plan.json").json["copied"]} == {
        ".bin",
        ".idx",
    }


def test_the_target_is_laid_out_as_verify_expects_or_is_refused(cli, manifest):
    cli("index", "d", "-o", "m.json")
    cli(*SYNC)
    assert contents("copy/d") == FILES
    shutil.copytree("d", "renamed")
    write("stray/s/b.jsonl", "9\n")
    shutil.rmtree("d")
    repair = [*SYNC[:3], "--from", "copy", "--overwrite", "--to"]
    for flags in ([], ["--part", "1/4"]):
        cli(*repair, "d", *flags, code=1).assert_refused("would go to", f"the target {os.getcwd()}")
        for folder in ("renamed", "stray"):
            cli(*repair, folder, *flags, code=1).assert_refused("put the manifest there")
    assert contents("stray") == {"s/b.jsonl": b"9\n"}
    cli(*repair, ".")
    assert contents("d") == FILES

    os.remove("renamed/e.jsonl")
    inside = ["--manifest", shutil.copy("m.json", "renamed")]
    assert cli("sync", *inside, "--to", "renamed", "--part", "1/4").json["copied"] == ["d/e.jsonl"]
    cli("verify", *inside, "--base-dir", "renamed", "--strict")


def test_a_slip_in_the_target_is_refused(cli, manifest):
    failed = cli(*SYNC[:-1], "sftp:/me:hunter2@host/d", code=1)
    failed.assert_refused("lacks a slash")
    cli(*SYNC[:-1], "memory://b//d", code=1).assert_refused("cannot be named")
    cli(*SYNC, "--to", "second", code=2)
    assert (sorted(os.listdir()), "hunter2" in failed.err) == (["d", "m.json"], False)


def test_few_descriptors_are_enough(cli):
    for n in range(400):
        write(f"d/{n}.jsonl", json_lines(2000))
    cli("index", "d", "--root", "d", "-o", "m.json")
    limited = f"ulimit -n 64; exec {' '.join([*COMMAND, *SYNC])}"
    assert subprocess.run(["sh", "-c", limited], capture_output=True).returncode == 0


def test_absolute_paths_and_the_root(cli, manifest):
    cli(*SYNC[:3], "--to", "from-root")
    records = [
        ShardRecord(os.path.abspath(f"d/{r.path}"), r.size_bytes, r.sha256)
        for r in manifest.records
    ]
    sync_manifest(ShardManifest(records), "d", "copy")
    assert contents("copy") == contents("from-root") == FILES


def test_a_digest_that_is_none_is_refused():
    with pytest.raises(FormatError, match=r"a\.jsonl"):
        sync_manifest(ShardManifest([ShardRecord("a.jsonl", 1, "")]), "d", "copy")


STATES = st.sampled_from(["right", "missing", "wrong", "longer"])


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 200_000), STATES, STATES, STATES), min_size=1, max_size=8),
    st.sampled_from(["sha256", "blake3", "both"]),
)
def test_a_file_is_right_afterwards_if_it_was_anywhere_before(tmp_path_factory, files, hash):
    top = tmp_path_factory.mktemp("sync")
    places = [top / name for name in ("target", "one", "two")]
    for folder in (top / "d", *places):
        folder.mkdir()
    for n, (size, *states) in enumerate(files):
        data = write(top / f"d/{n}.dat", bytes([n]) * size).read_bytes()
        for place, state in zip(places, states, strict=True):
            if state != "missing":
                write(
                    place / f"{n}.dat",
                    {"right": data, "wrong": data[:-1] + b"x", "longer": data + b"x"}[state],
                )
    manifest, before = (
        shardflow.build_manifest(top / "d", hash=hash),
        contents(places[0]),
    )
    try:
        result = sync_manifest(manifest, places[1:], places[0], overwrite=True)
    except SyncError as error:
        result = error.result
    right = {
        f"{n}.dat": bytes([n]) * size
        for n, (size, *states) in enumerate(files)
        if "right" in states
    }
    assert (contents(places[0]), len(result.failed)) == (before | right, len(files) - len(right))


def test_a_failed_source_is_a_warning_if_another_serves(manifest):
    with pytest.warns(ShardflowWarning, match="typo"):
        assert len(sync_manifest(manifest, ["typo", "d"], "copy").copied) == 4
