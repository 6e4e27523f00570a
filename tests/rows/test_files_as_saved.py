"""A file as people save it gives the right rows, or a refusal that names the option it needs."""

import gzip
import json

import pytest
from pipelines import results, rows_in
from support import json_lines, settle, write

import shardflow
from shardflow.dataset import Dataset
from shardflow.dataset.readers import load_file
from shardflow.errors import FormatError, InputError

CLEAN = [{"a": "x", "b": "1"}, {"a": "y", "b": "2"}]
BOM = b"\xef\xbb\xbf"


def column(*values):
    return [{"text": value} for value in values]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "a,b\r\nx,1\r\n,\r\n   \r\ny,2\r\n,\r\n", CLEAN),
        ("a.csv", "a, b\nx, 1\ny, 2\n", CLEAN),
        ("a.csv", "a | b\nx | 1\ny | 2\n", CLEAN),
        ("a.csv", "a;b;\nx;1;\ny;2;\n", CLEAN),
        ("a.csv", "a,b\nx,1,\ny,2,\n", CLEAN),
        ("a.csv", "text\nSELECT 1;\nSELECT 2;\n", column("SELECT 1;", "SELECT 2;")),
        ("a.csv", "text\na|b|c\nd|e|f\n", column("a|b|c", "d|e|f")),
        ("a.tsv", "text\nwell, yes\nwell, no\n", column("well, yes", "well, no")),
        ("a.jsonl", BOM + b'{"a": 1}\n' + BOM + b'{"a": 2}\n', [{"a": 1}, {"a": 2}]),
        ("a.json", '{\n  "a": 1,\n  "b": [1, 2]\n}\n', [{"a": 1, "b": [1, 2]}]),
        ("a.json.gz", gzip.compress(b'{"a": 1}\n', mtime=0), [{"a": 1}]),
        ("a.json", '{"messages": [{"role": "user"}]}', [{"messages": [{"role": "user"}]}]),
        ("a.jl", '{"a": 1}\n', [{"a": 1}]),
        ("train.jsonl.1", '{"a": 1}\n', [{"a": 1}]),
        ("train.jsonl-00000-of-00001.gz", gzip.compress(b'{"a": 1}\n', mtime=0), [{"a": 1}]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_it_reads_as_the_clean_file_does(name, content, expected, cli):
    write(f"d/{name}", content)
    indexed = cli("index", "d", "--deep", "--strict")
    assert (indexed.json["total_rows"], indexed.err) == (len(expected), "")
    assert list(load_file(f"d/{name}")) == expected
    cli("convert", "d/*", "out/a.jsonl")
    assert rows_in("out") == expected


def flags_for(options):
    for name, value in options.items():
        if name == "header":
            yield "--header" if value else "--no-header"
        else:
            yield from (f"--{name.replace('_', '-')}", str(value))


def unnamed(*rows):
    return [{f"column_{n}": cell for n, cell in enumerate(row, 1)} for row in rows]


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", 'a,b\n"He said \\"hi\\", then left",1\n', {"escape": "\\"},
            [{"a": 'He said "hi", then left', "b": "1"}]),
        ("a.tsv", '"a"\t"b"\n"1"\t"x"\t5\n"2"\t"y"\t6\n', {"skip_rows": 1, "header": False},
            unnamed("1x5", "2y6")),
        ("a.csv", "# exported Monday, 5 May\na,b\nx,1\ny,2\n", {"skip_rows": 1}, CLEAN),
        ("a.csv", "0.5,1.25,1\n1.5,2,0\n2.5,3,1\n", {"header": False},
            unnamed(["0.5", "1.25", "1"], ["1.5", "2", "0"], ["2.5", "3", "1"])),
        ("a.csv", "résumé,b\nx,€\n".encode("cp1252"), {"encoding": "cp1252"},
            [{"résumé": "x", "b": "€"}]),
        ("a.json", json.dumps({"version": 1, "data": CLEAN}), {"field": "data"}, CLEAN),
        ("a.json", '{"a": {"0": 1, "1": 2}}', {"field": "."}, [{"a": {"0": 1, "1": 2}}]),
    ],
    ids=lambda value: repr(value)[:30],
)  # fmt: skip
def test_it_is_refused_until_an_option_settles_it(name, content, options, expected, cli):
    path, flags = write(f"d/{name}", content), list(flags_for(options))
    unsettled = cli("index", "d")
    assert (flags[0] in unsettled.err, "schemas" in unsettled.json) == (True, False)
    assert unsettled.json["total_rows"] is None or "encoding" in options
    with pytest.raises(FormatError, match=f"{name}.*{next(iter(options))}="):
        list(load_file(path))
    assert flags[0] in cli("convert", "d/*", "out/a.jsonl", code=1).err

    assert list(load_file(path, **options)) == expected
    cli("convert", "d/*", "out/a.jsonl", *flags)
    assert rows_in("out") == expected

    # Whatever follows from the manifest needs no option.
    cli("index", "d", "-o", "m.json", *flags)
    assert shardflow.load_manifest("m.json").total_rows == len(expected)
    cli("verify", "--manifest", "m.json", "--strict")
    cli("index", "--check", "m.json")
    cli("plan", "--manifest", "m.json", "--seed", 0, "-o", "plan.json")
    assert results(Dataset.from_manifest("m.json").load_file()) == expected
    assert results(Dataset.from_plan("plan.json").load_file()) == expected
    assert list(shardflow.RowStream("m.json", seed=0, shuffle=False)) == expected
    assert list(map(json.loads, cli("head", "--manifest", "m.json").out.splitlines())) == expected


