"""`shardflow convert`."""

import gzip
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipelines import needs_vortex, rows_in, save
from support import needs_linux, write

import shardflow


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
    outcome = cli("convert", "raw/*", "out/a.jsonl", "--columns", "text, id", "--columns", "id")
    assert Path("out/a.jsonl").read_text() == '{"text":"x","id":"1"}\n'
    assert outcome.err.count("title row") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["none/*", "out/a.jsonl"], "no file matches"),
        (["raw/*.md", "out/a.jsonl"], "raw/card.md: it has no records"),
        (["raw/a*", "out/{dir}_a.jsonl"], "{dir} stands for folders"),
        (["raw/a*", "out/a.csv"], "must end in"),
        (["raw/a*", "out/{stem}.jsonl"], "no stem"),
        (["raw/a*", "out/a.jsonl", "--shard-size", "100"], "put {shard} in the pattern"),
        (["raw/a*", "out/a.parquet", "--columns", "id,txt"], "no input has a column 'txt'"),
        (["raw/a*", "out/a.jsonl", "--as-json", "id"], "for Parquet and Vortex"),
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


def test_convert_takes_one_pattern_of_each_kind(cli):
    assert "one PATTERN and one OUTPUT_PATTERN" in cli("convert", "a.jsonl", code=2).err
    assert "in quotes" in cli("convert", "a.jsonl", "b.jsonl", "out.parquet", code=2).err
    inputs = [save(f"{name}.jsonl", rows(0, 1)) for name in "ab"]
    assert "a second input" in cli("convert", *inputs, "--overwrite", code=2).err
    assert "alone" in cli("convert", "--from-manifest", "m.json", "a", "b.jsonl", code=2).err


