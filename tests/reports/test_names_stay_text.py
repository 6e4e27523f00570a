"""No name becomes an escape code, a link or a command to a CI runner."""

import json
import re

import pytest
from markdown_it import MarkdownIt
from support import write

NAMES = [
    *("\x1b[2Jesc", "\x9b2Jcsi", "a\u202egpj.exe", "www.example.com", "a@example.com"),
    *("::error::x", " ::warning::x", "a\n::error::x", "a##[error]x", "x" * 9 + "::error::" * 9),
]
COMMANDS = [
    "export --format csv",
    "ls",
    "ls --format paths",
    "head",
    *(f"{command} --format {form}" for command in ("inspect", "verify", "plan --seed 1")
      for form in ("markdown", "table")),
    "checkpoint --checkpoint c.json --format markdown",
    "checkpoint --checkpoint c.json --format table",
]  # fmt: skip


@pytest.mark.parametrize("columns", ["30", "200"])
@pytest.mark.parametrize("command", COMMANDS)
def test_in_every_output(command, columns, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    paths = [write(f"{name}.jsonl", json.dumps({"k": name}) + "\n") for name in NAMES]
    cli("index", *paths, "-o", "m.json")
    for path, reason in zip(paths, [*NAMES[1:], "see http://example.com"], strict=True):
        cli("mark", "--manifest", "m.json", "--checkpoint", "c.json", "--failed", reason, path)
    for path in paths if command.startswith("verify") else ():
        path.unlink()

    outcome = cli(*command.split(), "--manifest", "m.json", code=None)
    text = outcome.out + outcome.err
    assert outcome.code in (0, 2)
    assert not re.search("[\x1b\x9b\u202e]", text)
    assert not re.search(r"^\s*::", text, re.MULTILINE)
    if command == "head":
        assert sorted(json.loads(line)["k"] for line in outcome.out.splitlines()) == sorted(NAMES)
    else:
        assert "##[" not in text
    if "markdown" in command:
        page = MarkdownIt().enable("table").render(outcome.out)
        assert "example.com" not in re.sub("<code>.*?</code>", "", page)
