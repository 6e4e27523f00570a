"""Usage, `doctor`, `schema`, start-up, and what a terminal shows."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest
from support import COMMAND, DATA, output_of, sparse, with_our_programs, write

import shardflow
from shardflow import _native
from shardflow_native import kernels

MANIFEST = DATA / "golden/manifest.json"


@pytest.mark.parametrize("module", ["shardflow", "shardflow.cli"])
def test_version(module):
    printed = subprocess.check_output([sys.executable, "-m", module, "--version"], text=True)
    assert printed == f"shardflow {shardflow.__version__}\n"


@pytest.mark.parametrize(
    "name",
    [
        "index",
        "merge",
        "inspect",
        "ls",
        "verify",
        "diff",
        "report",
        "export",
        "head",
        "convert",
        "plan",
        "mark",
        "checkpoint",
        "schema",
        "doctor",
    ],
)
def test_help(name, cli):
    assert f"  {name} " in cli("--help").out
    assert f"Example: shardflow {name}" in cli(name, "--help").out


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["nonsense"],
        ["index"],
        ["index", ".", "--threads", "0"],
        ["index", ".", "--io", "uring"],
        ["index", ".", "--part", "2/2"],
        ["index", ".", "--meta", "a=\udcff"],
        ["verify", "--manifest", MANIFEST, "--sample", "0"],
        ["verify", "--manifest", MANIFEST, "--sample", "nan"],
        ["verify", "--manifest", MANIFEST, "--seed", "1"],
        ["ls", "--manifest", MANIFEST, "--min-size", "big"],
        ["index", ".", "--check", MANIFEST, "-o", "m.json"],
        ["index", ".", "--format", "table"],
        ["inspect"],
        ["inspect", "--manifest", MANIFEST, "--format", "xml"],
        ["plan", "--manifest", MANIFEST],
        ["plan", "--manifest", MANIFEST, "--seed", "1", "--worker-id", "1"],
    ],
)
def test_usage_errors_exit_2(arguments, cli):
    outcome = cli(*arguments, code=2)
    assert "Usage: shardflow" in outcome.err
    assert outcome.out == ""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ver", "verify"), ("index --no-h", "--no-hidden --no-header"), ("diff --format t", "table")],
)
def test_completion_in_bash(typed, offered):
    script = """
        eval "$(_SHARDFLOW_COMPLETE=source_bash shardflow)"
        COMP_WORDS=(shardflow "$@") COMP_CWORD=$#
        _shardflow_completion shardflow
        echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, "bash", *typed.split()]
    assert subprocess.check_output(command, env=with_our_programs(), text=True).strip() == offered


def test_schema_describes_every_key_that_is_written(cli):
    schema = cli("schema", "--format", "json").json
    shutil.copytree(DATA / "cases/files", "d")
    shutil.copytree(DATA / "folders/megatron", "d/tokens")
    write("d/a-0-of-2.jsonl")
    write("d/delta/_delta_log/0.json")
    shutil.copy("d/delta/_delta_log/0.json", "d/delta/a.parquet")
    manifest = cli("index", "d", "--root", "d", "--hash", "both", "--part", "0/1").json
    assert schema["schema_version"] == manifest["schema_version"]
    assert schema["manifest_fields"].keys() == {"seek_points", *manifest}
    assert schema["record_fields"].keys() == {"sha256_reported"}.union(*manifest["records"])
    assert cli("schema").out.startswith("# ")


@pytest.mark.parametrize("kernel", kernels())
def test_doctor_names_and_checks_the_kernel(kernel, cli, monkeypatch):
    monkeypatch.setenv("SHARDFLOW_KERNEL", kernel)
    assert re.search(rf"\| sha256 \| pass \| kernel {kernel} .* known digest", cli("doctor").out)
    # The known message then lands after a stray byte, so its digest must come out wrong.
    stray = write("temporary", b"x")
    monkeypatch.setattr(tempfile, "NamedTemporaryFile", lambda: stray.open("ab"))
    assert "a wrong digest" in cli("doctor", code=1).out


def test_doctor_warns_of_a_debug_build_and_fails_on_an_unknown_kernel(cli, monkeypatch):
    monkeypatch.setattr(_native, "DEBUG_BUILD", True)
    assert "warning: a debug build" in cli("doctor").out
    monkeypatch.setenv("SHARDFLOW_KERNEL", "quantum")
    assert cli("doctor", "--format", "json", code=1).json["passed"] is False


@pytest.mark.parametrize(
    "arguments", [["inspect", "--manifest", MANIFEST], ["index", DATA / "golden/data"]]
)
def test_commands_import_nothing_heavy(arguments):
    script = """
        import sys, shardflow.cli
        assert shardflow.cli.run() == 0
        print([name for name in ("msgspec", "numpy", "pyarrow", "rich") if name in sys.modules])
    """
    assert output_of(script, *arguments).endswith("\n[]")


def on_a_terminal(*arguments, interrupt_at=None):
    """Return the exit code, and what stderr showed without its escape codes."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stderr=theirs, env=environment) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
                if interrupt_at and re.search(interrupt_at, shown):
                    process.send_signal(signal.SIGINT)
                    interrupt_at = None
    return process.returncode, re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())


def test_a_terminal_gets_a_bar_with_bytes_rate_and_time_left(cli):
    sparse("a.bin", 100 * 10**9)
    code, shown = on_a_terminal("index", "a.bin", interrupt_at=rb"\d:\d\d:\d\d")
    assert re.search(r"Indexing .* [\d.]+/100\.0 GB [\d.]+ .B/s \d+:\d\d:\d\d", shown)
    assert code == 130


def test_a_terminal_gets_a_closing_line_and_a_pipe_gets_none(cli):
    write("a.jsonl")
    ending = r"; 9 B in [\d.]+ s \(.*B/s\)\r\n"
    counts = "1 shard, 0 companions, 0 files left out"
    indexed = on_a_terminal("index", "a.jsonl", "-o", "m.json")[1]
    assert re.fullmatch(f"Indexed {counts}, 1 known row, 0 problems{ending}", indexed)
    checked = on_a_terminal("verify", "--manifest", "m.json")[1]
    assert re.fullmatch(f"Checked 1 file, 0 errors{ending}", checked)
    assert cli("index", "a.jsonl").err == ""
