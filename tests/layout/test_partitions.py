"""Hive's folders become columns, and the reports add them up."""

import os

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from pipelines import TYPED_SUFFIXES, results, rows_in, save
from support import write

import shardflow
from shardflow.dataset import Dataset, col
from shardflow.dataset.readers import load_file
from shardflow.errors import ShardError

ROWS = [
    {"id": 0, "lang": "en", "year": 2023},
    {"id": 1, "lang": "en", "year": 2024},
    {"id": 2, "lang": "pt/BR é", "year": -1},
    {"id": 3, "lang": None, "year": None},
]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.fixture
def data(cli):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), "d", ["lang", "year"])


def test_every_reader_gives_what_pyarrow_and_duckdb_do(cli, data):
    assert by_id(pa.dataset.dataset("d", partitioning="hive").to_table().to_pylist()) == ROWS
    assert duckdb.sql("from 'd/**/*.parquet' order by id").fetchall() == [
        tuple(row.values()) for row in ROWS
    ]
    cli("index", os.path.abspath("d"), "-o", "m.json")
    cli("plan", "--manifest", "m.json", "--seed", 0, "-o", "plan.json")
    sources = [Dataset.from_files(pattern) for pattern in ("d", "d/**/*.parquet", "d/*/*/*")]
    for source in [*sources, Dataset.from_manifest("m.json"), Dataset.from_plan("plan.json")]:
        assert by_id(source.load_file()) == by_id(source.load_parquet()) == ROWS
    assert by_id(shardflow.RowStream("m.json", seed=0)) == ROWS
    cli("convert", "d", "out/a.parquet")
    assert by_id(rows_in("out")) == ROWS


def test_what_duckdb_writes(cli):
    table = pa.Table.from_pylist(ROWS)
    duckdb.from_arrow(table).write_parquet("d", partition_by=["lang", "year"])
    assert by_id(Dataset.from_files("d").load_file()) == ROWS


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
def test_a_filter_skips_the_other_folders_files(suffix, cli):
    save(f"d/lang=en/0.{suffix}", [{"id": 1}])
    write(f"d/lang=fr/0.{suffix}", "Entry not found")
    english = Dataset.from_files("d").load_file().filter(col("lang") == "en")
    assert results(english) == [{"id": 1, "lang": "en"}]
    assert results(english.select("lang")) == [{"lang": "en"}]
    assert results(Dataset.from_files("d/lang=en").load_file()) == [{"id": 1, "lang": "en"}]


def test_a_file_that_is_read_alone_has_its_folder_s_columns(cli):
    path = save("d/lang=en/0.parquet", [{"id": 1}])
    assert list(load_file(path)) == [{"id": 1, "lang": "en"}]


@pytest.mark.parametrize("values", [["007", "12"], ["2024-01-02"], ["1", "x"], ["1.5"]])
def test_values_that_stay_text(values, cli):
    for value in values:
        write(f"d/key={value}/0.jsonl")
    assert [row["key"] for row in Dataset.from_files("d").load_file()] == values


def test_a_filter_of_the_wrong_type_is_an_error(data):
    with pytest.raises(ShardError, match="'year' integers"):
        list(Dataset.from_files("d").load_file().filter(col("year") == "2024"))


def test_a_file_s_own_column_stays_and_is_filtered(cli):
    save("d/lang=en/0.parquet", [{"lang": "en-GB"}])
    assert results(Dataset.from_files("d").load_file()) == [{"lang": "en-GB"}]


def test_folders_above_the_input_give_no_columns(cli):
    write("lr=3/d/0.jsonl")
    assert results(Dataset.from_files("lr=3/d").load_file()) == [{"a": 1}]


def test_totals_by_folder_and_partition(cli):
    for path, size in {"lang=en/part=1/a": 8, "lang=en/part=2/a": 4, "lang=fr/part=1/a": 2}.items():
        write(f"d/{path}.bin", b"\1" * size)
    write("d/lang=en/README.md")
    cli("index", "d", "--tokens", "uint16", "-o", "m.json")
    summary = cli("inspect", "--manifest", "m.json").json
    english = {"shard_count": 2, "size_bytes": 12, "rows": 2, "tokens": 6}
    assert {"key": "lang", "value": "en", **english} in summary["partitions"]
    folder = {
        "folder": "d/lang=en/part=1",
        "shard_count": 1,
        "size_bytes": 8,
        "rows": 1,
        "tokens": 4,
    }
    assert (folder in summary["folders"], summary["total_tokens"]) == (True, 7)
    for command in ("inspect --format markdown", "inspect --format table", "report"):
        assert "Partitions" in cli(*command.split(), "--manifest", "m.json").out


@pytest.mark.parametrize("condition", [col("ok"), ~col("ok"), col("ok") & (col("a") == 1)])
def test_text_is_not_taken_for_true(condition, cli):
    write("d/ok=false/0.jsonl")
    with pytest.raises(ShardError, match="'ok' text"):
        list(Dataset.from_files("d").load_file().filter(condition))
