"""Parquet's two decoders, ours and pyarrow's, give the same records and see the same damage.

Ours is chosen only for long rows, so the tests add a column of `padding` to reach it.
"""

import datetime as dt
import os
import random
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import results
from support import PUBLIC, needs_linux, needs_public, output_of

from shardflow._rows.chunks import NativeColumns
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import ReadHints, ReadRequest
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

either_decoder = pytest.mark.parametrize("width", [1, 600], ids=["pyarrow", "native"])


def padded(table, width=600):
    """The values differ, so that no dictionary makes the rows short again."""
    return table.append_column("padding", [[str(n).ljust(width) for n in range(len(table))]])


def is_read_natively(path):
    chunks = read_chunks(ReadRequest(path=str(path), hints=ReadHints(needs_arrow=False)))
    return isinstance(next(chunks), NativeColumns)


@given(
    st.lists(
        st.fixed_dictionaries({k: st.none() | v for k, (_, v) in COLUMNS.items()}),
        min_size=1,
        max_size=6,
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
    # With the longer rows, a row group is decoded in several steps.
    st.sampled_from([600, 100_000]),
)
def test_flat_files_are_read_natively(tmp_path, rows, options, start, length, expr, width):
    path, table = tmp_path / "a.parquet", padded(pa.Table.from_pylist(rows * 4, SCHEMA), width)
    pq.write_table(table, path, write_batch_size=3, data_page_size=20, **options)
    assert is_read_natively(path)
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
    table = padded(pa.table({"x": column}))
    pq.write_table(table, tmp_path / "a.parquet", store_schema=store_schema)
    assert repr(list(load_parquet(tmp_path / "a.parquet"))) == repr(
        pq.read_table(tmp_path / "a.parquet").to_pylist()
    )


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "encodings",
    [
        {"text": "DELTA_BYTE_ARRAY", "n": "DELTA_BINARY_PACKED", "m": "DELTA_BINARY_PACKED"},
        {"text": "DELTA_LENGTH_BYTE_ARRAY", "ok": "RLE"},
        dict.fromkeys("nmxy", "BYTE_STREAM_SPLIT"),
    ],
    ids=["delta", "lengths", "split"],
)
def test_every_encoding_and_codec_is_read(encodings, version, compression, tmp_path):
    rows = [
        {
            "text": f"t{n}",
            "n": 2**63 - 1 - n % 2 * (2**64 - 1),
            "m": -n,
            "x": n,
            "y": n,
            "ok": n < 5,
        }
        for n in range(9)
    ]
    path, table = tmp_path / "a.parquet", padded(pa.Table.from_pylist(rows + [{}] * 9, SCHEMA))
    options = {"column_encoding": encodings, "data_page_version": version, "use_dictionary": False}
    pq.write_table(table, path, row_group_size=9, compression=compression, **options)
    assert list(load_parquet(path)) == table.to_pylist()


def with_pairs(value):
    """Spell maps as pyarrow does."""
    if isinstance(value, dict):
        pairs = [(key, with_pairs(item)) for key, item in value.items()]
        return dict(pairs) if type(value) is dict else pairs
    return list(map(with_pairs, value)) if isinstance(value, list) else value


@needs_public
def test_each_public_column_is_as_pyarrow_reads_it(monkeypatch):
    # These files cannot be padded, and they are the only ones from other writers.
    monkeypatch.setattr("shardflow._rows.readers.parquet._MIN_ROW_BYTES", 1)
    compared = 0
    for path in sorted((PUBLIC / "parquet-testing").rglob("*.parquet")):
        table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        for name in table.schema.names:
            ours = list(load_parquet(InputFileSpec(path, columns=[name])))
            theirs = table.select([name]).to_pylist()
            assert repr(with_pairs(ours)) == repr(theirs), (path, name)
            compared += 1
    assert compared > 100


