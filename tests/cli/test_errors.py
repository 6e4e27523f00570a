"""A user's error is one line, and a bug keeps its traceback."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, python, write

SIGNED_URL = "https://user:hunter2@127.0.0.1/a.jsonl?signature=hunter2"


@pytest.fixture
def manifest(cli):
    write("data/a.jsonl")
    cli("index", "data", "-o", "m.json")
    return json.loads(Path("m.json").read_text())


def fail_renames(monkeypatch, error):
    def replace(*_, **__):
        raise error

    monkeypatch.setattr(os, "replace", replace)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inspect", "--manifest", "absent.json"], "absent.json: No such file"),
        (
            ["inspect", "--manifest", "data"],
            "data is a folder; `index` it with -o FILE, and give that manifest",
        ),
        (["inspect", "--manifest", "data/a.jsonl"], "data/a.jsonl: "),
        (["index", "absent"], "cannot read absent"),
        (["index", "data", "-o", "data/a.jsonl"], "refusing to overwrite data/a.jsonl"),
        (["index", "data", "--trust-store"], "only a store reports digests"),
        (["export", "--manifest", "m.json", "--format", "b3sum"], "m.json: the manifest has no"),
    ],
)
def test_a_users_error_is_one_line(arguments, words, cli, manifest):
    cli(*arguments, code=1).assert_refused(words)


def test_each_unreadable_input_has_its_own_line(cli):
    lines = cli("index", "one", "two", code=1).err.splitlines()
    assert [line.rpartition(": ")[0] for line in lines] == [
        "error: cannot read one",
        "error: cannot read two",
    ]


def test_an_unknown_kernel_is_a_users_error(cli, manifest, monkeypatch):
    monkeypatch.setenv("SHARDFLOW_KERNEL", "quantum")
    cli("index", "data", code=1).assert_refused("quantum")


@pytest.mark.parametrize("root", ["a\0b", "a\ud800b"], ids=["NUL", "surrogate"])
def test_a_root_that_no_folder_can_have_is_a_users_error(root, cli, manifest):
    write("m.json", json.dumps(manifest | {"root": root}))
    outcome = cli("verify", "--manifest", "m.json", code=1)
    assert outcome.err.splitlines()[-1].startswith("error: ")


def test_running_out_of_memory_is_one_line(cli, manifest, monkeypatch):
    fail_renames(monkeypatch, MemoryError())
    cli("merge", "m.json", "-o", "copy.json", code=1).assert_refused("out of memory")


@pytest.mark.parametrize("kind", [ValueError, KeyError, TypeError, RuntimeError])
def test_run_raises_a_bug(kind, cli, manifest, monkeypatch):
    fail_renames(monkeypatch, kind("a bug"))
    with pytest.raises(kind, match="a bug"):
        cli("merge", "m.json", "-o", "copy.json")


def test_the_program_prints_a_bugs_traceback_without_secrets(manifest):
    script = """
        import os, sys, shardflow.cli

        def broken_replace(*_, **__):
            raise ValueError(f"a bug at {url}")

        os.replace, url = broken_replace, sys.argv.pop()
        shardflow.cli.main()
    """
    done = python(script, "merge", "m.json", "-o", "copy.json", SIGNED_URL)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Traceback (most recent call last):\n")
    assert "in broken_replace" in done.stderr
    assert done.stderr.endswith("ValueError: a bug at https://127.0.0.1/a.jsonl\n")


@pytest.mark.parametrize(
    ("fault", "is_bug"),
    [
        ("raise KeyError('a bug')", True),
        ("raise OSError(28, 'Full')", False),
        ("os._exit(9)", False),
    ],
)
def test_only_a_bug_in_a_worker_gives_a_traceback(fault, is_bug, manifest):
    # Every process imports this as it starts, so no worker can put its output in place.
    hook = f"""
import os, sys

def broken_rename(event, arguments):
    if event in ("os.rename", "os.link") and str(arguments[1]).endswith("out/0.jsonl"):
        {fault}

sys.addaudithook(broken_rename)
"""
    hooks = write("hooks/sitecustomize.py", hook).parent.resolve()
    done = subprocess.run(
        [*COMMAND, "convert", "data/*", "out/{shard}.jsonl", "--workers", "2"],
        env=os.environ | {"PYTHONPATH": str(hooks)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "")
    if is_bug:
        assert "in broken_rename" in done.stderr
    else:
        (line,) = done.stderr.splitlines()
        assert line.startswith("error: shard 0 of 1")


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("head data", "--manifest"),
        ("head data/*.jsonl", "--manifest"),
        ("verify --manifest data", "`index` it"),
        ("verify --manifest m.json --base-dir=", "name a folder"),
        ("index data --include *.csv", "that pass --include"),
        ("merge m.json m.json", "index their folders together"),
        ("plan --manifest m.json --seed 1 --worker-id 1", "--worker-count"),
        ("mark --manifest m.json --checkpoint c.json --failed data/a.jsonl data/b.jsonl", "reason"),
        ("convert --manifest m.json out/{shard}.jsonl", "--from-manifest"),
        ("sync --manifest gone.json --to copy", "--from"),
    ],
)
def test_a_hurried_mistake_is_told_its_remedy(cli, arguments, remedy):
    write("data/a.jsonl")
    write("data/b.jsonl")
    cli("index", "data", "-o", "m.json")
    cli("index", write("gone.jsonl").name, "-o", "gone.json")
    os.unlink("gone.jsonl")
    outcome = cli(*arguments.split(), code=None)
    assert outcome.code
    assert remedy in outcome.err
