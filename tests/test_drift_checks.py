"""`index --check`, and the GitHub action that runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import REPOSITORY, write


@pytest.fixture(autouse=True)
def _dataset(cli):
    write("my data/a.jsonl")
    write("my data/README.md")
    cli("index", "my data", "--exclude=*.md", "-o", "my data/m.json")


def test_check_writes_nothing_and_exits_2_on_any_difference(cli):
    check = ("index", "my data", "--exclude=*.md", "--check", "my data/m.json")
    before = Path("my data/m.json").read_bytes()
    assert "0 added, 0 removed, 0 changed" in cli(*check).out
    write("my data/a.jsonl", '{"a": 2}\n')
    assert "0 added, 0 removed, 1 changed" in cli(*check, "--update", code=2).out
    os.remove("my data/a.jsonl")
    assert len(cli(*check, "--format", "json", code=2).json["removed"]) == 1
    assert Path("my data/m.json").read_bytes() == before
    cli("index", "my data", "--check", "absent.json", code=1).assert_refused("absent.json")


def run_action(**inputs):
    """Run its steps as a runner would, where shardflow is already installed."""
    action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
    inputs = {name: inputs.get(name, i.get("default")) for name, i in action["inputs"].items()}
    values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
    summary = write("runner/summary.md", "")
    if not os.path.exists("runner/shardflow"):
        os.symlink(sys.prefix, "runner/shardflow")
    for step in action["runs"]["steps"]:
        settings = {name: values[value] for name, value in step["env"].items()}
        settings |= {"RUNNER_TEMP": "runner", "GITHUB_STEP_SUMMARY": str(summary)}
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        if done.returncode:
            break
    return done.returncode, summary.read_text(), done.stdout


def test_the_action():
    inputs = {"manifest": "my data/m.json", "paths": "my data\n", "options": "--exclude=*.md"}
    code, summary, _ = run_action(**inputs)
    assert (code, "| Added | 0 |" in summary) == (0, True)

    write("my data/$(x) <b>.jsonl")
    code, summary, _ = run_action(**inputs)
    assert (code, "- `my data/$(x) <b>.jsonl`" in summary) == (2, True)

    code, summary, log = run_action(**inputs | {"paths": "absent"})
    assert (code, "absent" in log) == (1, True)
    assert "\n\n    error: cannot read absent" in summary

    for number in range(4200):
        write(f"my data/{number:0240}", "")
    code, summary, _ = run_action(**inputs)
    assert (code, len(summary) < 1 << 20) == (2, True)
    assert summary.endswith("`\n\nThe log has the rest.\n")


@pytest.mark.parametrize(("recorded", "flags"), [("blake3", []), ("sha256", ["--hash=blake3"])])
def test_check_takes_the_digest_that_the_manifest_has(recorded, flags, cli):
    cli("index", "my data", "--hash", recorded, "-o", "m.json")
    cli("index", "my data", *flags, "--check", "m.json")
    write("my data/a.jsonl", '{"a": 2}\n')
    cli("index", "my data", *flags, "--check", "m.json", code=2)
