"""JSON Lines, `.json` and text, against Python's own readers."""

import codecs
import io
import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import MIB, facts, json_lines, stream, verdict, write

from shardflow_native import scan

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=40),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4)
    ),
    max_leaves=8,
)
objects = st.dictionaries(st.text(max_size=5), values, max_size=3)
pieces = st.lists(st.integers(1, 1500), min_size=1, max_size=5)
encodings = st.sampled_from(
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ]
)
# Past the first kilobyte, which is always gathered into one piece.
FILLER = json_lines(50)


def parses(data):
    try:
        json.loads(data.decode())
    except ValueError:
        return False
    return True


@given(
    lines=st.lists(
        st.builds(json.dumps, values, ensure_ascii=st.booleans())
        | st.sampled_from(["", " ", "\t\r", "  {}  "]),
        max_size=12,
    ),
    ending=st.sampled_from(["\n", "\r\n"]),
    ended=st.booleans(),
    repeats=st.sampled_from([1, 60]),
    encoding=encodings,
    pieces=pieces,
    deep=st.booleans(),
)
def test_json_lines(lines, ending, ended, repeats, encoding, pieces, deep):
    text = ending.join(lines * repeats) + ending * ended
    expected = [json.loads(line) for line in text.split("\n") if line.strip(" \t\r")]
    mark, name = encoding
    result = stream("a.jsonl", mark + text.encode(name), pieces, deep=deep)
    assert verdict(result) == (len(expected), None)
    assert result.note is None or len(expected) == 1


@given(record=objects, pieces=pieces, first=st.booleans(), data=st.data())
def test_a_cut_last_record_is_truncated(record, pieces, first, data):
    line = json.dumps(record, ensure_ascii=False).encode()
    cut = line[: data.draw(st.integers(1, len(line) - 1))]
    assert verdict(stream("a.jsonl", cut if first else FILLER + cut, pieces)) == (None, "truncated")


@given(value=values, pieces=pieces, data=st.data())
def test_deep_agrees_with_json_on_damaged_lines(value, pieces, data):
    line = bytearray(json.dumps(value, ensure_ascii=False).encode())
    at = data.draw(st.integers(0, len(line)))
    junk = st.sampled_from([b"", *(bytes([b]) for b in b'"\\,:{}[]0-+.eEu \t\0\xff\xc3')])
    line[at : at + data.draw(st.integers(0, 2))] = data.draw(junk)
    assume(line.strip())
    result = stream("a.jsonl", FILLER + b"\n" + bytes(line) + b"\n{}\n", pieces, deep=True)
    if parses(line):
        assert verdict(result) == (52, None)
    else:
        assert verdict(result) == (None, "corrupt")
        assert result.problem["detail"].startswith("line 52 is not valid JSON")


def test_a_first_line_that_is_not_json_is_noted():
    assert "not JSON" in stream("a.jsonl", b"# exported today\n{}\n").note
    assert "not JSON" in stream("a.jsonl", b'{"a": 1,\n{}\n{}\n').note
    assert [stream("a.jsonl", data).note for data in (b"", b"\n1\n2", b"{}")] == [None] * 3


def test_an_array_on_the_only_line_is_one_row_and_is_noted():
    result = stream("a.jsonl", b'[{"a": 1}, {"a": 2}]')
    assert (result.row_count, "array" in result.note) == (1, True)


def test_a_form_feed_is_blank_but_is_not_json():
    assert verdict(stream("a.jsonl", b"{}\n\f\n1\n", deep=True)) == (2, None)
    assert verdict(stream("a.jsonl", b"{}\n\f1\n", deep=True)) == (None, "corrupt")


def test_only_deep_looks_inside_lines_and_it_names_the_first():
    data = b"{}\n{oops\n{}\n[\n{}\n"
    assert verdict(stream("a.jsonl", data)) == (5, None)
    assert "line 2 " in stream("a.jsonl", data, deep=True).problem["detail"]


@given(
    items=st.lists(values, max_size=6),
    repeats=st.sampled_from([1, 50]),
    indent=st.sampled_from([None, 0, 2]),
    pieces=pieces,
)
def test_a_json_array(items, repeats, indent, pieces):
    data = json.dumps(items * repeats, indent=indent).encode()
    assert verdict(stream("a.json", data, pieces)) == (len(items) * repeats, None)
    assert verdict(stream("a.json", data[:-1], pieces)) == (None, "truncated")


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.json", b'{"a": 1}\n{"a": 2}\n', (2, None)),
        ("a.json", b'{"a": 1}', (1, None)),
        ("a.json", b'{\n  "a": 1\n}\n', (1, None)),
        ("a.json", b'{\n  "a": 1\n', (None, "truncated")),
        ("a.json", b"42", (None, None)),
        ("a.json", b"[1, 2,, 3]", (None, "corrupt")),
        ("a.jsonl", b'[\n{"a": 1},\n{"a": 2}\n]\n', (2, "wrong-extension")),
        ("a.jsonl", b'{\n "a": 1\n}\n{\n "a": 2\n}\n', (None, "corrupt")),
        ("a.jsonl", b'{"a": 1}\r{"a": 2}\r', (None, "corrupt")),
        ("a.jsonl", b'{"a": 1}\n' + bytes(5000), (None, "truncated")),
        ("a.jsonl", bytes(5000), (None, "truncated")),
        ("a.jsonl", b"Entry not found", (None, "not-data")),
        ("a.jsonl", b"\n<!DOCTYPE html>\n<html></html>\n", (None, "not-data")),
        ("a.jsonl", '{"a": 1}\n{"a": 2}\n'.encode("utf-16-le"), (None, "not-data")),
        ("a.jsonl", '{"a": 1}\n'.encode("utf-32"), (None, "not-data")),
        ("a.html", b"<!DOCTYPE html>\n<html></html>\n", (None, None)),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_people_save_as_json(name, data, expected):
    assert verdict(stream(name, data)) == expected


def test_nesting_has_a_limit():
    assert verdict(stream("a.json", b"[" * 1024 + b"]" * 1024)) == (1, None)
    assert "limit of 1024" in stream("a.json", b"[" * 1025 + b"]" * 1025).problem["detail"]


@pytest.mark.parametrize("ending", [b'"}', b'"', b'"}\n'])
def test_a_last_line_longer_than_any_buffer(ending, tmp_path):
    data = FILLER + b'{"text": "' + b"x" * (9 * MIB) + ending
    (result,) = scan([write(tmp_path / "a.jsonl", data)])
    assert verdict(result) == ((51, None) if b"}" in ending else (None, "truncated"))
    assert facts(stream("a.jsonl", data, [5 * MIB])) == facts(result)


@pytest.mark.parametrize("io", ["direct", "mmap", "read"])
def test_line_breaks_on_every_side_of_a_window_edge(io, tmp_path):
    paths = [
        write(tmp_path / f"{n}.jsonl", b'"' + b"x" * (2 * MIB - n) + b'"\r\n\n \n1\n2')
        for n in range(20)
    ]
    assert {verdict(result) for result in scan(paths, io=io)} == {(3, None)}


@given(
    text=st.text("ab \n\r\u2028\u0a0a", max_size=30),
    repeats=st.sampled_from([1, 80]),
    encoding=encodings,
    pieces=pieces,
)
def test_text(text, repeats, encoding, pieces):
    text *= repeats
    lines = list(io.StringIO(text, newline="\n" if "\n" in text else "\r"))
    mark, name = encoding
    assert verdict(stream("a.txt", mark + text.encode(name), pieces)) == (len(lines), None)
