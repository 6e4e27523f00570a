"""A job that is run again does only what is missing, and ends with every row once."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import execute, rows_in, save
from support import output_of, settle, write

import shardflow
from shardflow._storage.atomic import AtomicFile, temp_path_for
from shardflow.dataset import Context, Dataset, col, counters, worker_context
from shardflow.dataset._resume.receipts import receipt_path
from shardflow.dataset.readers import load_file
from shardflow.errors import InputError, ShardError, ShardflowWarning

PATTERNS = [
    "{shard:02}.jsonl",
    "{shard:02}-of-{total}.jsonl.gz",
    "{stem}.jsonl",
    "{stem}-{shard}.jsonl",
]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(names):
    return [{"file": name, "n": n} for name in sorted(names) for n in range(2)]


def add(names):
    for name in names:
        save(f"in/{name}.jsonl", rows_of(name))


def noted(row):
    counters.pipeline.update_counter(row["file"])
    if os.path.exists(f"fail-{row['file']}"):
        raise RuntimeError("told to")
    return row


def run(pattern="{shard:02}.jsonl", between=lambda dataset: dataset, skip_existing=True, **flags):
    """Return the names of the inputs that were read."""
    dataset = between(Dataset.from_files("in/*").load_file().map(noted))
    result = execute(dataset.write_jsonl(f"out/{pattern}", skip_existing, **flags))
    assert shardflow.verify_manifest(result.manifest) == []
    return "".join(sorted(name for name in result.counters if "/" not in name))


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("new", "ace")
def test_an_added_input_alone_is_read(pattern, new):
    add("bd")
    assert (run(pattern, skip_existing=False), run(pattern)) == ("bd", "")
    add(new)
    assert (run(pattern), run(pattern)) == (new, "")
    assert rows_in("out") == rows_of(f"bd{new}")
    assert shardflow.build_manifest(["out"]).total_rows == 6


@settings(max_examples=settings().max_examples // 3)
@given(
    st.sampled_from(PATTERNS),
    st.lists(st.tuples(st.sets(st.sampled_from("abcde"), min_size=1), st.sampled_from("abcde"))),
)
def test_any_history_of_additions_and_failures(tmp_path_factory, pattern, history):
    os.chdir(tmp_path_factory.mktemp("history"))
    present = set()
    for added, failing in history[:4]:
        add(added - present)
        present |= added
        write(f"fail-{failing}")
        with contextlib.suppress(ShardError):
            run(pattern)
        os.remove(f"fail-{failing}")
    add({"c"} - present)
    run(pattern)
    assert rows_in("out") == rows_of(present | {"c"})


def test_an_interrupted_job_goes_on():
    add("abc")
    write("fail-b")
    with pytest.raises(ShardError, match=r"shard 1 of 3 \(in/b\.jsonl\)"):
        run()
    os.remove("fail-b")
    assert run() == "bc"


@pytest.mark.filterwarnings("ignore:overwrite removed 1 other file")
@pytest.mark.parametrize("removed", "ac")
def test_the_output_of_a_removed_input_goes_only_with_overwrite(removed):
    add("abc")
    run()
    os.remove(f"in/{removed}.jsonl")
    with pytest.raises(InputError, match="one of its inputs has gone"):
        run()
    assert rows_in("out") == rows_of("abc")
    assert (run(overwrite=True), rows_in("out")) == ("", rows_in("in"))


def test_a_rerun_leaves_no_row_twice_without_skip_existing_either():
    add("b")
    run(PATTERNS[1], skip_existing=False)
    add("a")
    assert (run(PATTERNS[1], skip_existing=False), rows_in("out")) == ("ab", rows_of("ab"))


def same_size_and_time(path):
    settle()
    status = os.stat(path)
    write(path, Path(path).read_bytes().replace(b"1", b"7"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "harm",
    [
        lambda: os.truncate("out/01.jsonl", 5),
        lambda: os.remove("out/01.jsonl"),
        lambda: same_size_and_time("out/01.jsonl"),
        lambda: same_size_and_time("in/b.jsonl"),
    ],
)
def test_a_harmed_output_or_changed_input_is_done_again(harm):
    add("ab")
    run()
    harm()
    os.utime("out/00.jsonl")
    assert run() == "b"
    assert rows_in("out") == rows_in("in")


@pytest.mark.parametrize("content", [None, b"", b"{}", b"[1]", b'{"name": 1, "written": {}}'])
def test_a_file_without_a_sound_receipt_is_not_trusted(content):
    add("a")
    run()
    (receipt,) = Path("out/.shardflow").iterdir()
    receipt.unlink() if content is None else receipt.write_bytes(content)
    with pytest.raises(InputError, match="shardflow did not write it"):
        run()
    assert run(overwrite=True) == "a"


def test_after_a_shuffle_all_depends_on_all():
    def job(shards):
        return run("{shard}-of-{total}.jsonl", lambda dataset: dataset.reshard(shards))

    add("bd")
    assert (job(3), job(3)) == ("bd", "")
    add("a")
    assert (job(3), rows_in("out")) == ("abd", rows_of("abd"))
    assert (job(2), rows_in("out")) == ("abd", rows_of("abd"))


def test_a_step_that_knows_its_place_is_run_again_when_that_moves():
    def placed(dataset):
        return dataset.map_shard(lambda rows, info: ({**row, "n": info.shard_idx} for row in rows))

    add("b")
    run(between=placed)
    add("a")
    assert run(between=placed) == "ab"


def test_other_steps_make_other_outputs():
    def scaled(factor):
        return lambda dataset: dataset.map(lambda row: {**row, "n": row["n"] * factor})

    add("a")
    plans = [
        scaled(2),
        scaled(3),
        scaled(3.0),
        lambda ds: ds.select("n"),
        lambda ds: ds.select("file"),
    ]
    plans += [lambda ds, n=n: ds.filter(col("n").is_in({n, "x"})) for n in range(2)]
    for plan in plans:
        assert (run(between=plan), run(between=plan)) == ("a", "")


def test_a_shared_value_is_part_of_the_plan():
    dataset = Dataset.from_list([1]).map(lambda _: worker_context().get_shared("n"))
    for value, skipped in [(1, 0), (1, 1), (2, 0)]:
        context = Context(executor="inline")
        context.put("n", value)
        result = context.execute(dataset.write_jsonl("out/a.jsonl", skip_existing=True))
        assert (rows_in("out"), sum(result.counters.values())) == ([value], skipped)


HELPERS = """
import functools, re
WORDS = {"a", "b", "c", "d"}
class Rule:
    pattern = re.compile("x")
    def apply(self, n): return n + 1
