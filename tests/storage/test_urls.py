"""URLs that need no server: zip archives, fsspec's memory, and the text of the others."""

import os
import zipfile
from pathlib import Path

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import execute
from support import DATA, json_lines, python, write

import shardflow
from shardflow._scan.remote.batches import cut
from shardflow._storage.options import options_for, using_scopes
from shardflow.dataset import Dataset
from shardflow.dataset._plan.storage_options import resolve_scopes
from shardflow.dataset.readers import load_file
from shardflow.dataset.writers import write_jsonl_file
from shardflow.errors import FormatError, InputError

CASES = DATA / "cases/files"


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    yield system
    system.store.clear()


def zipped(name, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive:
        archive.writestr("d/", b"")
        for path in CASES.iterdir():
            archive.write(path, f"d/{path.name}")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_an_archive_is_indexed_and_read_as_its_folder_is(cli, method):
    zipped("a.zip", method)
    cli("index", "zip://d::a.zip", "-o", "m.json")
    manifest = shardflow.load_manifest("m.json")
    assert manifest.to_dict()["records"] == cli("index", str(CASES)).json["records"]
    cli("verify", "--manifest", "m.json")
    cli("verify", "--manifest", "m.json", "--base-dir", "zip://d::a.zip", "--quick")
    for name in ("groups.parquet", "semicolons.csv", "samples.tar", "tokens.npy"):
        assert list(load_file(f"zip://d/{name}::a.zip")) == list(load_file(CASES / name))
    paths = list(Dataset.from_files("zip://**/*.csv::a.zip"))
    assert [Path(path).name for path in paths] == sorted(path.name for path in CASES.glob("*.csv"))


def test_a_damaged_archive_or_member_is_named(cli):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.jsonl", json_lines(9))
    data = Path("a.zip").read_bytes()
    write("cut.zip", data[:-30])
    write("flipped.zip", data.replace(b'"id": 3', b'"id": 4'))
    cli("index", "zip://::cut.zip", code=1).assert_refused("cut.zip", "zip archive")
    cli("index", "zip://::flipped.zip", code=1).assert_refused("flipped.zip!/a.jsonl", "CRC")
    cli("index", "zip://::absent.zip", code=1).assert_refused("absent.zip", "No such file")
    cli("index", "a.zip", "-o", "zip://m.json::a.zip", code=1).assert_refused("reading only")


def test_any_fsspec_store_does(cli, memory):
    for name in "ab":
        memory.pipe(f"/b/in/{name}.jsonl", json_lines(3))
    dataset = Dataset.from_files("memory://b/in/*.jsonl").load_file()
    dataset = dataset.write_parquet(
        "memory://b/out/{stem}.parquet", None, True, manifest="memory://b/m"
    )
    assert [execute(dataset).counters for _ in range(2)] == [{}, {"shardflow/shards_skipped": 2}]
    cli("verify", "--manifest", "memory://b/m", "--strict")
    both = ["--manifest", "memory://b/m", "--checkpoint", "memory://b/done.json"]
    cli("mark", *both, "a.parquet")
    assert cli("checkpoint", *both, "--compact").json["processed"] == 1


def test_a_folder_that_cannot_be_listed_is_an_error(cli, memory, monkeypatch):
    usual = type(memory).ls

    def ls(self, path, *arguments, **options):
        if path.endswith("closed"):
            raise PermissionError
        return usual(self, path, *arguments, **options)

    memory.pipe({"/b/a.jsonl": b"1\n", "/b/closed/b.jsonl": b"2\n"})
    assert cli("index", "memory://b").paths == ["a.jsonl", "closed/b.jsonl"]
    monkeypatch.setattr(type(memory), "ls", ls)
    cli("index", "memory://b", code=1).assert_refused("memory://b/closed", "denied")


def test_a_file_url_is_a_path(cli, tmp_path):
    write("d/a.jsonl")
    cli("index", f"file://{tmp_path}/d", "-o", f"file://{tmp_path}/m.json")
    assert shardflow.load_manifest("m.json").root == str(tmp_path / "d")
    cli("verify", "--manifest", f"file://{tmp_path}/m.json", "--base-dir", f"file://{tmp_path}/d")
    assert list(load_file(f"file://{tmp_path}/d/a.jsonl")) == [{"a": 1}]


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        ("s3://b/d", "botocore", "s3"),
        ("gs://b/d", "google", "gcs"),
        ("az://b/d", "azure", "azure"),
        ("hf://datasets/a/b", "huggingface_hub", "hf"),
    ],
)
def test_a_missing_extra_names_its_install_command(url, module, extra):
    script = f"import sys; sys.modules['{module}'] = None; import shardflow.cli as c; c.main()"
    done = python(script, "index", url, env={})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"pip install 'shardflow[{extra}]'" in done.stderr


