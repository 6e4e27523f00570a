"""`RowStream` with `shuffle="shards"`, beside a `json.loads` loop and `wc -l`."""

import itertools
import json
import random
import sys

import corpus
import pytest
from commands import peak_megabytes, quietly

import shardflow

BY_SHARDS = "shards"


def last_row_state(manifest):
    stream = shardflow.RowStream(manifest, seed=0, shuffle=BY_SHARDS)
    *_, last = itertools.islice(stream, manifest.total_rows - 1, None)
    state = stream.state_dict()
    state["place"]["taken"], state["finished"] = [[0, manifest.total_rows - 1]], False
    return state, last


def resumed(manifest, state):
    stream = shardflow.RowStream(manifest, seed=0, shuffle=BY_SHARDS)
    stream.load_state_dict(state)
    return list(stream)


@pytest.mark.parametrize(
    ("workload", "options"),
    [
        ("16x32MiB", {}),
        ("16x32MiB", {"batch_size": 64, "remainder": "pad", "shuffle_buffer": 10_000}),
        ("short-lines", {}),
    ],
    ids=["documents", "shuffled-batches", "short-lines"],
)
def test_stream(workload, options, race, report):
    data = corpus.folder(workload)
    manifest, totals = shardflow.build_manifest([data]), {}

    def ours():
        steps = shardflow.RowStream(manifest, seed=0, shuffle=BY_SHARDS, **options)
        rows = itertools.chain.from_iterable(steps) if options else steps
        totals["ours"] = sum("text" in row for row in rows) - steps.repeated_rows

    def records():
        for path in data.iterdir():
            with open(path, encoding="utf-8") as lines:
                for line in lines:
                    yield json.loads(line)

    def loop():
        totals["loop"] = sum("text" in row for row in records())

    def shuffling_loop():
        rows, totals["shuffling"] = records(), 0
        while window := list(itertools.islice(rows, options["shuffle_buffer"])):
            random.shuffle(window)
            totals["shuffling"] += sum("text" in row for row in window)

    peers = [loop, shuffling_loop] if options else [loop]
    seconds, loop_seconds, *more = race(ours, *peers, rounds=5)
    assert totals["ours"] == totals["loop"] == manifest.total_rows
    report("times as fast as a loop", loop_seconds / seconds, "x", at_least=1.5)
    if options:
        assert totals["shuffling"] == manifest.total_rows
        report("as fast as a shuffling loop", more[0] / seconds, "x")
    report("rate", manifest.total_size_bytes / seconds / 1e6, "MB/s")


@pytest.mark.parametrize("workload", ["1x1GiB", "short-lines"])
def test_resume_at_the_end(workload, race, report):
    (path,) = corpus.folder(workload).iterdir()
    manifest = shardflow.build_manifest([path])
    state, last = last_row_state(manifest)

    def ours():
        assert resumed(manifest, state) == [last]

    seconds, counting = race(ours, lambda: quietly("wc", "-l", path))
    report("time over wc -l's", seconds / counting, "x", at_most=2)
    report("time", seconds, "s")


@pytest.mark.parametrize("workload", ["zstd", "gzip"])
def test_resume_in_compressed(workload, race, report):
    manifest = shardflow.build_manifest([min(corpus.folder(workload).iterdir())])
    state, last = last_row_state(manifest)
    assert resumed(manifest, state) == [last]
    (seconds,) = race(lambda: resumed(manifest, state))
    report("time for a GiB, unpacked", seconds * 1024 / 32, "s")


def test_stream_memory(benchmark, report):
    script = (
        "import shardflow, sys; manifest = shardflow.build_manifest(sys.argv[1:], io='read');"
        "options = dict(shuffle='shards', shuffle_buffer=10_000);"
        "sum(1 for _ in shardflow.RowStream(manifest, seed=0, **options))"
    )

    def peak(*paths):
        return peak_megabytes("-c", script, *paths, program=sys.executable)

    report("peak on 32 MiB", peak(min(corpus.folder("16x32MiB").iterdir())), "MB")
    report("peak on 1 GiB", benchmark.pedantic(peak, [corpus.folder("1x1GiB")], rounds=1), "MB")
