"""MinIO and Ray on loopback. They share the cores with what is measured, and with its peer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import corpus
import pytest
import ray_cluster
import servers
from commands import CORES, assert_agrees, peak_megabytes, shardflow


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    ray_cluster.require_confined()
    with servers.minio(tmp_path_factory.mktemp("minio")) as address:
        yield address


@pytest.fixture
def bucket(endpoint, monkeypatch):
    settings = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": endpoint, "ENV_AUTH": "true"}
    rclone = {f"RCLONE_CONFIG_M_{name}": value for name, value in settings.items()}
    for name, value in (servers.s3_environment(endpoint) | rclone).items():
        monkeypatch.setenv(name, value)
    return servers.S3Bucket(endpoint)


def test_index_s3(bucket, race, report, tmp_path):
    url, sums = bucket.upload(corpus.folder("64x32MiB"), "d"), tmp_path / "sums"
    command = ["index", url, "-o", tmp_path / "m.json"]
    os.sync()

    def rclone():
        peer = ["rclone", "-q", "hashsum", "sha256", "--download", f"m:{bucket.name}/d"]
        sums.write_bytes(subprocess.check_output(peer))

    ours, theirs = race(lambda: shardflow(*command), rclone, rounds=7)
    assert_agrees(tmp_path / "m.json", sums.open())
    report("times as fast as rclone", theirs / ours, "x", at_least=1)
    report("time", ours, "s")
    report("peak memory", peak_megabytes(*command), "MB", at_most=1000)


def test_small_objects_far_away(bucket, race, report):
    url, port = bucket.upload(corpus.small_files(2000), "d"), servers.free_port()
    proxy = [
        Path(__file__).with_name("delaying_proxy.py"),
        port,
        bucket.endpoint.split(":")[2],
        0.03,
    ]
    with servers.running([sys.executable, *map(str, proxy)], port, "/minio/health/live") as far:
        command = ["index", url, "--storage-option", f"endpoint_url={far}"]
        (seconds,) = race(lambda: shardflow(*command), rounds=5)
        found = json.loads(shardflow(*command))
    assert found["records"] == json.loads(shardflow("index", corpus.small_files(2000)))["records"]
    report("2,000 objects, 30 ms a request", seconds, "s", at_most=5)


def linked(data, folder, copies):
    """Many names for the same files, each of which is read in full."""
    folder.mkdir()
    for copy in range(copies):
        for path in data.iterdir():
            (folder / f"{copy:03}-{path.name}").symlink_to(path)
    return folder


@pytest.mark.parametrize("job", ["index", "pipeline"])
def test_ray_on_one_node(job, race, report, tmp_path):
    script = (
        "import sys, shardflow; from pipeline_jobs import with_word_count;"
        "ds = shardflow.Dataset.from_files(sys.argv[1]).load_file().map(with_word_count).count();"
        "context = shardflow.Context(executor=sys.argv[2], address=sys.argv[3] or None);"
        "print(context.execute(ds).results)"
    )
    workload, copies = ("64x32MiB", 45) if job == "index" else ("zstd", 9)
    data, outputs = linked(corpus.folder(workload), tmp_path / "d", copies), set()

    def run(executor, address=""):
        if job == "index":
            flags = ["--executor", executor, *(["--address", address] if address else [])]
            outputs.add(shardflow("index", data, "--no-cache", *flags))
        else:
            command = [sys.executable, "-c", script, data, executor, address]
            outputs.add(subprocess.check_output(command, cwd=Path(__file__).parent))

    with ray_cluster.started(head_cpus=CORES) as cluster:
        on_ray, local = race(lambda: run("ray", cluster.address), lambda: run("local"), rounds=3)
    assert len(outputs) == 1
    report("time over a local run's", on_ray / local, "x", at_most=1.2)
    report("the local run", local, "s")