def files_below(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*.parquet"))


def test_dir_keeps_partitions_apart_and_otherwise_they_are_columns(cli):
    save("raw/year=1/lang=de/a.jsonl", rows(0, 300))
    save("raw/year=1/lang=en/a.jsonl", rows(300, 2))
    save("raw/year=1/top.jsonl", rows(302, 1))
    cli("convert", "raw", "flat/a.parquet")
    assert rows_in("flat")[300] == rows(300, 1)[0] | {"year": 1, "lang": "en"}

    line = ["convert", "raw", "out/{dir}/{shard}-of-{total}.parquet", "--shard-size", "20kB"]
    cli(*line, "--manifest", "m.json")
    de = ["lang=de/0-of-2.parquet", "lang=de/1-of-2.parquet"]
    assert files_below("out") == ["0-of-1.parquet", *de, "lang=en/0-of-1.parquet"]
    assert pq.read_schema("out/lang=en/0-of-1.parquet").names == ["id", "text", "year"]
    cli("verify", "--manifest", "m.json", "--strict")
    assert cli(*line).json["shards_already_done"] == 4

    shutil.rmtree("raw/year=1/lang=en")
    cli(*line, code=1).assert_refused("in the way")
    cli(*line, "--overwrite")
    assert files_below("out") == ["0-of-1.parquet", *de]


@pytest.mark.parametrize(
    ("names", "dir_helps"),
    [
        (["train/a.jsonl", "test/a.jsonl"], True),
        (["c4-train-0.jsonl", "c4-validation-0.jsonl"], False),
        (["data/easy-00000-of-00001.jsonl", "data/hard-00000-of-00001.jsonl"], False),
        (["easy/data.arrows.arrow", "hard/data.arrows.arrow"], True),
    ],
)
def test_splits_are_not_mixed(names, dir_helps, cli):
    for name in names:
        save(f"raw/{name}", rows(0, 2))
    if "arrow" in names[0]:
        write("raw/dataset_dict.json", "{}")
    pattern = "raw/**/*" + Path(names[0]).suffix
    outcome = cli("convert", pattern, "out/a.parquet", code=1)
    outcome.assert_refused("several splits", "--merge-splits")
    assert ("{dir}" in outcome.err) == dir_helps
    cli("convert", pattern, "apart/{dir}/a.parquet", code=0 if dir_helps else 1)
    assert cli("convert", pattern, "all/a.parquet", "--merge-splits").json["total_rows"] == 4
    assert cli("convert", pattern, "one/a.parquet", "--include", names[0]).json["total_rows"] == 2


def test_names_that_only_look_like_splits(cli):
    for name in ("split=train/a", "split=test/a", "latest", "contest/values", "train", "training"):
        save(f"raw/{name}.jsonl", rows(0, 1))
    assert cli("convert", "raw", "out/a.parquet").json["total_rows"] == 6
    line = ["convert", "raw/split=*/*", "--columns"]
    cli(*line, "id", "ids/a.parquet", code=1).assert_refused("several splits")
    cli(*line, "id,split", "apart/{dir}/a.jsonl")
    assert Path("apart/split=test/a.jsonl").read_text() == '{"id":0,"split":"test"}\n'


@pytest.mark.parametrize("algorithm", ["sha256", "blake3"])
def test_convert_from_a_manifest(algorithm, cli):
    write("raw/k=1/a.csv", "1;x\n")
    write("raw/k=2/b.csv", "2;y\n")
    write("raw/README.md", "A card")
    cli("index", "raw", "-o", "m.json", "--no-header", "--delimiter", ";", "--hash", algorithm)
    write("raw/later.csv", "3;z\n")
    line = ["convert", "--from-manifest", "m.json"]
    cli(*line, "out/a.jsonl", "--manifest", "out.json")
    assert [list(row.values()) for row in rows_in("out")] == [["1", "x", 1], ["2", "y", 2]]
    source, result = map(shardflow.load_manifest, ("m.json", "out.json"))
    assert result.extra["input_fingerprints"] == [source.fingerprint]
    assert cli(*line, "part/a.jsonl", "--exclude", "/k=1").json["total_rows"] == 1

    write("raw/k=2/b.csv", "2;Y\n")
    assert "k=2/b.csv: it is not what the manifest" in cli(*line, "out/a.jsonl", code=1).err
    os.remove("raw/k=2/b.csv")
    assert "Missing shard" in cli(*line, "out/a.jsonl", code=1).err


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_convert_skips_bad_records(suffix, cli):
    write("raw/a.jsonl", '{"a": "1"}\nnot JSON\n{"a": "\\ud83d"}\n{"a": "2"}\n{"a": "cut')
    write("raw/b.csv", "a,b\n3,x\n4,x,y,z\n5,x\n")
    line = ["convert", "raw", f"out/{{shard}}.{suffix}"]
    cli(*line, code=1)
    for _ in range(2):
        summary = cli(*line, "--on-error", "skip").json
        assert summary["rows_skipped"] == (3 if suffix == "jsonl" else 4)
    assert [row["a"] for row in rows_in("out") if row["a"] != "\ud83d"] == list("1235")

    write("raw/c.jsonl.gz", gzip.compress(b'{"a": "1"}\n' * 99)[:-9])
    assert "raw/c.jsonl.gz" in cli(*line, "--on-error", "skip", code=1).err


@pytest.mark.parametrize(
    ("records", "options"),
    [([{"x": 1}, {"x": "1"}], []), ([[1]], []), ([[1]], ["--columns", "x"])],
)
def test_convert_names_the_input_that_it_cannot_sample(records, options, cli):
    save("raw/a.jsonl", records)
    outcome = cli("convert", "raw/*", "out/a.parquet", *options, code=1)
    assert outcome.err.splitlines()[-1].count("raw/a.jsonl") == 1
    assert "parquet" not in outcome.err


@needs_vortex
def test_convert_names_a_column_that_vortex_cannot_hold(cli):
    pq.write_table(pa.table({"n": [1], "took": pa.array([1], pa.duration("s"))}), "a.parquet")
    cli("convert", "a.parquet", "b.vortex", code=1).assert_refused("a.parquet", "'took'")
