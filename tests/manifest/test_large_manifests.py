"""A manifest's forms, its parts, and `ls`."""

import contextlib
import copy
import dataclasses
import gzip
import hashlib
import json
import os
import pickle
import shutil
from pathlib import Path

import duckdb
import polars
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, write

import shardflow
from shardflow import ShardManifest, ShardRecord, load_manifest, save_manifest
from shardflow.errors import FormatError

FORMS = ["m.json", "m.json.gz", "m.json.zst", "m.parquet"]

text = st.text(st.sampled_from('a/. "\\\n\x00\x7fé\u2028\U0001f600'), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)
digests = st.binary(min_size=32, max_size=32).map(bytes.hex)
records = st.builds(
    ShardRecord,
    path=text,
    size_bytes=st.integers(0, 2**62),
    sha256=digests,
    row_count=st.none() | st.integers(0, 2**62),
    media_type=st.sampled_from(["text/csv", "é"]),
    metadata=st.dictionaries(text, values, max_size=2),
    blake3=st.none() | digests,
    compression=st.none() | st.just("gzip"),
    problem=st.none() | st.fixed_dictionaries({"kind": st.just("corrupt"), "detail": text}),
    schema_id=st.none() | text,
    extra=st.none() | st.dictionaries(st.sampled_from(["a", "pa", "z.é"]), values, min_size=1),
)
manifests = st.builds(
    ShardManifest,
    st.lists(records, max_size=5),
    root=st.none() | st.just("/é"),
    extra=st.just({"k": [1]}),
)


@given(manifest=manifests, name=st.sampled_from(FORMS))
def test_every_form_holds_everything(manifest, name, tmp_path):
    save_manifest(manifest, tmp_path / name)
    save_manifest(load_manifest(tmp_path / name), tmp_path / "again.json")
    expected = json.dumps(manifest.to_dict(), indent=2, sort_keys=True)
    assert (tmp_path / "again.json").read_text() == expected
    assert load_manifest(tmp_path / name) == manifest


@given(manifest=manifests)
def test_other_spellings_of_the_json_load_the_same(manifest, tmp_path):
    write(tmp_path / "a.json", json.dumps(manifest.to_dict(), ensure_ascii=False))
    save_manifest(load_manifest(tmp_path / "a.json"), tmp_path / "b.json")
    expected = json.dumps(manifest.to_dict(), indent=2, sort_keys=True)
    assert (tmp_path / "b.json").read_text() == expected


@given(manifest=manifests)
def test_the_fingerprint_is_as_documented(manifest):
    paths = [record.path for record in manifest.records]
    shared = 0 if not paths else len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071
    shared += all(path[shared : shared + 1] == "/" for path in paths)
    lines = sorted(f"{r.path[shared:]}\0{r.size_bytes}\0{r.sha256}\n" for r in manifest.records)
    whole = "".join(["shardflow.fingerprint.v1\n", *lines])
    assert manifest.fingerprint == hashlib.sha256(whole.encode()).hexdigest()


def test_what_only_python_s_parser_takes(tmp_path):
    record = ShardRecord("caf\udce9", 1, "a" * 64, metadata={"loss": float("inf"), "s": "\ud800"})
    save_manifest(ShardManifest([record]), tmp_path / "m.json")
    assert load_manifest(tmp_path / "m.json").records == [record]
    with pytest.raises(ValueError, match="not UTF-8"):
        save_manifest(ShardManifest([record]), tmp_path / "m.parquet")
    record = dataclasses.replace(record, path="a")
    save_manifest(ShardManifest([record]), tmp_path / "m.parquet")
    assert load_manifest(tmp_path / "m.parquet").records == [record]


