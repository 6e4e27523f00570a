"""Outputs hold what went in, always in the same bytes, and are whole or absent."""

import dataclasses
import datetime as dt
import decimal
import hashlib
import json
import lzma
import math
import os

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import HAS_VORTEX, execute, needs_vortex, one_shard, results, save
from support import CODECS, MIB

import shardflow
from shardflow.dataset import Dataset, col
from shardflow.dataset.readers import load_file
from shardflow.dataset.writers import (
    write_binary_file,
    write_jsonl_file,
    write_parquet_file,
    write_vortex_file,
)
from shardflow.errors import InputError, ShardError

ROWS = [{"id": n, "text": f"row {n} " * 20} for n in range(5000)]
UTC = dt.timezone.utc


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[0, 32 * MIB], ids=["one group", "two groups"])
def padding(request):
    """A value to put in the first row. The large one fills the first row group."""
    return bytes(request.param)


def padded(rows, padding):
    return [rows[0] | {"padding": padding}, *rows[1:]]


def unpadded(path):
    return [{k: v for k, v in row.items() if k != "padding"} for row in load_file(path)]


def test_json_lines_text(tmp_path):
    record = {
        "é": 'a"\n\x00',
        "bytes": b"\xff\x00",
        "day": dt.date(2024, 1, 2),
        "time": dt.datetime(2024, 1, 2, 3, 4, 5),
        "nan": [math.nan, np.float32(1.5), np.arange(2)],
        "big": 2**70,
    }
    assert write_jsonl_file([record, record | {"é": "\ud800"}], "a.jsonl") == {
        "path": "a.jsonl",
        "count": 2,
    }
    rest = '"bytes":"/wA=","day":"2024-01-02","time":"2024-01-02T03:04:05","nan":[null,1.5,[0,1]],'
    rest += '"big":1180591620717411303424}\n'
    expected = '{"é":"a\\"\\n\\u0000",' + rest + '{"é":"\\ud800",' + rest
    assert (tmp_path / "a.jsonl").read_text(encoding="utf-8") == expected


def optional(strategy):
    return st.none() | strategy


ARROW = {
    "text": (pa.string(), st.text() | st.text('ab"\\\n\x1f\x7f\b', min_size=60)),
    "name": (pa.dictionary(pa.int8(), pa.string()), st.sampled_from("xy")),
    "small": (pa.int16(), st.integers(-9, 9)),
    "large": (pa.uint64(), st.integers(0, 2**64 - 1)),
    "real": (pa.float32(), st.floats(width=32)),
    "flag": (pa.bool_(), st.booleans()),
    "raw": (pa.binary(), st.binary(max_size=3)),
    'a "list"': (
        pa.list_(pa.list_(pa.string())),
        st.lists(optional(st.lists(optional(st.text(max_size=2)), max_size=2)), max_size=3),
    ),
    "nested": (
        pa.struct({"n": pa.list_(pa.int32()), "ok": pa.bool_()}),
        st.fixed_dictionaries(
            {"n": optional(st.lists(st.integers(0, 9), max_size=3)), "ok": optional(st.booleans())}
        ),
    ),
}


@given(
    st.lists(st.fixed_dictionaries({k: optional(v) for k, (_, v) in ARROW.items()}), max_size=5),
    st.integers(0, 20),
    st.integers(0, 20),
)
def test_arrow_and_dicts_give_the_same_bytes(tmp_path, rows, start, length):
    schema = pa.schema({name: kind for name, (kind, _) in ARROW.items()})
    whole = pa.RecordBatch.from_pylist(rows * 5, schema)
    batch = whole.slice(min(start, len(whole)), length)
    write_jsonl_file([batch], "arrow.jsonl")
    write_jsonl_file(batch.to_pylist(), "dicts.jsonl")
    assert (tmp_path / "arrow.jsonl").read_bytes() == (tmp_path / "dicts.jsonl").read_bytes()