def test_two_tables_that_cat_has_joined(cli):
    write("a.csv", "a,b\nx,1\na,b\ny,2\n")
    assert cli("index", "a.csv").json["total_rows"] is None
    with pytest.raises(FormatError, match="line 3: the header is repeated"):
        list(load_file("a.csv"))


def test_a_row_with_too_few_or_too_many_cells(cli):
    write("a.csv", "a,b\nx,1\ny\nz,3\n")
    assert "row 2 cannot be read" in cli("index", "a.csv").err
    cli("index", "a.csv", "--deep", "--strict", code=2)
    with pytest.raises(FormatError, match="line 3: it has 1 cell, not 2"):
        list(load_file("a.csv"))
    assert list(load_file("a.csv", delimiter=","))[1] == {"a": "y"}
    with pytest.raises(FormatError, match="line 3: it has 3 cells, not 2"):
        list(load_file(write("a.csv", "a,b\nx,1\ny,2,2\nz,3\n"), delimiter=","))


def test_an_update_does_not_reuse_a_count_made_with_other_options(cli):
    write("d/a.csv", "a,b\nx,y\n")
    settle()
    counts = [
        cli("index", "d", "--update", *flags).json["total_rows"] for flags in ([], ["--no-header"])
    ]
    assert counts == [1, 2]


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"encoding": "none"}, {"skip_rows": -1}, {"tokens": "text"}]
)
def test_a_bad_option(options, tmp_path):
    with pytest.raises(InputError, match=next(iter(options))):
        list(load_file(write(tmp_path / "a.jsonl", json_lines(1)), **options))


@pytest.mark.parametrize(
    "content",
    [
        '{"2": "a", "1": "b"}',
        '{"id": {"0": 1}, "text": {"0": "a"}}',
        '{"v": 1, "data": ["a"]}',
        '{"n": 1, "data": {"rows": [{"a": 1}]}}',
    ],
)
def test_other_objects_that_may_hold_many_rows(content, cli):
    write("d/a.json", content)
    write("d/b.json", json_lines(2))
    assert cli("index", "d").json["total_rows"] is None
    with pytest.raises(FormatError, match="--field"):
        list(load_file("d/a.json"))


def test_one_line_among_longer_files_is_a_row_whatever_it_holds(cli):
    row = {"id": 1, "spans": [{"at": 1}, {"at": 2}]}
    for number, count in enumerate([1, 2, 1]):
        write(f"d/{number}.json.gz", gzip.compress(f"{json.dumps(row)}\n".encode() * count))
    indexed = cli("index", "d", "--deep")
    assert (indexed.json["total_rows"], indexed.err) == (4, "")
    cli("verify", "--manifest", write("m.json", indexed.out), "--strict")
    assert cli("index", "d", "--part", "0/3").json["total_rows"] == 1
    assert results(Dataset.from_files("d").load_file()) == [row] * 4
    assert list(shardflow.RowStream("m.json", seed=0, shuffle=False)) == [row] * 4
    cli("convert", "d", "out/a.jsonl")
    assert rows_in("out") == [row] * 4


@pytest.mark.parametrize("flags", ["--no-header", "--tokens uint16", "--as-companion b.csv"])
def test_an_update_does_not_drop_the_manifest_s_options(flags, cli):
    write("d/a.csv", "a,b\nx,y\n")
    line = ["index", "d", "-o", "m.json", "--update"]
    cli(*line, *flags.split())
    cli(*line, code=1).assert_refused(*flags.split())
    cli(*line, *flags.split())