def test_a_loaded_manifest_behaves_as_a_plain_one(tmp_path):
    def loaded():
        return load_manifest(DATA / "golden/manifest.json")

    for clone in (copy.deepcopy, dataclasses.replace, lambda m: pickle.loads(pickle.dumps(m))):
        assert clone(loaded()) == loaded()
    shortened, replaced = loaded(), loaded()
    del shortened.records[1:]
    shortened.records[0].metadata["k"] = 1
    replaced.records = shortened.records
    for manifest in (shortened, replaced):
        save_manifest(manifest, tmp_path / "m.json")
        assert load_manifest(tmp_path / "m.json").records == shortened.records
        assert shardflow.manifest_summary(manifest)["shard_count"] == 1


def test_metadata_that_is_not_json_matters_only_to_a_save(tmp_path):
    manifest = ShardManifest([ShardRecord("a", 1, "a" * 64, metadata={"k": {1}})])
    assert shardflow.diff_manifests(ShardManifest([]), manifest)["added"][0]["metadata"] == {
        "k": {1}
    }
    with pytest.raises(TypeError):
        save_manifest(manifest, tmp_path / "m.json")


@pytest.fixture
def cases(cli):
    shutil.copytree(DATA / "cases/files", "d")


@pytest.mark.parametrize("name", FORMS[1:])
def test_every_command_reads_every_form(name, cli, cases):
    cli("index", "d", "-o", "m.json")
    for _ in range(2):
        cli("index", "d", "-o", name)
    for command in (
        ["inspect", "--manifest"],
        ["verify", "--manifest"],
        ["plan", "--seed", "1", "--manifest"],
        ["checkpoint", "--checkpoint", write("c.json", "{}"), "--manifest"],
        ["diff", "m.json"],
        ["ls", "--manifest"],
        ["export", "--format", "csv", "--manifest"],
        ["merge"],
    ):
        assert cli(*command, name).out == cli(*command, "m.json").out


def test_other_programs_read_every_form(cli, cases):
    for name in FORMS:
        cli("index", "d", "-o", name)
    plain = Path("m.json").read_bytes()
    assert gzip.decompress(Path("m.json.gz").read_bytes()) == plain
    assert zstandard.open("m.json.zst").read() == plain
    expected = [(r["path"], r["sha256"], r["row_count"]) for r in json.loads(plain)["records"]]
    assert duckdb.sql("select path, sha256, row_count from 'm.parquet'").fetchall() == expected
    assert polars.read_parquet("m.parquet").select("path", "sha256", "row_count").rows() == expected
    query = "select count(*) from 'm.parquet' where (problem->>'kind') = 'lfs-pointer'"
    assert duckdb.sql(query).fetchall() == [(2,)]


def test_parquet_that_another_program_rewrote(cli, cases):
    cli("index", "d", "-o", "m.parquet")
    table = pq.read_table("m.parquet")
    pq.write_table(table, "same.parquet", compression="zstd", row_group_size=7)
    assert load_manifest("same.parquet") == load_manifest("m.parquet")
    pq.write_table(table.slice(1), "fewer.parquet")
    cli("inspect", "--manifest", "fewer.parquet", code=1).assert_refused("fingerprint")
    pq.write_table(table.append_column("split", [["train"] * len(table)]), "more.parquet")
    cli("inspect", "--manifest", "more.parquet", code=1).assert_refused("split must hold JSON")


