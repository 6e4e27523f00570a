"""`index` on data that the page cache does not hold, beside rhash and the machine's own limit.

The limit is `../shared/limits/cold_limit.c`, which only hashes and counts whole blocks of equal
files, with direct reads. Where that is absent, only rhash is raced.
"""

import subprocess
from pathlib import Path

import corpus
import pytest
from commands import CORES, assert_agrees, peak_megabytes, quietly, rhash, shardflow, start_up

LIMIT_SOURCE = Path(__file__).parents[2] / "shared/limits/cold_limit.c"


@pytest.fixture(scope="module")
def limit(tmp_path_factory):
    if not LIMIT_SOURCE.exists():
        return None
    program = tmp_path_factory.mktemp("limit") / "cold_limit"
    quietly("cc", "-O3", "-march=native", "-pthread", "-o", program, LIMIT_SOURCE, "-lm")
    return program


def cached_bytes(files):
    sizes = subprocess.check_output(["fincore", "--bytes", "--noheadings", "-o", "RES", *files])
    return sum(map(int, sizes.split()))


@pytest.mark.parametrize("workload", ["128x32MiB", "128xParquet", "blake3", "larger-than-memory"])
def test_cold(workload, limit, race, report, tmp_path):
    if workload == "larger-than-memory":
        data = corpus.larger_than_memory()
    else:
        data = corpus.folder("128x32MiB" if workload == "blake3" else workload)
    files, manifest = corpus.files_in(data), tmp_path / "m.json"
    size = sum(Path(path).stat().st_size for path in files)
    command = [
        "index",
        data,
        "-o",
        manifest,
        "--hash",
        "blake3" if workload == "blake3" else "sha256",
    ]
    checksums = []
    ours, peer, starting, best = race(
        lambda: shardflow(*command),
        lambda: checksums.append(rhash(data)),
        lambda: start_up(tmp_path),
        lambda: limit and quietly(limit, str(CORES), *files),
        before=lambda: corpus.evict(data),
        rounds=3 if workload == "larger-than-memory" else 7,
    )
    report("page cache's growth", 100 * cached_bytes(files) / size, "%", at_most=5)
    if workload != "blake3":
        assert_agrees(manifest, checksums[-1])

    report("times as fast as rhash", peer / ours, "x")
    report("rate", size / ours / 1e9, "GB/s")
    if limit:
        # It reads the same number of whole MiB from each of sixteen files, and no more.
        read = len(files) * (min(Path(path).stat().st_size for path in files) >> 20 << 20)
        report(
            "share of the limit's rate",
            size / (ours - starting) / (read / best),
            "x",
            at_least=0.85,
        )
    if workload == "128x32MiB":
        for threads in (2, 64):
            peak = peak_megabytes(*command, "--threads", str(threads))
            report(f"peak memory, {threads} threads", peak, "MB", at_most=300)
