"""Files that the page cache does not hold."""

import ctypes
import hashlib
import mmap
import os
import random
import tempfile

import blake3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import CODECS, MIB, json_lines, needs_linux, python, write

from shardflow_native import _native, count_newlines, scan

pytestmark = [needs_linux, pytest.mark.may_skip]


def evict(path, start=0):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
    return path


def cached_bytes(path):
    size = path.stat().st_size
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as mapped:
        pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
        assert not ctypes.CDLL(None).mincore(ctypes.c_void_p(start), ctypes.c_size_t(size), pages)
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE


@pytest.fixture(autouse=True)
def _on_a_disk(tmp_path):
    if _native.read_method(evict(write(tmp_path / "probe", bytes(8 * MIB)))) != "direct":
        pytest.skip("the temporary folder is not on a disk that allows direct reads")


def cold_files(folder, sizes):
    """Return each file's path and SHA-256."""
    block, files = random.Random(0).randbytes(MIB + 7), {}
    for n, size in enumerate(sizes):
        data = (b"%d" % n + block * (size // MIB + 1))[:size]
        files[evict(write(folder / f"d/{n}.bin", data))] = hashlib.sha256(data).hexdigest()
    return files


SIZES = [1, 4096, 70_000, 256 << 10, (256 << 10) + 1, MIB - 1, 16 * MIB, 40 * MIB + 513]


@pytest.mark.parametrize("io", ["auto", "direct"])
@pytest.mark.parametrize("threads", [1, 64])
def test_cold_files_are_hashed_and_stay_out_of_the_cache(io, threads, tmp_path):
    files = cold_files(tmp_path, SIZES * 2)
    results = scan(files, io=io, threads=threads, hash="both")
    assert [result.sha256 for result in results] == list(files.values())
    assert sum(map(cached_bytes, files)) < sum(SIZES) // 100
    assert [r.blake3 for r in results] == [blake3.blake3(p.read_bytes()).hexdigest() for p in files]


def test_what_was_cached_stays_and_the_rest_is_not_pulled_in(tmp_path):
    ((path, digest),) = cold_files(tmp_path, [200 * MIB]).items()
    path.read_bytes()
    before = cached_bytes(evict(path, 64 * MIB))
    for _ in range(3):
        assert scan([path])[0].sha256 == digest
    assert before <= cached_bytes(path) < before + 32 * MIB


def test_many_small_cold_files(tmp_path):
    paths = [write(tmp_path / f"{n}.jsonl", json_lines(1 + n % 7, n)) for n in range(1500)]
    os.sync()
    results = scan(list(map(evict, paths)))
    assert sum(cached_bytes(path) > 0 for path in paths) < 50
    expected = [
        (hashlib.sha256(p.read_bytes()).hexdigest(), 1 + n % 7) for n, p in enumerate(paths)
    ]
    assert [(result.sha256, result.row_count) for result in results] == expected


@pytest.mark.parametrize("suffix", CODECS)
def test_cold_compressed_files(suffix, tmp_path):
    data = CODECS[suffix][1](json_lines(40_000, 1))
    paths = [evict(write(tmp_path / f"{n}.jsonl.{suffix}", data * n)) for n in (1, 2, 3, 12)]
    assert [r.row_count for r in scan(paths)] == [40_000 * n for n in (1, 2, 3, 12)]


SCAN = """
    import resource, sys, shardflow_native
    results = shardflow_native.scan(sys.argv[2:], threads=int(sys.argv[1]))
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(int(peak.split()[1]) // 1024, *(result.sha256 for result in results))
"""


@pytest.mark.parametrize("call", ["open", "read"])
def test_where_direct_reads_are_refused(call, slow_storage, tmp_path):
    files = cold_files(tmp_path, SIZES)
    done = python(SCAN, "2", *files, env=slow_storage(refuses=call))
    assert done.stdout.split()[1:] == list(files.values())
    assert sum(map(cached_bytes, files)) < sum(SIZES) // 4


def test_memory_is_bounded_with_many_threads(tmp_path):
    files = cold_files(tmp_path, [2 * MIB] * 250)
    peak, *digests = python(SCAN, "64", *files).stdout.split()
    assert (digests, int(peak) < 200) == (list(files.values()), True), peak


@pytest.mark.parametrize("threads", ["2", "64"])
def test_a_disk_that_seeks_gets_long_reads(threads, slow_storage, tmp_path):
    files = cold_files(tmp_path, [24 * MIB] * 20)
    done = python(SCAN, threads, *files, env=slow_storage(seek=8))
    assert done.stdout.split()[1:] == list(files.values())
    sizes, seeks = zip(*(map(int, line.split()) for line in done.stderr.splitlines()), strict=True)
    assert sum(sizes) == 20 * 24 * MIB
    assert sum(sizes) / sum(seeks) > 6 * MIB


def test_doctor_says_how_a_folder_is_read(cli, tmp_path):
    first, _ = cold_files(tmp_path, [8 * MIB] * 2)
    first.read_bytes()
    checks = cli("doctor", "--data-dir", "d", "--format", "json").json["checks"]
    (detail,) = (check["detail"] for check in checks if check["name"] == "reading")
    assert ("1 in the page cache" in detail, "1 not cached" in detail) == (True, True)
    assert "B/s" in detail


def test_counting_newlines_leaves_a_file_cold(tmp_path):
    path = evict(write(tmp_path / "a.txt", b"line\n" * (8 * MIB)))
    assert (count_newlines(path), cached_bytes(path) < 2 * MIB) == (8 * MIB, True)


def test_decoding_parquet_pages_leaves_a_file_cold(cli, tmp_path):
    path, rows = tmp_path / "a.parquet", [random.Random(n).randbytes(MIB) for n in range(24)]
    pq.write_table(pa.table({"a": rows}), path, write_page_checksum=False)
    assert cli("index", evict(path), "--deep").json["total_rows"] == 24
    assert cached_bytes(path) < 2 * MIB


def test_the_holes_of_a_file_in_tmpfs_stay_holes():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        file.truncate(8 * MIB)
        assert scan([file.name])[0].sha256 == hashlib.sha256(bytes(8 * MIB)).hexdigest()
        assert os.fstat(file.fileno()).st_blocks == 0
