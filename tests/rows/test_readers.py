"""Readers give `row_count` records, as they were written, or say what is wrong."""

import csv
import gzip
import io
import json
import math
import tarfile
import warnings
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import HAS_VORTEX, TYPED_SUFFIXES, execute, save
from support import (
    CODECS,
    DATA,
    MIB,
    PUBLIC,
    json_lines,
    needs_public,
    output_of,
    read_table,
    write,
)

from shardflow.dataset import Dataset, InputFileSpec, col
from shardflow.dataset.readers import load_file, load_jsonl, load_parquet, load_zip_members
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow_native import scan

CASES = [
    r for r in read_table(DATA / "cases/expected.tsv") if HAS_VORTEX or "vortex" not in r["path"]
]


def read(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShardflowWarning)
        return list(load_file(path, **options))


@pytest.mark.parametrize("row", CASES, ids=lambda row: row["path"])
@pytest.mark.parametrize("codec", [None, "zst"])
def test_case(row, codec, tmp_path):
    path = DATA / "cases/files" / row["path"]
    if codec:
        if path.suffix[1:] in [*CODECS, "vortex"] or row["path"] == "_SUCCESS":
            return
        path = write(tmp_path / f"{path.name}.{codec}", CODECS[codec][1](path.read_bytes()))
    if row["row_count"] or row["path"] == "_SUCCESS":
        records = read(path)
        assert len(records) == int(row["row_count"] or 0)
        for start in range(len(records) + 1):
            assert (
                read(InputFileSpec(path, row_start=start, row_end=start + 2)) == records[start:][:2]
            )
    else:
        with pytest.raises(FormatError, match=row["problem"] or "no records") as caught:
            read(path)
        assert str(caught.value).startswith(f"{path}: ")


@needs_public
@pytest.mark.parametrize("suite", ["arrow-ipc", "csv-spectrum", "parquet-testing", "webdataset"])
def test_public_suite(suite):
    rows = read_table(PUBLIC / suite / "expected.tsv")
    assert rows
    for row in rows:
        path = PUBLIC / suite / row["path"]
        if "encrypt" in path.name:
            with pytest.raises(FormatError, match=f"{path.name}: .*(?i:crypt)"):
                read(path)
            continue
        records = read(path)
        assert len(records) == int(row["row_count"]), path
        if suite == "csv-spectrum":
            assert records == json.loads(
                (path.parent.parent / f"json/{path.stem}.json").read_bytes()
            )
        assert execute(Dataset.from_list([path]).load_file().count()).results == [len(records)]


def test_json_values_come_back_as_written(tmp_path):
    lines = [
        '{"when": "2024-01-02T03:04:05Z", "big": 123456789012345678901234567890, "x": 1.0}',
        '{"lone": "\\ud800", "nan": NaN, "huge": 1e999, "max": 18446744073709551615}',
        "{}",
        "[1]",
    ]
    first, second, *rest = read(write(tmp_path / "a.jsonl", "\n".join(lines)))
    assert repr(first) == repr(json.loads(lines[0]))
    assert math.isnan(second.pop("nan"))
    assert second == {"lone": "\ud800", "huge": math.inf, "max": 2**64 - 1}
    assert rest == [{}, [1]]


