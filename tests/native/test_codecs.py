"""Compression around a whole file."""

import gzip
import io
import itertools
import lzma
import random
import struct

import lz4.block
import lz4.frame
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CODECS, MIB, json_lines, parquet_bytes, stream, verdict, write

from shardflow_native import scan

each_codec = pytest.mark.parametrize("suffix", CODECS)


def noisy_lines(count):
    numbers = random.Random(count)
    return b"".join(b'{"n": %d}\n' % numbers.getrandbits(100) for _ in range(count))


@each_codec
@settings(max_examples=40)
@given(
    rows=st.integers(0, 3000),
    cuts=st.lists(st.floats(0, 1), max_size=4),
    pieces=st.lists(st.integers(1, 3000), min_size=1, max_size=4),
)
def test_members_may_end_anywhere(suffix, rows, cuts, pieces):
    name, compress = CODECS[suffix]
    text = noisy_lines(rows)
    edges = [0, *sorted(int(cut * len(text)) for cut in cuts), len(text)]
    data = b"".join(compress(text[a:b]) for a, b in itertools.pairwise(edges))
    result = stream(f"a.jsonl.{suffix}", data, pieces)
    assert (verdict(result), result.compression) == ((rows, None), name)


@each_codec
@pytest.mark.parametrize("inner", ["jsonl", "txt", "bin"])
def test_a_cut_at_any_offset_inside_a_member_is_truncated(suffix, inner):
    first, second = (CODECS[suffix][1](noisy_lines(rows)) for rows in (70, 20))
    data = first + second
    for length in set(range(len(data))) - {len(first)}:
        assert verdict(stream(f"a.{inner}.{suffix}", data[:length])) == (None, "truncated"), length


def test_an_lz4_frame_cut_between_blocks_is_truncated():
    compressor = lz4.frame.LZ4FrameCompressor(auto_flush=True)
    data = compressor.begin() + compressor.compress(json_lines(10))
    assert verdict(stream("a.jsonl.lz4", data)) == (None, "truncated")
    assert verdict(stream("a.jsonl.lz4", data + compressor.flush())) == (10, None)


@each_codec
def test_no_flipped_bit_gives_a_wrong_count(suffix):
    data = CODECS[suffix][1](noisy_lines(40))
    flagged = 0
    for at in range(len(data)):
        damaged = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        rows, problem = verdict(stream(f"a.jsonl.{suffix}", damaged))
        # A few header bytes, such as gzip's time, affect nothing.
        assert (rows, problem) == (40, None) or (rows is None and problem), at
        flagged += problem is not None
    assert flagged >= len(data) - 8


@each_codec
def test_what_follows_the_last_member(suffix):
    data = CODECS[suffix][1](json_lines(3))
    assert verdict(stream(f"a.jsonl.{suffix}", data + b"<html>an error page</html>")) == (
        None,
        "corrupt",
    )


@each_codec
def test_content_decides_and_a_wrong_name_is_reported(suffix):
    name, compress = CODECS[suffix]
    data, other = compress(json_lines(3)), "xz" if suffix == "gz" else "gz"
    for misnamed in ("a.jsonl", f"a.jsonl.{other}"):
        result = stream(misnamed, data)
        assert (verdict(result), result.compression) == ((3, "wrong-extension"), name)
    assert verdict(stream(f"a.jsonl.{suffix}", json_lines(3))) == (3, "wrong-extension")
    assert verdict(stream(f"A.JSONL.{suffix.upper()}", data)) == (3, None)
    assert verdict(stream(f"a.jsonl.{suffix}", compress(data))) == (None, "not-data")


def test_the_suffix_that_pandas_suggests_for_parquet_is_no_fault():
    assert verdict(stream("a.parquet.gzip", parquet_bytes({"a": [1, 2]}))) == (2, None)


def test_a_gzip_header_with_a_name_and_padding_after_it():
    sink = io.BytesIO()
    with gzip.GzipFile("a.jsonl", "wb", fileobj=sink) as file:
        file.write(json_lines(3))
    assert verdict(stream("a.jsonl.gz", sink.getvalue() + bytes(5000), [3])) == (3, None)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("checksums", [False, True])
@pytest.mark.parametrize("level", [0, 9])
def test_lz4_frame_options(linked, checksums, level):
    text = json_lines(20_000) + b'"' + random.Random(0).randbytes(100_000).hex().encode() + b'"\n'
    options = {"block_linked": linked, "block_checksum": checksums, "store_size": checksums}
    data = lz4.frame.compress(text, compression_level=level, **options)
    assert verdict(stream("a.jsonl.lz4", data, [999], deep=True)) == (20_001, None)


def test_legacy_lz4():
    block = lz4.block.compress(json_lines(9), store_size=False)
    data = b"\x02\x21\x4c\x18" + struct.pack("<I", len(block)) + block
    assert verdict(stream("a.jsonl.lz4", data * 2)) == (18, None)
    assert verdict(stream("a.jsonl.lz4", data[:-1])) == (None, "truncated")


def long_zstd(text, window_log):
    parameters = zstandard.ZstdCompressionParameters(window_log=window_log, compression_level=1)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return compressor.compress(text) + compressor.flush()


def test_long_windows():
    assert verdict(stream("a.jsonl.zst", long_zstd(json_lines(5), 31))) == (5, None)
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 64 * MIB}]
    assert verdict(stream("a.jsonl.xz", lzma.compress(json_lines(5), filters=filters))) == (5, None)


def test_a_window_past_the_limit_is_refused():
    data = bytearray(long_zstd(json_lines(5), 31))
    data[5] += 8  # the exponent of the window's size
    assert "limit of 2 GiB" in stream("a.jsonl.zst", bytes(data)).problem["detail"]


def test_more_long_windows_than_fit_in_memory_together(tmp_path):
    # A skippable frame makes each file large enough to be expected to fill its window.
    frames = long_zstd(json_lines(5), 31) + b"\x50\x2a\x4d\x18" + struct.pack("<I", 256 * MIB)
    paths = [write(tmp_path / f"{n}.jsonl.zst", frames) for n in range(3)]
    for path in paths:
        with path.open("r+b") as file:
            file.truncate(len(frames) + 256 * MIB)
    results = scan(paths, threads=3)
    assert {verdict(result) for result in results} == {(5, None)}
    assert {result.sha256 for result in results} == {scan(paths[:1], rows=False)[0].sha256}


def test_a_zstd_dictionary_is_named_as_the_cause():
    dictionary = zstandard.train_dictionary(1000, json_lines(2000).splitlines())
    data = zstandard.ZstdCompressor(dict_data=dictionary).compress(json_lines(3))
    assert "dictionary" in stream("a.jsonl.zst", data).problem["detail"]


def test_hadoop_s_lz4_is_not_counted_and_is_not_called_damaged():
    block = b"\x90" + b'{"a": 1}\n'
    data = (9).to_bytes(4, "big") + len(block).to_bytes(4, "big") + block
    assert verdict(stream("part-0.json.lz4", data)) == (None, None)
