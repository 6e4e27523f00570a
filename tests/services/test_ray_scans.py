"""`index` and `verify` on two real Ray nodes."""

import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from fake_stores import Reply
from ray_cluster import ray_cluster  # noqa: F401
from servers import KEY, SECRET
from streams import indexed
from support import DATA, write

import shardflow
from shardflow._shards import _elsewhere
from shardflow.dataset import Context, Dataset

RAY = ["--executor", "ray"]


@pytest.fixture
def cluster(ray_cluster, monkeypatch):  # noqa: F811
    ray_cluster.restore()
    monkeypatch.setenv("RAY_ADDRESS", ray_cluster.address)
    return ray_cluster


def test_the_manifest_and_the_verdict_are_those_of_a_local_run(cli, cluster, monkeypatch):
    monkeypatch.setattr(_elsewhere, "_SETTLING_NANOS", 0)
    shutil.copytree(DATA / "cases/files", "d")
    local = cli("index", "d", "--hash", "both", "-o", "local.json")
    command = ["index", "d", "--hash", "both", "-o", "d/m.json", *RAY, "--address", cluster.address]
    assert cli(*command).err == local.err
    assert "0 hashed" in cli(*command, "--update").err
    assert Path("d/m.json").read_bytes() == Path("local.json").read_bytes()

    write("d/lines.json.gz")
    os.remove("d/tokens.npy")
    verdicts = [cli("verify", "--manifest", "d/m.json", "--strict", *f, code=2) for f in ([], RAY)]
    assert verdicts[0].out == verdicts[1].out
    assert "1 hashed" in cli(*command, "--update").err


def test_a_node_dies_in_the_middle_of_an_index(cluster, fake):
    fake.objects = {f"d/{n}.jsonl": b"%d\n" % n for n in range(40)}
    options = {"endpoint_url": fake.endpoint, "key": KEY, "secret": SECRET}
    expected, waiting, killed = shardflow.build_manifest("s3://bucket/d"), set(), threading.Event()

    def stall(request, _):
        if not request.is_listing and not killed.is_set() and request.method == "GET":
            waiting.add(request.path)
            killed.wait(60)
            return Reply(503)
        return None

    def kill():
        deadline = time.monotonic() + 25
        while len(waiting) < 40 and time.monotonic() < deadline:  # both nodes have a batch
            time.sleep(0.05)
        cluster.kill()
        killed.set()

    fake.meddle, shown = stall, []
    threading.Thread(target=kill, daemon=True).start()
    found = shardflow.build_manifest(
        "s3://bucket/d",
        executor="ray",
        storage_options=options,
        progress=lambda *n: shown.append(n),
    )
    assert (len(waiting), found.to_dict()) == (40, expected.to_dict())
    assert shown == sorted(shown)
    assert shown[0][0] < shown[-1][0] == shown[-1][1] == expected.total_size_bytes


def test_files_that_a_node_cannot_see(cli, cluster):
    import ray

    write(cluster.private / "a.jsonl")
    with ray.init(cluster.address, log_to_driver=False):
        # The head's only CPU is taken, so the file goes to the other node.
        taker = ray.remote(num_cpus=1, resources={"node:__internal_head__": 0.01})(
            type("T", (), {})
        )
        ray.get((held := taker.remote()).__ray_ready__.remote())
        failed = cli("index", str(cluster.private), *RAY, code=1)
        ray.kill(held)
    failed.assert_refused("a.jsonl", "is the storage shared?")


def test_a_shuffle_through_a_bucket(cluster, s3, tmp_path):
    options = {"endpoint_url": s3.endpoint, "key": KEY, "secret": SECRET}
    indexed(tmp_path / "d", [30, 20, 10])
    rows = Dataset.from_files(f"{s3.upload(tmp_path / 'd', 'd')}/*").load_file().reshard(4)
    on_ray = Context(executor="ray", spill_dir=f"{s3.url}/spill", storage_options=options)
    remote = on_ray.execute(rows.write_parquet(f"{s3.url}/out/{{shard}}.parquet")).manifest
    local = Context().execute(rows.write_parquet(tmp_path / "out/{shard}.parquet")).manifest
    assert (remote.records, remote.total_rows) == (local.records, 60)


def test_with_no_cluster(cli):
    write("d/a.jsonl")
    cli("index", "d", *RAY, "--address", "127.0.0.1:9", code=1).assert_refused("127.0.0.1:9")
