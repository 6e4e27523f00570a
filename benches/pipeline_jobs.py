"""The pipeline benchmarks' scripts: `pipeline_jobs.py JOB INPUT_FOLDER OUTPUT_FOLDER`."""

import sys


def with_word_count(record):
    return {**record, "words": len(record["text"].split())}


def ours(build):
    def job(data, out):
        from shardflow.dataset import Context, Dataset, col

        def files(suffix):
            return Dataset.from_files(f"{data}/*.{suffix}").load_file()

        Context().execute(build(files, col, f"{out}/{{shard:05}}"))

    return job


def polars_to_lines(data, out):
    import polars as pl

    rows = pl.scan_parquet(f"{data}/*.parquet").filter(pl.col("label") == 1)
    rows.select("id", "text").sink_ndjson(f"{out}/all.jsonl")


def polars_to_parquet(data, out):
    import polars as pl

    rows = pl.scan_ndjson(f"{data}/*.jsonl.gz").filter(pl.col("label") == 1)
    rows.sink_parquet(f"{out}/all.parquet")


def duckdb_copy(columns, suffix, output):
    def job(data, out):
        import duckdb

        query = f"SELECT {columns} FROM '{data}/*.{suffix}' WHERE label = 1"
        duckdb.sql(f"COPY ({query}) TO '{out}/{output}'")

    return job


def duckdb_query(query):
    def job(data, out):
        import duckdb

        # The same compression as ours. Its default is Snappy, which makes a much larger file.
        target = f"'{out}/all.parquet' (COMPRESSION zstd, COMPRESSION_LEVEL 1)"
        duckdb.sql("SET enable_progress_bar = false")
        duckdb.sql(f"COPY ({query.format(data=data)}) TO {target}")

    return job


def join_scores(data, out):
    from shardflow.dataset import Context, Dataset

    documents, scores = (
        Dataset.from_files(f"{folder}/*.parquet").load_file() for folder in (data, f"{data}-scores")
    )
    Context().execute(documents.join(scores, "id").write_parquet(f"{out}/{{shard:05}}.parquet"))


def loop_counting_words(data, out):
    import glob
    import json

    import zstandard

    with open(f"{out}/all.jsonl", "w") as output:
        for path in sorted(glob.glob(f"{data}/*.jsonl.zst")):
            with zstandard.open(path, "rt") as lines:
                for line in lines:
                    output.write(json.dumps(with_word_count(json.loads(line))) + "\n")


JOBS = {
    "to-lines": ours(
        lambda files, col, out: (
            files("parquet")
            .filter(col("label") == 1)
            .select("id", "text")
            .write_jsonl(f"{out}.jsonl")
        )
    ),
    "to-gzip": ours(
        lambda files, col, out: (
            files("parquet")
            .filter(lambda record: record["label"] == 1)
            .select("id", "text")
            .write_jsonl(f"{out}.jsonl.gz")
        )
    ),
    "to-parquet": ours(
        lambda files, col, out: (
            files("jsonl.gz").filter(col("label") == 1).write_parquet(f"{out}.parquet")
        )
    ),
    "count-words": ours(
        lambda files, col, out: files("jsonl.zst").map(with_word_count).write_jsonl(f"{out}.jsonl")
    ),
    "deduplicate": ours(
        lambda files, col, out: (
            files("jsonl.zst")
            .deduplicate(lambda record: record["text"])
            .write_jsonl(f"{out}.jsonl")
        )
    ),
    "shuffle": ours(
        lambda files, col, out: files("parquet").shuffle(0).write_parquet(f"{out}.parquet")
    ),
    "join": join_scores,
    "duckdb-shuffle": duckdb_query("FROM '{data}/*.parquet' ORDER BY random()"),
    "duckdb-join": duckdb_query(
        "FROM '{data}/*.parquet' JOIN '{data}-scores/*.parquet' USING (id)"
    ),
    "polars-to-lines": polars_to_lines,
    "polars-to-parquet": polars_to_parquet,
    "duckdb-to-lines": duckdb_copy("id, text", "parquet", "all.jsonl"),
    "duckdb-to-gzip": duckdb_copy("id, text", "parquet", "all.jsonl.gz"),
    "duckdb-to-parquet": duckdb_copy("*", "jsonl.gz", "all.parquet"),
    "loop-count-words": loop_counting_words,
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
