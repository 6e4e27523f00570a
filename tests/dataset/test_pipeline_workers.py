"""Real worker processes: scripts, failures, kills and Ctrl-C."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from pipelines import rows_in, save
from support import output_of, python, wait_for, write

import shardflow
from shardflow.dataset import Context, Dataset, ZephyrContext, counters, worker_context
from shardflow.errors import InputError, ShardError


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_a_script_with_no_main_guard():
    for name in ("a", "deep/b"):
        save(
            f"data/{name}.parquet",
            [{"id": n, "text": f"{name}{n}", "label": n % 2} for n in range(4)],
        )
    script = """
        from shardflow import Dataset, Context

        ds = (Dataset.from_files("data/**/*.parquet")
              .load_parquet(columns=["text", "label"], approx_shard_bytes=128_000_000)
              .filter(lambda r: r["label"] == 1)
              .select("text"))
        ds = ds.load_file(include_file_paths=True)
        ds = ds.write_jsonl("processed/train-{shard:05d}.jsonl.gz")
        Context().execute(ds)

        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
        points = Dataset.from_list([1, 2, 1]).map(Point).deduplicate(lambda point: point, 1)
        print(Context().execute(points).results == [Point(1), Point(2)])
    """
    write("job.py", textwrap.dedent(script))
    done = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True\n", "")
    assert rows_in("processed") == [
        {"text": f"{name}{n}", "__file_path": f"data/{name}.parquet"}
        for name in ("a", "deep/b")
        for n in (1, 3)
    ]


def test_a_module_that_runs_on_import_does_not_breed_workers():
    job = "from shardflow.dataset import *\ndef f(n): return n\n"
    write("job.py", job + "Context(1).execute(Dataset.from_list([1]).map(f))")
    assert "move that call into a function" in python("import job").stderr


def test_workers_run_at_once_and_are_kept_in_a_with_block(tmp_path):
    def meet(name):
        Path(name).touch()
        while not (os.path.exists("a") and os.path.exists("b")):
            time.sleep(0.01)
        return os.getpid()

    dataset = Dataset.from_list(["a", "b"]).map(meet)
    with ZephyrContext(max_workers=2) as context:
        first = context.execute(dataset)
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        second = context.execute(dataset)
    assert set(first.results) == set(second.results)
    assert first.execution_id != second.execution_id
    assert sorted(os.listdir()) == ["a", "b"]
    assert not any(map(is_alive, first.results))
    assert Context().max_workers == len(os.sched_getaffinity(0))


@pytest.mark.parametrize("ending", ["raise", "exit", "kill"])
def test_a_failure_costs_one_retry_of_its_shard_and_counts_once(ending):
    def work(n):
        with open("attempts", "a") as log:
            log.write(f"{n}\n")
        thread = threading.Thread(target=counters.pipeline.update_counter, args=["seen", 2])
        thread.start()
        thread.join()
        if n == 2 and not os.path.exists("failed"):
            Path("failed").touch()
            if ending == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError if ending == "raise" else SystemExit
        return n * worker_context().get_shared("factor")

    context = Context(max_workers=2)
    context.put("factor", 10)
    result = context.execute(Dataset.from_list(range(6)).map(work).write_jsonl("out/{shard}.jsonl"))
    assert (rows_in("out"), result.counters) == ([0, 10, 20, 30, 40, 50], {"seen": 12})
    assert sorted(Path("attempts").read_text().split()) == list("0122345")
    assert not list(Path("out").glob(".*tmp"))


def test_a_lasting_failure_names_its_shard_and_has_the_cause():
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(kind):
        if kind == "odd":
            raise Odd(1, 2)
        return os._exit(7) if kind == "exit" else {"fine": 1}[kind]

    with Context(2, max_shard_failures=2) as context:
        with pytest.raises(
            ShardError, match=r"job: shard 1 of 2 \(x\) failed in 2 attempts"
        ) as caught:
            context.execute(Dataset.from_list(["fine", "x"]).map(fail), name="job")
        assert (type(caught.value.__cause__), caught.value.shard) == (KeyError, 1)
        assert "in fail" in str(caught.value.__cause__.__cause__)
        for kind, words in [("odd", "Odd: 1 and 2"), ("exit", "exited with code 7")]:
            with pytest.raises(ShardError, match=words):
                context.execute(Dataset.from_list([kind]).map(fail))
        lock = threading.Lock()
        with pytest.raises(InputError, match="cannot be sent to the workers"):
            context.execute(Dataset.from_list([1]).map(lambda _: lock))
        assert context.execute(Dataset.from_list(["fine"]).map(fail)).results == [1]


def test_keys_go_to_the_same_shards_under_any_hash_seed():
    script = """
        from shardflow.dataset import Context, Dataset
        keys = Dataset.from_list([20]).flat_map(range).deduplicate(lambda n: (f"k{n}", None), 4)
        print(Context(1).execute(keys).results)
    """
    assert len({output_of(script, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1


STALLING = """
    import os, subprocess, sys, time
    from shardflow.dataset import Context, Dataset

    def rows(n):
        yield from ({"n": n, "pad": "x" * 1000} for _ in range(1000))
        if os.environ.get("STALL") and n:
            child = subprocess.Popen(["sleep", "600"])
            os.mkdir(f"stalled/{os.getpid()} {child.pid}")
            time.sleep(600)

    dataset = Dataset.from_list(range(3)).reshard(3).flat_map(rows)
    job = dataset.write_jsonl("out/{shard}.jsonl", True, overwrite="OVERWRITE" in os.environ)
    Context(2, spill_dir="spill").execute(job)
