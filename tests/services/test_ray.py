"""`Context(executor="ray")`, on two real nodes."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pipelines import rows_in, save
from ray_cluster import ray_cluster, require_confined, started  # noqa: F401
from support import python, wait_for, write

import shardflow
from shardflow._executors import create_executor
from shardflow._executors.base import run_tasks
from shardflow.dataset import Context, Dataset, counters, worker_context
from shardflow.errors import InputError, ShardError, ShardflowError, ShardflowWarning


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    require_confined()
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cluster(ray_cluster, monkeypatch):  # noqa: F811
    ray_cluster.restore()
    monkeypatch.setenv("RAY_ADDRESS", ray_cluster.address)
    return ray_cluster


def on_ray(**options):
    return Context(executor="ray", **{"spill_dir": "spill"} | options)


def meeting(count=2):
    """Return a step that holds its items until it has begun on this many nodes."""
    folder = os.path.abspath(os.urandom(4).hex())
    os.mkdir(folder)

    def meet(item):
        if node := os.environ.get("NODE"):
            Path(folder, node).touch()
            deadline = time.monotonic() + 60
            while len(os.listdir(folder)) < count:
                assert time.monotonic() < deadline
                time.sleep(0.02)
        return item

    return meet


def child_drivers():
    """Return the ids of this process's children that are attached to Ray, or were."""
    children = Path("/proc/self/task").glob("*/children")
    pids = [int(pid) for path in children for pid in path.read_text().split()]
    return [pid for pid in pids if b"_executors" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def corpus():
    for part in range(6):
        save(f"in/{part}.jsonl.gz", [{"id": n, "word": f"w{n * part % 37}"} for n in range(300)])
    return Dataset.from_files("in/*").load_file(include_file_paths=True)


def test_shuffle_join_concat_and_the_writers_give_the_bytes_of_a_local_run(cluster):
    rows = corpus().map(meeting())
    halves = Dataset.from_list(range(0, 300, 2)).reshard(2).map(lambda n: {"id": n, "half": n / 2})
    small = rows.join(halves, "id", "anti")  # broadcast
    mixed = rows.join(halves, "id", num_output_shards=3).concat(small)
    tokens = mixed.shuffle(1).map(meeting()).map(lambda row: [row["id"]])
    for folder, context in [("local", Context(2)), ("ray", on_ray())]:
        with context:
            table = context.execute(mixed.write_parquet(folder + "/{shard}.parquet", None, True))
            context.execute(tokens.write_tokens(folder + "/{shard}.bin", True))
        assert (table.manifest.total_rows, len(table.manifest.schemas)) == (1800, 1)
    assert contents("ray") == contents("local")
    assert os.listdir("spill") == []


def test_outputs_progress_and_counters_are_those_of_a_local_run(cluster, capfd):
    def summary(word, rows):
        counters.pipeline.update_counter("words", 1)
        tags = {f"{worker_context().get_shared('tag')}{row['id']}" for row in rows}
        return {"word": word, "tags": list(tags)}  # in an order that the hash seed decides

    words = corpus().map(meeting()).deduplicate(lambda row: (row["id"], row["word"]))
    words = words.group_by(lambda row: row["word"], reducer=summary).reshard(4).map(meeting())
    runs = []
    for folder, context in [("local", Context(2)), ("ray", on_ray())]:
        context.put("tag", "t")
        result = context.execute(words.write_parquet(folder + "/{shard}.parquet"), verbose=True)
        out, err = capfd.readouterr()
        ends = [line for line in err.splitlines() if re.search(r"(\d) of \1 shards", line)]
        records = [(each.sha256, each.row_count) for each in result.manifest.records]
        runs.append((contents(folder), result.counters, records, out, ends))
    assert runs[0] == runs[1]
    assert (len(runs[1][0]), runs[1][1], runs[1][3]) == (4, {"words": 37}, "")
    assert runs[1][4][-1] == "write: 4 of 4 shards"
    assert os.listdir("spill") == []
    assert child_drivers() == []


@pytest.mark.parametrize("moment", ["scatter", "gather"])
def test_a_node_is_killed(cluster, capfd, moment):
    """It dies with a finished task behind it, and with a spill file or an output half made."""

    def stall(when, items):
        for item in items:
            yield item
            if when == moment and os.environ.get("NODE") == "worker" and os.path.exists("one"):
                Path("stalled").touch()
                time.sleep(600)
        if when == moment and os.environ.get("NODE") == "worker":
            Path("one").touch()
        while when == moment and os.environ.get("NODE") == "head" and not os.path.exists("stalled"):
            time.sleep(0.02)
        counters.pipeline.update_counter(when, 1)

    def kill():
        wait_for(Path("stalled").exists)
        cluster.kill()

    rows = corpus().map_shard(lambda items, _: stall("scatter", items))
    rows = rows.group_by(lambda row: row["id"], reducer=lambda _, group: group)
    rows = rows.map_shard(lambda items, _: stall("gather", items))
    with ThreadPoolExecutor() as threads:
        killed = threads.submit(kill)
        result = on_ray(max_shard_failures=2).execute(rows.write_jsonl("ray/{shard}.jsonl.zst"))
        killed.result()
    assert capfd.readouterr().out == ""
    Context(2).execute(rows.write_jsonl("local/{shard}.jsonl.zst"))
    assert contents("ray") == contents("local")
    assert (len(rows_in("ray")), result.counters) == (1800, {"scatter": 6, "gather": 6})


def test_a_lost_node_is_named_as_the_cause_and_not_on_stdout(cluster):
    script = """
        import os, time
        from shardflow import Context, Dataset

        def stall(_):
            open(os.environ["NODE"], "w").close()
            time.sleep(600)

        with Context(executor="ray", max_shard_failures=1) as context:
            try:
                context.execute(Dataset.from_list([0, 1]).map(stall))
            finally:
                time.sleep(2)  # for Ray's own report
    """
    with ThreadPoolExecutor() as threads:
        job = threads.submit(python, script)
        wait_for(Path("worker").exists)
        cluster.kill()
        done = job.result()
    assert (done.returncode, done.stdout) == (1, "")
    assert all(word in done.stderr.splitlines()[-1] for word in ("ShardError", "node", "was lost"))


def test_failures_are_retried_by_us_and_keep_their_cause(cluster):
    class Refusal(Exception):
        pass

    def fail(how):
        counters.pipeline.update_counter("calls", 1)
        with open(how, "a") as tries:
            tries.write(".")
        if how == "always":
            raise Refusal("no")
        if os.path.getsize(how) == 1:
            if how == "raise":
                raise Refusal("not yet")
            os.kill(os.getppid() if how == "ray dies" else os.getpid(), signal.SIGKILL)
            time.sleep(600)
        return how

    ways = ["raise", "dies", "ray dies"]
    with on_ray(max_shard_failures=2) as context:
        result = context.execute(Dataset.from_list(ways).map(fail))
        assert (result.results, result.counters) == (ways, {"calls": 3})
        with pytest.raises(ShardError, match="in 2 attempts: Refusal: no") as caught:
            context.execute(Dataset.from_list(["always"]).map(fail))
        assert isinstance(caught.value.__cause__, Refusal)
        with pytest.raises(ShardError, match=r"on the node .*, the worker exited with code 7"):
            context.execute(Dataset.from_list([7]).map(os._exit))
    assert [os.path.getsize(how) for how in [*ways, "always"]] == [2] * 4


@pytest.mark.parametrize("ending", ["Ctrl-C", "failure"])
def test_an_ended_job_leaves_no_partial_output_and_no_process(cluster, ending):
    script = """
        import fcntl, os, subprocess, time
        from shardflow import Context, Dataset

        def rows(n):
            yield from ({"n": n, "pad": "x" * 1000} for _ in range(1000))
            held = open(f"{os.environ['NODE']}.lock", "w")
            fcntl.flock(held, fcntl.LOCK_EX)
            subprocess.Popen(["sleep", "600"], stdout=held)
            open(f"stalled/{n}", "w").close()
            while not (os.environ["NODE"] == "head" and os.path.exists("fail")):
                time.sleep(0.02)
            os._exit(1)

        dataset = Dataset.from_list(range(20)).reshard(20).flat_map(rows)
        context = Context(executor="ray", max_shard_failures=1, spill_dir="spill")
        context.execute(dataset.write_jsonl("out/{shard}.jsonl"))
    """
    os.mkdir("stalled")
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        try:
            wait_for(lambda: len(os.listdir("stalled")) == 2)
            assert len(list(Path("out").glob(".*.shardflow-tmp"))) >= 2
            job.send_signal(signal.SIGINT) if ending == "Ctrl-C" else write("fail")
            last = job.communicate(timeout=60)[1].splitlines()[-1]
        finally:
            job.kill()
    assert ("KeyboardInterrupt" if ending == "Ctrl-C" else "exited with code 1") in last
    # The job's list of inputs is saved before any output, and stays for the next run.
    left = [path.suffix for path in Path("out").rglob("*") if path.is_file()]
    assert (left, os.listdir("spill")) == ([".inputs"], [])
    for node in ("head", "worker"):
        assert subprocess.run(["flock", "--wait", "2", f"{node}.lock", "true"]).returncode == 0


def test_folders_that_a_node_does_not_share_are_refused(cluster, monkeypatch):
    def slowly(item):
        time.sleep(600 * (os.environ["NODE"] == "head"))
        return {"item": item}

    items = Dataset.from_list(range(4)).map(slowly)
    with on_ray(spill_dir=cluster.private) as context:
        with pytest.raises(ShardError, match=f"does not share {cluster.private} .* spill_dir"):
            context.execute(items.reshard(2))
        # The node has a folder of this name too.
        with pytest.raises(ShardError, match=f"does not share {cluster.private} .* write to"):
            context.execute(items.write_jsonl(f"{cluster.private}/{{shard}}.jsonl"))
        assert os.listdir(cluster.private) == []

        here, paths = Path.cwd(), [save(f"{n}.jsonl", [{"n": n}]) for n in range(2)]
        meet, meet_again = meeting(), meeting()
        monkeypatch.chdir(shutil.copytree(here, cluster.private / "home"))
        with pytest.raises(ShardError, match=r"has no folder .*home, where relative paths begin"):
            context.execute(Dataset.from_list(paths).map(meet).load_file())
        absolute = Dataset.from_list([str(here / path) for path in paths]).map(meet_again)
        context.execute(absolute.load_file().write_jsonl(f"{here}/out/{{shard}}.jsonl"))
        assert rows_in(here / "out") == [{"n": 0}, {"n": 1}]


def test_modules_are_the_drivers_or_are_refused(cluster, monkeypatch):
    def module(folder, name, factor):
        write(f"{folder}/{name}.py", f"def scale(n): return n * {factor}\n")
        monkeypatch.syspath_prepend(os.path.abspath(folder))
        return __import__(name).scale

    stale = cluster.private / "stale.py"

    def plant(_):
        if os.environ["NODE"] == "worker":
            stale.write_text("def scale(n): return n\n")

    def on_both(step):
        return Dataset.from_list([1, 2]).map(meeting()).map(step)

    with on_ray() as context:
        assert context.execute(on_both(module("code", "shared", 3))).results == [3, 6]
        with pytest.raises(ShardError, match=r"cannot import absent; .*py_modules"):
            context.execute(on_both(module(cluster.private, "absent", 3)))
        context.execute(on_both(plant))
        with pytest.raises(ShardError, match="has another version of stale than the driver"):
            context.execute(on_both(module(cluster.private, "stale", 3)))


def test_tasks_reuse_processes(cluster):
    with contextlib.closing(create_executor("ray", None)) as executor:
        tasks = dict.fromkeys(range(200)).items()
        places = run_tasks(executor, lambda _: (os.environ["NODE"], os.getpid()), tasks, 1)
        assert len({place for _, place in places}) <= 4


def test_a_shutdown_of_the_users_session_during_a_run_starts_no_cluster(cluster):
    import ray

    with ray.init(cluster.address), contextlib.closing(create_executor("ray", None)) as executor:
        results = run_tasks(executor, str, dict.fromkeys(range(200)).items(), 1)
        next(results)
        ray.shutdown()
        with pytest.raises(ShardflowError, match="shutdown"):
            list(results)
        assert not ray.is_initialized()


def test_a_lost_connection_fails_the_run_and_the_next_run_attaches_again(cluster):
    with contextlib.closing(create_executor("ray", None)) as executor:
        results = run_tasks(executor, str, dict.fromkeys(range(200)).items(), 1)
        next(results)
        (driver,) = child_drivers()
        os.kill(driver, signal.SIGKILL)
        with pytest.raises(
            ShardflowError, match=f"connection to Ray at {cluster.address} was lost"
        ):
            list(results)
        assert list(run_tasks(executor, str, [(0, 1)], 1)) == [(0, "1")]


def test_each_ray_job_has_its_own_function_for_ray_to_throttle(cluster, monkeypatch):
    import ray

    made, remote = [], ray.remote
    monkeypatch.setattr(ray, "remote", lambda **options: made.append(options) or remote(**options))
    for _ in range(2):
        with ray.init(cluster.address), on_ray() as context:
            assert [context.execute(Dataset.from_list([n])).results for n in (0, 1)] == [[0], [1]]
    assert len(made) == 2


def test_a_users_session_stays_and_jobs_in_it_share_no_state(cluster, monkeypatch):
    import ray

    def count(_):
        os.environ["CALLS"] = os.environ.get("CALLS", "") + "."
        return len(os.environ["CALLS"])

    calls = Dataset.from_list([0, 1]).map(meeting()).map(count)
    monkeypatch.delenv("RAY_ADDRESS")
    ray.init(cluster.address)
    try:
        with on_ray() as context:
            assert context.execute(calls).results == [1, 1]
            assert context.execute(Dataset.from_list([0]).map(count)).results == [2]
        again = Dataset.from_list([0, 1]).map(meeting()).map(count)
        same = cluster.address.replace("127.0.0.1", "localhost")
        assert on_ray(address=same).execute(again).results == [1, 1]
        with pytest.raises(InputError, match=f"attached to the Ray cluster at {cluster.address}"):
            on_ray(address="127.0.0.1:9").execute(calls)
        assert ray.is_initialized()
        assert ray.get(ray.remote(lambda: os.environ.get("CALLS")).remote()) is None
    finally:
        ray.shutdown()


def test_tasks_in_flight_are_bounded(cluster):
    class Argument:
        def __reduce__(self):
            sent.append(self)
            return int, ()

    sent, ballast = [], os.urandom(1 << 20)
    for workers, width, most in [(None, 2, 8), (1, 1, 1)]:
        sent.clear()
        with contextlib.closing(create_executor("ray", workers)) as executor:
            assert executor.width() == width
            tasks = [(n, Argument()) for n in range(30)]
            for done, (_, value) in enumerate(run_tasks(executor, lambda _: ballast, tasks, 1)):
                assert (value == ballast, len(sent) - done <= most) == (True, True)
        assert len(sent) == 30


def test_a_large_function_does_not_travel_with_each_task(cluster):
    def loopback_bytes():
        (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if "lo:" in line)
        return int(line.partition(":")[2].split()[0])

    ballast, tasks = os.urandom(8 << 20), dict.fromkeys(range(60)).items()
    meet, before = meeting(), loopback_bytes()
    with contextlib.closing(create_executor("ray", None)) as executor:
        results = run_tasks(executor, lambda _: meet(len(ballast)), tasks, 1)
        assert [value for _, value in results] == [len(ballast)] * 60
    assert len(ballast) < loopback_bytes() - before < 3 * len(ballast)


def test_a_cluster_with_no_cpus_grows_by_a_good_node_and_a_stale_one():
    nodes = Dataset.from_list([0, 1]).map(lambda _: os.environ["NODE"])
    with started(head_cpus=0) as cluster, on_ray(address=cluster.address) as context:
        with ThreadPoolExecutor() as threads, pytest.warns(ShardflowWarning) as warned:  # noqa: PT031
            added = threads.submit(lambda: wait_for(lambda: len(warned)) and cluster.add())
            assert context.execute(nodes).results == ["worker"] * 2
            added.result()
        assert "0 of the cluster's 0 CPUs are free" in str(warned.pop(ShardflowWarning).message)

        source = Path(shardflow.__file__).parent
        copy = shutil.copytree(source, "old/shardflow")
        text = Path(copy, "__init__.py").read_text()
        write(f"{copy}/__init__.py", text.replace(shardflow.__version__, "0.0.1"))
        cluster.add("old", PYTHONPATH=os.pathsep.join([os.path.abspath("old"), str(source.parent)]))
        with pytest.raises(ShardError, match=r"has shardflow 0\.0\.1 .* but the driver has"):
            context.execute(Dataset.from_list([600, 600]).map(time.sleep))


def test_attaching_reaches_only_the_cluster_and_leaves_the_handlers(cluster):
    script = """
        import faulthandler, signal, sys
        hosts = set()
        def record(event, arguments):
            if event == "socket.connect" and isinstance(arguments[1], tuple):
                hosts.add(arguments[1][0])
        sys.addaudithook(record)

        from shardflow import Context, Dataset
        with Context(executor="ray") as context:
            print(context.execute(Dataset.from_list(["noise"]).map(print)).results, hosts)
            print(faulthandler.is_enabled(), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
    """
    done = python(script)
    assert (done.stdout, done.stderr) == ("[None] {'127.0.0.1'}\nFalse True\n", "")


def test_the_driver_is_told_not_to_look_for_a_route_to_the_internet(cluster, monkeypatch):
    # Ray reads both spellings as off, so nothing looks for a route even if this test fails.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "false")
    with contextlib.closing(create_executor("ray", None)) as executor:
        assert executor.width() == 2
        (driver,) = child_drivers()
        environment = Path(f"/proc/{driver}/environ").read_bytes().split(b"\0")
    assert b"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0" in environment


ATTEMPT = """
import sys
from shardflow import Context, Dataset
from shardflow.errors import ShardflowError

for address in sys.argv[1:]:
    try:
        Context(executor="ray", address=address or None).execute(Dataset.from_list([1]))
    except ShardflowError as error:
        print(error)
"""


def test_a_machine_with_no_node_starts_none(cluster, tmp_path):
    blind = ["unshare", "--pid", "--fork", "--mount-proc"]  # to the cluster's processes
    done = subprocess.run(
        [*blind, sys.executable, "-c", ATTEMPT, "", "local", cluster.address],
        env=os.environ | {"RAY_ADDRESS": "", "RAY_TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert [line.partition(";")[0] for line in done.stdout.splitlines()] == [
        "no Ray cluster is running here",
        "the address 'local' asks for a new Ray cluster",
        f"cannot attach to Ray at {cluster.address} in 30 s",
    ]
    assert "this machine is one of its nodes" in done.stdout
    assert (done.stderr, list(tmp_path.glob("ray/session*"))) == ("", [])


@pytest.mark.parametrize(
    ("server", "message", "seconds"),
    [
        ("closed", "no Ray cluster answers at {} .*refused", 25),
        ("silent", "cannot attach to Ray at {}", 75),
        ("web", "cannot attach to Ray at {}", 75),
    ],
)
def test_a_dead_address_fails_in_seconds(server, message, seconds):
    def answer():
        with listener.accept()[0] as channel:
            channel.recv(100)
            channel.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if server != "closed":
            listener.listen()
        if server == "web":
            threading.Thread(target=answer, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        context, began = on_ray(address=address), time.monotonic()
        with pytest.raises(ShardflowError, match=message.format(address)):
            context.execute(Dataset.from_list([1]))
    assert time.monotonic() - began < seconds


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001", "head", "127.0.0.1:99999"])
def test_other_addresses_are_refused(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match=address):
        on_ray().execute(Dataset.from_list([1]))
