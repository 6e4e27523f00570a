"""Every kernel against the NIST vectors and hashlib, through the whole scan."""

import hashlib
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MIB, PUBLIC, needs_public, stream, write

from shardflow_native import _native, kernels, scan, sha256_file

NOISE = random.Random(0).randbytes(7 * MIB)
# A lane's step, a local read, the smallest mapping, and one and two windows.
EDGES = [0, 64, 128, 8 << 10, 64 << 10, 128 << 10, 256 << 10, 2 * MIB, 4 * MIB]
# Around a block's end, and the point from which padding needs another block.
OFFSETS = [-65, -64, -10, -9, -8, -1, 0, 1, 55, 56, 63, 64]


@pytest.fixture(params=[*kernels(), "auto"], autouse=True)
def kernel(request, monkeypatch):
    monkeypatch.setenv("SHARDFLOW_KERNEL", "" if request.param == "auto" else request.param)
    return request.param


def assert_digests(folder, sizes, **options):
    # Each file starts elsewhere in the noise, so that no two lanes hold the same bytes.
    contents = [NOISE[977 * n : 977 * n + size] for n, size in enumerate(sizes)]
    results = scan([write(folder / f"{n}.bin", data) for n, data in enumerate(contents)], **options)
    assert [r.sha256 for r in results] == [hashlib.sha256(data).hexdigest() for data in contents]
    assert [r.size_bytes for r in results] == sizes


def test_the_forced_kernel_is_the_one_that_runs(kernel):
    used = {name for name, _, _ in _native.kernel_speeds()}
    assert used == {kernel} or (kernel == "auto" and used <= set(kernels()))


@needs_public
def test_nist_vectors(tmp_path):
    text = "".join(path.read_text() for path in (PUBLIC / "nist-sha256").glob("*.rsp"))
    vectors = re.findall(r"Len = (\d+)\s+Msg = (\w+)\s+MD = (\w+)", text)
    assert len(vectors) == 129
    messages = [bytes.fromhex(message)[: int(bits) // 8] for bits, message, _ in vectors]
    paths = [write(tmp_path / str(n), message) for n, message in enumerate(messages)]
    expected = [digest for _, _, digest in vectors]
    assert [result.sha256 for result in scan(paths)] == expected
    assert [sha256_file(path) for path in paths] == expected


@pytest.mark.parametrize("io", ["direct", "mmap", "read"])
def test_every_padding_and_window_boundary(io, tmp_path):
    sizes = [edge + offset for edge in EDGES for offset in OFFSETS if edge + offset >= 0]
    assert_digests(tmp_path, [*sizes, *range(200)], io=io)


near_an_edge = st.builds(
    lambda edge, offset: max(0, edge + offset), st.sampled_from(EDGES[:-1]), st.integers(-70, 70)
)


@settings(max_examples=25)
@given(
    sizes=st.lists(near_an_edge | st.integers(0, 300_000), max_size=40),
    threads=st.integers(1, 3),
    io=st.sampled_from(["auto", "direct", "mmap", "read"]),
    io_depth=st.sampled_from([None, 1, 7]),
)
def test_unequal_batches(sizes, threads, io, io_depth, tmp_path):
    assert_digests(tmp_path, sizes, threads=threads, io=io, io_depth=io_depth)


@settings(max_examples=50)
@given(size=st.integers(0, 3000), pieces=st.lists(st.integers(1, 200), min_size=1, max_size=8))
def test_a_stream_in_any_pieces(size, pieces):
    assert stream("x", NOISE[:size], pieces).sha256 == hashlib.sha256(NOISE[:size]).hexdigest()
