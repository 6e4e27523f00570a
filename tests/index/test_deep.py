"""`--deep` finds the damage and the drift that lie inside pages and lines."""

import gzip
import io
import json
import random

import pyarrow.parquet as pq
import pytest
from support import parquet_bytes, settle, write

COLUMNS = {"id": range(3000), "text": [f"row {n * n}" for n in range(3000)]}


def problems(cli, *flags):
    return [
        each.get("problem", {}).get("kind") for each in cli("index", "d", *flags).json["records"]
    ]


def flips(data, count):
    """Yield copies that each have one bit changed, well inside the text column's dictionary."""
    column = pq.read_metadata(io.BytesIO(data)).row_group(0).column(1)
    places = range(column.dictionary_page_offset + 40, column.data_page_offset)
    for at in random.Random(0).sample(places, count):
        yield data[:at] + bytes([data[at] ^ 0x80]) + data[at + 1 :]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_every_flip_in_a_page_with_a_crc_is_found(compression, cli):
    data = parquet_bytes(COLUMNS, write_page_checksum=True, compression=compression)
    write("d/sound.parquet", data)
    for number, damaged in enumerate(flips(data, 300)):
        write(f"d/{number:03}.parquet", damaged)
    assert problems(cli) == [None] * 301
    assert problems(cli, "--deep") == ["corrupt"] * 300 + [None]


@pytest.mark.parametrize(("suffix", "pack"), [("parquet", bytes), ("parquet.gz", gzip.compress)])
def test_pages_with_no_crc_are_decoded(suffix, pack, cli):
    data = parquet_bytes(COLUMNS, compression="none")
    write(f"d/sound.{suffix}", pack(data))
    # Each flip spoils a length, or makes text that is not UTF-8.
    for number, damaged in enumerate(flips(data, 20)):
        write(f"d/{number:03}.{suffix}", pack(damaged))
    settle()
    for _ in range(2):
        assert problems(cli, "--deep", "--update") == ["corrupt"] * 20 + [None]
    cli("index", "d", "--deep", "-o", "m.json")
    assert len(cli("verify", "--manifest", "m.json", "--strict", code=2).json["errors"]) == 20


@pytest.mark.parametrize(
    ("row", "drift"),
    [
        ({"text": "a", "id": 1.5}, set()),
        ({"id": 1, "text": None}, set()),
        ({"id": 1, "content": "a"}, {("text", "missing"), ("content", "missing")}),
        ({"id": 1, "text": ["a"]}, {("text", "type")}),
    ],
)
def test_drift_between_json_lines(row, drift, cli):
    write("d/0.jsonl", '{"id": 1, "text": "a"}\n')
    write("d/1.jsonl.gz", gzip.compress(json.dumps(row).encode()))
    cli("index", "d", "--deep", "-o", "m.json")
    found = cli("inspect", "--manifest", "m.json").json["schema_drift"]
    assert {(each["column"], each["kind"]) for each in found} == drift


def test_the_keys_of_json_lines_are_those_of_every_line(cli):
    write("a.jsonl", '{"a": 1, "n": {"x": 1}}\n' * 5000 + '{"\\u0061": "x", "b": true}\n')
    (columns,) = cli("index", "a.jsonl", "--deep").json["schemas"].values()
    types = {column["name"]: column["type"] for column in columns}
    assert types == {"a": "number or string", "b": "bool", "n": "struct"}
