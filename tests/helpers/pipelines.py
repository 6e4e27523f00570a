"""Runs datasets, and writes the same rows in each format."""

import importlib.util
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import CODECS, write

from shardflow.dataset import Context, Dataset
from shardflow.dataset.readers import load_file

HAS_VORTEX = importlib.util.find_spec("vortex") is not None
needs_vortex = pytest.mark.skipif(not HAS_VORTEX, reason="needs the vortex extra")

TYPED_SUFFIXES = ["jsonl", "jsonl.zst", "json", "parquet", "arrow", "arrows"] + [
    "vortex"
] * HAS_VORTEX


def execute(dataset, **options):
    return Context(executor="inline", **options).execute(dataset)


def results(dataset):
    return execute(dataset).results


def one_shard(items):
    return Dataset.from_list([list(items)]).flat_map(lambda shard: shard)


def shards_of(dataset):
    return results(dataset.map_shard(lambda items, _: [list(items)]))


def save(path, rows, schema=None, group=3):
    """Write with other libraries than ours, in the format that the suffix names."""
    path = Path(path)
    suffix = path.name.partition(".")[2]
    if suffix.startswith("jsonl"):
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        codec = suffix.partition(".")[2]
        return str(write(path, CODECS[codec][1](text) if codec else text))
    if suffix == "json":
        return str(write(path, json.dumps(rows, indent=1)))
    table = pa.Table.from_pylist(rows, schema)
    write(path, b"")
    if suffix == "parquet":
        pq.write_table(table, path, row_group_size=group)
    elif suffix == "vortex":
        importlib.import_module("vortex").io.write(table, str(path))
    else:
        with (pa.ipc.new_file if suffix == "arrow" else pa.ipc.new_stream)(
            path, table.schema
        ) as out:
            out.write_table(table, max_chunksize=group)
    return str(path)


def rows_in(folder):
    """The records of every visible file, in the order of their names."""
    paths = sorted(path for path in Path(folder).iterdir() if not path.name.startswith("."))
    return [row for path in paths for row in load_file(path)]
