"""The mixed order and the seek file stay as they are, since saved runs depend on them."""

import gzip
import hashlib
import itertools
import json
import struct
import zlib

import google_crc32c
import pytest
import zstandard
from blake3 import blake3
from samples import lines
from streams import global_batches, indexed, ranks
from support import DATA, write

import shardflow

PINNED = DATA / "stream-v2.json"
CASES = {
    "tiny": ([(5, 9, 3)], True, 4),
    "seek points": ([tuple(range(300, 700, 20))], True, 64),
    "no seek points": ([tuple(range(300, 700, 20))], False, 64),
    "no batches": ([(3000, 900)], True, None),
    "mixture": ([(2000, 900), (11,)], True, 10),
}


def make(folder, case):
    sources, seek, batch_size = CASES[case]
    manifests = [
        indexed(folder / f"{n}", sizes, first=n * 100_000, padding=1000, seek=seek)
        for n, sizes in enumerate(sources)
    ]
    data = shardflow.Mixture(zip(manifests, [2, 1], strict=False)) if sources[1:] else manifests[0]
    return lambda state=None, **more: ranks(data, 1, state, **{"batch_size": batch_size} | more)


def digest(streams):
    return hashlib.sha256(json.dumps(global_batches(streams)).encode()).hexdigest()


@pytest.mark.parametrize("case", CASES)
def test_a_saved_state_goes_on_in_its_order(tmp_path, case):
    pinned, start = json.loads(PINNED.read_text())[case], make(tmp_path, case)
    assert digest(start(pinned["state"])) == pinned["rest"]
    assert digest(start(pinned["state"], batch_size=3)) == pinned["rest in threes"]


def test_the_seek_file_is_as_the_manual_specifies(tmp_path):
    text = lines(60_000)
    stored = write(tmp_path / "d/a.jsonl.gz", gzip.compress(text, 1)).read_bytes()
    shardflow.save_manifest(shardflow.build_manifest([tmp_path / "d"], seek=True), tmp_path / "m")
    data, crc = (tmp_path / "m.seek").read_bytes(), google_crc32c.value

    assert struct.unpack_from("<18sIQ2s", data) == (b"shardflow.seek.v1\n", 2, 1, b"{}")
    key, offset, length, windows, tables_crc, head_crc = struct.unpack_from("<16sQQQII", data, 32)
    name = f"{hashlib.sha256(stored).hexdigest()} application/x-ndjson"
    tables, rest = data[offset : offset + length], data[offset + length :]
    assert (key, head_crc, tables_crc) == (
        blake3(name.encode()).digest(16),
        crc(data[:76]),
        crc(tables),
    )
    size, unpacked, page, framing, marks, points, settings = struct.unpack_from("<QQIIIII", tables)
    assert (size, unpacked, framing, settings, windows) == (len(stored), len(text), 1, 0, len(rest))

    pages = [crc(stored[at : at + page]) for at in range(0, size, page)]
    numbers = struct.unpack_from(f"<{len(pages) + 2 * marks}I", tables, 36)
    assert list(numbers[: len(pages)]) == pages
    rows, offsets = (list(itertools.accumulate(numbers[len(pages) + n :: 2])) for n in (0, 1))
    assert (rows[0], rows[-1], offsets[-1]) == (0, 60_000, len(text))
    assert all(
        text.startswith(b'{"id": %d,' % r, o) for r, o in zip(rows[:-1], offsets, strict=False)
    )

    first, *later = struct.iter_unpack("<QQIII", tables[-28 * points :])
    assert (first, len(later) > 1) == ((0, 0, 0, 0, 0), True)
    for at, decoded, bits, length, window_crc in later:
        window, rest = rest[:length], rest[length:]
        assert (crc(window), zstandard.decompress(window)) == (
            window_crc,
            text[decoded - 32768 : decoded],
        )
        shifted = (int.from_bytes(stored[at : at + 2000], "little") >> bits).to_bytes(
            2000, "little"
        )
        inflater = zlib.decompressobj(-15, zdict=zstandard.decompress(window))
        assert inflater.decompress(shifted, 500) == text[decoded : decoded + 500]
