"""Which files `index` finds."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, json_lines, write

import shardflow
from shardflow.errors import ShardflowWarning, UnreadableError

TREE = [
    "d/.cache/x.jsonl",
    "d/.hidden.jsonl",
    "d/README.md",
    "d/test/a.jsonl",
    "d/train/part-08.jsonl",
    "d/train/part-09.csv",
    "d/train/part-10.jsonl",
]


@pytest.fixture
def tree(cli):
    for path in TREE:
        write(path)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("d", "23456"),
        ("d --hidden", "0123456"),
        ("./d// d/test/a.jsonl d/train", "23456"),
        ("d/**/*.jsonl", "346"),
        ("d/**/.*.jsonl", "1"),
        ("d/.hidden.jsonl", "1"),
        ("d --include .cache", "0"),
        ("d/*/a.json?", "3"),
        ("d/t*", "3456"),
        ("d/{test,train}/*.{csv,md}", "5"),
        ("d/train/part-{08..10}.*", "456"),
        ("d/train/part-[!0]*", "6"),
        ("d --no-hidden", "23456"),
        ("d --include *.csv --include *.md", "25"),
        ("d --include *.{csv,md}", "25"),
        ("d --include train --exclude *.csv", "46"),
        ("d --include train/*.jsonl", "46"),
        ("d --exclude d/train", "23"),
        ("d/train d/test --exclude test", "456"),
        ("d/train d/test --include train/*", "456"),
        ("d/.cache d/test --no-hidden", "03"),
        ("d --hidden --exclude /*.jsonl", "023456"),
        ("d --hidden --exclude .cache --exclude test/", "12456"),
        ("d/README.md d/test/a.jsonl --exclude *.md", "3"),
    ],
)
def test_inputs_and_filters(arguments, expected, cli, tree):
    assert cli("index", *arguments.split()).paths == [TREE[int(n)] for n in expected]


@pytest.mark.parametrize(
    "listing",
    [
        b"d/README.md\nd/test\n",
        b"\xef\xbb\xbfd/README.md \r\n\r\nd/test",
        b"d/README.md\0d/test\0",
        "d/README.md\r\nd/test\r\n".encode("utf-16"),
    ],
)
def test_files_from(listing, cli, tree):
    assert cli("index", "--files-from", write("list", listing)).paths == TREE[2:4]
    done = subprocess.run(
        [*COMMAND, "index", "--files-from", "-"], input=listing, capture_output=True
    )
    assert done.stdout.decode() == cli("index", "--files-from", "list").out


def test_a_path_that_exists_is_no_pattern(cli):
    write("d[1]/a.jsonl")
    write("d1/b.jsonl")
    write("{x,y}.jsonl")
    assert cli("index", "d[1]").paths == ["d[1]/a.jsonl"]
    assert cli("index", "d[1]/*.jsonl").paths == ["d[1]/a.jsonl"]
    assert cli("index", "{x,y}.jsonl").paths == ["{x,y}.jsonl"]


def test_a_missing_input_is_an_error(cli, tree):
    cli("index", "d", "gone", code=1).assert_refused("gone", "No such file")
    cli("index", "d", "d/*.tar", code=1).assert_refused("d/*.tar", "no file matches")
    cli("index", "d/train/part-{07..08}.jsonl", code=1).assert_refused("part-07")
    cli("index", "d/{train,tset}/*.jsonl", code=1).assert_refused("d/tset/*.jsonl")
    cli("index", "--files-from", "gone", code=1).assert_refused("gone")
    with pytest.raises(FileNotFoundError):
        shardflow.build_manifest(["gone"])


def test_too_many_braces_get_a_quick_refusal(cli):
    cli("index", "{0..999999999999}", code=1).assert_refused("more than 1,000,000")


def test_an_empty_result_needs_allow_empty(cli):
    os.mkdir("d")
    cli("index", "d", "-o", "m.json", code=1).assert_refused("no files found in d", "--allow-empty")
    assert not os.path.exists("m.json")
    assert cli("index", "d", "d/*.tar", "--allow-empty").paths == []
    with pytest.warns(ShardflowWarning, match="no files"):
        assert shardflow.build_manifest("d").records == []


def test_the_output_is_never_a_record(cli):
    write("d/a.jsonl")
    cli("index", "d", "-o", "d/m.json")
    first = write("first", Path("d/m.json").read_bytes())
    write("d/.0123.shardflow-tmp")
    cli("index", "d", "-o", "d/m.json")
    assert Path("d/m.json").read_bytes() == first.read_bytes()

    with open("d/m.json", "wb") as redirected:
        subprocess.run([*COMMAND, "index", "d"], stdout=redirected, check=True)
    assert Path("d/m.json").read_bytes().rstrip() == first.read_bytes()


def test_links_are_indexed_and_verified_under_their_own_names(cli):
    write("repo/blobs/h")
    write("elsewhere/b.jsonl")
    os.makedirs("repo/snapshots/r")
    os.symlink("../../blobs/h", "repo/snapshots/r/a.jsonl")
    os.symlink("../../../elsewhere", "repo/snapshots/r/linked")
    cli("index", os.path.abspath("repo/snapshots/r"), "-o", "m.json")
    records = shardflow.load_manifest("m.json").records
    assert [(r.path, r.row_count) for r in records] == [("a.jsonl", 1), ("linked/b.jsonl", 1)]
    cli("verify", "--manifest", "m.json")


def test_loops_and_fifos_are_named_and_skipped(cli):
    write("d/sub/a.jsonl")
    write("beside.jsonl")
    os.symlink("..", "d/sub/loop")
    os.symlink("..", "d/up")
    os.mkfifo("d/fifo")
    outcome = cli("index", "d")
    assert outcome.paths == ["d/sub/a.jsonl"]
    assert [line.split(": ")[:2] for line in outcome.err.splitlines()] == [
        ["warning", f"skipped {path}"] for path in ("d/fifo", "d/sub/loop", "d/up")
    ]


def test_unreadable_paths_are_all_listed_and_the_old_output_stays(cli):
    write("d/a.jsonl")
    cli("index", "d", "-o", "m.json")
    before = Path("m.json").read_bytes()
    os.symlink("gone", "d/dangling")
    os.symlink("self", "d/self")
    write(os.fsdecode(b"d/caf\xe9.jsonl"))
    names = ["d/caf\\xe9.jsonl", "d/dangling", "d/self"]

    lines = cli("index", "d", "-o", "m.json", code=1).err.splitlines()
    assert [line.split(": ")[1] for line in lines] == [f"cannot read {name}" for name in names]
    assert Path("m.json").read_bytes() == before
    with pytest.raises(UnreadableError) as caught:
        shardflow.build_manifest("d")
    assert len(caught.value.failures) == 3

    skipping = cli("index", "d", "--skip-unreadable")
    assert skipping.paths == ["d/a.jsonl"]
    assert [line.split(": ")[1] for line in skipping.err.splitlines()] == [
        f"skipped {name}" for name in names
    ]


def test_files_and_folders_without_permission(cli):
    for path in ("d/a.jsonl", "d/secret.jsonl", "d/closed/b.jsonl"):
        write(path)
    os.chmod("d/secret.jsonl", 0)
    os.chmod("d/closed", 0)
    command = [*COMMAND, "index", "d"]
    if os.geteuid() == 0:
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]
    done = subprocess.run(command, capture_output=True, text=True)
    os.chmod("d/closed", 0o700)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines() == [
        "error: cannot read d/closed: Permission denied",
        "error: cannot read d/secret.jsonl: Permission denied",
    ]


def test_the_same_files_give_the_same_fingerprint_and_plans(cli):
    names = ["b.jsonl", "B.jsonl", "a-1/é.jsonl", "a/z.jsonl", "a.jsonl", "ж.txt"]
    seen = set()
    for root, order, threads, locale in [
        ("one", names, "1", {"LC_ALL": "C.UTF-8"}),
        ("two/deep", names[::-1], "7", {"LC_ALL": "C", "PYTHONUTF8": "0"}),
    ]:
        for name in order:
            write(f"{root}/{name}", f'"{name}"\n')
        command = [*COMMAND, "index", os.path.abspath(root), "--threads", threads, "-o", "m.json"]
        subprocess.run(command, env=os.environ | locale, check=True)
        manifest = shardflow.load_manifest("m.json")
        seen.add((manifest.fingerprint, *shardflow.plan_epoch(manifest.records, seed=3)))
        assert cli("index", root).json["fingerprint"] == manifest.fingerprint
    assert len(seen) == 1


def test_names_and_patterns_in_a_locale_that_is_not_utf_8(cli):
    write("dé/é.jsonl")
    write("dé/éж.jsonl")
    arguments = ["index", os.path.abspath("dé/é*"), "--exclude", "*ж*", "--meta", "k=é"]
    options = {"env": os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}, "check": True}
    subprocess.run([*COMMAND, *arguments, "-o", "m.json"], **options)
    expected = cli(*arguments)
    assert expected.paths == ["é.jsonl"]
    assert Path("m.json").read_text() == expected.out.rstrip()
    subprocess.run([*COMMAND, "verify", "--manifest", "m.json"], **options)


def test_a_few_other_files_among_many_small_ones(cli):
    contents = {
        f"d/{n:04}.jsonl": json_lines(20_000 if n % 501 == 7 else n % 9) for n in range(2500)
    }
    for path, content in contents.items():
        write(path, content)
    for _ in range(2):
        cli("index", "d", "-o", "d/m.json")
    records = shardflow.load_manifest("d/m.json").records
    assert [(r.path, r.sha256, r.row_count) for r in records] == [
        (path, hashlib.sha256(data).hexdigest(), data.count(b"\n"))
        for path, data in contents.items()
    ]


def test_meta(cli, tree):
    records = cli("index", "d", "--meta", "split=train", "--meta", "query=a=b").json["records"]
    assert [record["metadata"] for record in records] == [{"split": "train", "query": "a=b"}] * 5
    assert "KEY=VALUE" in cli("index", "d", "--meta", "split", code=2).err
    assert "two values" in cli("index", "d", "--meta", "a=1", "--meta", "a=2", code=2).err
