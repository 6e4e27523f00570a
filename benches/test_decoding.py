"""`index` on compressed files, less its start-up, beside tools that only unpack them."""

import json
import subprocess

import corpus
import pytest
from commands import assert_agrees, on_every_core, quietly, require_peer, rhash, shardflow, start_up


@pytest.mark.parametrize("workload", ["gzip", "gzip-prose", "gzip-code"])
def test_gzip(workload, race, report, tmp_path):
    require_peer("igzip", "isal")
    data, manifest = corpus.folder(workload), tmp_path / "m.json"
    ours, peer, starting = race(
        lambda: shardflow("index", data, "--strict", "-o", manifest),
        lambda: on_every_core(["igzip", "-t"], data, subprocess.DEVNULL),
        lambda: start_up(tmp_path),
        rounds=21,
    )
    assert_agrees(manifest, rhash(data))
    report("times as fast as igzip -t", peer / (ours - starting), "x", at_least=0.9)


PEERS = {
    ".zst": (["zstd", "-qt"], "zstd"),
    ".gz": (["igzip", "-t"], "isal"),
    ".xz": (["xz", "-t", "-T1"], "xz-utils"),
}


@pytest.mark.parametrize(
    "name",
    ["frames.jsonl.zst", "members.jsonl.gz", "blocks.jsonl.xz", "one.jsonl.zst", "one.jsonl.gz"],
)
def test_lone_file(name, race, report, tmp_path):
    path, manifests = corpus.lone_files() / name, [tmp_path / "a.json", tmp_path / "b.json"]
    command, package = PEERS[path.suffix]
    require_peer(command[0], package)
    ours, peer, alone, starting = race(
        lambda: shardflow("index", path, "--strict", "-o", manifests[0]),
        lambda: quietly(*command, path),
        lambda: shardflow("index", path, "--threads", "1", "-o", manifests[1]),
        lambda: start_up(tmp_path),
    )
    one, other = (json.loads(manifest.read_text())["records"] for manifest in manifests)
    assert one == other
    target = 1.5 if name == "frames.jsonl.zst" else None
    report(f"times as fast as {command[0]} -t", peer / (ours - starting), "x", at_least=target)
    report("times as fast as on one thread", (alone - starting) / (ours - starting), "x")
