"""Whole pipeline scripts, beside Polars, DuckDB and a plain loop."""

import shutil
import sys
import time
from pathlib import Path

import corpus
import duckdb
import pytest
from commands import peak_megabytes, quietly

JOBS = Path(__file__).with_name("pipeline_jobs.py")


@pytest.fixture
def jobs(race, tmp_path):
    """Race the named scripts, see that all wrote the same rows, and return their seconds."""
    data = corpus.raw_collection()

    def script(name):
        def run():
            (tmp_path / name).mkdir()
            quietly(sys.executable, JOBS, name, data, tmp_path / name)

        return run

    def run(*names, rounds=7, agreeing=True):
        outputs = {}

        def clear():
            for name in names:
                if (tmp_path / name).exists():
                    if name not in outputs:
                        outputs[name] = summary(tmp_path / name)
                    shutil.rmtree(tmp_path / name)
            quietly("sync")

        seconds = race(*map(script, names), before=clear, rounds=rounds)
        clear()
        assert len({rows for rows, _ in outputs.values()}) == 1 or not agreeing
        return seconds, [outputs[name] for name in names]

    return run


def summary(folder):
    """The count and a checksum of the rows, and the bytes on disk."""
    files = [path for path in folder.iterdir() if path.is_file()]
    query = f"SELECT count(*), sum(hash(id::BIGINT, text)) FROM '{folder}/*{files[0].suffix}'"
    if files[0].suffix == ".gz":
        query = query.replace("*.gz", "*.jsonl.gz")
    return duckdb.sql(query).fetchall()[0], sum(path.stat().st_size for path in files)


def test_parquet_to_lines(jobs, report):
    (ours, polars, duck), _ = jobs("to-lines", "polars-to-lines", "duckdb-to-lines", rounds=11)
    report("time over Polars'", ours / polars, "x", at_most=1.1)
    report("time over DuckDB's", ours / duck, "x")
    report("time", ours, "s")


def test_parquet_to_gzip(jobs, report):
    (ours, duck), ((_, our_bytes), (_, their_bytes)) = jobs("to-gzip", "duckdb-to-gzip", rounds=3)
    report("times as fast as DuckDB", duck / ours, "x", at_least=5)
    report("size over DuckDB's", our_bytes / their_bytes, "x", at_most=1.15)
    report("time", ours, "s")


def test_gzip_to_parquet(jobs, report):
    (ours, polars, duck), _ = jobs("to-parquet", "polars-to-parquet", "duckdb-to-parquet")
    report("time over Polars'", ours / polars, "x", at_most=1.1)
    report("time over DuckDB's", ours / duck, "x")
    report("time", ours, "s")


def test_count_words(jobs, report):
    (ours, loop), _ = jobs("count-words", "loop-count-words", rounds=5)
    report("times as fast as a loop", loop / ours, "x", at_least=1.7)
    report("time", ours, "s")


def test_deduplicate(jobs, report):
    (ours, mapped), (((kept, _), _), _) = jobs("deduplicate", "count-words", agreeing=False)
    query = f"SELECT count(DISTINCT text) FROM '{corpus.raw_collection()}/*.jsonl.zst'"
    assert (kept,) == duckdb.sql(query).fetchall()[0]
    report("time over the map job's", ours / mapped, "x", at_most=1.5)
    report("time", ours, "s")


@pytest.mark.parametrize("job", ["shuffle", "join"])
def test_across_shards(job, jobs, report):
    corpus.scores_for(corpus.raw_collection())
    (ours, duck), ((_, our_bytes), (_, their_bytes)) = jobs(job, f"duckdb-{job}", rounds=5)
    report("time over DuckDB's", ours / duck, "x", at_most=1.5)
    report("size over DuckDB's", our_bytes / their_bytes, "x")
    report("time", ours, "s")


@pytest.mark.parametrize("job", ["to-lines", "to-parquet", "deduplicate", "shuffle", "join"])
def test_ten_times_the_size(job, benchmark, report, tmp_path):
    """Each file, and so each partition of a shuffle, is ten times as large."""

    def run(data):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        started = time.perf_counter()
        peak = peak_megabytes(JOBS, job, data, tmp_path / "out", program=sys.executable)
        return time.perf_counter() - started, peak

    larger = corpus.raw_collection_times_ten()
    for collection in (corpus.raw_collection(), larger):
        corpus.scores_for(collection)
    seconds, peak = run(corpus.raw_collection())
    seconds_at_ten, peak_at_ten = benchmark.pedantic(run, [larger], rounds=1)
    shutil.rmtree(tmp_path / "out")
    report("time over that at usual size", seconds_at_ten / seconds, "x")
    report("largest process", peak, "MB")
    report("largest process at ten times", peak_at_ten, "MB")
