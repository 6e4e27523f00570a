"""MinIO and Ray on loopback. They share the cores with what is measured, and with its peer."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import corpus
import pytest
import ray_cluster
import servers
from commands import CORES, assert_agrees, peak_megabytes, quietly, shardflow

WORKLOADS = {
    "large": lambda: corpus.folder("64x32MiB"),
    "one": lambda: corpus.folder("1x1GiB"),
    "small": lambda: corpus.small_files(5000),
}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    ray_cluster.require_confined()
    with servers.minio(tmp_path_factory.mktemp("minio")) as address:
        yield address


@pytest.fixture(scope="module")
def buckets(endpoint):
    """Gives the bucket that holds a workload below `d`."""
    made = {}

    def holding(workload):
        if workload not in made:
            made[workload] = servers.S3Bucket(endpoint)
            made[workload].upload(WORKLOADS[workload](), "d")
            os.sync()
        return made[workload].name

    return holding


@contextlib.contextmanager
def reaching(endpoint, delay, monkeypatch):
    """Point us and rclone to MinIO, through a proxy if each request is to take longer."""
    port = servers.free_port()
    proxy = [Path(__file__).with_name("delaying_proxy.py"), port, endpoint.split(":")[2], delay]
    far = servers.running([sys.executable, *map(str, proxy)], port, "/minio/health/live")
    with far if delay else contextlib.nullcontext(endpoint) as address:
        settings = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": address, "ENV_AUTH": "true"}
        rclone = {f"RCLONE_CONFIG_M_{name}": value for name, value in settings.items()}
        for name, value in (servers.s3_environment(address) | rclone).items():
            monkeypatch.setenv(name, value)
        yield


@pytest.mark.parametrize(
    ("workload", "delay", "flags", "target"),
    [
        pytest.param("large", 0, [], 1.1, id="large"),
        pytest.param("one", 0, [], None, id="one"),
        pytest.param("small", 0, ["--checkers", "32"], 1, id="small"),
        # Without --transfers, rclone downloads four at a time, whatever its checkers.
        pytest.param("small", 0.03, ["--checkers", "64", "--transfers", "64"], 1, id="small-far"),
        pytest.param("large", 0.03, ["--checkers", "64"], 1, id="large-far"),
    ],
)
def test_index_s3(
    workload, delay, flags, target, endpoint, buckets, race, report, tmp_path, monkeypatch
):
    place, sums = f"{buckets(workload)}/d", tmp_path / "sums"
    command = ["index", f"s3://{place}", "-o", tmp_path / "m.json"]

    def rclone():
        peer = ["rclone", "-q", "hashsum", "sha256", "--download", *flags, f"m:{place}"]
        sums.write_bytes(subprocess.check_output(peer))

    with reaching(endpoint, delay, monkeypatch):
        ours, theirs = race(lambda: shardflow(*command), rclone, rounds=7)
        report("peak memory", peak_megabytes(*command), "MB", at_most=1000)
    assert_agrees(tmp_path / "m.json", sums.open())
    report("times as fast as rclone", theirs / ours, "x", at_least=target)
    report("time", ours, "s")


@pytest.mark.parametrize("workload", ["large", "small"])
def test_sync_down(workload, endpoint, buckets, race, report, tmp_path, monkeypatch):
    place, manifest, copy = f"{buckets(workload)}/d", tmp_path / "m.json", tmp_path / "copy"
    shardflow("index", WORKLOADS[workload](), "-o", manifest)
    command = ["sync", "--manifest", manifest, "--from", f"s3://{place}", "--to", copy]

    def empty():
        shutil.rmtree(copy, ignore_errors=True)
        os.sync()

    with reaching(endpoint, 0, monkeypatch):
        peer = ["rclone", "-q", "copy", f"m:{place}", copy]
        ours, theirs = race(
            lambda: shardflow(*command), lambda: quietly(*peer), before=empty, rounds=7
        )
        shardflow("verify", "--manifest", manifest, "--base-dir", copy, "--strict")
        empty()
        report("peak memory", peak_megabytes(*command), "MB", at_most=1000)
    empty()
    report("times as fast as rclone copy", theirs / ours, "x", at_least=1)
    report("time", ours, "s")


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
