"""gzip against zlib, and large files that are decoded on several threads."""

import gzip
import io
import random
import shutil
import subprocess
import tarfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CODECS, write

from shardflow_native import scan


def by_zlib(data):
    """The number of lines, or the kind of problem."""
    decoder = zlib.decompressobj(31)
    try:
        text = decoder.decompress(data)
    except zlib.error:
        return "corrupt"
    if decoder.eof:
        return "corrupt" if decoder.unused_data.strip(b"\0") else text.count(b"\n")
    return "truncated"


def verdicts(results):
    return [r.problem["kind"] if r.problem else r.row_count for r in results]


@st.composite
def gzip_files(draw):
    rng = random.Random(draw(st.integers(0, 1 << 30)))
    words = [rng.randbytes(rng.randint(1, 40)).hex().encode() for _ in range(rng.randint(1, 300))]
    strategy = rng.choice([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE])
    encoder = zlib.compressobj(rng.randint(0, 9), zlib.DEFLATED, 31, rng.randint(1, 9), strategy)
    data = bytearray()
    for _ in range(rng.randint(1, 4)):
        data += encoder.compress(b"\n".join(rng.choices(words, k=rng.randint(1, 1500))) + b"\n")
        data += encoder.flush(rng.choice([zlib.Z_NO_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_BLOCK]))
    data += encoder.flush()
    at = rng.randrange(3, rng.choice([len(data), min(len(data), 90)]))
    if (damage := rng.randrange(4)) & 1:
        data[at] ^= 1 << rng.randrange(8)
    return bytes(data[: rng.randrange(at, len(data))] if damage & 2 else data)


@given(st.lists(gzip_files(), min_size=1, max_size=5))
def test_gzip_agrees_with_zlib(tmp_path, files):
    paths = [write(tmp_path / f"{n}.txt.gz", data) for n, data in enumerate(files)]
    assert verdicts(scan(paths, threads=1)) == list(map(by_zlib, files))


def lines(seed, count):
    rng = random.Random(seed)
    return b"".join(b'{"a": "%s"}\n' % rng.randbytes(100).hex().encode() for _ in range(count))


@pytest.mark.parametrize("suffix", CODECS)
def test_a_large_file_of_many_members(suffix, tmp_path):
    data = CODECS[suffix][1](lines(0, 3000)) * 12
    middle = len(data) * 7 // 8
    damaged = data[:middle] + bytes([data[middle] ^ 0x10]) + data[middle + 1 :]
    for n, variant in enumerate([data, data[:-9], damaged, data + b"more"]):
        path = write(tmp_path / f"{n}.jsonl.{suffix}", variant)
        alone, shared = (scan([path], threads=threads, hash="both")[0] for threads in (1, 4))
        assert (shared.sha256, shared.row_count, shared.problem) == (
            alone.sha256,
            alone.row_count,
            alone.problem,
        )
        assert n or shared.row_count == 36_000


def test_a_large_archive_of_gzip_files_is_one_member(tmp_path):
    inner = b"".join(gzip.compress(lines(n, 2000), 1) for n in range(20))
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz", compresslevel=0) as archive:
        for n in range(3):
            member = tarfile.TarInfo(f"{n}.gz")
            member.size = len(inner)
            archive.addfile(member, io.BytesIO(inner))
    assert verdicts(scan([tmp_path / "a.tar.gz"], threads=4)) == [3]


@pytest.mark.skipif(not shutil.which("xz"), reason="needs xz")
def test_a_large_xz_stream_of_many_blocks(tmp_path):
    command = ["xz", "-0", "-T2", "--block-size=300KiB"]
    data = subprocess.run(command, input=lines(0, 30_000), capture_output=True, check=True).stdout
    damaged = data[:-5000] + bytes(8) + data[-4992:]
    paths = [
        write(tmp_path / f"{n}.jsonl.xz", d)
        for n, d in enumerate([data * 2, data[:-5000], damaged])
    ]
    assert verdicts(scan([path], threads=4)[0] for path in paths) == [
        60_000,
        "truncated",
        "corrupt",
    ]
