"""Files that change, signals, forks, threads and limits."""

import hashlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import (
    CODECS,
    DATA,
    MIB,
    interrupt,
    json_lines,
    needs_linux,
    output_of,
    python,
    reading,
    scan_measured,
    sparse,
    write,
)

from shardflow_native import scan

# Each runs once some of the file has been read.
CHANGES = {
    "cut": "os.truncate(path, 100)",
    "appended to": "open(path, 'ab').write(b'more')",
    "overwritten, with its times put back": (
        "was = os.stat(path); open(path, 'r+b').write(b'x');"
        "os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))"
    ),
}


@pytest.mark.parametrize("io", ["direct", "mmap", "read"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_gets_no_digest(change, io, tmp_path):
    script = f"""
        import faulthandler, os, sys, shardflow_native
        faulthandler.enable()
        path, changed = sys.argv[1], []
        def change(done, total):
            if done and not changed:
                changed.append(done < total)
                {CHANGES[change]}
        moving, still = shardflow_native.scan(sys.argv[1:], io={io!r}, progress=change)
        print(changed, moving.sha256, moving.error, still.row_count)
    """
    moving = sparse(tmp_path / "moving.bin", 1024 * MIB)
    found = output_of(script, moving, write(tmp_path / "still.jsonl"))
    assert found == f"[True] None [Errno 5] changed while reading: '{moving}' 1"


def test_a_bus_error_that_is_not_ours_still_reaches_the_earlier_handler(tmp_path):
    script = """
        import faulthandler, mmap, os, sys, shardflow_native
        faulthandler.enable()
        with open(sys.argv[2], "r+b") as file:
            mapped = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        shardflow_native.scan([sys.argv[1]], progress=lambda done, total: done and mapped[-1])
    """
    done = python(script, sparse(tmp_path / "a", 1 << 36), sparse(tmp_path / "b", MIB))
    assert done.returncode == -signal.SIGBUS
    assert "Fatal Python error: Bus error" in done.stderr


@needs_linux
def test_the_command_names_a_changing_file_and_keeps_the_old_manifest(tmp_path):
    old = (DATA / "golden/manifest.json").read_text()
    shard, manifest = sparse(tmp_path / "a.bin", 1 << 36), write(tmp_path / "out/m.json", old)
    with reading("index", shard, "-o", manifest, shard=shard) as process:
        os.truncate(shard, 5)
        assert process.communicate(timeout=60)[1] == (
            f"error: cannot read {shard}: changed while reading\n"
        )
    assert (process.returncode, manifest.read_text()) == (1, old)


@needs_linux
@pytest.mark.parametrize("expanding", [False, True])
def test_ctrl_c_returns_within_a_second(expanding, tmp_path):
    if expanding:
        shard = write(tmp_path / "a.txt.bz2", CODECS["bz2"][1](b"\n" * (32 * MIB)) * 20_000)
    else:
        shard = sparse(tmp_path / "a.bin", 1 << 40)
    with reading("index", shard, "-o", tmp_path / "out/m.json", shard=shard) as process:
        errors, seconds = interrupt(process)
    assert (process.returncode, errors.strip()) == (130, "")
    assert seconds < 1
    assert list((tmp_path / "out").iterdir()) == []


def test_scan_then_fork_even_while_another_thread_scans(tmp_path):
    script = """
        import os, sys, threading, warnings, shardflow_native as native
        warnings.simplefilter("ignore", DeprecationWarning)
        digests = lambda: [result.sha256 for result in native.scan(sys.argv[1:])]
        expected, forking = digests(), True
        def keep_scanning():
            while forking:
                assert digests() == expected
        threading.Thread(target=keep_scanning).start()
        codes = set()
        for _ in range(20):
            child = os.fork()
            if child == 0:
                os._exit(0 if digests() == expected else 1)
            codes.add(os.waitpid(child, 0)[1])
        forking = False
        print(codes)
    """
    paths = [write(tmp_path / f"{n}.jsonl", json_lines(20_000, n)) for n in range(8)]
    assert output_of(script, *paths) == "{0}"


def test_scans_from_several_threads(tmp_path):
    contents = [json_lines(20_000, n) for n in range(20)]
    paths = [write(tmp_path / f"{n}.jsonl", data) for n, data in enumerate(contents)]
    with ThreadPoolExecutor(8) as pool:
        batches = list(pool.map(scan, [paths] * 16))
    expected = [hashlib.sha256(data).hexdigest() for data in contents]
    assert [[result.sha256 for result in batch] for batch in batches] == [expected] * 16


@pytest.mark.parametrize(("limit", "taken"), [(256, 0), (256, 245), (20, 0)])
def test_few_file_descriptors(limit, taken, tmp_path):
    for n in range(600):
        sparse(write(tmp_path / f"d{n % 300}/{n}.bin"), 300_000 + n)
    script = f"""
        import os, resource, sys, shardflow.index
        resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))
        held = [open(os.devnull) for _ in range({taken})]
        print(len(shardflow.build_manifest(sys.argv[1], threads=64).records))
    """
    assert output_of(script, tmp_path) == "600"


@needs_linux
def test_default_threads_follow_affinity():
    script = """
        import os, shardflow_native._native as native
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(native.default_threads())
    """
    assert output_of(script) == "1"


@needs_linux
@pytest.mark.parametrize(("io", "mapped"), [("auto", True), ("mmap", True), ("read", False)])
def test_io_decides_whether_a_large_file_is_mapped(io, mapped, tmp_path):
    path, seen = sparse(tmp_path / "a.bin", 1024 * MIB), []
    maps = Path("/proc/self/maps")
    scan([path], io="read")  # It is now cached.
    scan([path], io=io, progress=lambda *_: seen.append(str(path) in maps.read_text()))
    assert any(seen) == mapped


@needs_linux
def test_a_file_that_is_longer_than_it_says_gets_no_digest():
    (result,) = scan(["/proc/self/status"])
    assert (result.sha256, result.error.strerror) == (None, "changed while reading")


@needs_linux
def test_memory_stays_flat_on_a_huge_line(tmp_path):
    # Long enough to pass for text, so that the zeros after it go through the counter.
    path = write(tmp_path / "a.jsonl", json_lines(100) + b'{"text": "')
    os.truncate(path, 2048 * MIB)
    verdicts, peak = scan_measured(path)
    assert (verdicts, peak < 64) == ([(None, "truncated")], True), peak


@needs_linux
@pytest.mark.parametrize("suffix", CODECS)
def test_memory_stays_flat_on_a_file_that_expands(suffix, tmp_path):
    compress = CODECS[suffix][1]
    # One string that never ends its line, and lines that are all but empty.
    string = compress(b'1\n"') + compress(b"a" * (8 * MIB)) * 32 + compress(b'"')
    lines = compress(b"1\n" * (4 * MIB)) * 16
    paths = [write(tmp_path / f"{n}.jsonl.{suffix}", d) for n, d in enumerate([string, lines])]
    verdicts, peak = scan_measured(*paths)
    assert (verdicts, peak < 64) == ([(2, None), (64 * MIB, None)], True), peak