@pytest.mark.parametrize("suffix", CODECS)
def test_compression_is_readable_and_repeatable(suffix, tmp_path):
    write_jsonl_file(ROWS, "plain.jsonl")
    write_jsonl_file(ROWS, f"a.jsonl.{suffix}")
    write_jsonl_file(pa.Table.from_pylist(ROWS).to_batches(777), f"b.jsonl.{suffix.upper()}")
    packed = (tmp_path / f"a.jsonl.{suffix}").read_bytes()
    assert packed == (tmp_path / f"b.jsonl.{suffix.upper()}").read_bytes()
    if suffix == "xz":
        plain = lzma.decompress(packed)
    else:
        plain = pa.input_stream(f"a.jsonl.{suffix}").read()
    assert plain == (tmp_path / "plain.jsonl").read_bytes()
    assert packed[4:8] == bytes(4) or suffix != "gz"


@pytest.mark.parametrize(
    ("first", "later", "kind"),
    [
        (1, 0.75, pa.float64()),
        (None, "x", pa.string()),
        (1, 2**63, pa.uint64()),
        ([], [1.5], pa.list_(pa.float64())),
        (decimal.Decimal("1.5"), decimal.Decimal("100.25"), pa.decimal128(5, 2)),
    ],
)
def test_a_type_widens(first, later, kind, padding):
    rows = [{"x": first}] * 100 + [{"x": later}] + [{"x": first}] * 500
    assert write_parquet_file(padded(rows, padding), "a.parquet")["count"] == 601
    assert pq.read_metadata("a.parquet").num_row_groups == (2 if padding else 1)
    assert pq.read_table("a.parquet", columns=["x"]).to_pylist() == rows
    assert pq.read_schema("a.parquet").field("x").type == kind


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.parquet.gz", pytest.param("a.vortex", marks=needs_vortex)]
)
@pytest.mark.parametrize("early", [{}, {"a": 1}])
def test_keys_that_appear_late_are_kept(name, early, padding):
    rows = [{"m": [early]}] * 100 + [{"m": None}, {"m": [None, {"a": 2, "b": "x"}], "new": True}]
    (write_vortex_file if "vortex" in name else write_parquet_file)(padded(rows, padding), name)
    back = unpadded(name)
    assert back[:100] == [{"m": [{"a": early.get("a"), "b": None}], "new": None}] * 100
    assert back[100:] == [{"m": None, "new": None}, rows[-1]]
    assert os.listdir() == [name]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (1, "1"),
        (1.5, True),
        (1, True),
        ("x", b"x"),
        (2**53 + 1, 0.5),
        (-1, 2**63),
        (1, 2**64),
        ([1], {"a": 1}),
        ({}, {}),
        ("x", "\ud800"),
        (dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)),
        (dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=UTC)),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("count", [1, 100])
def test_a_loss_is_refused_by_column(first, later, count, padding):
    rows = [{"outer": {"x": first}}] * count + [{"outer": {"x": later}}]
    with pytest.raises(InputError, match="column 'outer"):
        write_parquet_file(padded(rows, padding), "a.parquet")
    assert os.listdir() == []


def test_a_given_schema():
    @dataclasses.dataclass
    class Row:
        n: int
        tags: dict

    schema = pa.schema({"tags": pa.map_(pa.string(), pa.int8()), "n": pa.int16(), "x": pa.string()})
    write_parquet_file([Row(1, {"a": 2})], "a.parquet", schema)
    assert pq.read_table("a.parquet").to_pylist() == [{"tags": [("a", 2)], "n": 1, "x": None}]
    write_parquet_file([], "a.parquet", schema)
    assert pq.read_schema("a.parquet").names == schema.names
    for row, column in [({"n": 0.75}, "'n'"), ({"n": 1 << 20}, "'n'"), ({"other": 1}, "'other'")]:
        with pytest.raises(InputError, match=column):
            write_parquet_file([row], "a.parquet", schema)
    with pytest.raises(InputError, match="no columns"):
        write_parquet_file([{}, {}], "a.parquet")


def test_a_shard_with_no_rows_left_keeps_its_columns():
    source = Dataset.from_list([save("a.parquet", ROWS[:5])]).load_file()
    results(source.filter(col("id") > 9).write_parquet("b.parquet"))
    assert pl.read_parquet("b.parquet").columns == ["id", "text"]


