"""The rows of Megatron, MDS, TFRecord, WARC and bare token files."""

import pickle
import shutil
import tarfile

import numpy as np
import pytest
from layouts import mds_sample, mds_shard, megatron_index, tfrecord, warc_record
from pipelines import results, rows_in
from support import DATA, write

import shardflow
from shardflow.dataset import Dataset, InputFileSpec
from shardflow.dataset.readers import load_file
from shardflow.errors import FormatError

FOLDERS = DATA / "folders"
ROWS = {"mds": 30, "mds-zstd": 30, "megatron": 20, "save_to_disk": 30, "tfrecord": 30, "warc": 22}


def texts(rows):
    return list(map(repr, rows))


@pytest.mark.parametrize("name", ROWS)
def test_every_way_of_reading_gives_the_counted_rows(name, cli):
    shutil.copytree(FOLDERS / name, "d")
    cli("index", "d", "--strict", "--deep", "-o", "m.json")
    manifest = shardflow.load_manifest("m.json")
    rows = texts(Dataset.from_files("d").load_file())
    assert len(rows) == manifest.total_rows == ROWS[name]
    assert texts(Dataset.from_manifest(manifest).load_file()) == rows

    cli("plan", "--manifest", "m.json", "--seed", 1, "--worker-count", 7, "--strategy", "exact",
        "--all-workers", "-o", "plan.json")  # fmt: skip
    shares = [Dataset.from_plan("plan.json", worker_id=n).load_file() for n in range(7)]
    assert sorted(texts(row for share in shares for row in share)) == sorted(rows)
    streams = [shardflow.RowStream(manifest, seed=0, rank=n, world_size=2) for n in range(2)]
    assert sorted(texts(row for stream in streams for row in stream)) == sorted(rows)
    assert cli("convert", "d", "out/{shard}.parquet", "--merge-splits").err == ""
    assert len(rows_in("out")) == len(
        cli("head", "--manifest", "m.json", "-n", 99).out.split("\n")[1:]
    )


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
def test_megatron(dtype, cli):
    sequences = [[1, 2, 3], [], [65_535], [7] * 600_000]
    write("d/a.bin", np.concatenate(sequences).astype(dtype).tobytes())
    write("d/a.idx", megatron_index(list(map(len, sequences)), dtype))
    rows = list(load_file("d/a.bin"))
    assert [(row.tolist(), row.dtype) for row in rows] == [(each, dtype) for each in sequences]
    assert texts(load_file(InputFileSpec("d/a.bin", row_start=1, row_end=3))) == texts(rows[1:3])
    manifest = cli("index", "d").json
    assert (manifest["total_rows"], manifest["total_tokens"]) == (4, 600_004)
    alone = cli("index", "d/a.bin")
    assert (alone.json["total_tokens"], "its .idx" in alone.err) == (600_004, True)


def test_our_megatron_index_is_the_sample_s():
    lengths = [len(row) for row in load_file(FOLDERS / "megatron/p0_text_document.bin")]
    sample = (FOLDERS / "megatron/p0_text_document.idx").read_bytes()
    assert megatron_index(lengths)[34 : 34 + 12 * 10] == sample[34 : 34 + 12 * 10]


@pytest.mark.parametrize(("size", "kind"), [(12, "truncated"), (16, "corrupt")])
def test_a_bin_that_does_not_fit_its_index(size, kind, cli):
    write("d/a.idx", megatron_index([3, 4]))
    write("d/a.bin", b"\1" * size)
    record = cli("index", "d", "--strict", code=2).json["records"][0]
    assert (record["row_count"], record["problem"]["kind"]) == (None, kind)
    with pytest.raises(FormatError, match=r"a\.bin"):
        next(load_file("d/a.bin"))


def test_the_manifest_keeps_the_type_of_bare_tokens(cli):
    tokens = np.arange(2**20 + 5, dtype="uint32")
    write("d/part-0.npy", tokens.tobytes())
    assert "--tokens" in cli("index", "d", "--strict").err
    cli("index", "d", "--tokens", "uint32", "-o", "m.json")
    cli("verify", "--manifest", "m.json", "--strict")
    assert shardflow.load_manifest("m.json").total_tokens == len(tokens)
    rows = results(Dataset.from_manifest("m.json").load_file())
    assert ([len(row) for row in rows], rows[1].dtype) == ([2**20, 5], "uint32")
    assert np.array_equal(np.concatenate(rows), tokens)


def test_mds_values():
    row = list(load_file(FOLDERS / "mds/shard.00000.mds"))[1]
    assert (row["id"], row["text"][:10]) == (1, "node shard")
    assert (row["tokens"].dtype, row["tokens"].tolist()) == ("uint16", [371, 983, 476, 792, 127])


def test_mds_pickles_are_never_loaded(tmp_path):
    pickled = pickle.dumps({"a": 1})
    shard = mds_shard([mds_sample(pickled, b'{"a": 1}')], first="pkl", second="json")
    rows = list(load_file(write(tmp_path / "a.mds", shard)))
    assert rows == [{"first": pickled, "second": {"a": 1}}]


def test_tfrecord_features(tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def feature(name, kind, values):
        return field(1, field(1, name) + field(2, field(kind, field(1, values))))

    floats, minus_one = np.array([0.5, 2], "<f4").tobytes(), b"\xff" * 9 + b"\1"
    features = (
        feature(b"b", 1, b"hi") + feature(b"f", 2, floats) + feature(b"i", 3, b"\7" + minus_one)
    )
    path = write(tmp_path / "a.tfrecord", tfrecord(field(1, features)) + tfrecord(b"plain text"))
    expected = [{"b": [b"hi"], "f": [0.5, 2.0], "i": [7, -1]}, {"record": b"plain text"}]
    assert list(load_file(path)) == expected


def test_the_suffixes_of_a_tar_sample_are_in_lower_case(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(write(tmp_path / "image", b"x"), "IMG.JPG")
    assert list(load_file(tmp_path / "a.tar")) == [{"__key__": "IMG", "jpg": b"x"}]


def test_warc_blocks(tmp_path):
    path = write(
        tmp_path / "a.wet", warc_record("é\r\n\r\nWARC/1.0".encode()) + warc_record(b"\xff")
    )
    first, second = load_file(path)
    assert (first["type"], first["url"]) == ("conversion", "http://example.com/")
    assert (first["text"], first["content"]) == ("é\r\n\r\nWARC/1.0", None)
    assert (second["text"], second["content"]) == (None, b"\xff")


@pytest.mark.parametrize(
    "path",
    ["mds/shard.00000.mds", "tfrecord/c4-train.tfrecord-00000-of-00003", "warc/crawl-00001.warc"],
)
def test_a_cut_file_is_an_error(path, tmp_path):
    cut = write(tmp_path / path, (FOLDERS / path).read_bytes()[:-9])
    with pytest.raises(FormatError, match="truncated"):
        list(load_file(cut))
