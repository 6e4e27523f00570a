"""`--format table`, and the sections that it shares with the HTML report."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from support import COMMAND, json_lines, write

from shardflow.reports.sections import format_percent, histogram_section

TABLE = ("--format", "table")
ODD = "[bold]\x1b[31m日本:smile:\n" + "long" * 12 + ".jsonl"
COMMANDS = [
    "inspect --manifest new.json",
    "verify --manifest old.json --strict",
    "diff old.json new.json",
    "plan --manifest old.json --seed 1 --strategy exact --worker-count 2",
    "plan --manifest new.json --seed 1 --worker-count 3 --all-workers",
    "checkpoint --manifest new.json --checkpoint c.json",
]


@pytest.fixture(autouse=True)
def _dataset(cli, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    for name, rows in {"a": 10, "b": 30, "sub/c": 1200}.items():
        write(f"d/{name}.jsonl", json_lines(rows))
    cli("index", "d", "-o", "old.json")
    write("d/b.jsonl", json_lines(40))
    os.rename("d/a.jsonl", "d/moved.jsonl")
    write(f"d/{ODD}", '{"a":')
    cli("index", "d", "-o", "new.json")
    marking = ("mark", "--manifest", "new.json", "--checkpoint", "c.json")
    cli(*marking, "d/sub/c.jsonl")
    cli(*marking, "--failed", "\x1b]0;title\x07", f"d/{ODD}")


def lines_of(outcome):
    return [" ".join(line.split()) for line in outcome.out.splitlines()]


def test_each_command_says_what_its_json_does(cli):
    inspect, verify, diff, one, every, progress = (
        lines_of(cli(*command.split(), *TABLE, code=2 * command.startswith("verify")))
        for command in COMMANDS
    )
    assert {"Size 33.8 kB", "Rows 1,250, and 1 shard with no count", "Problems 1"} <= {*inspect}
    assert any(re.fullmatch("d/sub/ 1 32.5 kB .*96.1% █+", line) for line in inspect)
    assert {"Result failed", "missing yes Missing shard path: d/a.jsonl"} <= {*verify}
    assert {"Files 3 4 +1", "d/b.jsonl 1.03 kB 30 40 +260 B", "d/a.jsonl d/moved.jsonl"} <= {*diff}
    assert any(re.fullmatch(r"0 \d [\d.]+ kB 620 █{30}", line) for line in one)
    assert sum("█" in line or "▏" in line or "▉" in line for line in every) == 3
    assert f"Shards 1 4 25% {'█' * 7}{'░' * 23}" in progress


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("width", [20, 33, 48, 80])
def test_a_narrow_terminal_loses_only_bars(command, width, cli, monkeypatch):
    def letters(text):
        return sorted(re.findall(r"[\d日本\\]", text))

    wide = cli(*command.split(), *TABLE, code=None).out
    monkeypatch.setenv("COLUMNS", str(width))
    narrow = cli(*command.split(), *TABLE, code=None).out
    assert max(map(cell_len, narrow.splitlines())) <= width
    assert letters(narrow) == letters(wide)
    assert "\x1b" not in wide + narrow


def test_names_stay_text(cli):
    assert "[bold]\\x1b[31m日本:smile:\\nlong" in cli(*COMMANDS[0].split(), *TABLE).out


@pytest.mark.parametrize(
    ("settings", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour(settings, coloured):
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | settings, b""
    command = [*COMMAND, *COMMANDS[0].split(), *TABLE]
    with subprocess.Popen(command, stdout=theirs, env=environment):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
    assert (b"Totals" in shown, b"\x1b" in shown) == (True, coloured)


def test_a_long_list_says_what_it_leaves_out(cli):
    plan = ("plan", "--manifest", "old.json", "--seed", 1, "--all-workers", "--worker-count", 99)
    for _ in range(2):
        cli(*plan, *TABLE, "-o", "plan.txt")
    assert "the 25 busiest and the 25 idlest of 99" in Path("plan.txt").read_text()
    for number in range(60):
        write(f"e/{number}.jsonl", "")
    cli("index", "e", "-o", "e.json")
    assert "The first 50 of 60." in cli("inspect", "--manifest", "e.json", *TABLE).out


@given(st.lists(st.none() | st.integers(0, 2**63) | st.integers(0, 30), min_size=1))
def test_a_histogram_counts_each_value_in_its_range(values):
    for section in histogram_section("", values, str):
        assert sum(int(count) for _, count, _ in section.rows) == len(values)
        for label, count, _ in section.rows:
            if edges := [int(number) for number in re.findall(r"\d+", label)]:
                low, high = edges[0], max(edges[-1], edges[0] + 1)
                assert int(count) == sum(v is not None and low <= v < high for v in values)


def test_only_finished_work_is_100_percent():
    assert [format_percent(99_999, 100_000), format_percent(7, 7), format_percent(0, 0)] == [
        "99.9%",
        "100%",
        "-",
    ]


def test_the_median_lies_between_the_middle_two():
    assert histogram_section("", [2, 100], str)[0].note == "Least 2, median 51, most 100."


def test_progress_has_a_track_unless_its_end_is_unknown(cli):
    marks = ("--checkpoint", "absent.json", *TABLE)
    assert f"Rows 0 1,240 0% {'░' * 30}" in lines_of(
        cli("checkpoint", "--manifest", "old.json", *marks)
    )
    assert "Rows 0 unknown -" in lines_of(cli("checkpoint", "--manifest", "new.json", *marks))


def test_a_diff_shows_small_changes_and_what_moves_would_hide(cli):
    for number in range(60):
        write(f"e/old/{number}.jsonl", json_lines(1, number))
    for name in ("cut", "edited", "z-lost"):
        write(f"e/{name}.jsonl", json_lines(1000))
    cli("index", "e", "-o", "e.json")
    os.rename("e/old", "e/new")
    os.remove("e/z-lost.jsonl")
    write("e/cut.jsonl", json_lines(1000)[:-3])
    write("e/edited.jsonl", json_lines(1000).replace(b"row", b"wor"))
    assert {
        "e/z-lost.jsonl 26.9 kB 1,000",
        "e/cut.jsonl 26.9 kB 1,000 unknown -3 B, truncated",
        "e/edited.jsonl 26.9 kB 1,000 1,000 same size",
    } <= {*lines_of(cli("index", "e", "--check", "e.json", code=2))}
