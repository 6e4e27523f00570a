"""`shardflow head`."""

import json
import os
import pty
import subprocess

import pytest
from pipelines import TYPED_SUFFIXES, save
from support import COMMAND, DATA, write


def rows(start, count):
    return [{"id": n, "text": f"row {n}"} for n in range(start, start + count)]


def printed(outcome):
    return list(map(json.loads, outcome.out.splitlines()))


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
def test_head_of_a_file(suffix, cli):
    path = save(f"a.{suffix}", rows(0, 12))
    assert printed(cli("head", path)) == rows(0, 10)
    assert printed(cli("head", path, "-n", 99)) == rows(0, 12)
    assert cli("head", path, "-n", 0).out == ""


def test_head_of_a_manifest(cli):
    save("d/a.jsonl", rows(0, 2))
    write("d/a.md", "# A card")
    save("d/b.parquet", rows(2, 5))
    cli("index", "d", "--root", "d", "-o", "m.json")
    os.rename("d", "moved")
    outcome = cli("head", "--manifest", "m.json", "-n", 3, "--base-dir", "moved")
    assert printed(outcome) == rows(0, 2) + rows(2, 1)


def test_head_refuses(cli):
    cli("head", DATA / "cases/files/cut.parquet", code=1).assert_refused("cut.parquet", "truncated")
    cli("head", "missing.jsonl", code=1).assert_refused("missing.jsonl", "No such file")
    cli("head", ".", code=1).assert_refused("is not a file")
    cli("head", code=2)
    cli("head", "a", "--manifest", "m.json", code=2)


def test_head_keeps_controls_from_a_terminal(tmp_path):
    record = {"text": "é\x1b[2J\x9b\x7f\u202e"}
    ours, theirs = pty.openpty()
    subprocess.run(
        [*COMMAND, "head", save(tmp_path / "a.jsonl", [record])], stdout=theirs, check=True
    )
    shown = os.read(ours, 1000).decode().rstrip()
    assert (shown.isprintable(), "é" in shown, json.loads(shown)) == (True, True, record)


@pytest.mark.parametrize("count", [1, 3, 9])
@pytest.mark.parametrize("more", [0, 200_000])
def test_head_refuses_the_quoting_that_index_does_not_count(count, more, cli):
    write("a.csv", 'x,y\n1,"a \\"b\\", c"\n2,b\n3,c\n' + '4,"d\ne"\n' * more)
    assert "no row count: text follows a closing quote" in cli("index", "a.csv").err
    cli("head", "a.csv", "-n", count, code=1).assert_refused("a.csv", "--escape")
    first = cli("head", "a.csv", "-n", count, "--escape", "\\").out.splitlines()[0]
    assert json.loads(first) == {"x": "1", "y": 'a "b", c'}
    write("b.csv", "x,y\n1,2\n" + '4,"d\ne"\n' * more)
    assert cli("head", "b.csv", "-n", count).err == ""
