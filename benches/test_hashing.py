"""`index` and `verify` on JSON Lines, beside `rhash --sha256` on every core and `b3sum`."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import corpus
import pytest
from commands import (
    CORES,
    SHARDFLOW,
    assert_agrees,
    peak_megabytes,
    quietly,
    rhash,
    shardflow,
    start_up,
)

from shardflow_native import _native, kernels

ROOT = Path(__file__).parent.parent
HAS_AVX512 = any(kernel == "avx512" for kernel, _, _ in _native.kernel_speeds())

# How many times as fast as rhash: with AVX-512, and with SHA-NI alone.
TARGETS = {
    "128x32MiB": (1.8, 1.3),
    "300-log-normal": (1.5, 1.2),
    "6x256MiB": (1.15, 1.15),
    "1x1GiB": (1 / 1.15, 1 / 1.15),
}


@functools.cache
def kernel_rates():
    """GB/s on one core for each kernel and width, on data in the CPU's cache."""
    lines = subprocess.check_output(ROOT / "build/bin/rates", text=True).splitlines()
    return {(kernel, int(lanes)): float(rate) for kernel, lanes, rate in map(str.split, lines)}


def size_of(data):
    return sum(path.stat().st_size for path in data.iterdir())


def assert_agrees_with_rhash(manifest, data):
    assert_agrees(manifest, rhash(data))
    records = json.loads(manifest.read_text())["records"]
    assert records[0]["row_count"] == (data / records[0]["path"]).read_bytes().count(b"\n")


@pytest.mark.parametrize("workload", TARGETS)
def test_index(workload, race, report, tmp_path):
    data, manifest = corpus.folder(workload), tmp_path / "m.json"
    ours, peer, verify = race(
        lambda: shardflow("index", data, "-o", manifest),
        lambda: rhash(data),
        lambda: manifest.exists() and shardflow("verify", "--manifest", manifest),
    )
    assert_agrees_with_rhash(manifest, data)

    rate = size_of(data) / ours / 1e9
    report("times as fast as rhash", peer / ours, "x", at_least=TARGETS[workload][not HAS_AVX512])
    report("rate", rate, "GB/s")
    report("time of verify over index", verify / ours, "x", at_most=1.05)
    report("peak memory", peak_megabytes("index", data), "MB", at_most=300)
    if workload == "128x32MiB":
        share = rate / (CORES * max(kernel_rates().values()))
        report("share of the kernel's rate", share, "x", at_least=0.9)


@pytest.mark.parametrize("workload", ["1x1GiB", "128x32MiB"])
def test_blake3(workload, race, report, tmp_path):
    data, manifest, sums = corpus.folder(workload), tmp_path / "m.json", tmp_path / "sums"
    b3sum = [SHARDFLOW.with_name("b3sum"), *data.iterdir()]
    ours, peer, starting = race(
        lambda: shardflow("index", data, "--hash", "blake3", "-o", manifest),
        lambda: quietly(*b3sum),
        lambda: start_up(tmp_path),
        rounds=21,
    )
    sums.write_bytes(subprocess.check_output(b3sum))
    assert_agrees(manifest, sums.open(), "blake3")
    report("time less start-up over b3sum's", (ours - starting) / peer, "x", at_most=1.25)
    report("rate", size_of(data) / ours / 1e9, "GB/s")
    report("peak memory", peak_megabytes("index", data, "--hash", "blake3"), "MB", at_most=300)


@pytest.mark.parametrize("kernel", kernels())
def test_kernel(kernel, race, report, monkeypatch):
    """The kernel alone, in cache, and then forced on a scan of the page cache by one thread."""
    for (name, lanes), rate in kernel_rates().items():
        if name == kernel:
            report(f"{lanes} lanes, in cache", rate, "GB/s")
    monkeypatch.setenv("SHARDFLOW_KERNEL", kernel)
    files = sorted(corpus.folder("64x32MiB").iterdir())[:48]
    (seconds,) = race(lambda: _native.scan(files, threads=1), rounds=5)
    report("scan on one thread", sum(path.stat().st_size for path in files) / seconds / 1e9, "GB/s")


def test_start_up(race, report, tmp_path):
    manifest = tmp_path / "m.json"
    shardflow("index", ROOT / "examples/data", "-o", manifest)
    ours, floor = race(
        lambda: shardflow("inspect", "--manifest", manifest),
        lambda: subprocess.run([sys.executable, "-c", "import typer"], check=True),
        rounds=31,
    )
    report("inspect, tiny manifest", 1000 * ours, "ms", at_most=110)
    report("python -c 'import typer'", 1000 * floor, "ms")
