"""`shardflow_native` as a library of its own."""

import array
import errno
import hashlib
import os
import re

import pytest
from support import (
    MIB,
    REPOSITORY,
    json_lines,
    output_of,
    parquet_bytes,
    sparse,
    stream,
    write,
)

import shardflow
from shardflow_native import Scanner, count_newlines, kernels, parquet_footer, scan, sha256_file


def test_results_keep_input_order_and_bad_files_spare_the_rest(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    small, large = write(tmp_path / "a.jsonl"), write(tmp_path / "b.jsonl", json_lines(50_000))
    paths = [small, str(tmp_path / "gone"), large, tmp_path, tmp_path / "fifo", small]
    results = scan(iter(paths))
    assert [result.path for result in results] == list(map(str, paths))
    assert [result.row_count for result in results] == [1, None, 50_000, None, None, 1]
    errors = [type(result.error) for result in results]
    assert errors[1:5] == [FileNotFoundError, type(None), IsADirectoryError, OSError]
    assert (results[1].error.filename, results[1].sha256) == (paths[1], None)
    assert scan([]) == []


def test_without_rows_nothing_is_decoded(tmp_path):
    (result,) = scan([write(tmp_path / "a.jsonl.gz", b"\x1f\x8b" + b"junk" * 9)], rows=False)
    assert (result.row_count, result.problem) == (None, None)
    assert (result.compression, result.media_type) == ("gzip", "application/x-ndjson")


@pytest.mark.parametrize("function", [sha256_file, count_newlines, parquet_footer])
def test_single_file_functions_raise_the_usual_errors(function, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        function(tmp_path / "gone")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(tmp_path / "gone"))
    with pytest.raises(IsADirectoryError):
        function(tmp_path)
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="not a regular file"):
        function(tmp_path / "fifo")


@pytest.mark.parametrize("data", [b"", b"a", b"\n\n\r\na", b"ab\n" * MIB], ids=len)
def test_count_newlines_is_wc(data, tmp_path):
    assert count_newlines(write(tmp_path / "a.jsonl", data)) == data.count(b"\n")


def test_parquet_footer(tmp_path):
    data = parquet_bytes({"id": range(7), "tags": [["a"]] * 7}, row_group_size=3)
    footer = parquet_footer(write(tmp_path / "a.parquet", data))
    assert (footer.num_rows, footer.row_groups, footer.columns) == (7, 3, ["id", "tags"])
    with pytest.raises(ValueError, match=r"cut\.parquet: the Parquet footer is missing"):
        parquet_footer(write(tmp_path / "cut.parquet", data[:-1]))


@pytest.mark.parametrize(
    "options",
    [
        {"hash": "md5"},
        {"io": "uring"},
        {"threads": 0},
        {"threads": 10**6},
        {"io_depth": -1},
        {"deep": True, "rows": False},
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        scan([], **options)


def test_one_path_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match="list of paths"):
        scan("a.jsonl")


def test_an_unknown_kernel_is_refused(monkeypatch):
    monkeypatch.setenv("SHARDFLOW_KERNEL", "quantum")
    with pytest.raises(ValueError, match=f"quantum.*{', '.join(kernels())}"):
        scan([])


def test_progress_rises_to_the_total(tmp_path):
    calls = []
    scan([sparse(tmp_path / "a", 512 * MIB)], progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (512 * MIB, 512 * MIB)


def test_an_exception_in_progress_stops_the_scan(tmp_path):
    with pytest.raises(ZeroDivisionError):
        scan([sparse(tmp_path / "a", 1 << 40)], progress=lambda *_: 1 / 0)


@pytest.mark.parametrize("wrap", [bytearray, memoryview, lambda data: array.array("I", data)])
def test_a_scanner_takes_any_buffer(wrap):
    data = b"abc\n" * 600_000
    scanner = Scanner("a.txt")
    scanner.update(wrap(b""))
    scanner.update(wrap(data))
    result = scanner.finish()
    assert (result.sha256, result.row_count) == (hashlib.sha256(data).hexdigest(), 600_000)
    with pytest.raises(ValueError, match="finished"):
        scanner.update(b"more")


def test_a_scanner_refuses_text_and_carries_on():
    scanner = Scanner("a.txt")
    with pytest.raises(TypeError):
        scanner.update("text")
    assert scanner.finish().sha256 == stream("a.txt", b"").sha256


def test_it_imports_nothing_else():
    script = """
        import sys
        before = set(sys.modules)
        import shardflow_native
        print(*sorted(set(sys.modules) - before))
    """
    assert output_of(script) == "shardflow_native shardflow_native._native"


def test_the_versions_agree():
    cargo = re.search(r'^version = "(.*)"', (REPOSITORY / "Cargo.toml").read_text(), re.MULTILINE)
    assert shardflow.__version__ == cargo[1]