@pytest.mark.parametrize("bad", [b"{oops}", b"{} {}", b'{"a": "\xff"}', b'{"a":', b"[" * 5000])
def test_a_bad_line_is_named_or_skipped_and_counted(bad, tmp_path):
    path = write(tmp_path / "a.jsonl", json_lines(30_000) + b"\n" + bad + b"\n" + json_lines(2))
    with pytest.raises(FormatError, match=r"a\.jsonl: line 30002: "):
        read(path)
    with pytest.warns(ShardflowWarning, match="skipped 1 bad record, the first at line 30002"):
        result = execute(Dataset.from_list([path]).load_jsonl(on_error="skip").count())
    assert (result.results, result.counters) == ([30_002], {"shardflow/records_skipped": 1})


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_cut_stream_is_an_error(suffix, on_error, tmp_path):
    packed = CODECS[suffix][1](json_lines(60_000))
    assert len(read(write(tmp_path / f"a.jsonl.{suffix}", packed * 2))) == 120_000
    for size in (5, len(packed) // 2, len(packed) - 1):
        with pytest.raises(FormatError, match="truncated"):
            read(write(tmp_path / f"a.jsonl.{suffix}", packed[:size]), on_error=on_error)


def test_memory_does_not_follow_how_far_a_file_expands(tmp_path):
    block = (b'{"text": "' + b"a" * 5000 + b'"}\n') * 4000
    path = write(tmp_path / "a.jsonl.zst", CODECS["zst"][1](block) * 40)
    script = """
        import re, sys
        from shardflow.dataset.readers import load_file
        count = sum(1 for _ in load_file(sys.argv[1]))
        print(count, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10)
    """
    count, peak = map(int, output_of(script, path).split())
    assert (count, peak < 100) == (160_000, True)


def test_records_longer_than_a_block(tmp_path):
    text = 'x"\n,]' * MIB
    rows = [{"a": "1", "b": text}, {"a": "2", "b": ""}, {"a": "3", "b": text}]
    for suffix in ("jsonl", "json"):
        assert read(save(tmp_path / f"a.{suffix}", rows)) == rows
    table = io.StringIO()
    csv.writer(table).writerows([["a", "b"], *(row.values() for row in rows)])
    assert read(write(tmp_path / "a.csv", table.getvalue())) == rows


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\,[]{}\né', max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text('k",]', max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(
    st.lists(values, max_size=6),
    st.sampled_from([None, 0, 2]),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_the_elements_of_any_array(tmp_path, elements, indent, encoding):
    text = json.dumps(elements, indent=indent, ensure_ascii=False)
    assert read(write(tmp_path / "a.json", text.encode(encoding))) == elements


@given(
    st.text('ab1,;\t"\r\n ', max_size=40),
    st.sampled_from(["csv", "tsv", "txt"]),
    st.booleans(),
    st.sampled_from([1, 1, 1, 9000]),
)
def test_any_table_or_text_has_the_counted_rows(tmp_path, text, suffix, header, copies):
    path = write(tmp_path / f"a.{suffix}", text * copies)
    (found,) = scan([path], header=header)
    if found.problem:
        with pytest.raises(FormatError, match=found.problem["kind"]):
            read(path, header=header)
    elif found.row_count is None or "cannot be read" in (found.note or ""):
        with pytest.raises(FormatError, match=r"\(.*--"):
            read(path, header=header)
    else:
        assert len(read(path, header=header)) == found.row_count


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "sep=;\r\nx;y\r\n1;2,5\r\n", [{"x": "1", "y": "2,5"}]),
        ("a.csv", "Sales in March\n\nx,y\n1,2\n", [{"x": "1", "y": "2"}]),
        ("a.csv", "x,,x\n1,2,3\n", [{"x": "1", "column_2": "2", "x_3": "3"}]),
        ("a.tsv", 'x\ty\n"a\tb"\t"c""d"\n', [{"x": "a\tb", "y": 'c"d'}]),
        ("a.tsv", 'x\ty\n"a\tb\n"c" d\te\n', [{"x": '"a', "y": "b"}, {"x": '"c" d', "y": "e"}]),
        ("a.txt", "\ufeffone\r\n\r\ntwo", [{"text": "one"}, {"text": ""}, {"text": "two"}]),
        ("a.txt", "one\rtwo\r", [{"text": "one"}, {"text": "two"}]),
    ],
)  # fmt: skip
def test_cells_and_lines(name, content, expected, tmp_path):
    assert read(write(tmp_path / name, content)) == expected


def test_tables_say_what_they_assumed_or_cannot_read(tmp_path):
    with pytest.warns(ShardflowWarning, match="1 title row above the header was skipped"):
        list(load_file(write(tmp_path / "a.csv", "Sales in March\n\nx,y\n1,2\n")))
    with pytest.raises(FormatError, match="line 4: it is not UTF-8"):
        read(write(tmp_path / "a.csv", 'x,y\r\n"1\r\n",2\r\n3,é\r\n'.encode("cp1252")))
    with pytest.raises(FormatError, match="header is not UTF-8"):
        read(write(tmp_path / "a.csv", "é,y\n1,2\n".encode("cp1252")), on_error="skip")


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
def test_a_spec_takes_the_range_then_filters_then_projects(suffix, tmp_path):
    path = save(
        tmp_path / f"a.{suffix}", [{"id": n, "odd": n % 2, "text": f"t{n}"} for n in range(10)]
    )
    spec = InputFileSpec(path, "auto", ["text", "absent", "id"], 2, 8, col("odd") == 1)
    assert [list(row.items()) for row in load_file(spec)] == [
        [("text", f"t{n}"), ("id", n)] for n in (3, 5, 7)
    ]
    assert read(InputFileSpec(path, columns=["absent"], row_start=8, row_end=99)) == [{}, {}]
    assert read(InputFileSpec(path, row_start=10)) == []
    with pytest.raises(InputError, match="no range"):
        InputFileSpec(path, row_start=3, row_end=2)


