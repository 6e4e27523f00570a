"""Each export, given to its real consumer."""

import csv
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest
from support import program, write

NAMES = [
    "=1+1.jsonl",
    "@x",
    "-",
    'a,"b".jsonl',
    "back\\slash",
    "line\nbreak",
    "c\rr",
    "sub/é ü.jsonl",
]
FORMATS = ["sha256sum", "b3sum", "csv", "jsonl", "in-toto", "croissant"]


@pytest.fixture
def records(cli):
    for name in NAMES:
        write(f"d/{name}", json.dumps(name))
    cli("index", "d", "--root", "d", "--hash", "both", "--meta", "k=é", "-o", "corpus.json")
    return json.loads(Path("corpus.json").read_text())["records"]


@pytest.fixture
def export(cli, records):
    return lambda form, *more: cli("export", "--manifest", "corpus.json", "--format", form, *more)


@pytest.mark.parametrize("tool", ["sha256sum", "b3sum"])
def test_checksums(tool, export):
    def check():
        return subprocess.run([program(tool), "-c", "../sums"], cwd="d", capture_output=True)

    export(tool, "-o", "sums")
    assert (check().returncode, check().stdout.count(b": OK\n")) == (0, len(NAMES))
    write("d/line\nbreak", "other")
    assert check().returncode == 1


def test_csv_keeps_names_as_text(export, records):
    rows = list(csv.DictReader(io.StringIO(export("csv").out, newline="")))
    assert [row["path"] for row in rows] == [
        f"'{name}" if name[0] in "=@-" else name for name in sorted(NAMES)
    ]
    assert json.loads(rows[0]["metadata"]) == {"k": "é"}
    export("csv", "-o", "m.csv")
    found = duckdb.sql("select sha256, size_bytes from 'm.csv'").fetchall()
    assert found == [(record["sha256"], record["size_bytes"]) for record in records]


def test_json_lines(export, records):
    assert list(map(json.loads, export("jsonl").out.splitlines())) == records


def test_in_toto(export, records):
    from google.protobuf.json_format import Parse
    from in_toto_attestation.v1 import statement, statement_pb2

    parsed = statement.Statement.copy_from_pb(
        Parse(export("in-toto").out, statement_pb2.Statement())
    )
    parsed.validate()
    assert [(subject.name, dict(subject.digest)) for subject in parsed.pb.subject] == [
        (r["path"], {"sha256": r["sha256"], "blake3": r["blake3"]}) for r in records
    ]


def test_croissant(export, records):
    import mlcroissant

    export("croissant", "-o", "d/croissant.json")
    metadata = mlcroissant.Dataset("d/croissant.json").metadata
    assert metadata.name == "corpus"
    assert [(file.content_url, file.sha256) for file in metadata.distribution] == [
        (record["path"], record["sha256"]) for record in records
    ]


@pytest.mark.parametrize("form", FORMATS)
def test_no_shard_is_read_and_an_export_may_replace_itself(form, export):
    shutil.rmtree("d")
    for _ in range(2):
        export(form, "-o", f"out.{form}")
    assert Path(f"out.{form}").read_bytes().decode() == export(form).out


def test_a_missing_digest_is_refused(cli):
    write("d/a.jsonl")
    for name, form in [("sha256", "b3sum"), ("blake3", "sha256sum"), ("blake3", "croissant")]:
        cli("index", "d", "--hash", name, "-o", "m.json")
        outcome = cli("export", "--manifest", "m.json", "--format", form, "-o", "out", code=1)
        outcome.assert_refused("m.json", "--hash both")
    assert sorted(os.listdir()) == ["d", "m.json"]