"""


@pytest.fixture
def stalled_job():
    """A job with one output done and two half written, and the ids of its other processes."""
    os.mkdir("stalled")
    command = [sys.executable, "-c", textwrap.dedent(STALLING)]
    options = {"env": os.environ | {"STALL": "1"}, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **options) as job:
        try:
            wait_for(lambda: len(os.listdir("stalled")) == 2)
            yield job, " ".join(os.listdir("stalled")).split()
        finally:
            job.kill()


def test_ctrl_c_leaves_no_partial_output_and_no_process(stalled_job):
    job, others = stalled_job
    assert len(list(Path("out").glob(".*tmp"))) == 2
    os.killpg(job.pid, signal.SIGINT)
    assert job.communicate(timeout=60)[1].count(b"KeyboardInterrupt") == 1
    wait_for(lambda: not any(map(is_alive, others)))
    assert sorted(os.listdir("out")) == [".shardflow", "0.jsonl"]
    assert [name[:15] for name in os.listdir("spill")] == [".shardflow-kept"]


def test_two_attempts_write_one_output_and_one_is_killed(stalled_job):
    job, others = stalled_job
    write("out/2.jsonl", '{"n": 2, "pa')
    assert "out/2.jsonl is in the way" in python(STALLING).stderr
    output_of(STALLING, env=os.environ | {"OVERWRITE": "1"})
    assert len(list(Path("out").glob(".*tmp"))) == 2  # their writers still live
    job.kill()
    wait_for(lambda: not any(map(is_alive, others)))
    assert shardflow.build_manifest(["out"]).total_rows == 3000
    os.remove("out/0.jsonl")
    output_of(STALLING)
    assert [row["n"] for row in rows_in("out")] == sorted([0, 1, 2] * 1000)
    assert (list(Path("out").glob(".*tmp")), os.listdir("spill")) == ([], [])


def test_a_scripts_class_is_left_as_it_was():
    script = """
        from shardflow import Context, Dataset
        LIMIT = 1
        class Row:
            def limit(self): return LIMIT
        context = Context(1)
        context.put("row", Row())
        (row,) = context.execute(Dataset.from_list([0]).map(lambda _: Row())).results
        context.execute(Dataset.from_list([0]).write_jsonl("a.jsonl"))
        LIMIT = 2
        print(type(row) is Row, row.limit())
    """
    assert output_of(script) == "True 2"


SETTINGS = """
LIMIT, SEEN, _model = 1, {}, None
class Rule:
    factor = 1
RULE = Rule()
def limited(n):
    global _model
    _model = _model or object()
    SEEN[n] = 1
    return min(n, LIMIT) * Rule.factor
