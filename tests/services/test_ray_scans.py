"""`index` and `verify` on two real Ray nodes."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from fake_stores import FakeStores, Reply
from ray_cluster import ray_cluster  # noqa: F401
from servers import KEY, SECRET
from streams import indexed
from support import COMMAND, DATA, python, write

import shardflow
from shardflow.dataset import Context, Dataset
from shardflow.errors import ShardflowError, ShardflowWarning

RAY = ["--executor", "ray"]


@pytest.fixture
def cluster(ray_cluster, monkeypatch):  # noqa: F811
    ray_cluster.restore()
    monkeypatch.setenv("RAY_ADDRESS", ray_cluster.address)
    return ray_cluster


@pytest.fixture
def worker_only(cluster):
    """Take the head's only CPU. Gives a way to write where only the other node can see."""
    import ray

    with ray.init(cluster.address, log_to_driver=False, logging_level="error"):
        taker = ray.remote(num_cpus=1, resources={"node:__internal_head__": 0.01})
        ray.get((held := taker(type("Taker", (), {})).remote()).__ray_ready__.remote(), timeout=90)
        plant = ray.remote(lambda path, data: path.write_bytes(data))
        yield lambda path, data: ray.get(plant.remote(path, data), timeout=90)
        ray.kill(held)


def test_the_manifest_and_the_verdict_are_those_of_a_local_run(cli, cluster):
    shutil.copytree(DATA / "cases/files", "d")
    time.sleep(3)  # a scan on Ray does not cache newer files
    local = cli("index", "d", "--hash", "both", "-o", "local.json")
    command = ["index", "d", "--hash", "both", "-o", "d/m.json", *RAY, "--address", cluster.address]
    assert cli(*command).err == local.err
    assert re.search("(?m)^0 hashed", cli(*command, "--update").err)
    assert Path("d/m.json").read_bytes() == Path("local.json").read_bytes()

    write("d/lines.json.gz")
    os.remove("d/tokens.npy")
    verdicts = [cli("verify", "--manifest", "d/m.json", "--strict", *f, code=2) for f in ([], RAY)]
    assert verdicts[0].out == verdicts[1].out
    assert re.search("(?m)^1 hashed", cli(*command, "--update").err)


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


def test_files_that_a_node_does_not_share(cli, cluster, worker_only):
    path = write(cluster.private / "a.jsonl", "1\n")
    failed = cli("index", path, "--skip-unreadable", "--allow-empty", *RAY, code=1)
    failed.assert_refused("a.jsonl: a node has no file", "is the storage shared")

    cli("index", path, "-o", "m.json")
    worker_only(path, b"1\n")
    write(path, "2\n")
    for command in (["index", path], ["verify", "--manifest", "m.json"]):
        assert "a.jsonl: a node has another file" in cli(*command, *RAY, code=1).err


def test_a_url_means_on_the_nodes_what_it_does_here(cluster, fake):
    fake.objects = {"d/a.jsonl": b"1\n"}
    login = {"key": KEY, "secret": SECRET}
    for url in [f"{fake.urls[store]}/d/a.jsonl" for store in ("s3", "gcs", "hub", "web")]:
        found = shardflow.build_manifest(url, executor="ray", storage_options={"s3": login})
        assert found.to_dict() == shardflow.build_manifest(url).to_dict()


def test_a_node_that_reaches_another_store(cluster, fake):
    import ray

    fake.objects = {"d/a.jsonl": b"1\n"}
    with (
        FakeStores() as other,
        ray.init(
            cluster.address,
            logging_level="error",
            runtime_env={"env_vars": {"FSSPEC_S3_ENDPOINT_URL": other.endpoint}},
        ),
    ):
        options = {"executor": "ray", "storage_options": {"key": KEY, "secret": SECRET}}
        for other.objects, which in [({"d/a.jsonl": b"2\n"}, "another"), ({}, "no")]:
            with pytest.raises(ShardflowError, match=f"a.jsonl: a node finds {which} object"):
                shardflow.build_manifest("s3://bucket/d", skip_unreadable=True, **options)


