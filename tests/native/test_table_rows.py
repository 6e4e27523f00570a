"""Parquet, Arrow IPC and Vortex, against pyarrow."""

import io
import os
import struct
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, MIB, parquet_bytes, stream, verdict, write

from shardflow_native import scan

# Each type, and its name in a manifest.
simple_types = st.sampled_from(
    [
        (pa.bool_(), "bool"),
        (pa.int8(), "int8"),
        (pa.uint32(), "uint32"),
        (pa.int64(), "int64"),
        (pa.float16(), "halffloat"),
        (pa.float32(), "float"),
        (pa.float64(), "double"),
        (pa.string(), "string"),
        (pa.large_string(), "string"),
        (pa.dictionary(pa.int32(), pa.string()), "string"),
        (pa.binary(), "binary"),
        (pa.binary(3), "fixed_size_binary[3]"),
        (pa.decimal128(10, 2), "decimal(10, 2)"),
        (pa.date32(), "date"),
        (pa.time64("us"), "time[us]"),
        (pa.timestamp("ms"), "timestamp[ms]"),
        (pa.timestamp("ns", "UTC"), "timestamp[ns, tz=UTC]"),
        (pa.null(), "null"),
    ]
)


def nested(inner):
    def around(make, text):
        return inner.map(lambda pair: (make(pair[0]), text.format(pair[1])))

    return (
        around(pa.list_, "list<{}>")
        | around(pa.large_list, "list<{}>")
        | around(lambda kind: pa.map_(pa.string(), kind), "map<string, {}>")
        | around(
            lambda kind: pa.struct({"x": kind, "a b": pa.int8()}), 'struct<x: {}, "a b": int8>'
        )
    )


schemas = st.dictionaries(
    st.text("aé .", min_size=1, max_size=4),
    st.recursive(simple_types, nested, max_leaves=3),
    min_size=1,
    max_size=4,
)


def arrow_bytes(writer, schema, sizes, **options):
    sink = io.BytesIO()
    with writer(sink, schema, **options) as file:
        for size in sizes:
            columns = [pa.nulls(size, field.type) for field in schema]
            file.write_table(pa.table(columns, schema=schema))
    return sink.getvalue()


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("a.parquet", pq.ParquetWriter),
        ("a.arrow", pa.ipc.new_file),
        ("a.arrow", pa.ipc.new_stream),
        ("no-suffix", pa.ipc.new_stream),
    ],
)
@settings(max_examples=80)
@given(columns=schemas, sizes=st.lists(st.integers(0, 50), max_size=4), piece=st.integers(1, 900))
def test_rows_and_types(name, writer, columns, sizes, piece):
    schema = pa.schema({column: kind for column, (kind, _) in columns.items()})
    result = stream(name, arrow_bytes(writer, schema, sizes), [piece])
    assert verdict(result) == (sum(sizes), None)
    assert result.schema == tuple((column, text) for column, (_, text) in columns.items())


SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string()})


@pytest.mark.parametrize(
    ("name", "writer"), [("a.parquet", pq.ParquetWriter), ("a.arrow", pa.ipc.new_file)]
)
def test_a_file_cut_anywhere_is_truncated(name, writer):
    data = arrow_bytes(writer, SCHEMA, [3, 4])
    for length in range(len(data)):
        assert verdict(stream(name, data[:length])) == (None, "truncated"), length


def test_a_cut_arrow_stream_is_truncated_or_if_between_messages_noted():
    data = arrow_bytes(pa.ipc.new_stream, SCHEMA, [3, 4])
    results = [stream("a.arrow", data[:length]) for length in range(len(data))]
    noted = [result.row_count for result in results if "no end mark" in (result.note or "")]
    assert noted == [0, 3, 7]
    assert sum(verdict(result) == (None, "truncated") for result in results) == len(data) - 3


@pytest.mark.parametrize("options", [{"compression": "zstd"}, {"use_legacy_format": True}], ids=str)
@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_options(writer, options):
    data = arrow_bytes(writer, SCHEMA, [3, 4], options=pa.ipc.IpcWriteOptions(**options))
    assert verdict(stream("a.feather", data)) == (7, None)


def test_joined_files_are_not_counted_as_one():
    for writer in (pa.ipc.new_file, pa.ipc.new_stream):
        data = arrow_bytes(writer, SCHEMA, [3]) + arrow_bytes(writer, SCHEMA, [4, 5])
        assert verdict(stream("a.arrow", data)) == (None, "corrupt")


def test_parquet_that_lost_its_middle():
    data = parquet_bytes({"n": range(5000)})
    assert verdict(stream("a.parquet", data[:100] + data[20_000:])) == (None, "truncated")


def test_a_parquet_summary_file_adds_no_rows(tmp_path):
    collected = []
    pq.write_to_dataset(pa.table({"n": [1, 2]}), tmp_path, metadata_collector=collected)
    pq.write_metadata(pa.schema({"n": pa.int64()}), tmp_path / "_metadata", collected)
    assert verdict(scan([tmp_path / "_metadata"])[0]) == (None, None)


def test_a_footer_has_limits(tmp_path):
    ending = struct.pack("<I", 257 * MIB) + b"PAR1"
    assert "longer than the file" in stream("a.parquet", b"PAR1\0" + ending).problem["detail"]
    path = write(tmp_path / "a.parquet", b"PAR1")
    os.truncate(path, 258 * MIB)
    with path.open("ab") as file:
        file.write(ending)
    assert "limit of 256 MiB" in scan([path])[0].problem["detail"]


def test_a_schema_has_a_limit_of_depth():
    kind = pa.int8()
    for _ in range(300):
        kind = pa.struct({"x": kind})
    data = arrow_bytes(pq.ParquetWriter, pa.schema({"x": kind}), [], store_schema=False)
    assert "limits" in stream("a.parquet", data).problem["detail"]


VORTEX = (DATA / "cases/files/table.vortex").read_bytes()


@pytest.mark.parametrize("name", ["a.vortex", "no suffix #1 [x] %20 *?"])
def test_vortex(name, cli):
    pytest.importorskip("vortex")
    write(f"d/{name}", VORTEX)
    write("d/z-cut.vortex", VORTEX[:-9])
    write("d/z-damaged.vortex", VORTEX[:-100] + bytes(96) + VORTEX[-4:])
    manifest = cli("index", "d").json
    whole, cut, damaged = manifest["records"]
    assert whole["row_count"] == 7
    assert [column["type"] for column in manifest["schemas"][whole["schema_id"]]] == [
        "int64",
        "string",
    ]
    assert (cut["problem"]["kind"], damaged["problem"]["kind"]) == ("truncated", "corrupt")


def test_vortex_without_its_extra_gets_no_count_and_one_hint(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "vortex", None)
    for n in range(9):
        write(f"d/{n}.vortex", VORTEX)
    outcome = cli("index", "d", "--strict")
    assert {record["row_count"] for record in outcome.json["records"]} == {None}
    (hint,) = outcome.err.splitlines()
    assert "`vortex` extra" in hint
