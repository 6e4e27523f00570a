"""Saves are atomic, and never land on a shard."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, DATA, json_lines, needs_linux, parquet_bytes, python, sparse, write

from shardflow import load_manifest

OLD = (DATA / "golden/manifest.json").read_bytes()


@pytest.fixture(autouse=True)
def _shards(cli):
    for n in range(400):
        write(f"d/{n}.jsonl")


@pytest.mark.parametrize("killed", [False, True])
def test_a_write_that_fails_or_is_killed_halfway_leaves_the_old_manifest(killed, cli):
    write("d/m.json", OLD)
    script = f"""
        import resource, signal, shardflow.cli
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
        shardflow.cli.main()
    """
    done = python(script, "index", "d", "-o", "d/m.json")
    assert Path("d/m.json").read_bytes() == OLD
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert (done.returncode, done.stderr) == (1, "error: d/m.json: File too large\n")
    assert len(os.listdir("d")) == 401 + killed
    cli("index", "d", "-o", "d/m.json")
    assert len(load_manifest("d/m.json").records) == 400


def test_the_umask_an_old_mode_and_a_link_are_honoured(cli):
    subprocess.run([*COMMAND, "index", "d", "-o", "m.json"], umask=0o027, check=True)
    assert stat.S_IMODE(os.stat("m.json").st_mode) == 0o640
    os.chmod("m.json", 0o604)
    os.symlink("m.json", "link.json")
    cli("index", "d/1.jsonl", "-o", "link.json")
    assert stat.S_IMODE(os.stat("m.json").st_mode) == 0o604
    assert len(load_manifest("m.json").records) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d/0.jsonl", b""),
        ("d/lines.json", json_lines(3)),
        ("d/weights.bin", b"\1\2\3"),
        ("other/lines.json", json_lines(3)),
        ("other/part-0", parquet_bytes({"a": [1]})),
        ("d/ids.jsonl", b'{"records": [], "shard_id": 1}\n{"records": [], "shard_id": 2}\n'),
        ("other/array.json", b'[{"a": 1}]'),
        ("other/model.safetensors", b"\x10\0\0\0{}"),
        ("other/table.csv", b"a\n1\n"),
    ],
)
def test_output_never_replaces_a_shard(name, content, cli):
    write(name, content)
    os.symlink(name, "link")
    for output in (name, "link"):
        cli("index", "d", "-o", output, code=1).assert_refused("refusing to overwrite", output)
    assert Path(name).read_bytes() == content


def test_a_plan_never_replaces_its_inputs(cli):
    write("d/weights.bin", b"\1")
    write("d/config.json", '{\n  "seed": 1\n}')
    write("c.json", "{}")
    cli("index", "d", "-o", "m.json")
    plan = ["plan", "--manifest", "m.json", "--checkpoint", "c.json", "--seed", "1"]
    for output in ("m.json", "c.json", "d/weights.bin", "d/config.json"):
        cli(*plan, "-o", output, code=1).assert_refused("refusing to overwrite", output)
    for _ in range(2):
        assert cli(*plan, "-o", "plans/p.json").out == ""
    assert Path("plans/p.json").read_text() == cli(*plan).out.rstrip()


def test_the_output_s_folder_is_made_or_refused_before_hashing(cli):
    cli("index", "d", "-o", "new/deep/m.json")
    assert len(load_manifest("new/deep/m.json").records) == 400
    sparse("d/endless.bin", 1 << 42)
    for output, cause in [("d/0.jsonl/m.json", "Not a directory"), ("new", "Is a folder")]:
        cli("index", "d", "-o", output, code=1).assert_refused(output, cause)


def test_stdout_closing_early_is_quiet():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "index", "d"], **pipes) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@needs_linux
def test_a_full_disk_behind_stdout_is_an_error():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "index", "d"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr == b"error: standard output: No space left on device\n"


@pytest.mark.parametrize(("closed", "arguments"), [(0, ["--files-from", "-"]), (1, ["d"])])
def test_a_closed_standard_stream_is_an_error(closed, arguments):
    command = ["sh", "-c", f'exec "$@" {closed}>&-', "sh", *COMMAND, "index", *arguments]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith(" is closed\n")
