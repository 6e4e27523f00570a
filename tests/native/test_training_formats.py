"""Megatron, MDS, TFRecord, WARC, bare tokens and safetensors: their counts, and their damage."""

import gzip
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import mds_sample, mds_shard, megatron_index, safetensors, tfrecord, warc_record
from support import CODECS, DATA, stream, verdict

FOLDERS = DATA / "folders"
SAMPLES = {
    "mds/shard.00000.mds": 13,
    "mds-zstd/shard.00000.mds.zstd": 12,
    "megatron/p0_text_document.idx": 10,
    "tfrecord/c4-train.tfrecord-00000-of-00003": 10,
    "warc/crawl-00000.warc.wet.gz": 11,
    "warc/crawl-00001.warc": 11,
}
WRITERS = {
    "a.mds": lambda blocks: mds_shard([mds_sample(block) for block in blocks], value="bytes"),
    "a.idx": lambda blocks: megatron_index([len(block) for block in blocks]),
    "a.tfrecord": lambda blocks: b"".join(map(tfrecord, blocks)),
    "a.warc": lambda blocks: b"".join(map(warc_record, blocks)),
}
BLOCKS = [b"one", b"", b"\r\n\r\nWARC/1.0\r\n" * 9]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


@pytest.mark.parametrize("path", SAMPLES)
@pytest.mark.parametrize("size", [1, 7, 4096])
def test_what_their_owners_wrote(path, size):
    result = stream(path, (FOLDERS / path).read_bytes(), [size], deep=True)
    assert (verdict(result), result.note) == ((SAMPLES[path], None), None)


@pytest.mark.parametrize("name", WRITERS)
@given(
    blocks=st.lists(st.binary(max_size=700) | st.sampled_from(BLOCKS), min_size=1, max_size=9),
    pieces=st.lists(st.integers(1, 900), min_size=1, max_size=4),
    codec=st.sampled_from([None, None, "gz", "zst"]),
)
def test_any_records_in_any_pieces(name, blocks, pieces, codec):
    data = WRITERS[name](blocks)
    if codec:
        name, data = f"{name}.{codec}", CODECS[codec][1](data)
    assert verdict(stream(name, data, pieces, deep=True)) == (len(blocks), None)


@pytest.mark.parametrize("name", WRITERS)
def test_every_cut_inside_a_record_is_found(name):
    data = WRITERS[name](BLOCKS)
    between = {len(WRITERS[name](BLOCKS[:n])) for n in range(3) if name in ("a.tfrecord", "a.warc")}
    # Many formats use `.idx`, so one is Megatron's only once its magic number is there.
    for size in set(range(9 if name == "a.idx" else 1, len(data))) - between:
        assert verdict(stream(name, data[:size])) == (None, "truncated"), size


@pytest.mark.parametrize("name", WRITERS)
def test_an_unfinished_download_that_was_filled_with_zeros(name):
    data = WRITERS[name]([b"x" * 50] * 90)
    half = len(data) // 2
    rows, problem = verdict(stream(name, data[:half] + bytes(len(data) - half)))
    assert (rows, problem in ("truncated", "corrupt")) == (None, True)


def test_every_changed_byte_of_a_tfrecord_is_found():
    data = WRITERS["a.tfrecord"](BLOCKS)
    assert {verdict(stream("a.tfrecord", flipped(data, at))) for at in range(len(data))} == {
        (None, "corrupt")
    }


def test_every_changed_length_or_offset_of_a_megatron_index_is_found():
    data = megatron_index([3, 4, 5])
    # The last length is checked against the size of the `.bin`.
    for at in {*range(34 + 12 * 3)} - {*range(42, 46)}:
        assert stream("a.idx", flipped(data, at)).problem, at


def test_every_changed_offset_or_size_of_an_mds_shard_is_found():
    data = WRITERS["a.mds"]([b"abc", b"de"])
    for at in [*range(16), *range(len(data) - 13, len(data) - 9)]:
        assert stream("a.mds", flipped(data, at)).problem, at


def test_a_changed_block_of_a_warc_is_found_by_a_deep_check():
    data = warc_record(b"hello")
    damaged = flipped(data, len(data) - 6)
    assert verdict(stream("a.warc", damaged)) == (1, None)
    assert "WARC-Block-Digest" in stream("a.warc", damaged, deep=True).problem["detail"]
    assert verdict(stream("a.warc", data.replace(b"Length: 5", b"Length: 4"))) == (None, "corrupt")


def test_tensorflow_compresses_under_the_plain_suffix():
    data = WRITERS["a.tfrecord"](BLOCKS)
    assert verdict(stream("a.tfrecord", gzip.compress(data))) == (3, None)
    packed = stream("a.tfrecord", zlib.compress(data))
    assert (verdict(packed), "zlib" in packed.note) == ((None, None), True)


def test_a_length_that_looks_like_the_signature_of_gzip():
    assert verdict(stream("a.tfrecord", tfrecord(b"x" * 0x088B1F))) == (1, None)


@pytest.mark.parametrize("name", ["a.bin", "a.npy", "a.ds", "a.tok"])
def test_bare_tokens(name):
    data = np.arange(2**20 + 1).astype("uint16").tobytes()
    result = stream(name, data, [70_001], tokens="uint16")
    assert (verdict(result), result.token_count) == ((2, None), 2**20 + 1)
    assert verdict(stream(name, data, tokens="uint32")) == (None, "truncated")
    assert verdict(stream(name, data)) == (None, None)


def test_a_zip_archive_is_not_taken_for_tokens():
    assert verdict(stream("pytorch_model.bin", b"PK\3\4" * 9, tokens="uint16")) == (None, None)


def test_safetensors():
    data = safetensors(100)
    assert verdict(stream("a.safetensors", data, [3])) == (None, None)
    assert verdict(stream("a.safetensors", data + b"\1")) == (None, "corrupt")
    for size in range(1, len(data)):
        assert verdict(stream("a.safetensors", data[:size])) == (None, "truncated"), size