@functools.cache
def inner(n, step=1): return Rule().apply(n) * step + len(WORDS)
def outer(n): return inner(n) if n else outer(1)
"""
SCRIPT = """
import sys
sys.dont_write_bytecode = True
import helpers
from shardflow.dataset import Context, Dataset
dataset = Dataset.from_list([0]).map(lambda n: helpers.outer(n))
print(Context(executor="inline").execute(dataset.write_jsonl("out/a", True)).counters != {})
"""


@pytest.mark.parametrize(
    ("old", "new"), [("n + 1", "n + 2"), ("step=1", "step=2"), ('"d"', '"e"'), ('"x"', '"y"')]
)
def test_an_edit_to_the_users_own_code_is_noticed(old, new):
    def is_skipped(helpers, seed):
        write("helpers.py", helpers)
        return output_of(SCRIPT, env=os.environ | {"PYTHONHASHSEED": seed}) == "True"

    assert not is_skipped(HELPERS, "1")
    assert is_skipped(f"# moved down\n{HELPERS}def unused(): pass\n", "2")
    assert not is_skipped(HELPERS.replace(old, new), "1")


@pytest.mark.parametrize(
    "function",
    [
        "functools.partial(lambda module, n: module.outer(n), helpers)",
        "lambda n: getattr(helpers, 'out' + 'er')(n)",
        "(lambda f: (setattr(f, 'rule', helpers.Rule), f)[1])(lambda n: n)",
    ],
)
def test_code_that_is_reached_by_a_detour_is_noticed(function):
    script = "import functools" + SCRIPT.replace("lambda n: helpers.outer(n)", function)
    skipped = []
    for helpers in (HELPERS, HELPERS, HELPERS.replace("n + 1", "n + 2")):
        write("helpers.py", helpers)
        skipped.append(output_of(script))
    assert skipped == ["False", "True", "False"]


def test_what_has_no_bearing_does_not_stop_a_resume():
    script = """
        import struct, threading, time
        from random import random, shuffle
        from shardflow.dataset import Context, Dataset
        real, lock, layout = time.time(), threading.Lock(), struct.Struct("<I")
        def f(n):
            with lock:
                shuffle([random()])
                return n.real + layout.size
        dataset = Dataset.from_list([0]).map(f).write_jsonl("out/a", True)
        print(Context(executor="inline").execute(dataset).counters != {})
    """
    assert [output_of(script) for _ in range(2)] == ["False", "True"]


def test_a_job_that_cannot_be_compared_says_so():
    numbers = (n for n in range(9))
    dataset = Dataset.from_list([0]).map(lambda _: next(numbers)).write_jsonl("out/a.jsonl", True)
    for expected in range(2):
        with pytest.warns(ShardflowWarning, match="cannot skip anything.*generator"):
            execute(dataset)
        assert rows_in("out") == [expected]


@pytest.mark.parametrize("kind", [list, set, bytearray, dict.fromkeys, lambda n: [{1}, *n]])
def test_a_large_value_counts_by_its_contents(kind):
    for last, skipped in [(200, 0), (200, 1), (201, 0)]:
        value = kind([*range(100), last])
        dataset = Dataset.from_list([0]).map(lambda _, value=value: len(value))
        assert sum(execute(dataset.write_jsonl("out/a", True)).counters.values()) == skipped


def test_equal_items_are_different_shards():
    def job(count):
        dataset = Dataset.from_list([None] * count).map(lambda _: os.urandom(8).hex())
        execute(dataset.write_jsonl("out/{shard}.jsonl", skip_existing=True))
        return rows_in("out")

    first, second = job(1), job(3)
    assert (second[:1], len(set(second))) == (first, 3)


@pytest.mark.parametrize("between", [lambda ds: ds, lambda ds: ds.reshard(1)])
@pytest.mark.parametrize(
    "load", [Dataset.load_file, lambda ds: ds.flat_map(load_file)], ids=["step", "function"]
)
def test_a_file_that_a_step_chose_is_an_input(between, load):
    dataset = between(load(Dataset.from_list(["a"]).map(lambda name: f"in/{name}.jsonl")))
    for rows, skipped in [([{"n": 1}], 0), (None, 1), ([{"n": 22}], 0)]:
        if rows:
            save("in/a.jsonl", rows)
        assert sum(execute(dataset.write_jsonl("out/a.jsonl", True)).counters.values()) == skipped
        assert rows_in("out") == rows_in("in")
    with pytest.raises(ShardError, match=r"refusing to overwrite in/a\.jsonl"):
        execute(dataset.filter(lambda _: False).write_jsonl("in/a.jsonl", overwrite=True))
    assert rows_in("in") == [{"n": 22}]


def test_another_jobs_shuffled_outputs_are_kept():
    add("ab")
    for name, shards in [("a", 2), ("b", 1)]:
        dataset = Dataset.from_files(f"in/{name}*").load_file().reshard(shards)
        with (
            pytest.raises(InputError, match="in the way")
            if name == "b"
            else contextlib.nullcontext()
        ):
            execute(dataset.write_jsonl("out/{total}-{shard}.jsonl", skip_existing=True))
    assert sorted(row["file"] for row in rows_in("out")) == list("aa")


@pytest.mark.parametrize("pattern", ["out/{stem}.jsonl", "out/{stem}/x-{shard}.jsonl"])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_the_output_of_an_input_that_has_gone_is_in_the_way(pattern, is_renamed):
    add("a")
    add("b")
    dataset = Dataset.from_files("in/*").load_file()
    execute(dataset.write_jsonl(pattern))
    os.rename("in/b.jsonl", "in/c.jsonl" if is_renamed else "gone.jsonl")
    with pytest.raises(InputError, match=r"out/b.* is in the way"):
        execute(dataset.write_jsonl(pattern))
    with pytest.warns(ShardflowWarning, match="removed 1 other file"):
        written = execute(dataset.write_jsonl(pattern, overwrite=True)).results
    assert sorted(map(str, Path("out").rglob("*.jsonl"))) == written


def test_plans_share_a_folder_until_an_input_goes():
    def write_shares():
        manifest = shardflow.build_manifest(["in"])
        for worker in range(2):
            write_share(manifest, worker, 2, "out/{stem}.jsonl", "shuffle")

    for name in "abcde":  # Each time, the dataset has another fingerprint.
        add(name)
        write_shares()
    assert len(rows_in("out")) == len(rows_in("in"))
    os.remove("in/c.jsonl")
    with pytest.raises(InputError, match=r"out/c\.jsonl is in the way"):
        write_shares()


def write_share(manifest, worker, count, pattern, strategy="rows"):
    plan = shardflow.build_worker_plan(
        manifest, seed=0, worker_id=worker, worker_count=count, strategy=strategy
    )
    execute(Dataset.from_plan(plan).load_file().write_jsonl(pattern, skip_existing=True))


@pytest.mark.parametrize("pattern", ["out/{stem}.jsonl", "out/{shard}.jsonl"])
def test_one_plan_does_not_write_over_anothers_output(pattern):
    for name in "ab":
        save(f"in/{name}/part.jsonl", rows_of(name))
    manifest = shardflow.build_manifest(["in"])
    write_share(manifest, 0, 2, pattern)
    first = rows_in("out")
    write_share(manifest, 0, 2, pattern)
    with pytest.raises(InputError, match="holds another part of this dataset"):
        write_share(manifest, 1, 2, pattern)
    assert rows_in("out") == first


def test_outputs_of_other_cuts_are_refused():
    save("in/a.jsonl", [{"n": n} for n in range(6)])
    manifest = shardflow.build_manifest(["in"])
    for worker in range(2):
        write_share(manifest, worker, 2, "out/{stem}.jsonl", "exact")
    with pytest.raises(InputError, match=r"a-rows-.* in the way"):
        write_share(manifest, 0, 3, "out/{stem}.jsonl", "exact")


def test_a_dead_jobs_drafts_go_whatever_their_names():
    add("a")
    dead = write(temp_path_for("out/00-of-7.jsonl"))
    with AtomicFile("out/other.jsonl") as live:
        live.write(b"{}")
        live.flush()
        run()
        assert (dead.exists(), os.path.exists(live.path)) == (False, True)


SHUFFLES = {
    "group_by": lambda rows, key: rows.group_by(key, reducer=lambda _, group: group),
    "deduplicate": lambda rows, key: rows.deduplicate(lambda row: (key(row), row["id"])),
    "reshard": lambda rows, key: rows.map_shard(lambda all, _: sorted(all, key=key)).reshard(3),
}


@pytest.mark.parametrize("name", SHUFFLES)
@pytest.mark.parametrize("is_random", [True, False])
def test_kept_and_new_outputs_come_from_one_shuffle(name, is_random):
    rows = Dataset.from_list([0, 1, 2, 3]).flat_map(
        lambda n: ({"id": n * 100 + i} for i in range(100))
    )
    key = (lambda _: os.urandom(4)) if is_random else (lambda row: row["id"])
    job = SHUFFLES[name](rows, key).write_jsonl("out/{shard}.jsonl", skip_existing=True)

    def skipped():
        counters = execute(job).counters
        assert sorted(row["id"] for row in rows_in("out")) == list(range(400))
        return counters.get("shardflow/shards_skipped", 0)

    assert skipped() == 0
    count = skipped()
    shutil.copytree("out", "first")
    os.remove("out/1.jsonl")
    assert skipped() == (0 if is_random else count - 1)

    # A kill while the outputs are being replaced leaves some of each shuffle.
    os.remove("first/1.jsonl")
    os.remove(receipt_path("first/1.jsonl"))
    shutil.copytree("first", "out", dirs_exist_ok=True)
    assert skipped() == (0 if is_random else count)