def test_an_object_that_changes_after_the_listing(cluster, fake):
    def change(request, _):
        if request.is_listing:
            fake.objects = {"d/a.jsonl": b"1\n2\n"}

    fake.objects, fake.meddle = {"d/a.jsonl": b"1\n", "d/b.jsonl": b"1\n"}, change
    with pytest.warns(ShardflowWarning, match="skipped .*b.jsonl"):
        found = shardflow.build_manifest("gs://bucket/d", executor="ray", skip_unreadable=True)
    assert [(record.path, record.row_count) for record in found.records] == [("a.jsonl", 2)]


def test_secrets_reach_neither_errors_nor_rays_records(cluster, fake):
    import ray

    fake.objects = {"d/a.jsonl": b"1\n"}
    fake.meddle = lambda r, _: Reply(403) if r.method == "GET" and not r.is_listing else None
    for arguments in [
        ["s3://bucket/d", "--storage-option", f"key={KEY}", "--storage-option", f"secret={SECRET}"],
        [f"{fake.urls['web']}/d/a.jsonl?signature={SECRET}"],
    ]:
        command = [*COMMAND, "index", *arguments, *RAY]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout, SECRET in done.stderr) == (1, "", False)
        assert "denied" in done.stderr
    with ray.init(cluster.address, logging_level="error"):
        jobs = [job["Entrypoint"] for job in ray._private.state.jobs()]
    assert [job for job in jobs if SECRET in job] == []
    logs = [path for path in cluster.logs.rglob("*") if path.is_file()]
    assert logs
    assert [path.name for path in logs if SECRET.encode() in path.read_bytes()] == []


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


def test_odd_files_are_reported_as_in_a_local_run(cli, cluster):
    names = ["folder", "fifo", "dangling", "loop", "under/a", "empty", "é\n.jsonl"]
    for name in names:
        write(f"d/{name}")
    cli("index", "d", "-o", "m.json")
    for name in names[:5]:
        os.remove(f"d/{name}")
    os.mkdir("d/folder")
    os.mkfifo("d/fifo")
    os.symlink("nowhere", "d/dangling")
    os.symlink("loop", "d/loop")
    os.rmdir("d/under")
    write("d/under")
    write("d/empty", "")
    for command in (
        ["verify", "--manifest", "m.json", "--strict", "--format", "json"],
        ["index", "d", "--skip-unreadable", "--deep", "--part", "0/1"],
    ):
        local, on_ray = (cli(*command, *flags, code=None) for flags in ([], RAY))
        assert (local.json, local.code) == (on_ray.json, on_ray.code)


def test_ctrl_c_stops_an_index(cluster, fake):
    def stall(request, _):
        if request.path.startswith("/download/"):
            reading.set()
            over.wait(120)

    reading, over = threading.Event(), threading.Event()
    fake.objects, fake.meddle = {f"d/{n}.jsonl": b"1\n" for n in range(4)}, stall
    command = [*COMMAND, "index", "gs://bucket/d", *RAY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        try:
            assert reading.wait(90)
            job.send_signal(signal.SIGINT)
            out, err = job.communicate(timeout=30)
        finally:
            job.kill()
            over.set()
    assert (job.returncode, out, b"Traceback" in err) == (130, b"", False)


def test_a_node_keeps_its_token_from_a_mirror(cluster, fake, monkeypatch):
    import ray

    fake.objects = {"a.jsonl": b"1\n"}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    on_nodes = {"env_vars": {"HF_TOKEN": "hf_private", "HF_HUB_DISABLE_IMPLICIT_TOKEN": ""}}
    with ray.init(cluster.address, logging_level="error", runtime_env=on_nodes):
        assert shardflow.build_manifest(fake.urls["hub"], executor="ray").total_rows == 1
    assert [request for request in fake.requests if "authorization" in request.headers] == []


def test_a_node_with_another_rust_build_is_refused(cluster, tmp_path):
    script = (
        "import shardflow_native._native as n; n.BUILD += 'x'; import shardflow.cli as c; c.main()"
    )
    done = python(script, "index", str(write(tmp_path / "a.jsonl")), *RAY)
    assert (done.returncode, "install the same on both" in done.stderr) == (1, True)


def test_seek_points_come_back_from_the_nodes(cli, cluster):
    indexed("d", [200, 300, 1], padding=1000)
    cli("index", "d", "--seek", "-o", "local.json")
    cli("index", "d", "--seek", "--no-cache", "-o", "ray.json", *RAY)
    assert Path("ray.json.seek").read_bytes() == Path("local.json.seek").read_bytes()
    assert shardflow.Rows("ray.json")[499]["id"] == 499
