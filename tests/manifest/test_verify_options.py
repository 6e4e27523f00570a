"""What `verify` reports, its narrower and stricter checks, and checksum files."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest
from support import json_lines, program, write

from shardflow import load_manifest, verify_manifest


@pytest.fixture
def verify(cli):
    for n in range(10):
        write(f"d/{n}.jsonl", json_lines(n + 1))
    cli("index", "d", "-o", "m.json")
    return lambda *arguments, code=0: cli("verify", "--manifest", "m.json", *arguments, code=code)


def kinds(outcome):
    return [(finding["path"], finding["kind"]) for finding in outcome.json["findings"]]


def test_every_failure_is_listed_with_what_was_compared(verify):
    os.unlink("d/0.jsonl")
    write("d/1.jsonl", b"{}\n")
    write("d/2.jsonl", json_lines(3, start=1))
    write("d/new.jsonl")
    outcome = verify(code=2)
    assert kinds(outcome) == [
        ("d/0.jsonl", "missing"),
        ("d/1.jsonl", "size"),
        ("d/1.jsonl", "checksum"),
        ("d/2.jsonl", "checksum"),
        ("d/new.jsonl", "extra"),
    ]
    size = {"path": "d/1.jsonl", "kind": "size", "expected": len(json_lines(2)), "found": 3}
    size |= {"fails": True, "message": "Size mismatch for d/1.jsonl: expected 50, found 3"}
    assert (outcome.json["findings"][1], len(outcome.json["errors"])) == (size, 4)
    assert outcome.json["checked"] == {
        "base": os.getcwd(),
        "fingerprint": load_manifest("m.json").fingerprint,
        "shards": 9,
        "shards_in_manifest": 10,
        "bytes_read": sum(os.path.getsize(f"d/{n}.jsonl") for n in range(1, 10)),
        "sizes": 9,
        "digests": ["sha256"],
        "row_counts": 0,
        "extra_files": True,
    }
    markdown = verify("--format", "markdown", code=2).out
    assert "| Result | failed |" in markdown
    assert "| `d/new.jsonl` | extra | no |" in markdown


def test_extra_files_warn_and_with_strict_fail(verify):
    verify("--strict")
    write("d/sub/new.jsonl")
    assert "d/sub/new.jsonl" in verify().err
    assert verify("--strict", code=2).json["errors"] == ["Extra file: d/sub/new.jsonl"]
    assert verify_manifest(load_manifest("m.json"), strict=True) == ["Extra file: d/sub/new.jsonl"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["{}", "--exclude", "{}/logs", "--exclude", "*.md", "--no-hidden"],
        ["{}/train", "{}/logs", "--include", "train/*.jsonl", "--no-hidden"],
        ["{}/train/[a-z]*.jsonl"],
    ],
)
def test_only_what_the_selection_would_include_is_extra_even_after_a_move(arguments, cli):
    for path in ("d/train/a.jsonl", "d/logs/1.jsonl"):
        write(path)
    cli("index", *(a.format(os.path.abspath("d")) for a in arguments), "-o", "d/train/m.json")
    below = os.path.relpath(load_manifest("d/train/m.json").root, "d")
    os.rename("d", "moved")
    for path in ("train/b.jsonl", "train/.c.jsonl", "train/x.md", "logs/2.jsonl"):
        write(f"moved/{path}")
    outcome = cli("verify", "--manifest", "moved/train/m.json", "--base-dir", f"moved/{below}")
    assert kinds(outcome) == [(os.path.relpath("train/b.jsonl", below), "extra")]


@pytest.mark.parametrize("selection", [None, {"inputs": [{"folder": ".."}]}, {"inputs": [5]}])
def test_checked_says_when_there_was_nowhere_to_look(selection, cli, verify):
    write("m.json", json.dumps(cli("index", "d").json | {"selection": selection}))
    assert verify().json["checked"]["extra_files"] is False


def test_strict_recounts_rows_and_fails_on_problems(cli, verify):
    write("d/cut.jsonl", b'{"a')
    write("d/table.csv", b"1,2\n3,4\n")
    manifest = cli("index", "d", "--no-header").json
    manifest["records"][0]["row_count"] = 77
    write("m.json", json.dumps(manifest))
    assert kinds(verify()) == []
    outcome = verify("--strict", code=2)
    assert kinds(outcome) == [("d/0.jsonl", "rows"), ("d/cut.jsonl", "problem")]
    assert outcome.json["checked"]["row_counts"] == 11

    cli("index", "d", "--no-rows", "-o", "m.json")
    assert kinds(verify("--strict", code=2)) == [("d/cut.jsonl", "problem")]


def test_quick_compares_sizes_only_and_says_so(verify):
    write("d/0.jsonl", json_lines(1, start=1))
    checked = verify("--quick").json["checked"]
    assert (checked["digests"], checked["bytes_read"], checked["sizes"]) == ([], 0, 10)
    write("d/1.jsonl", b"")
    os.unlink("d/2.jsonl")
    assert kinds(verify("--quick", code=2)) == [("d/1.jsonl", "size"), ("d/2.jsonl", "missing")]


def test_a_sample_follows_its_seed(verify):
    shutil.rmtree("d")
    first, again, other = (verify("--sample", "0.3", "--seed", seed, code=2) for seed in "112")
    assert kinds(first) == kinds(again) != kinds(other)
    assert len(kinds(first)) == 3
    unseeded = verify("--sample", "0.0001", code=2)
    seed = unseeded.json["checked"]["sample"]["seed"]
    assert len(kinds(unseeded)) == 1
    assert kinds(verify("--sample", "0.0001", "--seed", seed, code=2)) == kinds(unseeded)


def test_a_plan_checks_one_worker_s_share(cli, verify):
    cli("index", os.path.abspath("d"), "-o", "m.json")
    planning = ["plan", "--manifest", "m.json", "--seed", "1", "--worker-count", "3"]
    plan = cli(*planning)
    os.mkdir("local")
    for shard in plan.json["shards"]:
        shutil.copy(shard["path"], "local")
    share = ["--plan", write("p.json", plan.out), "--base-dir", "local"]
    assert verify(*share, "--strict").json["checked"]["shards"] == 4
    cli(*planning, "--all-workers", "-o", "all.json")
    assert len(kinds(verify("--plan", "all.json", "--base-dir", "local", code=2))) == 6

    write(plan.json["shards"][0]["path"], b"{}\n")
    cli("index", os.path.abspath("d"), "-o", "m.json")
    assert "not a plan for this manifest" in verify(*share, code=1).err
    assert "not a plan" in verify("--plan", "m.json", code=1).err


NAMES = ["plain.jsonl", "with space .txt", "back\\slash", "line\nbreak", "*é(1) = x"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["sha256sum"], "SHA256SUMS"),
        (["sha256sum", "--binary"], "SHA256SUMS"),
        (["sha256sum", "--tag"], "CHECKSUM"),
        (["sha256sum", "--zero"], "blake3-paper.sha256"),
        (["b3sum"], "B3SUMS"),
    ],
)
def test_a_published_checksum_file(command, name, cli):
    for path in NAMES:
        write(f"d/{path}", path)
    listing = subprocess.check_output([program(command[0]), *command[1:], *NAMES], cwd="d")
    verifying = ["verify", "--manifest", write(f"d/{name}", listing)]
    outcome = cli(*verifying)
    assert (outcome.err, outcome.json["checked"]["shards"]) == (f"root: {os.getcwd()}/d\n", 5)
    assert outcome.json["checked"]["sizes"] == 0
    assert "no sizes" in cli(*verifying, "--quick", code=1).err
    write("d/line\nbreak", "other")
    assert kinds(cli(*verifying, "--base-dir", "d", code=2)) == [("line\nbreak", "checksum")]


DIGEST = hashlib.sha256(b'{"a": 1}\n').hexdigest()


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff# release 2\r\n\r\n{DIGEST.upper()} *./a.jsonl\r\n".encode(),
        f"{DIGEST}  a.jsonl\r\n".encode("utf-16"),
        f"{DIGEST}  a.jsonl\n" * 2,
        f"MD5 (a.jsonl) = {DIGEST[:32]}\nSHA256 (a.jsonl) = {DIGEST}\n",
        f"SHA2-256(a.jsonl)= {DIGEST}",
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{DIGEST} a.jsonl\n"
        "-----BEGIN PGP SIGNATURE-----\n\nabc\n-----END PGP SIGNATURE-----\n",
    ],
)
def test_checksum_files_as_people_save_them(content, cli):
    write("a.jsonl")
    assert cli("verify", "--manifest", write("sums", content)).json["checked"]["shards"] == 1


def test_files_both_here_and_beside_a_checksum_file_are_refused(cli):
    write("a.jsonl")
    write("download/a.jsonl", "other")
    sums = write("download/SHA256SUMS", f"{DIGEST}  a.jsonl\n")
    cli("verify", "--manifest", sums, code=1).assert_refused("download or in", "--base-dir")


def test_an_edited_manifest_gets_a_warning(cli, verify):
    write("m.json", json.dumps(cli("index", "d").json | {"fingerprint": "0" * 64}))
    assert "was edited" in verify().err


def test_bad_checksum_files(cli):
    for content, words in [
        (f"{DIGEST}  a\n{DIGEST[:20]}", "line 2 is not"),
        (f"{DIGEST[:48]}  a\n", "only MD5, SHA-1, SHA-2 and BLAKE3"),
        (f"{DIGEST}  a\n{'0' * 64}  a\n", "different digest"),
        (f"SHA3-256 (a) = {DIGEST}\n", "only MD5, SHA-1, SHA-2 and BLAKE3"),
    ]:
        cli("verify", "--manifest", write("sums", content), code=1).assert_refused("sums", words)
    escaping = cli("verify", "--manifest", write("sums", f"{DIGEST}  ../a\n"), code=2)
    assert kinds(escaping) == [("../a", "refused")]


@pytest.mark.parametrize("tool", ["md5sum", "sha1sum", "sha512sum"])
@pytest.mark.parametrize("flags", [[], ["--tag"], ["--binary"]], ids=str)
def test_lists_of_other_digests(tool, flags, cli):
    paths = [write("d/a b.jsonl"), write("d/c.jsonl", json_lines(2))]
    write("sums.txt", subprocess.check_output([program(tool), *flags, *paths]))
    passed = cli("verify", "--manifest", "sums.txt", "--strict")
    assert passed.json["checked"]["digests"] == [tool.removesuffix("sum")]
    write("d/c.jsonl", json_lines(2, start=1))
    os.remove("d/a b.jsonl")
    failed = cli("verify", "--manifest", "sums.txt", code=2)
    assert kinds(failed) == [("d/a b.jsonl", "missing"), ("d/c.jsonl", "checksum")]


def test_a_count_by_older_rules_is_not_drift(cli):
    write("d/a.csv", "a,b\nx,1\n,\n")
    manifest = cli("index", "d").json
    manifest["total_rows"] = manifest["records"][0]["row_count"] = 2
    write("m.json", json.dumps(manifest))
    assert kinds(cli("verify", "--manifest", "m.json", "--strict", code=2)) == [("d/a.csv", "rows")]
    del manifest["count_version"]
    write("m.json", json.dumps(manifest))
    outcome = cli("verify", "--manifest", "m.json", "--strict")
    assert (kinds(outcome), "index the data again" in outcome.err) == (
        [("d/a.csv", "recount")],
        True,
    )
    cli("index", "--check", "m.json")