def test_binary_and_failed_writes(tmp_path):
    assert write_binary_file([b"ab", bytearray(b"c")], "d/a.bin") == {"path": "d/a.bin", "count": 2}
    with pytest.raises(InputError, match="needs bytes"):
        write_binary_file([b"new", "text"], "d/a.bin")
    with pytest.raises(InputError, match="JSON cannot hold a object"):
        write_jsonl_file([{}, object()], "d/a.jsonl")
    assert (os.listdir("d"), (tmp_path / "d/a.bin").read_bytes()) == (["a.bin"], b"abc")


@pytest.mark.parametrize(
    "name", ["jsonl", "jsonl.gz", "json.zst", "parquet", "binary"] + ["vortex"] * HAS_VORTEX
)
@pytest.mark.parametrize("absolute", [False, True])
def test_the_manifest_is_what_index_gives(name, absolute, tmp_path, cli):
    folder = str(tmp_path / "out") if absolute else "./out"
    kind = "jsonl" if "json" in name else name
    rows = Dataset.from_list([ROWS, [], ROWS[:1]]).flat_map(lambda shard: shard)
    rows = rows.map(lambda row: b"ab") if kind == "binary" else rows
    dataset = getattr(rows, f"write_{kind}")(f"{folder}/{{shard}}.{name}", manifest="m.json")
    result = execute(dataset)
    assert result.results == [f"{folder}/{n}.{name}" for n in range(3)]
    indexed = shardflow.ShardManifest.from_dict(cli("index", folder).json)
    assert result.manifest == indexed == shardflow.load_manifest("m.json")
    assert execute(dataset).manifest == indexed
    cli("verify", "--manifest", "m.json", "--strict")


def test_the_manifest_names_its_input(tmp_path):
    source = shardflow.build_manifest([save("in/a.jsonl", ROWS)])
    made = execute(Dataset.from_manifest(source).load_file().write_jsonl("out.jsonl")).manifest
    assert made.to_dict()["input_fingerprints"] == [source.fingerprint]
    assert (
        made.records[0].sha256 == hashlib.sha256((tmp_path / "out.jsonl").read_bytes()).hexdigest()
    )


def test_patterns():
    files = Dataset.from_list([save("in/a.jsonl.gz", ROWS[:1]), save("in/b.jsonl", [])]).load_file()
    written = files.write_jsonl("o/{stem}-{shard:02d}-of-{total}-{basename}.jsonl")
    assert results(written.map(os.path.basename)) == [
        "a-00-of-2-shard_0.jsonl",
        "b-01-of-2-shard_1.jsonl",
    ]
    assert results(files.write_jsonl(lambda n, total: f"p/{total - n}").load_jsonl()) == ROWS[:1]
    with pytest.raises(InputError, match=r"no \{index\}"):
        files.write_jsonl("{index}.jsonl")


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda ds: ds.write_jsonl("out/x.jsonl"), "both shard 0 and shard 1"),
        (
            lambda ds: ds.write_jsonl(lambda n, _: "out/" + "./" * n + "x"),
            "both shard 0 and shard 1",
        ),
        (lambda ds: ds.write_jsonl("out/{shard}", manifest="out/1"), "shard 1 and the manifest"),
        (lambda ds: ds.write_jsonl("in/{stem}.jsonl"), "one of the inputs"),
        (
            lambda ds: ds.write_jsonl("out/{shard}", manifest="in/../in/a.jsonl"),
            "one of the inputs",
        ),
        (lambda ds: ds.reshard(2).write_jsonl("out/{stem}"), "from one file"),
        (lambda ds: ds.write_jsonl("out/{shard}.parquet"), "suffix"),
        (lambda ds: ds.write_vortex("out/{shard}.vortex.gz"), "inside gzip"),
    ],
)
def test_refused_before_any_work(write, words):
    calls = []
    files = Dataset.from_list([save(f"in/{name}.jsonl", ROWS[:1]) for name in "ab"])
    with pytest.raises(InputError, match=words):
        results(write(files.load_file().map(calls.append)))
    assert (calls, os.listdir()) == ([], ["in"])


def test_a_failure_leaves_the_old_output():
    results(one_shard(ROWS).write_jsonl("a.jsonl"))
    with pytest.raises(ShardError):
        results(one_shard(ROWS).map(lambda row: 1 / (4999 - row["id"])).write_jsonl("a.jsonl"))
    with open("a.jsonl") as file:
        assert list(map(json.loads, file)) == ROWS
    assert sorted(os.listdir()) == [".shardflow", "a.jsonl"]


