"""Seek points and what reads through them: the mixed stream, `Rows` and `TokenStream`."""

import itertools
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

import corpus
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import streams
from commands import peak_megabytes
from commands import shardflow as command

import shardflow

BUILD = Path(__file__).parents[1] / "build"
BATCH = 256


def indexed(workload, **options):
    return shardflow.build_manifest([corpus.folder(workload)], seek=True, **options)


def epoch(manifest, **options):
    stream = shardflow.RowStream(manifest, seed=0, batch_size=BATCH, remainder="keep", **options)
    assert sum("text" in row for batch in stream for row in batch) == manifest.total_rows


@pytest.mark.parametrize("workload", ["128x32MiB", "csv", "gzip", "zstd", "parquet"])
def test_seek_points(workload, race, report, tmp_path):
    data = corpus.folder(workload)
    seconds, without = race(
        lambda: command("index", data, "--seek", "-o", tmp_path / "seek.json"),
        lambda: command("index", data, "-o", tmp_path / "plain.json"),
        rounds=15,
    )
    size = (tmp_path / "seek.json.seek").stat().st_size
    report("time over a plain index's", seconds / without, "x", at_most=1.05)
    report("size", 100 * size / sum(p.stat().st_size for p in data.iterdir()), "%", at_most=0.5)


@pytest.mark.parametrize(
    "workload", ["16x32MiB", "64x32MiB", "short-lines", "gzip", "zstd", "parquet"]
)
def test_mixed(workload, race, report):
    manifest = indexed(workload)
    seconds, by_shards = race(
        lambda: epoch(manifest), lambda: epoch(manifest, shuffle="shards"), rounds=5
    )
    report('rate over shuffle="shards"', by_shards / seconds, "x", at_least=0.7)
    report("rate", manifest.total_rows / seconds / 1000, "k/s")


def litdata(*arguments):
    services = BUILD / "services"
    variables = {"PYTHONPATH": BUILD / "litdata", "LD_LIBRARY_PATH": services / "lib"}
    script = [services / "bin/python", Path(__file__).with_name("litdata_peer.py"), *arguments]
    return subprocess.check_output(script, env=os.environ | variables)


def test_beside_litdata(race, report):
    manifest, peer = indexed("16x32MiB"), []
    shards = corpus.files_in(corpus.folder("16x32MiB"))
    converted = corpus.made("litdata", lambda draft: litdata(draft, *shards))
    # The peer times its own loop, so that starting PyTorch does not count.
    seconds, _ = race(
        lambda: epoch(manifest),
        lambda: peer.append(json.loads(litdata(converted).splitlines()[-1])),
        rounds=5,
    )
    assert {rows for rows, _ in peer} == {manifest.total_rows}
    report(
        "rate over LitData's", statistics.median(s for _, s in peer[1:]) / seconds, "x", at_least=1
    )


@pytest.mark.parametrize("workload", ["16x32MiB", "gzip", "parquet"])
def test_bytes_read_by_32_readers(workload, benchmark, report):
    manifest = indexed(workload)

    def read():
        before = streams.bytes_read()
        ranks = streams.ranks(manifest, 8, batch_size=BATCH // 8, remainder="keep")
        workers = (worker for rank in ranks for worker in streams.workers_of(rank, 4))
        assert sum(len(batch) for worker in workers for batch in worker) == manifest.total_rows
        return streams.bytes_read() - before

    total = benchmark.pedantic(read, rounds=1, warmup_rounds=1)
    report("times the data's size", total / manifest.total_size_bytes, "x", at_most=1.5)


def large_row_groups(draft):
    texts, ends = corpus.documents(), np.cumsum([len(text) for text in corpus.documents()])
    count = int(100e6 * len(texts) / ends[-1])
    for number in range(16):
        column = [
            f"{n} {text}"
            for n, text in enumerate(itertools.islice(itertools.cycle(texts), 4 * count))
        ]
        table = pa.table({"id": range(len(column)), "text": column})
        pq.write_table(table, draft / f"{number:02}.parquet", row_group_size=count)


@pytest.mark.parametrize("workload", ["128x32MiB", "100MB-row-groups"])
def test_mixed_memory(workload, benchmark, report, tmp_path):
    is_made_here = workload not in corpus.WORKLOADS
    data = corpus.made(workload, large_row_groups) if is_made_here else corpus.folder(workload)
    command("index", data, "--seek", "-o", tmp_path / "m.json")
    script = (
        f"import shardflow, sys; all(shardflow.RowStream(sys.argv[1], seed=0, batch_size={BATCH}))"
    )
    arguments, options = ["-c", script, tmp_path / "m.json"], {"program": sys.executable}
    peak = benchmark.pedantic(peak_megabytes, arguments, options, rounds=1)
    report("peak of one rank", peak, "MB", at_most=2**30 / 1e6)


def test_rows_at_the_end(race, report):
    rows = shardflow.Rows(indexed("1x1GiB"))
    numbers = random.Random(0).choices(range(len(rows) // 20), k=2000)
    at_end, at_start = race(
        lambda: [rows[-1 - n] for n in numbers], lambda: [rows[n] for n in numbers]
    )
    report("time at the end over the start", at_end / at_start, "x", at_most=1.1)
    report("time for a row", at_end / len(numbers) * 1e6, "us")


def test_tokens(race, report):
    manifest, length = indexed("tokens", tokens="uint16"), 2048
    paths, totals = corpus.files_in(corpus.folder("tokens")), {}

    def ours():
        rows = shardflow.TokenStream(manifest, seq_len=length, seed=0)
        totals["ours"] = sum(len(row) for row in rows)

    def slices():
        maps, rng = [np.memmap(path, "uint16", "r") for path in paths], np.random.default_rng(0)
        places = (
            divmod(n, len(maps)) for n in rng.permutation(manifest.total_tokens // length).tolist()
        )
        rows = (np.array(maps[file][row * length : (row + 1) * length]) for row, file in places)
        totals["peer"] = sum(len(row) for row in rows)

    seconds, peer = race(ours, slices, rounds=5)
    assert totals["ours"] == totals["peer"] == manifest.total_tokens
    report("rate over np.memmap's", peer / seconds, "x", at_least=0.5)
    report("rate", manifest.total_tokens / seconds / 1e6, "M/s")