def test_named_readers_force_the_format(tmp_path):
    path = write(tmp_path / "a.dat", gzip.compress(json_lines(2)))
    assert len(list(load_jsonl(path))) == 2
    with pytest.raises(FormatError, match="name the format"):
        read(path)
    with pytest.raises(FormatError, match="text, not Parquet"):
        list(load_parquet(path))
    with pytest.raises(FormatError, match="as jsonl, but it holds parquet"):
        list(load_jsonl(save(tmp_path / "a.parquet", [{"a": 1}])))


def test_damage_inside_parquet_and_arrow(tmp_path):
    table = pa.table({"text": [f"row {n}" for n in range(500)]})
    pq.write_table(table, tmp_path / "a.parquet", compression="none", write_page_checksum=True)
    arrows = tmp_path / save(tmp_path / "a.arrows", table.to_pylist())
    for path in (tmp_path / "a.parquet", arrows):
        write(path, path.read_bytes().replace(b"row 250", b"row \xff50"))
        with pytest.raises(FormatError, match=f"{path.name}: cannot be decoded"):
            read(path)


def test_two_columns_of_one_name_are_refused(tmp_path):
    pq.write_table(pa.table([[1], [2], [3]], names=["a", "a", "b"]), tmp_path / "a.parquet")
    with pytest.raises(FormatError, match="2 columns are called 'a'"):
        read(tmp_path / "a.parquet")


def test_a_file_that_changes_while_it_is_read(tmp_path):
    path = write(tmp_path / "a.jsonl", json_lines(50_000))
    records = load_file(path)
    next(records)
    with path.open("ab") as file:
        file.write(json_lines(1))
    with pytest.raises(OSError, match="changed while reading"):
        list(records)


def test_tar_samples(tmp_path):
    files = {
        "d/a.seg.png": b"1",
        "d/._a.txt": b"x",
        "d/a.txt": b"2",
        "README": b"x",
        "d/b.txt": b"",
    }
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    expected = [{"__key__": "d/a", "seg.png": b"1", "txt": b"2"}, {"__key__": "d/b", "txt": b""}]
    assert read(tmp_path / "a.tgz") == expected


def test_numpy_rows(tmp_path):
    path, grid = tmp_path / "a.npy", np.arange(300_000, dtype=">u4").reshape(-1, 3)
    for array in (grid, np.asfortranarray(grid), grid[:, :0], grid[:0]):
        np.save(path, array)
        assert read(path) == [{"value": row} for row in array.tolist()]
    np.save(path, np.array([(1, "x")], dtype=[("n", "i2"), ("s", "U3")]))
    assert read(path) == [{"n": 1, "s": "x"}]
    np.save(path, np.array([{}], dtype=object))
    with pytest.raises(FormatError, match="pickled"):
        read(path)


def test_zip_members(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("d/", "d/a.txt", "b.json"):
            archive.writestr(name, b"" if name == "d/" else b"content")
    assert list(load_zip_members(path, "*.txt")) == [{"filename": "d/a.txt", "content": b"content"}]
    assert len(list(load_zip_members(path))) == 2
    for damaged in (path.read_bytes().replace(b"content", b"CONTENT"), path.read_bytes()[:60]):
        with pytest.raises(FormatError, match=r"a\.zip: "):
            list(load_zip_members(write(path, damaged)))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_any_damage_to_a_zip_names_it(method, tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("é.txt", b"content" * 9)
    sound, messages = path.read_bytes(), []
    for place in range(len(sound)):
        try:
            list(load_zip_members(write(path, sound[:place] + b"\xff" + sound[place + 1 :])))
        except FormatError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert all(message.startswith(f"{path}: ") for message in messages)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_name_that_is_not_utf8(suffix, tmp_path):
    path, table = tmp_path / f"a.{suffix}", pa.table({"name": [[1]]})
    if suffix == "parquet":
        pq.write_table(table, path, store_schema=False)
    else:
        save(path, table.to_pylist())
    with pytest.raises(FormatError, match=f"{path.name}: "):
        read(write(path, path.read_bytes().replace(b"name", b"n\xffme")))