"""


@pytest.mark.parametrize(
    ("change", "function", "named"),
    [
        ("settings.LIMIT = 5", "settings.limited", "settings.LIMIT"),
        ("settings.LIMIT = 5", "lambda n: settings.LIMIT", "settings.LIMIT"),
        ("settings.Rule.factor = 5", "lambda n: settings.limited(n)", "settings.Rule"),
        ("settings.RULE.factor = 5", "lambda n: settings.RULE.factor", "settings.RULE"),
        ("settings._model = 5", "settings.limited", None),
    ],
)
def test_a_module_changed_at_run_time_is_refused(change, function, named):
    write("settings.py", SETTINGS)
    script = f"""
        import settings
        from shardflow import Context, Dataset
        {change}
        with Context(1) as context:
            context.execute(Dataset.from_list([8]).map({function}))
            for _ in range(2):
                dataset = Dataset.from_list([9]).map({function}).write_jsonl("a.jsonl", True)
                print(len(context.execute(dataset).counters))
    """
    done = python(script)
    assert done.stdout.split() == ([] if named else ["0", "1"]), done.stderr
    assert f"have another {named} than" in done.stderr if named else not done.stderr


def test_cached_functions_of_the_script():
    script = """
        import functools
        from shardflow import Context, Dataset
        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        @functools.lru_cache(1)
        def model():
            return object()
        def step(n):
            return fibonacci(n), model() is model()
        for function in (fibonacci, step):
            print(Context(1).execute(Dataset.from_list([80]).map(function)).results)
    """
    assert output_of(script) == "[23416728348467685]\n[(23416728348467685, True)]"


def test_a_field_s_type_is_part_of_the_job():
    script = """
        import dataclasses
        from shardflow import Context, Dataset
        @dataclasses.dataclass
        class Row:
            x: TYPE
        def cast(n):
            return {"x": dataclasses.fields(Row)[0].type(n)}
        dataset = Dataset.from_list([1]).map(cast).write_jsonl("a.jsonl", skip_existing=True)
        print(len(Context(1).execute(dataset).counters), open("a.jsonl").read())
    """
    runs = [output_of(script.replace("TYPE", name)) for name in ("int", "int", "float")]
    assert runs == ['0 {"x":1}', '1 {"x":1}', '0 {"x":1.0}']


def test_kept_workers_follow_the_environment_and_a_reload():
    write("settings.py", "def value(_): return 1\n")
    script = """
        import importlib, os, pathlib, settings
        from shardflow import Context, Dataset
        with Context(1) as context:
            def show(function):
                print(*context.execute(Dataset.from_list([0]).map(function)).results)
            show(settings.value)
            pathlib.Path("settings.py").write_text("def value(_): return 22")
            show(importlib.reload(settings).value)
            os.environ["MODE"] = "new"
            show(lambda _: os.environ.get("MODE"))
    """
    assert output_of(script).split() == ["1", "22", "new"]


def test_a_forked_child_leaves_the_parents_workers_alone():
    script = """
        import os
        from shardflow import Context, Dataset
        dataset = Dataset.from_list([0]).map(lambda _: os.getpid())
        with Context(1) as context:
            first = context.execute(dataset).results
            if not os.fork():
                os._exit(context.execute(dataset).results == first)
            print(os.wait()[1], context.execute(dataset).results == first)
    """
    assert output_of(script) == "0 True"


@pytest.mark.parametrize("arguments", [("a",), ("a", 7)])
def test_the_cause_survives_an_init_of_its_own(arguments):
    class Refused(Exception):
        def __init__(self, name, code=0):
            super().__init__(f"{name} was refused ({code})")
            self.code = code

    def refuse(_):
        raise Refused(*arguments)

    with pytest.raises(ShardError) as caught:
        Context(1, max_shard_failures=1).execute(Dataset.from_list([0]).map(refuse))
    cause, expected = caught.value.__cause__, Refused(*arguments)
    assert (type(cause), str(cause), cause.code) == (Refused, str(expected), expected.code)


def test_a_streamed_failure_names_its_shard():
    with pytest.raises(ShardError, match=r"shard 1 of 2 \(0\) failed: ZeroDivisionError") as caught:
        list(Dataset.from_list([1, 0]).map(lambda n: 1 / n))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_missing_ray_names_its_extra():
    script = """
        import sys
        sys.modules["ray"] = None
        from shardflow import Context
        Context(executor="ray")
    """
    last = python(script).stderr.splitlines()[-1]
    assert last.startswith("shardflow.errors.ShardflowError")
    assert last.endswith("pip install 'shardflow[ray]'")


def test_an_address_is_not_ignored():
    with pytest.raises(InputError, match="an address is for the executor 'ray'"):
        Context(address="127.0.0.1:6379")


def test_a_changed_global_of_a_module_that_the_function_imports_itself():
    write("config.py", "LIMIT = 100\n")
    script = """
        import config
        from shardflow import Context, Dataset
        def is_small(n):
            from config import LIMIT
            return n < LIMIT
        config.LIMIT = 5
        Context(1).execute(Dataset.from_list([7]).filter(is_small))
    """
    assert "another config.LIMIT" in python(script).stderr
