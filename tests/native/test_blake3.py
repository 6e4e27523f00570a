"""BLAKE3, against its published vectors and the Python package."""

import hashlib
import json
import random

import pytest
from blake3 import blake3
from support import MIB, PUBLIC, needs_public, stream, write

from shardflow_native import blake3_file, scan

LINES = random.Random(0).randbytes(20 * MIB).hex().replace("ff", "\n").encode()


@needs_public
def test_published_vectors(tmp_path):
    cases = json.loads((PUBLIC / "blake3/test_vectors.json").read_text())["cases"]
    assert len(cases) == 35
    for case in cases:
        data = bytes(n % 251 for n in range(case["input_len"]))
        assert blake3_file(write(tmp_path / "a", data)) == case["hash"][:64]
        assert stream("a", data, [1000], hash="blake3").blake3 == case["hash"][:64]


@pytest.mark.parametrize("io", ["direct", "mmap", "read"])
@pytest.mark.parametrize("threads", [1, 4])
def test_files_alone_and_together_at_every_boundary(io, threads, tmp_path):
    edges = [1, 256 << 10, 512 << 10, 2 * MIB, 32 * MIB]
    contents = [LINES[n : n + edge + n - 1] for edge in edges for n in range(3)]
    paths = [write(tmp_path / f"{n}.txt", data) for n, data in enumerate(contents)]
    expected = [(blake3(data).hexdigest(), len(data.splitlines())) for data in contents]
    options = {"io": io, "threads": threads}

    together = scan(paths, hash="blake3", **options)
    assert [(result.blake3, result.row_count) for result in together] == expected
    assert {result.sha256 for result in together} == {None}
    alone = [scan([path], hash="both", **options)[0] for path in paths]
    assert [(result.blake3, result.row_count) for result in alone] == expected
    assert [r.sha256 for r in alone] == [hashlib.sha256(data).hexdigest() for data in contents]


def test_manifests_with_each_hash(cli):
    digest = blake3(write("d/a.jsonl").read_bytes()).hexdigest()
    plain, both, only = (cli("index", "d", "--hash", h).json for h in ("sha256", "both", "blake3"))
    assert "blake3" not in plain["records"][0]
    assert both == plain | {"records": [plain["records"][0] | {"blake3": digest}]}
    (record,) = only["records"]
    assert ("sha256" in record, record["blake3"], record["shard_id"]) == (
        False,
        digest,
        digest[:16],
    )
    assert only["schema_version"] == "shardflow.manifest.blake3.v1"
    assert only["fingerprint"] != plain["fingerprint"]


def test_verify_uses_the_faster_digest_unless_told_otherwise(cli):
    write("d/a.jsonl")
    manifest = cli("index", "d", "--hash", "both").json
    manifest["records"][0]["sha256"] = "0" * 64
    verify = ["verify", "--manifest", write("m.json", json.dumps(manifest))]
    assert cli(*verify).json["checked"]["digests"] == ["blake3"]
    for name in ("sha256", "both"):
        assert "Checksum mismatch" in cli(*verify, "--hash", name, code=2).out

    cli("index", "d", "--hash", "blake3", "-o", "m.json")
    cli(*verify, "--hash", "sha256", code=1).assert_refused("m.json", "not have a sha256 digest")
    write("d/a.jsonl", b'{"a": 2}\n')
    assert "Checksum mismatch" in cli(*verify, code=2).out
