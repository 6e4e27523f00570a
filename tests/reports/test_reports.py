"""Problems, summaries and schema drift, and names that must stay text."""

import gzip
import re

import pyarrow as pa
import pytest
from markdown_it import MarkdownIt
from support import DATA, json_lines, parquet_bytes, read_table, write

CASES = DATA / "cases/files"
DAMAGED = {row["path"] for row in read_table(DATA / "cases/expected.tsv") if row["problem"]}


def summary(cli, *arguments):
    cli("index", "d", "-o", "m.json")
    return cli("inspect", "--manifest", "m.json", *arguments)


def test_problems_warn_and_with_strict_exit_2_after_writing_the_manifest(cli):
    lenient, strict = cli("index", CASES), cli("index", CASES, "--strict", code=2)
    assert strict.json == lenient.json
    problems = {r["path"]: r["problem"] for r in lenient.json["records"] if "problem" in r}
    for path, problem in problems.items():
        assert f"warning: {path}: {problem['kind']}: {problem['detail']}\n" in lenient.err
        cause, remedy = problem["detail"].split("; ")
        assert cause
        assert remedy
    assert problems.keys() == DAMAGED


def test_deep_and_no_rows(cli):
    write("d/a.jsonl", b"{}\n{oops}\n{}\n")
    cli("index", "d", "--strict")
    assert "line 2" in cli("index", "d", "--deep", "--strict", code=2).err
    assert cli("index", "d", "--no-rows").json["total_rows"] is None
    cli("index", "d", "--deep", "--no-rows", code=2)


def test_doctor_reports_the_same_problems(cli):
    report = cli("doctor", "--data-dir", CASES, "--format", "json", code=1).json
    failed = [check["detail"] for check in report["checks"] if not check["passed"]]
    assert {detail.removeprefix(f"{CASES}/").split(":")[0] for detail in failed} == DAMAGED
    assert report["passed"] is False
    cli("doctor", "--data-dir", DATA / "golden/data")
    assert "No such file" in cli("doctor", "--data-dir", "gone", code=1).out


def test_summary(cli):
    packed = gzip.compress(json_lines(5))
    for name, content in {
        "a.jsonl": json_lines(3),
        "a-copy.jsonl": json_lines(3),
        "a-copy-2.jsonl": json_lines(3),
        "b.jsonl.gz": packed,
        "cut.jsonl.gz": packed[:-3],
        "empty.jsonl": b"",
        "header.csv": b"id\n",
        "weights.bin": b"\1",
    }.items():
        write(f"d/{name}", content)
    found = summary(cli).json
    assert (found["total_rows"], found["known_rows"], found["uncounted_shards"]) == (None, 14, 2)
    assert found["compression"] == {"gzip": 2}
    assert found["media_types"]["application/x-ndjson"] == 6
    assert [(p["path"], p["kind"]) for p in found["problems"]] == [("d/cut.jsonl.gz", "truncated")]
    assert found["empty_shards"] == ["d/empty.jsonl", "d/header.csv"]
    (group,) = found["duplicates"]
    assert group["paths"] == ["d/a-copy-2.jsonl", "d/a-copy.jsonl", "d/a.jsonl"]
    assert group["wasted_bytes"] == found["wasted_bytes"] == 2 * len(json_lines(3))
    assert re.findall("## (.*)", summary(cli, "--format", "markdown").out) == [
        "Media Types",
        "Compression",
        "Folders",
        "Problems",
        "Empty Shards",
        "Identical Shards",
        "Schemas",
    ]


def drift(cli, *tables):
    for n, columns in enumerate(tables):
        write(f"d/{n}.parquet", parquet_bytes(columns))
    return summary(cli).json["schema_drift"]


def test_null_agrees_with_text_and_a_conflict_names_shard_column_and_types(cli):
    assert drift(cli, {"x": [None]}, {"x": ["a"]}) == []
    assert drift(cli, {"x": [None]}, {"x": ["a"]}, {"x": [1]}) == [
        {
            "kind": "type",
            "column": "x",
            "path": "d/2.parquet",
            "type": "int64",
            "shard_count": 1,
            "other_path": "d/1.parquet",
            "other_type": "string",
        }
    ]
    row = "| `x` | `d/2.parquet` | 1 | `int64`, but `string` in `d/1.parquet` |"
    assert row in summary(cli, "--format", "markdown").out


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"x": [[]]}, {"x": [[{"y": 1}]]}, []),
        ({"x": [{"y": None, "z": 1}]}, {"x": [{"y": ["a"], "z": 1}]}, []),
        ({"x": pa.array(["a"], pa.large_string())}, {"x": ["a"]}, []),
        ({"x": [{"y": None, "z": 1}]}, {"x": [{"y": ["a"], "z": 1.5}]}, [("type", "x")]),
        ({"x": [1], "y": [1]}, {"x": [1]}, [("missing", "y")]),
        ({"x": [1], "y": [1]}, {"y": [1], "x": [1]}, [("order", "y")]),
    ],
)
def test_kinds_of_drift(first, second, expected, cli):
    assert [(entry["kind"], entry["column"]) for entry in drift(cli, first, second)] == expected


def test_each_schema_is_stored_once(cli):
    for n in range(3):
        write(f"d/{n}.csv", f"id,text\n{n},a\n")
    manifest = cli("index", "d").json
    ((schema_id, columns),) = manifest["schemas"].items()
    assert columns == [{"name": "id", "type": "string"}, {"name": "text", "type": "string"}]
    assert {record["schema_id"] for record in manifest["records"]} == {schema_id}


@pytest.mark.parametrize(
    "name",
    ["a|b", "a\\|b", "`a``b`", "a\nb", "\x1b[31mred", "<script>x", "*a*[b](c)&amp;", "a\u202eb"],
)
def test_names_stay_text(name, cli):
    write(f"d/{name}.jsonl", b'{"cut')
    write("d/table.parquet", parquet_bytes({name: [1]}))
    write("old.json", '{"records": []}')
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)
    assert cli("index", "d", "-o", "m.json").err.startswith(f"warning: d/{shown}.jsonl: truncated")

    for command in (
        ["inspect", "--manifest", "m.json"],
        ["plan", "--manifest", "m.json", "--seed", "1"],
        ["diff", "old.json", "m.json"],
        ["verify", "--manifest", "m.json", "--strict"],
        ["doctor", "--data-dir", "d"],
    ):
        markdown = cli(*command, "--format", "markdown", code=None).out
        assert markdown.replace("\n", "").isprintable()
        blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
        spans = [span for block in blocks for span in block.children or []]
        assert {span.type for span in spans} <= {"text", "code_inline"}, command
        assert any(f"d/{shown}.jsonl" in span.content for span in spans), command