def test_flags_that_cannot_apply(cli):
    write("d/a.jsonl")
    cli("index", "nonsense://a/b", code=1).assert_refused("nonsense://")
    cli("index", "d", "--trust-store", code=1).assert_refused("not URLs")
    cli("index", "d", "--address", "127.0.0.1:1", code=1).assert_refused("ray")
    assert "hunter2" not in cli("index", "d", "--storage-option", "hunter2", code=2).err


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@h/a.jsonl?X-Sig=a%2F&b=c: cut", "https://h/a.jsonl: cut"),
        ("(https://token@h/a b?sig=1, rows 1)", "(https://h/a b, rows 1)"),
        ("zip://https://h/a.zip?sig=1!/b.csv", "zip://https://h/a.zip!/b.csv"),
        ("abfs://box@account/a?.csv", "abfs://box@account/a?.csv"),
        ("what?a=b", "what?a=b"),
    ],
)
def test_errors_drop_logins_and_queries(text, shown):
    assert str(FormatError(text)) == shown


@given(st.lists(st.integers(0, 1 << 34), max_size=300), st.integers(1, 40))
def test_batches_hold_each_file_once_and_are_balanced(sizes, workers):
    batches = cut(sizes, workers)
    assert sorted(row for batch in batches for row in batch) == list(range(len(sizes)))
    heaviest = max((sum(sizes[row] for row in batch) for batch in batches), default=0)
    assert heaviest <= 1.5 * (sum(sizes) + (len(sizes) << 18)) / workers + max(sizes, default=0)


def test_these_tests_cannot_reach_a_network():
    with pytest.raises(pytest.fail.Exception, match="tests/services"):
        shardflow.build_manifest("http://127.0.0.1:9/a.jsonl")


def test_batches_fill_the_lanes_once_every_worker_has_one():
    assert {len(batch) for batch in cut([32 << 20] * 640, 4)} == {32}
    assert {len(batch) for batch in cut([32 << 20] * 8, 4)} == {2}
    assert min(map(len, cut([1 << 30] * 1000 + [1000] * 100_000, 2))) >= 16


def test_a_source_lends_its_options_only_to_its_own_kind_of_store():
    def offered(options, url, default=None):
        source = Dataset.from_files("hf://datasets/a/b/*", storage_options=options)
        with using_scopes(resolve_scopes(source, default)):
            return options_for(url)

    assert offered({"token": "t"}, "hf://datasets/c/d") == {"token": "t"}
    assert offered({"token": "t"}, "gs://b/k") == {}
    assert offered({"token": "t"}, "gs://b/k", {"project": "p"}) == {"project": "p"}
    assert offered({"token": "t", "gs": {"token": "u"}}, "gs://b/k") == {"token": "u"}


def test_a_url_is_never_a_local_path(cli, memory):
    for name in ("d/a.jsonl", "out.jsonl", "m.json", "done.json"):
        write(f"memory:/b/{name}", "0\n")
    memory.pipe("/b/d/a.jsonl", b"1\n2\n")
    cli("index", "memory://b/d", "--root", "memory://b", "-o", "memory://b/m.json")
    assert shardflow.load_manifest("memory://b/m.json").total_rows == 2
    cli("verify", "--manifest", "memory://b/m.json", "--strict")
    cli(
        "mark",
        "--manifest",
        "memory://b/m.json",
        "--checkpoint",
        "memory://b/done.json",
        "d/a.jsonl",
    )
    write_jsonl_file(Dataset.from_files("memory://b/d").load_file(), "memory://b/out.jsonl")
    assert memory.cat("/b/out.jsonl") == b"1\n2\n"
    assert cli("index", "./memory:/b").json["total_size_bytes"] == 4 * 2
    with pytest.raises(InputError, match="braces"):
        shardflow.build_manifest("{memory,s3}://b/d")


def test_an_empty_member_that_stands_for_a_folder(cli):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("d", b"")
        archive.writestr("d/a.jsonl", b"1\n")
    assert cli("index", "zip://::a.zip").paths == ["d/a.jsonl"]
    assert cli("index", "zip://d::a.zip").paths == ["a.jsonl"]


@pytest.mark.parametrize("time", [{}, {"mtime": "one second"}])
def test_blocks_of_two_versions_are_never_spliced(cli, memory, monkeypatch, time):
    old, new = os.urandom(9 << 20), os.urandom(9 << 20)
    kind, usual = type(memory), type(memory).cat_file

    def cat_file(self, path, start, end):
        data = usual(self, path, start, end)
        memory.pipe(path, new)
        return data

    memory.pipe("/b/a.bin", old)
    monkeypatch.setattr(kind, "cat_file", cat_file)
    monkeypatch.setattr(kind, "info", lambda *_, **__: {"type": "file", "size": len(old)} | time)
    expected = shardflow.build_manifest(write("a.bin", new)).records[0].sha256
    assert cli("index", "memory://b/a.bin").json["records"][0]["sha256"] == expected
