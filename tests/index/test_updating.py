"""The cache, `index --update`, and resuming."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
from support import COMMAND, DATA, MIB, json_lines, parquet_bytes, settle, sparse, wait_for, write

from shardflow import build_manifest


@pytest.fixture
def update(cli):
    """Run an update, see that it gives what a fresh run does, and return (hashed, reused)."""

    def run(*arguments):
        outcome = cli("index", *arguments, "--update")
        fresh = cli("index", *arguments, "--no-cache")
        warnings, hashed, reused = re.fullmatch(
            r"(?s)(.*?)(\d+) hashed, (\d+) reused\n(?:Indexed .*)?", outcome.err
        ).groups()
        assert (outcome.out, warnings) == (fresh.out, fresh.err.partition("Indexed ")[0])
        return int(hashed), int(reused)

    return run


@pytest.fixture
def indexed(cli):
    for n in range(4):
        write(f"d/{'ab'[n % 2]}/{n}.jsonl", json_lines(n + 1))
    settle()
    cli("index", "d")


def test_every_kind_of_result_comes_back_whole(cli, update):
    shutil.copytree(DATA / "cases/files", "d")
    write("d/title.csv", "Sales report\nid,name\n1,a\n")
    count = len(os.listdir("d"))
    settle()
    assert update("d", "--hash", "both") == (count, 0)
    assert update("d", "--hash", "both") == (0, count)


def test_only_what_changed_is_read(indexed, update):
    assert update("d") == (0, 4)
    write("d/a/0.jsonl", json_lines(9))
    write("d/new.jsonl")
    os.unlink("d/b/1.jsonl")
    settle()
    assert update("d") == (2, 2)
    assert update("d") == (0, 4)


def test_one_changed_byte_with_size_and_time_restored(indexed, update):
    before = os.stat("d/a/0.jsonl")
    with open("d/a/0.jsonl", "r+b") as file:
        file.write(b'{"ID')
    os.utime("d/a/0.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert update("d") == (1, 3)


def test_a_renamed_file_is_counted_by_its_new_name(indexed, update):
    os.rename("d/a", "d/c")
    os.symlink("b/3.jsonl", "d/table.csv")
    assert update("d") == (3, 2)


def test_a_file_stamped_no_earlier_than_its_scan_is_never_reused(indexed, update):
    os.utime("d/a/0.jsonl", (time.time() + 60,) * 2)
    settle()
    assert [update("d"), update("d")] == [(1, 3), (1, 3)]


def test_what_is_known_serves_other_inputs_but_not_other_options(indexed, update):
    assert update(os.path.abspath("d/a")) == (0, 2)
    assert update(".", "--meta", "k=v") == (0, 4)
    for option in ("--no-rows", "--deep", "--no-header", "--hash=blake3"):
        assert update("d", option) == (4, 0)
    assert update("d", "--hash", "both") == (0, 4)


def test_a_plain_index_and_verify_always_read(cli, indexed):
    totals = []
    for options in ({"cache": True}, {"update": True}):
        build_manifest("d", progress=lambda _, total: totals.append(total), **options)
    assert (max(totals), totals[-1]) == (len(json_lines(1)) * 10, 0)
    cli("index", "d", "-o", "m.json")
    assert cli("verify", "--manifest", "m.json").json["checked"]["bytes_read"] == max(totals)


def test_no_cache_and_the_library_leave_no_trace(cli, cache_folder):
    write("d/a.jsonl")
    settle()
    cli("index", "d", "--no-cache")
    build_manifest("d")
    assert list(cache_folder.iterdir()) == []


def test_the_default_place(cli, monkeypatch):
    monkeypatch.delenv("SHARDFLOW_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("d/cache"))
    write("d/a.jsonl")
    settle()
    assert cli("index", "d").paths == cli("index", "d").paths == ["d/a.jsonl"]
    assert len(os.listdir("d/cache/shardflow")) == 1


def test_damage_anywhere_in_the_cache_costs_only_time(indexed, update, cache_folder):
    (log,) = cache_folder.iterdir()
    sound = log.read_bytes()
    for at in range(0, len(sound), 11):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :]):
            shutil.rmtree(cache_folder)
            write(log, damaged).chmod(0o600)
            assert update("d") == (4, 0)


def test_a_log_that_others_could_write_is_not_trusted(indexed, update, cache_folder):
    next(cache_folder.iterdir()).chmod(0o666)
    assert update("d") == (4, 0)


def test_an_unwritable_cache_gets_one_warning(cli, indexed, monkeypatch):
    monkeypatch.setenv("SHARDFLOW_CACHE_DIR", str(write("file") / "cache"))
    outcome = cli("index", "d", "--update")
    assert outcome.out == cli("index", "d", "--no-cache").out
    warning, counts = outcome.err.splitlines()
    assert warning.startswith("warning: cannot write the cache in file/cache: Not a directory")
    assert counts == "4 hashed, 0 reused"


def test_runs_that_share_a_cache(indexed, update):
    command, pipes = [*COMMAND, "index", "d"], {"stdout": PIPE, "stderr": PIPE}
    runs = [subprocess.Popen(command + ["--update"] * (n % 2), **pipes) for n in range(6)]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert update("d") == (0, 4)


def test_the_cache_is_bounded(cli, indexed, update, cache_folder):
    for n in range(20):
        write("d/changing.jsonl", json_lines(n))
        settle()
        assert update("d") == (1, 4)
    assert len(list(cache_folder.iterdir())) <= 8

    for name, size, days in [("large", 2 << 30, 1), ("stale", 1, 400), ("recent", 1, 0.5)]:
        path = sparse(cache_folder / f"{name}.shardflow-cache", size)
        path.chmod(0o600)
        os.utime(path, (time.time() - days * 86400,) * 2)
    os.utime(write(cache_folder / "not-ours"), (0, 0))
    cli("index", "d")
    assert sorted(path.stem for path in cache_folder.iterdir())[1:] == ["not-ours", "recent"]


@pytest.mark.parametrize("name", ["m.json", "m.json.zst", "m.parquet"])
def test_records_keep_their_metadata(name, cli, indexed):
    manifest = cli("index", "d", "--meta", "split=train", "--meta", "v=1").json
    manifest["records"][0]["metadata"]["weight"] = [0.5]
    cli("merge", write("edited.json", json.dumps(manifest)), "-o", name)
    write("d/a/0.jsonl", json_lines(7))
    write("d/z.jsonl")
    cli("index", "d", "-o", name, "--update", "--meta", "v=2")
    kept = [record["metadata"] for record in cli("merge", name).json["records"]]
    usual = {"split": "train", "v": "2"}
    assert kept == [usual | {"weight": [0.5]}, usual, usual, usual, {"v": "2"}]


def test_metadata_follows_the_file_when_the_root_changes(cli, indexed):
    def kept(*inputs):
        cli("index", os.path.abspath("d/a"), "--meta", "k=v", "-o", "m.json")
        warnings = cli("index", *inputs, "--update", "-o", "m.json").err
        return [bool(r["metadata"]) for r in cli("merge", "m.json").json["records"]], warnings

    assert kept("d")[0] == kept(os.path.abspath("d"))[0] == [True, True, False, False]
    shutil.copytree("d/a", "other")
    flags, warnings = kept(os.path.abspath("other"))
    assert (flags, "metadata of 2 earlier records" in warnings) == ([False, False], True)

    cli("index", os.path.abspath("other"), "--meta", "k=v", "-o", "m.json")
    os.rename("other", "moved")
    cli("index", os.path.abspath("moved"), "--update", "-o", "m.json")
    assert Path("m.json").read_text().count('"k": "v"') == 2


def test_a_damaged_previous_output_is_replaced_only_if_it_has_no_metadata(cli, indexed):
    whole = cli("index", "d").out.rstrip()
    write("m.json", whole[:700])
    assert "it is replaced" in cli("index", "d", "-o", "m.json", "--update").err
    assert Path("m.json").read_text() == whole

    cut = cli("index", "d", "--meta", "k=v").out[:700]
    cli("index", "d", "-o", write("m.json", cut), "--update", code=1).assert_refused(
        "would be lost"
    )
    assert Path("m.json").read_text() == cut


def test_a_file_that_threads_come_to_share_is_still_bookmarked(cli, cache_folder):
    for n in range(30):
        write(f"d/{n}.jsonl")
    sparse("d/endless.bin", 1 << 40)
    settle()
    with subprocess.Popen(
        [*COMMAND, "index", "d", "--hash=blake3", "--io=read", "--threads=2"]
    ) as run:
        try:
            wait_for(lambda: list(cache_folder.glob("*.open.*")))
        finally:
            run.kill()
    assert list(cache_folder.glob("*.open.*"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_finished_files_survive_the_end_of_a_run(ending, cli, update, cache_folder):
    for n in range(50):
        write(f"d/{n}.jsonl", json_lines(n))
    settle()
    cli("index", "d")
    (log,) = cache_folder.iterdir()
    size_with_all = log.stat().st_size
    log.unlink()

    def has_all():
        logs = cache_folder.glob("*[0-9a-f].shard*")
        return any(log.stat().st_size >= size_with_all for log in logs)

    sparse("d/endless.bin", 1 << 40)
    settle()
    with subprocess.Popen([*COMMAND, "index", "d", "--threads", "2"]) as process:
        try:
            wait_for(has_all)
        finally:
            process.send_signal(ending)
    os.unlink("d/endless.bin")
    assert update("d") == (0, 50)


def large_tar():
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as tar:
        for n in range(8):
            info = tarfile.TarInfo(f"{n // 2}.{n}")
            info.size = MIB + n
            tar.addfile(info, io.BytesIO(bytes(info.size)))
    return sink.getvalue()


def large_npy():
    sink = io.BytesIO()
    np.save(sink, np.zeros((1000, 1100)))
    return sink.getvalue()


LARGE = {
    "a.jsonl": lambda: b'{"a": [true, "\xc3\xa9"]}\n\n' * 400_000 + b"{}",
    "bad.jsonl": lambda: b"{oops}\n" + json_lines(300_000),
    "a.json": lambda: b"[" + b'{"a": [null, -1.5e3]},' * 400_000 + b"1]",
    "a.csv": lambda: b"a;b\n" + b'1;"x\ny"\n' * 1_100_000,
    "a.txt": lambda: b"line\n" * 1_700_000,
    "a.tar": large_tar,
    "a.npy": large_npy,
    "a.parquet": lambda: parquet_bytes({"n": np.random.default_rng(0).random(1_000_000)}),
    "a.bin": lambda: bytes(range(256)) * 35_000,
}


def test_large_files_resume_in_the_middle(cli, cache_folder, slow_storage):
    size = sum(write(f"d/{name}", make()).stat().st_size for name, make in LARGE.items())
    settle()
    options = ["--hash", "both", "--deep"]
    command = [*COMMAND, "index", "d", *options, "--io", "mmap", "--threads", "9"]
    with subprocess.Popen(command, env=slow_storage(mmap=700)) as process:
        while not list(cache_folder.glob("*.open.*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()

    totals = []
    with pytest.warns(UserWarning, match="bad.jsonl"):
        resumed, fresh = (
            build_manifest("d", hash="both", deep=True, update=update, progress=progress)
            for update, progress in [(True, lambda _, total: totals.append(total)), (False, None)]
        )
    assert resumed == fresh
    assert 0 < totals[-1] <= size - 4 * MIB
    assert list(cache_folder.glob("*.open.*")) == []


@pytest.mark.parametrize("flags", [["--exclude", "test"], ["--include", "train"], ["--deep"]])
def test_an_update_does_not_drop_a_filter_or_the_deep_check(cli, flags):
    write("data/train/a.jsonl")
    write("data/test/a.jsonl")
    cli("index", "data", *flags, "-o", "m.json")
    before = Path("m.json").read_bytes()
    refused = cli("index", "data", "--update", "-o", "m.json", code=1)
    refused.assert_refused(f"made with {' '.join(flags)};")
    cli("index", "data", *flags, "--update", "-o", "m.json")
    assert Path("m.json").read_bytes() == before


def test_dropping_seek_points_gets_a_warning(cli):
    write("data/a.jsonl")
    assert cli("index", "data", "--seek", "-o", "m.json").err == ""
    assert "does not use m.json.seek" in cli("index", "data", "-o", "m.json").err