def one_column(kind):
    return pa.schema({"x": kind})


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (dt.datetime(2024, 1, 2, 3), pa.date32()),
        (dt.datetime(2024, 1, 2, 3), pa.time64("us")),
        (dt.datetime(2024, 1, 2, 3, 4, 5, 6), pa.timestamp("ms")),
        (dt.datetime(2024, 1, 2, tzinfo=UTC), pa.timestamp("us")),
        (dt.datetime(2024, 1, 2), pa.timestamp("us", "UTC")),
        (dt.time(3, tzinfo=UTC), pa.time64("us")),
        ("2024-01-02T03:00:00+01:00", pa.timestamp("us")),
        ("2024-01-02T03:00:00", pa.date32()),
        (1e300, pa.float32()),
        (1e6, pa.float16()),
        (2049, pa.float16()),
        (1.25, pa.decimal128(3, 1)),
        (decimal.Decimal("1.25"), pa.decimal128(3, 1)),
        (decimal.Decimal("0.12345678901234567891"), pa.float64()),
        (decimal.Decimal("1.5"), pa.int64()),
        (0.5, pa.int64()),
        ("1.25", pa.decimal128(3, 1)),
        ("007", pa.int64()),
        (7, pa.string()),
        (True, pa.int8()),
        (1, pa.bool_()),
        ({"a": 1, "b": 2}, pa.struct({"a": pa.int8()})),
    ],
    ids=str,
)
@pytest.mark.parametrize("place", ["alone", "in a map", "beside a map"])
def test_a_given_schema_loses_nothing(value, kind, place):
    if place == "in a map":
        value, kind = {"k": value}, pa.map_(pa.string(), kind)
    elif place == "beside a map":
        value = [{"v": value, "m": {"k": 1}}]
        kind = pa.list_(pa.struct({"v": kind, "m": pa.map_(pa.string(), pa.int8())}))
    with pytest.raises(InputError, match=r"^a\.parquet: the column 'x"):
        write_parquet_file([{"x": value}], "a.parquet", one_column(kind))


@pytest.mark.parametrize(
    ("value", "kind", "stored"),
    [
        (0.1, pa.float32(), float(np.float32(0.1))),
        (math.inf, pa.float32(), math.inf),
        (2.0, pa.int8(), 2),
        ("1.5", pa.decimal128(3, 1), decimal.Decimal("1.5")),
        (12, pa.decimal128(3, 1), decimal.Decimal(12)),
        (2**70, pa.decimal128(30, 1), decimal.Decimal(2**70)),
        (1.1, pa.decimal128(3, 2), decimal.Decimal("1.1")),
        (decimal.Decimal("1.10"), pa.float64(), 1.1),
        (decimal.Decimal("2.0"), pa.int8(), 2),
        (dt.datetime(2024, 1, 2), pa.date32(), dt.date(2024, 1, 2)),
        (
            "2024-01-02T01:00:00+01:00",
            pa.timestamp("ms", "UTC"),
            dt.datetime(2024, 1, 2, tzinfo=UTC),
        ),
        ("a", pa.dictionary(pa.int8(), pa.string()), "a"),
        ("{}", pa.json_(), "{}"),
        ([1, 2], pa.list_(pa.int8(), 2), [1, 2]),
        (np.ones((2, 1), "f4"), pa.list_(pa.list_(pa.float32())), [[1.0], [1.0]]),
        ([(1, "a")], pa.map_(pa.int8(), pa.string()), {1: "a"}),
        ({}, pa.map_(pa.int8(), pa.string()), {}),
    ],
    ids=str,
)
def test_a_given_schema_takes_what_it_can_hold(value, kind, stored):
    write_parquet_file([{"x": value}] * 2, "a.parquet", one_column(kind))
    assert list(load_file("a.parquet")) == [{"x": stored}] * 2


