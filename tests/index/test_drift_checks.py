"""`index --check`, and the GitHub action that runs it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import REPOSITORY, settle, write


@pytest.fixture(autouse=True)
def _dataset(cli):
    write("my data/a.jsonl")
    write("my data/README.md")
    cli("index", "my data", "--exclude=*.md", "-o", "my data/m.json")


def test_check_writes_nothing_and_exits_2_on_any_difference(cli):
    check = ("index", "my data", "--exclude=*.md", "--check", "my data/m.json")
    before = Path("my data/m.json").read_bytes()
    settle()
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


@pytest.mark.parametrize("made", ["d", "{}/d", "d/**/*.jsonl", "d/en/a.jsonl d/de/b.jsonl"])
def test_check_minds_neither_spelling_nor_omitted_filters(made, cli):
    for name in ("d/en/a.jsonl", "d/de/b.jsonl", "d/skip.jsonl", "d/.hidden.jsonl"):
        write(name)
    flags = ["--exclude", "/skip.jsonl", "--no-hidden"]
    cli("index", *made.format(os.getcwd()).split(), *flags, "-o", "m.json")
    shutil.copytree("d", "copy")
    spellings = [[], ["d"], ["./d/"], [os.path.abspath("d")], ["d/../d"], ["copy"]]
    for inputs in spellings:
        cli("index", *inputs, "--check", "m.json")
    for folder in ("d", "copy"):
        os.remove(f"{folder}/de/b.jsonl")
        write(f"{folder}/en/a.jsonl", "{}\n")
    for inputs in spellings:
        diff = cli("index", *inputs, "--check", "m.json", "--format", "json", code=2).json
        assert [len(diff[kind]) for kind in ("added", "removed", "changed")] == [0, 1, 1]


def test_check_with_no_inputs_finds_new_files(cli):
    write("my data/new/b.jsonl")
    diff = cli("index", "--check", "my data/m.json", "--format", "json", code=2).json
    assert [record["path"] for record in diff["added"]] == ["my data/new/b.jsonl"]


@pytest.fixture
def six(cli):
    for n in range(6):
        write(f"d/{n}.jsonl")
    cli("index", "d", "-o", "m.json")


@pytest.mark.parametrize("spelling", ["d", "{}/d"])
def test_update_names_what_it_accepted(spelling, six, cli):
    for n in range(3):
        os.remove(f"d/{n}.jsonl")
    write("d/3.jsonl", '{"a": 2}\n')
    lines = cli("index", spelling.format(os.getcwd()), "-o", "m.json", "--update").err.splitlines()
    assert re.fullmatch(r"\d hashed, \d reused", lines[0])
    removed = [f"removed: d/{n}.jsonl" for n in range(3)]
    assert lines[1:] == ["1 changed, 3 removed", "changed: d/3.jsonl", *removed]


@pytest.mark.parametrize("flags", [[], ["--update"]])
@pytest.mark.parametrize(
    "harm",
    [
        lambda: write("d/1.jsonl", '{"a": 2}\n'),
        lambda: os.rename("d/1.jsonl", "d/9.jsonl"),
        lambda: [path.unlink() for path in Path("d").iterdir()],
    ],
)
def test_append_only(harm, flags, six, cli):
    line = ["index", "d", "-o", "m.json", "--append-only", *flags]
    write("d/6.jsonl")
    cli(*line)
    before = Path("m.json").read_text()
    assert "d/6.jsonl" in before
    harm()
    assert "d/1.jsonl" in cli(*line, code=2).err
    assert Path("m.json").read_text() == before


def test_append_only_needs_something_to_compare(six, cli):
    cli("index", "d", "--append-only", code=2)
    cli("index", "d", "--append-only", "-o", "first.json")
    line = ["index", "d", "--append-only", "-o", "m.json"]
    cli(*line, "--hash", "blake3", code=1).assert_refused("no blake3 digests")
    os.truncate("m.json", 300)
    cli(*line, code=1).assert_refused("m.json", "cut short")