@either_decoder
def test_changed_bytes_give_an_error_or_the_right_rows(width, tmp_path, capfd):
    path, rng = tmp_path / "a.parquet", random.Random(0)
    table = padded(
        pa.table({"n": range(300), "text": [f"row {n % 50}" * 9 for n in range(300)]}), width
    )
    pq.write_table(table, path, row_group_size=100, write_page_checksum=True)
    assert is_read_natively(path) == (width > 1)
    sound, rows, messages = path.read_bytes(), table.to_pylist(), []
    pages = len(sound) - pq.read_metadata(path).serialized_size - 8
    for place in rng.sample(range(pages), 300):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 0x55]) + sound[place + 1 :])
        try:
            assert list(load_parquet(path)) == rows, place
        except FormatError as error:
            messages.append(str(error))
    assert (len(messages) > 200, capfd.readouterr().err) == (True, "")
    assert all(message.startswith(f"{path}: ") for message in messages)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_page_is_an_error_and_no_other_decoder_is_tried(has_checksum, tmp_path):
    path, table = tmp_path / "a.parquet", padded(pa.table({"x": [f"row {n}" for n in range(30)]}))
    pq.write_table(table, path, 10, compression="none", write_page_checksum=has_checksum)
    path.write_bytes(path.read_bytes().replace(b"row 25", b"row \xff5"))
    script = """
        import sys
        from shardflow.dataset.readers import load_file
        from shardflow.errors import FormatError
        rows = []
        try:
            rows.extend(load_file(sys.argv[1]))
        except FormatError as error:
            print(len(rows), "pyarrow" in sys.modules, error)
    """
    expected = f"20 False {path}: cannot be decoded: row group 2 is damaged"
    assert output_of(script, path).startswith(expected)


@needs_linux
def test_a_failed_read_is_not_taken_for_damage(tmp_path):
    path, table = tmp_path / "a.parquet", padded(pa.table({"n": range(30)}), 10_000)
    pq.write_table(table, path, row_group_size=10, compression="none")
    rows = load_parquet(path)
    next(rows)
    (opened,) = (link for link in Path("/proc/self/fd").iterdir() if link.resolve() == path)
    with path.open("ab") as unreadable:
        os.dup2(unreadable.fileno(), int(opened.name))
    with pytest.raises(OSError, match="Bad file descriptor"):
        list(rows)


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


def edit_footer(path, old, new):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    before, found, after = data[start:-8].rpartition(old)
    assert found
    footer = before + new + after
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def thrift_integer(number, step=1):
    """Encode a 64-bit field whose ID is `step` more than that of the field before it."""
    rest, text = (number << 1) ^ (number >> 63), bytes([step << 4 | 6])
    while rest > 127:
        rest, text = rest >> 7, text + bytes([rest & 127 | 128])
    return text + bytes([rest])


@either_decoder
@pytest.mark.parametrize("count", [-5, 0, 7, 30])
@pytest.mark.parametrize("is_flat", [True, False])
def test_a_wrong_count_of_a_row_group_is_damage(count, is_flat, width, tmp_path):
    path, texts = tmp_path / "a.parquet", [str(n).ljust(2 * width) for n in range(20)]
    pq.write_table(pa.table({"x": texts if is_flat else [[text, ""] for text in texts]}), path)
    # The footer has a row group's count after its size.
    size = thrift_integer(pq.read_metadata(path).row_group(0).total_byte_size)
    edit_footer(path, size + thrift_integer(20), size + thrift_integer(count))
    assert pq.read_metadata(path).row_group(0).num_rows == count
    with pytest.raises(FormatError, match=r"a\.parquet: .*(footer|row group 0) is damaged"):
        list(load_parquet(path))


@pytest.mark.parametrize("quirk", ["dictionary offset of 0", "size without the dictionary header"])
def test_the_quirks_of_old_writers(quirk, tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"x": [str(n).ljust(600) for n in range(20)]})
    pq.write_table(table, path)
    metadata = pq.read_metadata(path)
    chunk = metadata.row_group(0).column(0)
    size, data_offset = chunk.total_compressed_size, thrift_integer(chunk.data_page_offset, 2)
    if quirk == "dictionary offset of 0":
        offsets = data_offset + thrift_integer(chunk.dictionary_page_offset, 2)
        edit_footer(path, offsets, thrift_integer(4, 2) + thrift_integer(0, 2))
    else:  # parquet-mr before 1.2.9
        edit_footer(
            path, thrift_integer(size) + data_offset, thrift_integer(size - 15) + data_offset
        )
        writer = metadata.created_by.encode()
        edit_footer(path, writer, b"parquet-mr version 1.2.8".ljust(len(writer)))
    assert list(load_parquet(path)) == pq.read_table(path).to_pylist() == table.to_pylist()