def test_damaged_parquet_gets_one_line(cli, capfd):
    cli("index", DATA / "golden/data", "-o", "m.parquet")
    data, sound = Path("m.parquet").read_bytes(), load_manifest("m.parquet").fingerprint
    for at in range(len(data)):
        write("bad.parquet", data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        with contextlib.suppress(FormatError):
            assert load_manifest("bad.parquet").fingerprint == sound
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["m.json", "m.json.gz", "m.parquet"])
@pytest.mark.parametrize(("count", "hash"), [(1, "sha256"), (3, "both"), (44, "blake3")])
def test_merged_parts_are_the_bytes_of_one_run(name, count, hash, cli, cases):
    arguments = [
        "index",
        os.path.abspath("d"),
        "--hash",
        hash,
        "--meta",
        "k=v",
        "--exclude",
        "*.npy",
    ]
    parts = [f"parts/{n}-{FORMS[n % 4]}" for n in range(count)]
    for n, part in enumerate(parts):
        cli(*arguments, "--part", f"{n}/{count}", "-o", part)
    cli(*arguments, "-o", f"whole/{name}")
    cli("merge", *reversed(parts), "-o", name)
    assert Path(name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.parametrize("output", ["d/m.json", "d/m.parquet"])
def test_merging_into_the_data_twice_leaves_the_output_out(output, cli, cases):
    for _ in range(2):
        for n in range(2):
            cli("index", "d", "--part", f"{n}/2", "-o", f"{n}.json")
        cli("merge", "0.json", "1.json", "-o", output)
    merged = Path(output).read_bytes()
    cli("index", "d", "-o", output)
    assert Path(output).read_bytes() == merged


def test_missing_repeated_and_mismatched_parts(cli, cases):
    for n in range(3):
        cli("index", "d", "--part", f"{n}/3", "-o", f"{n}.json")
    cli("merge", "1.json", code=1).assert_refused("missing from the 3 parts: 0, 2")
    cli("merge", "0.json", "1.json", "2.json", "1.json", code=1).assert_refused("1/3 is repeated")
    assert "only part 1/3" in cli("plan", "--manifest", "1.json", "--seed", "1").err

    def refused(words, *options):
        cli("index", "d", *options, "-o", "x.json")
        cli("merge", "0.json", "1.json", "x.json", code=1).assert_refused("x.json", words)

    refused("a whole manifest")
    refused("number of parts", "--part=2/4")
    refused("the hash", "--part=2/3", "--hash=both")
    refused("inputs or options", "--part=2/3", "--no-rows")
    refused("--meta", "--part=2/3", "--meta=a=b")
    refused("the root", "--part=2/3", "--root=.")
    write("d/late.jsonl")
    refused("files found", "--part=2/3")


def test_parts_through_the_library():
    folder = DATA / "golden/data"
    parts = [shardflow.build_manifest(folder, part=(n, 3)) for n in range(3)]
    assert shardflow.merge_manifests(parts) == shardflow.build_manifest(folder)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("*.tar tokens.*", "cut.tar samples.tar tokens.npy"),
        ("--media-type text/tab*", "bare-quotes.tsv"),
        ("--problem lfs-pointer", "pointer.jsonl pointer.parquet"),
        ("*.tar --problem any", "cut.tar"),
        ("*.tar --problem none", "samples.tar"),
        ("--max-size 3", "_SUCCESS bom-only.jsonl empty.jsonl"),
        ("*.tar --min-size 10KiB", "samples.tar"),
        ("--min-size 1.5GB", ""),
    ],
)
def test_ls(filters, expected, cli):
    cli("index", DATA / "cases/files", "-o", "m.json")
    listing = ["ls", "--manifest", "m.json", *filters.split(), "--format"]
    assert cli(*listing, "paths").out.split() == expected.split()
    assert [
        line.split("\t")[0] for line in cli(*listing, "text").out.splitlines()
    ] == expected.split()
    records = cli(*listing, "json").json
    assert [record["path"] for record in records] == expected.split()
    assert list(map(json.loads, cli(*listing, "jsonl").out.splitlines())) == records


def test_ls_takes_a_pattern_in_any_spelling(cli):
    write("d/sub/x.csv", "a\n")
    write("d/deeper/sub/y.csv", "a\n")
    cli("index", "d", "-o", "m.json")
    for pattern in ("/sub/*", "d/sub/*.csv", os.path.abspath("d/sub")):
        assert (
            cli("ls", "--manifest", "m.json", pattern, "--format", "paths").out == "d/sub/x.csv\n"
        )


def test_ls_keeps_a_record_to_one_line(cli):
    write("d/a\tb\n\x1b.jsonl")
    cli("index", "d", "-o", "m.json")
    expected = "d/a\\tb\\n\\x1b.jsonl\t9\t1\tapplication/x-ndjson\t-\n"
    assert cli("ls", "--manifest", "m.json").out == expected