@pytest.mark.parametrize("is_given", [False, True])
def test_small_dictionaries_add_up_to_a_large_one(is_given, padding):
    kind = pa.dictionary(pa.int8(), pa.string())
    parts = [pa.array([f"{n} {m}" for m in range(100)], kind) for n in range(3)]
    batches = [pa.record_batch({"x": part}) for part in parts]
    batches[0] = batches[0].append_column("padding", pa.array([padding] + [None] * 99))
    write_parquet_file(batches, "a.parquet", batches[0].schema if is_given else None)
    table = pq.read_table("a.parquet", columns=["x"])
    assert table["x"].to_pylist() == [value for part in parts for value in part.to_pylist()]
    assert pa.types.is_dictionary(table["x"].type)


def test_a_generator_may_reuse_what_it_has_yielded():
    def records():
        tags, inner, vector, raw = [], {"deep": [[0]]}, np.zeros(1), bytearray(1)
        for n in range(3):
            tags.append(n)
            inner["deep"][0][0] = vector[0] = raw[0] = n
            yield {"tags": tags, "inner": inner, "vector": vector, "raw": raw}

    write_parquet_file(records(), "a.parquet")
    assert list(load_file("a.parquet")) == [
        {"tags": [*range(n + 1)], "inner": {"deep": [[n]]}, "vector": [n], "raw": bytes([n])}
        for n in range(3)
    ]


@pytest.mark.parametrize("count", [1, 16, 100])
def test_offsets_that_differ_become_utc(count, padding):
    times = [dt.datetime(2024, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=n))) for n in (1, 2)]
    rows = [{"x": times[0]}] * count + [{"x": times[1]}]
    write_parquet_file(padded(rows, padding), "a.parquet")
    assert unpadded("a.parquet") == rows
    assert pq.read_schema("a.parquet").field("x").type == pa.timestamp("us", "UTC")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_filter_that_leaves_nothing_keeps_the_columns(suffix):
    source = Dataset.from_list([save(f"a.{suffix}", ROWS[:5])]).load_file()
    for rows in (source, source.map(dict)):
        kept = rows.filter(col("id") > 9).filter(col("id") > 8).select("text", "id")
        results(kept.write_parquet("b.parquet"))
        found = duckdb.sql("from 'b.parquet'")
        assert (found.columns, found.types, len(found)) == (
            ["text", "id"],
            ["VARCHAR", "BIGINT"],
            0,
        )


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_function_that_leaves_nothing_keeps_the_columns(suffix):
    source = Dataset.from_list([save(f"a.{suffix}", ROWS[:5])]).load_file()
    for rows in (source, source.map(dict)):
        results(rows.filter(lambda _: False).select("id").write_parquet("b.parquet"))
        assert pq.read_schema("b.parquet") == pa.schema({"id": pa.int64()})


@pytest.mark.parametrize("rows", [[{"x": 1}, {"x": "1"}], [{"x": {}}]])
def test_dropped_rows_cause_no_error(rows):
    source = Dataset.from_list([save("a.jsonl", rows)]).load_file()
    made = execute(source.filter(col("x").is_null()).write_parquet("b.parquet")).manifest
    assert made.total_rows == 0


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_two_columns_of_one_name_are_refused(suffix):
    write = write_jsonl_file if suffix == "jsonl" else write_parquet_file
    twice = pa.record_batch([[1], [2]], names=["x", "x"])
    for batch in (twice, pa.record_batch({"s": twice.to_struct_array()})):
        with pytest.raises(InputError, match=f"a.{suffix}: 2 columns are called 'x'"):
            write([batch], f"a.{suffix}")


def test_names_that_would_mislead_are_refused():
    with pytest.raises(InputError, match=r"a\.json: .*name it \.jsonl"):
        write_jsonl_file([[1, 2]], "a.json")
    for suffix in ("br", "zip", "SNAPPY"):
        with pytest.raises(InputError, match="cannot be written"):
            write_jsonl_file([{}], f"a.jsonl.{suffix}")
    assert os.listdir() == []
    assert write_parquet_file(ROWS[:1], "a.snappy.parquet")["count"] == 1
    assert write_binary_file([b"PK"], "a.zip")["count"] == 1


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_values_that_no_file_holds(suffix):
    loop = []
    loop.append(loop)
    for value in (loop, np.clongdouble(1j), np.datetime64(10**6, "Y"), object()):
        with pytest.raises(InputError, match=f"^a.{suffix}: "):
            (write_jsonl_file if suffix == "jsonl" else write_parquet_file)(
                [{"x": value}], f"a.{suffix}"
            )
