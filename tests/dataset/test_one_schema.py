"""The files of a write are one table, and columns that no step changed keep their types."""

import datetime as dt
import json
import os
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipelines import execute, needs_vortex, results, rows_in, save
from support import write

import shardflow
from shardflow.dataset import Context, Dataset, col
from shardflow.dataset._run import file_sink
from shardflow.dataset.writers import write_parquet_file
from shardflow.errors import InputError, ShardError, ShardflowError, ShardflowWarning

FORMATS = ["parquet", pytest.param("vortex", marks=needs_vortex)]


@pytest.fixture(autouse=True)
def _in_empty_folder(cli):
    pass


def loaded(*shards):
    for number, rows in enumerate(shards):
        save(f"in/{number}.jsonl", rows)
    return Dataset.from_files("in").load_file()


def table_job(dataset, suffix="parquet", **options):
    return getattr(dataset, f"write_{suffix}")(f"out/{{stem}}.{suffix}", **options)


def the_schema():
    first, *others = map(pq.read_schema, sorted(Path("out").glob("*.parquet")))
    assert all(first.equals(other, check_metadata=True) for other in others)
    return first


UNEVEN = [
    [{"score": 1, "meta": {}}],
    [{"score": -1}],
    [{"score": 0.5, "late": ["x"], "meta": {"a": 1}}, {"score": 2}],
    [{"score": 3, "late": [], "meta": {"b": None}}],
]
AS_ONE_TABLE = [
    {"score": 1, "meta": {"a": None, "b": None}, "late": None},
    {"score": 0.5, "meta": {"a": 1, "b": None}, "late": ["x"]},
    {"score": 2, "meta": None, "late": None},
    {"score": 3, "meta": {"a": None, "b": None}, "late": []},
]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("executor", ["inline", "local"])
def test_every_file_has_one_schema(suffix, executor):
    job = table_job(loaded(*UNEVEN).filter(col("score") > 0).map(dict), suffix)
    manifest = Context(2, executor).execute(job).manifest
    assert rows_in("out") == AS_ONE_TABLE
    assert len(manifest.schemas) == 1
    assert manifest.records == shardflow.build_manifest(["out"]).records
    if suffix == "parquet":
        assert pq.read_table("out").to_pylist() == AS_ONE_TABLE
        assert pl.read_parquet("out/*.parquet").to_dicts() == AS_ONE_TABLE
        assert duckdb.sql("SELECT sum(score) FROM 'out/*.parquet'").fetchall() == [(6.5,)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_shard_that_has_none_of_the_selected_columns(suffix):
    dataset = loaded([{"a": 1}] * 2, [{"late": 2}])
    execute(table_job(dataset.select("late"), suffix))
    assert rows_in("out") == [{"late": None}, {"late": None}, {"late": 2}]
    with pytest.raises(InputError, match="the records have no columns"):
        execute(table_job(dataset.map(lambda _: {}), suffix))


def test_only_the_files_that_differ_are_rewritten_and_no_step_runs_again(monkeypatch):
    def stamps():
        return [path.stat().st_mtime_ns for path in sorted(Path("out").glob("*.parquet"))]

    def interrupted(path):
        if path == "out/2.parquet":
            raise KeyboardInterrupt
        return read_output(path)

    dataset = loaded([{"n": 1}], [{"n": 0.5}], [{"n": 2}])
    job, read_output = table_job(dataset, skip_existing=True), file_sink.read_output
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("shardflow.dataset._run.writing.read_output", interrupted)
        execute(job)
    before = stamps()
    assert execute(job).counters == {"shardflow/shards_skipped": 3}
    assert [old == new for old, new in zip(before, stamps(), strict=True)] == [True, True, False]
    assert the_schema() == pa.schema({"n": pa.float64()})
    before = stamps()
    execute(job)
    assert stamps() == before


def test_kept_files_narrow_again_when_the_input_that_widened_them_changes():
    job = table_job(
        loaded([{"n": 1, "s": {"a": 1}}], [{"n": 0.5, "s": {"b": 1}, "x": 1}]), skip_existing=True
    )
    execute(job)
    save("in/1.jsonl", [{"n": 2}])
    assert execute(job).counters == {"shardflow/shards_skipped": 1}
    assert the_schema() == pa.schema({"n": pa.int64(), "s": pa.struct({"a": pa.int64()})})


def test_files_that_no_schema_holds_are_refused_every_time():
    dataset = loaded([{"x": 1}], [{"y": 1}], [{"x": "1"}])
    for _ in range(2):
        with pytest.raises(InputError, match=r"in in/0.jsonl and in in/2.jsonl.*as_json=\['x'\]"):
            execute(table_job(dataset, skip_existing=True))
    execute(table_job(dataset, as_json=["x"]))
    assert [row["x"] for row in rows_in("out")] == ["1", None, '"1"']
    with pytest.raises(ShardError, match="cannot be stored without loss"):
        execute(table_job(loaded([{"x": 2**60 + 1}], [{"x": 0.5}], [])))


BAD_VALUES = {"empty": {"deep": {}}, "mixed": [0, 4, "PER"], "surrogate": "\ud83d", "huge": 2**70}


@pytest.mark.parametrize("kind", BAD_VALUES)
@pytest.mark.parametrize("num_files", [1, 2])
def test_a_value_that_parquet_cannot_hold(kind, num_files, cli):
    rows = [*({"id": n} for n in range(100)), {"id": 100, "bad.v": BAD_VALUES[kind]}, {"id": 101}]
    dataset = loaded(rows, *[[{"id": 102}]] * (num_files - 1)).filter(col("id") > 50)
    place = r"in/0\.jsonl, line 101 has .*as_json=\['bad\.v'\] \(--as-json bad\.v\)"
    with pytest.raises(ShardflowError, match=place) as caught:
        execute(table_job(dataset))
    assert ("--on-error skip" in str(caught.value)) == (kind != "empty")
    execute(table_job(dataset, as_json=["bad.v"]))
    assert json.loads(rows_in("out")[49]["bad.v"]) == BAD_VALUES[kind]

    assert "in/0.jsonl, line 101" in cli("convert", "in", "a.parquet", code=1).err
    cli("convert", "in", "a.parquet", "--as-json", "bad.v")
    if kind != "empty":
        with pytest.warns(ShardflowWarning, match=r"skipped 1 record .*in/0\.jsonl"):
            counters = execute(table_job(dataset, on_error="skip")).counters
        assert (counters, len(rows_in("out"))) == ({"shardflow/records_skipped": 1}, 49 + num_files)


def test_a_record_that_is_no_dict(cli):
    write("a.jsonl", '{"a": 1}\nnull\n[1, 2]\n')
    cli("convert", "a.jsonl", "b.parquet", code=1).assert_refused("line 2", "--on-error skip")
    assert cli("convert", "a.jsonl", "b.parquet", "--on-error", "skip").json["rows_skipped"] == 2


def test_skipping_does_not_choose_between_records_that_disagree():
    with pytest.raises(InputError, match="holds both int64 and string: a record has 'a'"):
        write_parquet_file([{"x": 1}] * 99 + [{"x": "a"}], "a.parquet", on_error="skip")


LABEL = {"names": ["neg", "pos"], "_type": "ClassLabel"}
FEATURES = {"label": LABEL, "tags": {"feature": LABEL, "_type": "List"}}
COLUMNS = {
    "id": (pa.int32(), lambda n: n),
    "label": (pa.int64(), lambda n: n % 2),
    "tags": (pa.list_(pa.int64()), lambda n: [n % 2]),
    "tiny": (pa.int8(), lambda n: None if n % 3 else -n),
    "real": (pa.float32(), lambda n: n / 3 if n else float("nan")),
    "tokens": (pa.list_(pa.uint16()), lambda n: list(range(n))),
    "hash": (pa.uint64(), lambda n: n),
    "vector": (pa.list_(pa.float16(), 2), lambda n: np.array([n, 0.1], np.float16)),
    "text": (pa.large_string(), str),
    "kind": (pa.dictionary(pa.int32(), pa.string()), str),
    "level": (
        pa.dictionary(pa.int32(), pa.string(), True),
        lambda n: ["lo", "mid", "hi"][n % 10 % 3],
    ),
    "when": (pa.timestamp("ms", "+00:00"), lambda n: dt.datetime(2020, 1, 1 + n)),
    "price": (pa.decimal128(12, 2), Decimal),
    "meta": (pa.struct({"a": pa.int16()}), lambda n: {"a": n}),
    "map": (pa.map_(pa.string(), pa.int8()), lambda n: {"a": n}),
    "uuid": (pa.uuid(), lambda n: uuid.UUID(int=n).bytes),
    "unset": (pa.float32(), lambda _: None),
}


@pytest.fixture
def typed():
    os.mkdir("in")
    metadata = {"huggingface": json.dumps({"info": {"features": FEATURES}}), "pandas": "{}"}
    for number in range(2):
        rows = range(10 * number, 10 * number + 10)
        arrays = {name: pa.array(map(make, rows), dtype) for name, (dtype, make) in COLUMNS.items()}
        pq.write_table(pa.table(arrays, metadata=metadata), f"in/{number}.parquet")
    return Dataset.from_files("in").load_file()


def features():
    stored = (the_schema().metadata or {}).get(b"huggingface")
    return json.loads(stored)["info"]["features"] if stored else {}


def ids(dataset):
    return dataset.select("id")


def rebuilt(batch):
    return pa.table({name: batch[name] for name in batch.column_names})


UNCHANGING = {
    "nothing": lambda ds: ds,
    "expression": lambda ds: ds.filter(col("id") < 9),
    "function": lambda ds: ds.filter(lambda row: row["id"] < 9),
    "none kept": lambda ds: ds.filter(lambda _: False).deduplicate(col("id")),
    "map": lambda ds: ds.map(dict).take_per_shard(5),
    "flat_map": lambda ds: ds.flat_map(lambda row: [row, {**row}]),
    "map_shard": lambda ds: ds.map_shard(lambda rows, _: rows),
    "map_batches": lambda ds: ds.map(dict).map_batches(rebuilt),
    "deduplicate": lambda ds: ds.deduplicate(col("label")),
    "group_by": lambda ds: ds.group_by(col("label"), reducer=lambda _, rows: next(rows)),
    "reshard": lambda ds: ds.map(dict).reshard(30),
    "shuffle": lambda ds: ds.shuffle(0),
    "shuffle dicts": lambda ds: ds.map(dict).concat(ds).shuffle(0),
    "join": lambda ds: ids(ds).join(ds.filter(col("id") > 3), "id", "left"),
    "join dicts": lambda ds: ids(ds).map(dict).join(ds.map(dict), "id"),
    "partitioned join": lambda ds: ids(ds).join(ds.map(dict), "id", "left", num_output_shards=30),
    "merge join": lambda ds: ds.sorted_merge_join(ids(ds), col("id"), col("id")),
    "one merge join": lambda ds: (
        ids(ds).reshard(1).sorted_merge_join(ds.reshard(1), col("id"), col("id"))
    ),
}


@pytest.mark.parametrize("step", UNCHANGING)
def test_columns_that_no_step_changed(step, typed):
    dataset = UNCHANGING[step](typed)
    execute(dataset.write_parquet("out/{shard:02}.parquet"))
    assert the_schema() == pq.read_schema("in/0.parquet")
    assert (features(), list(the_schema().metadata)) == (FEATURES, [b"huggingface"])
    assert repr(rows_in("out")) == repr(results(dataset))
    for chunk in filter(len, pq.read_table("out")["level"].drop_null().chunks):
        assert chunk.dictionary.to_pylist() == ["lo", "mid", "hi"]


def relabel_in_place(row):
    row["tags"][0] = 7
    return row


CHANGING = {
    "one row": (lambda ds: ds.map(lambda r: r | {"label": r["label"] + (r["id"] == 17)}), "tags"),
    "in place": (lambda ds: ds.map(relabel_in_place).shuffle(1), "label"),
    "added again": (lambda ds: ds.select("tags").map(lambda r: r | {"label": 1}), "tags"),
    "batch": (
        lambda ds: ds.map_batches(lambda b: b.set_column(1, b.field(1), b[0].cast("int64"))),
        "tags",
    ),
    "other rows": (lambda ds: ds.concat(Dataset.from_list([{"label": 5}])), "tags"),
}


@pytest.mark.parametrize("step", CHANGING)
def test_a_changed_column_loses_its_feature(step, typed):
    change, kept = CHANGING[step]
    execute(change(typed).write_parquet("out/{shard}.parquet"))
    assert list(features()) == [kept]


def test_a_changed_column_keeps_its_type_only_if_its_values_fit(typed):
    def change(row):
        new = {"tiny": 200 * (row["id"] == 17), "real": row["id"] / 7, "hash": -row["id"]}
        return new | {"id": float(row["id"]), "uuid": b"x" * 16, "tokens": np.zeros(1, np.uint8)}

    execute(table_job(typed.map(change)))
    numbers = [pa.int64(), pa.float64(), pa.int64(), pa.float64()]
    assert the_schema().types == [*numbers, pa.binary(16), pa.list_(pa.uint8())]
    assert [row["real"] for row in rows_in("out")] == [n / 7 for n in range(20)]


def test_convert_keeps_types_and_features(typed, cli):
    write("in/README.md", "A card")
    assert cli("convert", "in", "out/{shard}.parquet", "--shard-size", "5kB").err == ""
    assert (the_schema(), features()) == (pq.read_schema("in/0.parquet"), FEATURES)
