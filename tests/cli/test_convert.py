"""`shardflow convert`."""

import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipelines import needs_vortex, rows_in, save
from support import needs_linux, write


def rows(start, count, width=100):
    rng = random.Random(start)
    return [{"id": n, "text": rng.randbytes(width).hex()} for n in range(start, start + count)]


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
    assert outcome.err == ""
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
        (["raw/*.md", "out/a.jsonl"], "raw/card.md: it has no records"),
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


@needs_linux
def test_a_file_that_is_cut_many_times_is_unpacked_once(cli):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    size = os.path.getsize(save("a.jsonl.gz", rows(0, 50_000)))
    cli("convert", "a.jsonl.gz", "first.jsonl")
    before = bytes_read()  # a worker's reads are added when it ends
    line = ["convert", "a.jsonl.gz", "out/{shard:03}.jsonl", "--shard-size", "100kB"]
    assert cli(*line, "--workers", 1).json["shard_count"] > 100
    assert bytes_read() - before < 15 * size
    assert rows_in("out") == rows(0, 50_000)


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "parquet", "arrows"])
@pytest.mark.parametrize("widths", [(10, 4000), (4000, 10)], ids=["growing", "shrinking"])
def test_convert_makes_even_shards_of_uneven_rows(suffix, widths, cli):
    records = []
    for width in widths:
        records += rows(len(records), 20_000 if width == 10 else 1500, width)
    save(f"raw/a.{suffix}", records, group=50)
    cli("convert", "raw/*", "out/{shard:02}.jsonl", "--shard-size", "3MB", "--workers", 1)
    sizes = [path.stat().st_size for path in Path("out").glob("[0-9]*")]
    assert 1_800_000 < min(sizes) <= max(sizes) < 3_600_000
    assert rows_in("out") == records


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_convert_finds_a_column_that_appears_late(suffix, cli):
    save("raw/a.jsonl", [*rows(0, 3000, 500), {"late": 1}])
    cli("convert", "raw/*", f"out/{{shard}}.{suffix}", "--columns", "late", "--shard-size", "1MB")
    assert [row.get("late") for row in rows_in("out")] == [None] * 3000 + [1]


def test_convert_finds_a_column_of_a_small_table(cli):
    for name in "abc":
        save(f"raw/{name}.parquet", rows(0, 5))
    save("raw/d.parquet", [{"late": 1}])
    cli("convert", "raw/*", "out/a.parquet", "--columns", "late")
    assert rows_in("out") == [{"late": None}] * 15 + [{"late": 1}]


def test_convert_warns_of_what_no_record_holds(cli):
    os.makedirs("raw/id=1/lang=en")
    table = pa.table({"id": [1]}, metadata={"huggingface": "{}"})
    pq.write_table(table, "raw/id=1/lang=en/a.parquet")
    warnings = cli("convert", "raw/**/*.parquet", "out/a.parquet").err
    assert rows_in("out") == [{"id": 1, "lang": "en"}]
    assert "Hugging Face's features" in warnings


@pytest.mark.parametrize(
    ("records", "options"),
    [([{"x": 1}, {"x": "1"}], []), ([[1]], []), ([[1]], ["--columns", "x"])],
)
def test_convert_names_the_input_that_it_cannot_sample(records, options, cli):
    save("raw/a.jsonl", records)
    outcome = cli("convert", "raw/*", "out/a.parquet", *options, code=1)
    assert outcome.err.splitlines()[-1].startswith("error: raw/a.jsonl: ")
    assert "parquet" not in outcome.err


@needs_vortex
def test_convert_names_a_column_that_vortex_cannot_hold(cli):
    pq.write_table(pa.table({"n": [1], "took": pa.array([1], pa.duration("s"))}), "a.parquet")
    cli("convert", "a.parquet", "b.vortex", code=1).assert_refused("a.parquet", "'took'")
