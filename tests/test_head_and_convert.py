"""`shardflow head` and `shardflow convert`."""

import json
import os
import pty
import random
import subprocess
from pathlib import Path

import pytest
from pipelines import TYPED_SUFFIXES, rows_in, save
from support import COMMAND, DATA, write

from shardflow.dataset import Context
from shardflow.dataset._converting import conversion
from shardflow.dataset.readers import _opening
from shardflow.index import build_manifest


def rows(start, count, width=100):
    rng = random.Random(start)
    return [{"id": n, "text": rng.randbytes(width).hex()} for n in range(start, start + count)]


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
    cli("head", ".", code=1).assert_refused("not a regular file")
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


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst", "parquet"])
def test_convert_makes_even_shards_of_all_rows_in_order(suffix, cli):
    parts = {
        "a.jsonl.gz": rows(0, 3000),
        "b.parquet": rows(3000, 200, 1000),
        "c.json": rows(3200, 9),
    }
    for name, part in parts.items():
        save(f"raw/{name}", part, group=100)
    save("raw/empty.jsonl", [])
    write("raw/README.md", "A card")
    line = ["convert", "raw/*", f"out/{{shard:02}}.{suffix}", "--shard-size", "100kB"]
    outcome = cli(*line, "--manifest", "m.json")
    assert "left out 1 file with no records, such as raw/README.md" in outcome.err
    assert rows_in("out") == [row for part in parts.values() for row in part]
    sizes = [path.stat().st_size for path in Path("out").glob("[0-9]*")]
    assert 75_000 < min(sizes) <= max(sizes) < 110_000
    assert (outcome.json["total_rows"], outcome.json["shard_count"]) == (3209, len(sizes))
    assert outcome.json["fingerprint"] == cli("index", "out").json["fingerprint"]
    cli("verify", "--manifest", "m.json", "--strict")

    os.remove(f"out/01.{suffix}")
    assert cli(*line).json == outcome.json | {"shards_already_done": len(sizes) - 1}
    assert cli(*line[:3]).json["shard_count"] == 1
    assert len(rows_in("out")) == 3209


def test_convert_picks_columns(cli):
    write("raw/a.csv", "Sales in March\n\nid,text,other\n1,x,y\n")
    outcome = cli("convert", "raw/*", "out/a.jsonl", "--columns", "text, id", "--columns", "none")
    assert Path("out/a.jsonl").read_text() == '{"text":"x","id":"1"}\n'
    assert outcome.err.count("title row") == outcome.err.count("have no 'none'") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["none/*", "out/a.jsonl"], "no file matches"),
        (["raw/*.md", "out/a.jsonl"], "a format that has records"),
        (["raw/a*", "out/a.csv"], "must end in"),
        (["raw/a*", "out/{stem}.jsonl"], "no stem"),
        (["raw/a*", "out/a.jsonl", "--shard-size", "100"], "put {shard} in the pattern"),
        (["raw/a*", "out/a.parquet", "--columns", "txt"], "none of the columns 'txt'"),
        (["raw/a*", "raw/a.jsonl"], "one of the inputs"),
        (["raw/a*", "out/a.jsonl", "--manifest", "raw/cut.jsonl"], "looks like a shard"),
        (["raw/*.jsonl", "out/a.jsonl"], "cannot read the records of raw/cut.jsonl"),
    ],
)
def test_convert_refuses_before_it_writes(arguments, words, cli):
    save("raw/a.jsonl", rows(0, 5))
    write("raw/cut.jsonl", '{"a": 1}\n{"a')
    write("raw/card.md", "A card")
    outcome = cli("convert", *arguments, code=1)
    assert words in outcome.err.splitlines()[-1]
    assert (outcome.out, os.listdir()) == ("", ["raw"])


def test_a_file_that_is_cut_many_times_is_unpacked_once(cli, monkeypatch):
    manifest = build_manifest([save("a.jsonl.gz", rows(0, 5000))])
    stage = conversion(manifest, "out/{shard:02}.jsonl", None, 30_000, None)
    opened, reader = [], _opening._Reader
    monkeypatch.setattr(_opening, "_Reader", lambda *given: opened.append(1) or reader(*given))
    assert len(Context(executor="inline")._execute(stage, None, None).results) > 30
    assert (len(opened), rows_in("out")) == (1, rows(0, 5000))
