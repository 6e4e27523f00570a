"""What failed downloads leave behind, in any format."""

import io
import tarfile

import numpy as np
import pytest
from support import CODECS, facts, json_lines, parquet_bytes, stream, verdict

TEXTS = {"a.jsonl": json_lines(2000), "a.csv": b"a,b\n" + b"1,22\n" * 9000, "a.txt": b"ab\n" * 9000}


@pytest.mark.parametrize("name", TEXTS)
def test_text_with_space_that_was_never_filled(name):
    text = TEXTS[name]
    for start in range(2000, 3100, 37):
        for damaged in (text[:start] + bytes(8), text[:start] + bytes(4096) + text[start:]):
            result = stream(name, damaged, [5, 700])
            assert verdict(result) == (None, "truncated")
            assert facts(result) == facts(stream(name, damaged))


def test_a_few_nul_bytes_in_text_are_no_hole():
    assert verdict(stream("a.txt", b"name\0\n" * 9000 + b"\0")) == (9001, None)


@pytest.mark.parametrize("suffix", ["gz", "zst", "xz", "bz2"])
def test_zeros_and_stray_bytes_around_members(suffix):
    member, name = CODECS[suffix][1](json_lines(10)), f"a.jsonl.{suffix}"
    hole, padded = member + bytes(64) + member, member + bytes(64)
    for pieces in ([], [3]):
        assert verdict(stream(name, hole, pieces))[0] == (20 if suffix == "xz" else None)
        assert verdict(stream(name, padded, pieces))[0] == (None if suffix == "zst" else 10)
        assert verdict(stream(name, member + bytes(20_000), pieces)) == (None, "truncated")
        assert "other data follows" in stream(name, member + b"\n", pieces).problem["detail"]


def tar_of(content, count, blocking=20):
    """As `tar -b` writes it."""
    headers = [tarfile.TarInfo(f"{n}.txt") for n in range(count)]
    for header in headers:
        header.size = len(content)
    padded = content + bytes(-len(content) % 512)
    data = b"".join(header.tobuf() + padded for header in headers) + bytes(1024)
    return data + bytes(-len(data) % (512 * blocking))


@pytest.mark.parametrize("blocking", [1, 21, 40, 126, 200, 255, 1000, 2048, 20_000])
@pytest.mark.parametrize("count", [1, 7, 100])
def test_a_tar_of_any_blocking_factor_is_sound(blocking, count):
    result = stream("a.tar", tar_of(b"x" * 700, count, blocking), [700, 100_000])
    assert verdict(result) == (count, None)
    assert result.note is None or blocking > 256


def test_a_tar_whose_rest_was_never_filled():
    data = tar_of(b"x" * 5000, 100)
    for pieces in ([], [300]):
        early, late = (data[:end].ljust(len(data), b"\0") for end in (8192, len(data) - 45_056))
        assert verdict(stream("a.tar", early, pieces)) == (None, "truncated")
        # A blocking factor could explain these, so they get a warning.
        for doubtful in (late, data[: 2 * 5632].ljust(len(data), b"\0")):
            assert "unfinished download" in stream("a.tar", doubtful, pieces).note
    assert verdict(stream("a.tar", data + bytes(20_001))) == (None, "truncated")
    assert verdict(stream("a.tar", data + bytes(40_000 << 10))) == (None, "truncated")
    assert verdict(stream("a.tar", data.ljust(1 << 20, b"\0"))) == (100, None)


def test_a_cut_pickled_array():
    sink = io.BytesIO()
    np.save(sink, np.array([{"n": n} for n in range(99)]))
    assert verdict(stream("a.npy", sink.getvalue()[:-1])) == (None, "truncated")


@pytest.mark.parametrize("options", [{}, {"write_page_index": True}], ids=str)
def test_parquet_that_was_joined_or_started_over(options):
    data = parquet_bytes({"n": range(1000), "text": ["a"] * 1000}, **options)
    assert stream("a.parquet", data).note is None
    assert verdict(stream("a.parquet", data + data)) == (None, "corrupt")
    assert "does not account for all" in stream("a.parquet", data[:3000] + data).note


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.txt", "a.parquet", "a.tar.gz"])
@pytest.mark.parametrize(
    "reply",
    [
        b"Access to dataset a/b is restricted. You must have access to it.\n",
        b'{"error":"Invalid username or password."}',
        b"Found. Redirecting to /elsewhere",
        b"<!-- generated -->\n<html>\n</html>\n",
        b'<?xml version="1.0"?>\n<html>\n</html>\n',
    ],
)
def test_saved_replies(name, reply):
    assert verdict(stream(name, reply)) == (None, "not-data")
