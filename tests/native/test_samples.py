"""Real files, with the answers of other readers."""

import hashlib
import importlib.util

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import CODECS, DATA, PUBLIC, facts, needs_public, read_table, stream, verdict

from shardflow_native import parquet_footer, scan

CASES = read_table(DATA / "cases/expected.tsv")
SUITES = ["arrow-ipc", "csv-spectrum", "parquet-testing", "webdataset"]


def expected_of(row):
    return int(row["row_count"]) if row["row_count"] else None, row.get("problem") or None


@pytest.mark.parametrize("io", ["direct", "mmap", "read"])
def test_cases_through_the_command(io, cli):
    records = cli("index", DATA / "cases/files", "--io", io).json["records"]
    found = {r["path"]: (r["row_count"], r.get("problem", {}).get("kind")) for r in records}
    expected = {row["path"]: expected_of(row) for row in CASES}
    expected["dataset_info.json"] = (None, None)
    if importlib.util.find_spec("vortex") is None:
        expected["table.vortex"] = (None, None)
    assert found == expected
    for record in records:
        content = (DATA / "cases/files" / record["path"]).read_bytes()
        assert record["sha256"] == hashlib.sha256(content).hexdigest()
        assert record["size_bytes"] == len(content)


@pytest.mark.parametrize("row", CASES, ids=lambda row: row["path"])
def test_case_is_the_same_at_every_buffer_boundary(row):
    path = DATA / "cases/files" / row["path"]
    data, expected = path.read_bytes(), facts(scan([path])[0])
    for size in (1, 2, 3, 63, 64, 65, 511, 1023, 1024, 1025):
        assert facts(stream(path.name, data, [size])) == expected, size


@pytest.mark.parametrize("suffix", CODECS)
def test_cases_inside_each_codec(suffix):
    name, compress = CODECS[suffix]
    plain = [row for row in CASES if row["path"].rpartition(".")[2] not in CODECS]
    assert len(plain) > 25
    for row in plain:
        data = (DATA / "cases/files" / row["path"]).read_bytes()
        packed = stream(f"{row['path']}.{suffix}", compress(data), [7])
        assert verdict(packed) == verdict(stream(row["path"], data)), row["path"]
        assert packed.compression == name


@needs_public
@pytest.mark.parametrize("suite", SUITES)
def test_public_suite(suite):
    rows = read_table(PUBLIC / suite / "expected.tsv")
    results = scan([PUBLIC / suite / row["path"] for row in rows])
    assert rows
    for row, result in zip(rows, results, strict=True):
        assert verdict(result) == expected_of(row), row["path"]
        assert result.note is None or result.row_count is None, row["path"]
        data = (PUBLIC / suite / row["path"]).read_bytes()
        assert facts(stream(row["path"], data, [61, 4096])) == facts(result), row["path"]


@needs_public
def test_public_parquet_footers_agree_with_pyarrow():
    compared = 0
    for path in sorted((PUBLIC / "parquet-testing").rglob("*.parquet")):
        try:
            file = pq.ParquetFile(path)
        except (OSError, pa.ArrowException):
            continue
        footer = parquet_footer(path)
        assert footer.row_groups == file.num_row_groups, path
        assert footer.columns == file.schema_arrow.names, path
        compared += 1
    assert compared > 10
