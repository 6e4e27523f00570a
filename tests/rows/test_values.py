"""Values that pyarrow's own conversions get wrong come through readers and writers whole."""

import datetime as dt
import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import results

from shardflow.dataset import Dataset, InputFileSpec, col, lit
from shardflow.dataset.readers import load_file
from shardflow.dataset.writers import write_jsonl_file, write_parquet_file
from shardflow.errors import FormatError, ShardError


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(column, **options):
    pq.write_table(pa.table({"x": column}), "a.parquet", **options)
    return Dataset.from_list(["a.parquet"]).load_file()


def column_in(path):
    return [row["x"] for row in load_file(path)]


def test_int96_beyond_the_range_of_nanoseconds():
    times = [dt.datetime(1, 1, 1), None, dt.datetime(9999, 12, 31, 1, 2, 3, 4)] * 20
    for values in (times, [{"at": [time], "n": 0.5} for time in times]):
        dataset = saved(values, use_deprecated_int96_timestamps=True)
        results(dataset.write_parquet("b.parquet"))
        assert column_in("a.parquet") == column_in("b.parquet") == values


def test_int96_keeps_its_nanoseconds_or_says_why_not():
    column = pa.array([1000] * 99 + [1001], pa.timestamp("ns"))
    dataset = saved(column, use_deprecated_int96_timestamps=True, compression="none")
    results(dataset.write_parquet("b.parquet"))
    assert pq.read_table("b.parquet")["x"].combine_chunks() == column
    epoch, far = (day.to_bytes(4, "little") for day in (2_440_588, 5_000_000))
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes().replace(epoch, far))
    with pytest.raises(FormatError, match=r"a\.parquet: the column 'x' has nanoseconds and years"):
        column_in("a.parquet")


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (pa.timestamp("ns"), "1970-01-01T00:00:01.000000001"),
        (pa.timestamp("ns", "UTC"), "1970-01-01T00:00:01.000000001Z"),
        (pa.timestamp("ns", "+01:00"), "1970-01-01T01:00:01.000000001+01:00"),
        (pa.time64("ns"), "00:00:01.000000001"),
        (pa.duration("ns"), "PT1.000000001S"),
    ],
    ids=str,
)
def test_nanoseconds(kind, text):
    column = pa.array([10**9 + 1, None, 10**9], kind)
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 3], column)], ["at"])
    for array in (nested, column):
        dataset = saved(array)
        results(dataset.map(lambda row: pickle.loads(pickle.dumps(row))).write_parquet("b.parquet"))
        assert pq.read_table("b.parquet") == pq.read_table("a.parquet")
    fine, _, coarse = column_in("a.parquet")
    assert (type(coarse).__module__, isinstance(fine, type(coarse))) == ("datetime", True)
    assert (fine.nanosecond, coarse < fine, coarse == fine) == (1, True, False)
    assert results(dataset.filter(col("x") == column[0])) == [{"x": fine}]
    results(dataset.write_jsonl("a.jsonl"))
    assert column_in("a.jsonl")[0] == text


def moment_of(nanos):
    return lit(np.datetime64(nanos, "ns")).evaluate({})


def duration_of(nanos):
    return lit(np.timedelta64(nanos, "ns")).evaluate({})


@given(*[st.integers(-2500, 2500)] * 2)
def test_nanoseconds_count_in_sums_and_comparisons(first, second):
    one, other = moment_of(first), moment_of(second)
    assert (one < other, len({one, other}) == 1) == (first < second, first == second)
    assert one - other == duration_of(first - second)
    row = {"t": one, "d": duration_of(second)}
    assert (col("t") + col("d")).evaluate(row) == row["d"] + one == moment_of(first + second)
    assert (col("t") - col("d")).evaluate(row) == moment_of(first - second)


def test_a_year_that_python_cannot_hold(cli):
    dataset = saved(pa.array([2**60], pa.timestamp("us")))
    cli("head", "a.parquet", code=1).assert_refused("a.parquet", "'x'")
    cli("convert", "a.parquet", "b.jsonl", code=1).assert_refused("a.parquet", "'x'")
    with pytest.raises(ShardError, match=r"a\.parquet: the column 'x'"):
        list(dataset)
    results(dataset.write_parquet("b.parquet"))
    assert pq.read_table("b.parquet") == pq.read_table("a.parquet")
    assert list(load_file(InputFileSpec("a.parquet", columns=[]))) == [{}]


def test_times_and_long_floats_of_numpy():
    times = np.array(["2024-01-02T00:00:00.000000001", "2024-01-03", "NaT"], "M8[ns]")
    np.save("a.npy", times)
    for rows in (list(load_file("a.npy")), [{"value": time} for time in times]):
        write_parquet_file(rows, "a.parquet")
        assert pq.read_table("a.parquet")["value"].combine_chunks() == pa.array(times)
        write_jsonl_file(rows, "a.jsonl")
        texts = [row["value"] for row in load_file("a.jsonl")]
        assert texts == ["2024-01-02T00:00:00.000000001", "2024-01-03T00:00:00", None]
    np.save("a.npy", np.array([10**6], "M8[Y]"))
    with pytest.raises(FormatError, match=r"a\.npy: "):
        list(load_file("a.npy"))
    third = np.longdouble(1) / 3
    write_jsonl_file([[third, np.array([np.nan], np.longdouble)]], "a.jsonl")
    assert json.loads(Path("a.jsonl").read_text(), parse_float=np.longdouble) == [third, [None]]


@pytest.mark.parametrize("key", ["k", 7])
def test_a_map_is_a_dict_that_stays_a_map(key):
    values = [{}] * 20 + [None, {key: [1]}, {key: None}]
    kind = pa.map_(pa.scalar(key).type, pa.list_(pa.int64()))
    dataset = saved(pa.array(values, kind))
    results(dataset.map(dict).reshard(1).write_parquet("b.parquet"))
    assert column_in("a.parquet") == column_in("b.parquet") == values
    assert pq.read_schema("b.parquet").types == [kind]
    results(dataset.write_jsonl("a.jsonl"))
    assert column_in("a.jsonl") == json.loads(json.dumps(values))


def test_maps_widen():
    whole = pa.array([{"z": 9}, None, {"a": 1}], pa.map_(pa.string(), pa.int8()))
    parts = [whole[1:], pa.array([{"b": 0.5}], pa.map_(pa.large_string(), pa.float64()))]
    write_parquet_file([pa.record_batch({"x": part}) for part in parts], "a.parquet")
    assert column_in("a.parquet") == [None, {"a": 1.0}, {"b": 0.5}]


def test_views_inside_other_types():
    rows = [{"n": n, "name": "long " * 5 * n, "pair": ["a", "b" * 20]} for n in (1, 2)]
    schema = {"n": pl.Int64, "name": pl.Categorical, "pair": pl.Array(pl.String, 2)}
    pl.DataFrame(rows, schema).write_ipc("a.arrow", compat_level=pl.CompatLevel.newest())
    dataset = Dataset.from_list(["a.arrow"]).load_file().filter(col("name") != rows[0]["name"])
    for suffix in ("jsonl", "parquet"):
        assert results(getattr(dataset, f"write_{suffix}")(f"b.{suffix}").load_file()) == rows[1:]


def test_a_layout_that_arrow_cannot_filter():
    batch = pa.record_batch({"x": pc.run_end_encode(pa.array([1, 1, 2]))})
    with pa.ipc.new_file("a.arrow", batch.schema) as file:
        file.write(batch)
    assert column_in(InputFileSpec("a.arrow", filter_expr=col("x") == 1)) == [1, 1]
