"""Parquet's two readers, ours and pyarrow's, give the same records and see the same damage."""

import datetime as dt
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import results
from support import PUBLIC, needs_public, output_of

from shardflow._rows.readers import parquet, parquet_arrow
from shardflow.dataset import Dataset, InputFileSpec, col
from shardflow.dataset.readers import load_parquet
from shardflow.dataset.writers import write_jsonl_file
from shardflow.errors import FormatError

COLUMNS = {
    "text": (pa.string(), st.text('aé"\n\U0001f600', max_size=4)),
    "n": (pa.int64(), st.integers(-3, 3) | st.just(2**63 - 1)),
    "m": (pa.int32(), st.integers(-3, 3)),
    "x": (pa.float32(), st.floats(width=32)),
    "y": (pa.float64(), st.floats()),
    "ok": (pa.bool_(), st.booleans()),
}
SCHEMA = pa.schema({name: kind for name, (kind, _) in COLUMNS.items()})
FILTERS = [None, col("n") > 0, col("text") >= "é", col("x") < 1, col("ok") & (col("m") != 1)]
FILTERS += [col("y").is_null(), col("absent").is_null(), col("y") != 0.0]


@pytest.fixture(autouse=True)
def _however_narrow(monkeypatch):
    monkeypatch.setattr(parquet, "_NARROWEST_ROW", 1)
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 500)


@given(
    st.lists(
        st.fixed_dictionaries({k: st.none() | v for k, (_, v) in COLUMNS.items()}), max_size=6
    ),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["none", "snappy", "zstd"]),
            "use_dictionary": st.booleans(),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
            "row_group_size": st.sampled_from([1, 7, 100]),
        }
    ),
    st.integers(0, 20),
    st.none() | st.integers(0, 20),
    st.sampled_from(FILTERS),
)
def test_flat_files_need_no_pyarrow(tmp_path, monkeypatch, rows, options, start, length, expr):
    monkeypatch.setattr(parquet_arrow, "read_with_arrow", None)
    path, table = tmp_path / "a.parquet", pa.Table.from_pylist(rows * 4, SCHEMA)
    pq.write_table(table, path, write_batch_size=3, data_page_size=20, **options)
    if not rows:
        return
    stop = None if length is None else start + length
    expected = [row for row in table.to_pylist()[start:stop] if expr is None or expr.evaluate(row)]
    spec = InputFileSpec(path, row_start=start, row_end=stop, filter_expr=expr)
    assert repr(list(load_parquet(spec))).replace("-0.0", "0.0") == repr(expected).replace(
        "-0.0", "0.0"
    )
    results(Dataset.from_list([spec]).load_file().write_jsonl(tmp_path / "a.jsonl"))
    write_jsonl_file(load_parquet(spec), tmp_path / "b.jsonl")
    assert (tmp_path / "a.jsonl").read_bytes() == (tmp_path / "b.jsonl").read_bytes()


@pytest.mark.parametrize(
    "column",
    [
        pa.array([dt.timedelta(seconds=3)]),
        pa.array([dt.datetime(2024, 1, 2)]),
        pa.array([dt.date(2024, 1, 2)]),
        pa.array([2**64 - 1], pa.uint64()),
        pa.array([2**32 - 1], pa.uint32()),
        pa.array([b"x"]),
        pa.array([None]),
        pa.array([[1]]),
        pa.array([{"a": 1}]),
        pa.array(["x"]).dictionary_encode(),
        pa.array([1], pa.int8()).cast(pa.bool8()),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.parametrize("store_schema", [True, False])
def test_other_types_keep_their_meaning(column, store_schema, tmp_path):
    pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet", store_schema=store_schema)
    assert repr(list(load_parquet(tmp_path / "a.parquet"))) == repr(
        pq.read_table(tmp_path / "a.parquet").to_pylist()
    )


def with_pairs(value):
    """Spell maps as pyarrow does."""
    if isinstance(value, dict):
        pairs = [(key, with_pairs(item)) for key, item in value.items()]
        return dict(pairs) if type(value) is dict else pairs
    return list(map(with_pairs, value)) if isinstance(value, list) else value


@needs_public
def test_each_public_column_is_as_pyarrow_reads_it():
    compared = 0
    for path in sorted((PUBLIC / "parquet-testing").rglob("*.parquet")):
        table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        for name in table.schema.names:
            ours = list(load_parquet(InputFileSpec(path, columns=[name])))
            theirs = table.select([name]).to_pylist()
            assert repr(with_pairs(ours)) == repr(theirs), (path, name)
            compared += 1
    assert compared > 100


def test_changed_bytes_give_an_error_or_the_right_rows(tmp_path, capfd):
    path, rng = tmp_path / "a.parquet", random.Random(0)
    rows = [{"n": n, "text": f"row {n % 50}" * 9} for n in range(300)]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100, write_page_checksum=True)
    sound, refused = path.read_bytes(), 0
    pages = len(sound) - pq.read_metadata(path).serialized_size - 8
    for place in rng.sample(range(pages), 300):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 0x55]) + sound[place + 1 :])
        try:
            assert list(load_parquet(path)) == rows, place
        except FormatError:
            refused += 1
    assert (refused > 200, capfd.readouterr().err) == (True, "")


def test_pyarrow_goes_on_from_where_our_reader_gave_up(tmp_path, monkeypatch):
    rows = [{"n": n, "text": f"row {n}" * 9} for n in range(300)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=100)
    made, columns = [], parquet.Columns

    def failing(*arguments):
        made.append(1)
        if len(made) == 20:
            raise parquet._Damage
        return columns(*arguments)

    monkeypatch.setattr(parquet, "Columns", failing)
    assert list(load_parquet(InputFileSpec(tmp_path / "a.parquet", row_start=5))) == rows[5:]
    assert len(made) == 20


def test_documents_are_read_without_importing_pyarrow(tmp_path):
    pl.DataFrame({"id": range(9), "text": [f"{n}" * 2000 for n in range(9)]}).write_parquet(
        tmp_path / "a.parquet"
    )
    script = """
        import sys
        from shardflow.dataset.readers import load_file
        print(sum(len(row["text"]) for row in load_file(sys.argv[1])), "pyarrow" in sys.modules)
    """
    assert output_of(script, tmp_path / "a.parquet") == "18000 False"


def with_count(path, old, new):
    """Change a row group's count, which the footer has after the group's size."""
    data, size = path.read_bytes(), pq.read_metadata(path).row_group(0).total_byte_size

    def field(number):
        rest, text = (number << 1) ^ (number >> 63), b"\x16"
        while rest > 127:
            rest, text = rest >> 7, text + bytes([rest & 127 | 128])
        return text + bytes([rest])

    before, found, after = data.rpartition(field(size) + field(old))
    assert found
    path.write_bytes(before + field(size) + field(new) + after)
    assert pq.read_metadata(path).row_group(0).num_rows == new


@pytest.mark.parametrize("count", [-5, 0, 7, 30])
@pytest.mark.parametrize("value", ["text", [1, 2]], ids=["flat", "nested"])
def test_a_wrong_count_of_a_row_group_is_damage(count, value, tmp_path):
    pq.write_table(pa.table({"x": [value] * 20}), tmp_path / "a.parquet")
    with_count(tmp_path / "a.parquet", 20, count)
    with pytest.raises(FormatError, match=r"a\.parquet: .*footer is damaged"):
        list(load_parquet(tmp_path / "a.parquet"))
