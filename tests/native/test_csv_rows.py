"""CSV and TSV, against the csv module."""

import csv
import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MIB, stream, verdict

pieces = st.lists(st.integers(1, 200), min_size=1, max_size=5)
# Past the sample that the layout is judged by, so that what follows arrives in pieces.
FILLER = "a,b\n" + ("x" * 500 + ",1\n") * 140


def records(text, **dialect):
    """The number of records whose text has more than delimiters and white space."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, **dialect)
    ends = [0, *(reader.line_num for _ in reader)]
    filler = "\r\n " + dialect.get("delimiter", ",")
    return sum(bool("".join(lines[a:b]).strip(filler)) for a, b in itertools.pairwise(ends))


@given(
    width=st.integers(2, 5),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    name=st.sampled_from(["a.csv", "A.CSV", "a.tsv"]),
    data=st.data(),
)
def test_what_the_csv_module_writes(width, delimiter, ending, quoting, encoding, name, data):
    cell = st.text(f'aé1 "\n\r{delimiter}', max_size=90)
    rows = data.draw(st.lists(st.lists(cell, min_size=width, max_size=width), max_size=8))
    names = [f"column{n}" for n in range(width)]
    lines = []
    for row in [names, *rows]:
        # The module quotes both CR and LF only if its own line ending has both.
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue()[:-2] + ending)
    result = stream(name, "".join(lines).encode(encoding))
    filled = [line for line in lines[1:] if line.strip(f" \r\n{delimiter}")]
    assert verdict(result) == (len(filled), None)
    assert [column for column, _ in result.schema] == names


@given(text=st.lists(st.sampled_from(['"', '""', ",", "\n", "\r", "a", "b" * 29])), pieces=pieces)
def test_any_mix_of_quotes_and_breaks(text, pieces):
    text = FILLER + "".join(text) + "\n"
    # A line after an open quote joins the record, instead of adding one.
    unclosed = records(text + "z\n") == records(text)
    expected = (None, "truncated") if unclosed else (records(text) - 1, None)
    try:
        records(text + '"' * unclosed, strict=True)
    except csv.Error:
        expected = (None, None)
    assert verdict(stream("a.csv", text.encode(), pieces)) == expected


@given(text=st.lists(st.sampled_from(['"', "\t", "\n", "a", "b" * 29])), pieces=pieces)
def test_quotes_are_text_in_a_tsv_whose_quoting_is_invalid(text, pieces):
    text = FILLER.replace(",", "\t") + "".join(text) + "\n"
    try:
        expected = records(text, delimiter="\t", strict=True)
    except csv.Error:
        expected = records(text, delimiter="\t", quoting=csv.QUOTE_NONE)
    assert verdict(stream("a.tsv", text.encode(), pieces)) == (expected - 1, None)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Sales report\nid,name\n1,a\n2,b\n", "1 title row"),
        ("Sales report,\n,\nid,name\n1,a\n2,b\n", "1 title row"),
        ("Report\nMade by the export tool\n\nid;name\n1;a\n2;b\n", "2 title rows"),
        ("sep=;\nid;name\n1,5;a\n2,5;b\n", None),
        ("\n\nid,name\n\n1,a\n\n2,b\n\n", None),
        ("id,name\n1,a\n,\n  \n2,b\n,\n", None),
        ("id, name\n1, a\n2, b\n", None),
        ("id,name,\n1,a,\n2,b,\n", None),
        ("id,name\n1,a\n2,b", None),
    ],
)
def test_what_spreadsheets_save(text, note):
    result = stream("a.csv", text.encode())
    assert (result.row_count, result.schema) == (2, (("id", "string"), ("name", "string")))
    assert note in result.note if note else result.note is None


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2,3\n4,5,6\n",
        "Sales report, Q3 2024\nregion,total\nN,1\nS,2\n",
        "Report,Q3,\nregion,name,city\nN,a,b\nS,c,d\n",
    ],
)
def test_a_first_row_that_may_be_a_title_gives_no_count(text):
    result = stream("a.csv", text.encode())
    assert verdict(result) == (None, None)
    assert "skip_rows=1" in result.note


def test_a_tsv_cut_inside_a_properly_quoted_cell():
    assert verdict(stream("a.tsv", b'id\tt\n1\t"x\ny"\n2\t"x\n y')) == (None, "truncated")


def test_no_header():
    result = stream("a.csv", b"1,a\n2,b\n", header=False)
    assert (result.row_count, result.schema) == (2, None)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", (0, None)),
        (b"text\nhello there\nbye\n", (2, None)),
        (b"PAR1,b\n1,2\n", (1, None)),
        ("id,name\n1,caf\xe9\n".encode("latin-1"), (1, None)),
        (b'a,b\n1,"cut he', (None, "truncated")),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8", (None, "truncated")),
        (b"a,b\n1,2\n3,4\n\x1a", (2, None)),
        (b"PK\x03\x04\x14\x00\x06\x00", (None, "not-data")),
    ],
)
def test_odd_tables(data, expected):
    assert verdict(stream("a.csv", data)) == expected


def test_the_header_has_a_limit():
    assert verdict(stream("a.csv", b"c," * MIB + b"c\n" + b"1," * MIB + b"1\n")) == (1, None)
    assert "limit of 4 MiB" in stream("a.csv", b"c," * (3 * MIB)).problem["detail"]
