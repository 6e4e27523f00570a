"""`write_tokens`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pipelines import execute, one_shard, results, save
from support import write

import shardflow
from shardflow.dataset import Dataset
from shardflow.errors import InputError, ShardError, ShardflowWarning

SEQUENCES = [[0x8B1F, 8, 65535], [], [7]]  # The first bytes are those of a gzip file.


def read(pattern):
    return [row.tolist() for row in results(Dataset.from_files(pattern).load_file())]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("dtype", ["uint16", np.int32, np.dtype("int64")])
def test_tokens_and_their_manifest(suffix, dtype, cli):
    schema = pa.schema({"ids": pa.list_(pa.int32())})
    save(f"in/a.{suffix}", [{"ids": ids} for ids in SEQUENCES], schema, group=2)
    save(f"in/empty.{suffix}", [], schema)
    dataset = Dataset.from_files("in").load_file()
    result = execute(
        dataset.write_tokens("out/{stem}", column="ids", dtype=dtype, manifest="m.json")
    )
    assert result.results == ["out/a.bin", "out/empty.bin"]
    assert np.fromfile("out/a.bin", dtype).tolist() == [0x8B1F, 8, 65535, 7]
    assert read("out") == SEQUENCES
    assert result.manifest.records == shardflow.build_manifest(["out"]).records
    assert (result.manifest.total_rows, result.manifest.total_tokens) == (3, 4)
    cli("verify", "--manifest", "m.json", "--strict")


def test_the_bytes_are_those_of_another_writer(cli):
    shutil.copytree(Path(__file__).parents[1] / "data/folders/megatron", "in")
    for path in Path("in").glob("*.bin"):
        dataset = Dataset.from_list([path]).load_file()
        execute(dataset.write_tokens(f"out/{path.name}", dtype=results(dataset)[0].dtype))
    written = sorted(Path("out").glob("[!.]*"))
    assert written
    assert [p.read_bytes() for p in written] == [Path("in", p.name).read_bytes() for p in written]


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ({"tokens": [65536]}, "uint16 cannot hold the token 65536"),
        ([-100], "cannot hold the token -100"),
        ({"tokens": [1.5]}, "must be integers"),
        ([1, None], "must be integers"),
        ({"tokens": None}, "flat list"),
        ({"tokens": "text"}, "flat list"),
        ([[1, 2]], "flat list"),
        ({"input_ids": [1]}, r"no 'tokens', but only \['input_ids'\]"),
    ],
)
def test_what_is_no_sequence(item, words, cli):
    with pytest.raises(ShardError, match=words):
        execute(one_shard([item]).write_tokens("a.bin", dtype="uint16"))
    assert os.listdir() == []


def test_names_and_types_that_megatron_does_not_have():
    with pytest.raises(InputError, match="dtype must be one of"):
        one_shard([]).write_tokens("a.bin", dtype="uint32")
    with pytest.raises(InputError, match=r"must be named \.bin"):
        execute(one_shard([]).write_tokens("a.bin.zst"))


def test_both_files_count_when_resuming_and_replacing(cli):
    def job(count, **options):
        return one_shard(SEQUENCES).reshard(count).write_tokens("out/{shard}.bin", True, **options)

    execute(job(3))
    os.remove("out/1.idx")
    assert execute(job(3)).counters == {"shardflow/shards_skipped": 2}
    execute(job(2))
    assert sorted(os.listdir("out")) == [".shardflow", "0.bin", "0.idx", "1.bin", "1.idx"]
    write("out/0.idx", "mine")
    write("out/7.idx", "mine")
    os.remove("out/1.bin")
    with pytest.raises(InputError, match=r"out/0\.idx and 1 other file are in the way"):
        execute(job(2))
    with pytest.warns(ShardflowWarning, match="removed"):
        execute(job(2, overwrite=True))
    assert read("out") == SEQUENCES
