"""`plan`'s flags and formats, and plans that are read back."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import pytest
from planning import saved, shard, shards
from support import COMMAND, DATA, REPOSITORY, json_lines, with_our_programs, write

from shardflow import (
    WorkerPlan,
    build_worker_plan,
    load_manifest,
    load_plan,
    plan_all_workers,
)
from shardflow.errors import FormatError, InputError

PLAN = ["plan", "--manifest", "m.json", "--seed", "5"]
EXACT = [*PLAN, "--strategy", "exact"]
GOLDEN = DATA / "golden/expected"


@pytest.fixture(autouse=True)
def _manifest(cli, monkeypatch):
    saved(shards([40, 7, 0, 19, 3, 12, 12, 5]))
    for name in list(os.environ):
        if name.startswith("SLURM_") or name in ("RANK", "WORLD_SIZE"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epoch": 2},
        {"strategy": "bytes"},
        {"strategy": "exact"},
        {"strategy": "exact", "batch_size": 8, "remainder": "drop"},
        {"strategy": "exact", "batch_size": 200, "remainder": "pad"},
    ],
)
def test_the_command_the_library_and_the_file_agree(options, cli):
    flags = [word for key in options for word in (f"--{key.replace('_', '-')}", options[key])]
    manifest = load_manifest("m.json")
    plans = plan_all_workers(manifest, seed=5, worker_count=3, **options)
    for _ in range(2):
        cli(*PLAN, *flags, "--worker-count", 3, "--all-workers", "-o", "all.jsonl")
        cli(*PLAN, *flags, "--worker-count", 3, "--worker-id", 1, "-o", "one.jsonl")
    expected = {str(worker): plan.to_dict() for worker, plan in plans.items()}
    assert Path("all.jsonl").read_text() == json.dumps(expected, indent=2, sort_keys=True)
    assert load_plan("one.jsonl") == load_plan("all.jsonl", 1) == plans[1]
    assert load_plan("one.jsonl").to_dict() == expected["1"]
    assert expected["1"]["fingerprint"] == manifest.fingerprint


def test_paths_are_joined_by_the_command_and_left_to_the_root_by_the_library(cli):
    saved(shards([3]), root="/data")
    printed = load_plan(write("p.json", cli(*PLAN).out))
    built = build_worker_plan(load_manifest("m.json"), seed=5)
    assert (printed.root, printed.records[0].path) == (None, "/data/d/0000.jsonl")
    assert (built.root, built.records[0].path) == ("/data", "d/0000.jsonl")
    assert WorkerPlan.from_dict(built.to_dict()) == built
    assert printed.fingerprint == built.fingerprint


def test_a_user_s_own_row_keys_are_no_range(cli):
    extra = {"row_start": 1, "row_end": 2, "repeated": True}
    saved([dataclasses.replace(shard("a", 9), extra=extra)])
    assert load_plan(write("p.json", cli(*PLAN).out)).total_rows == 9
    (entry,) = load_plan(write("p.json", cli(*EXACT).out)).records
    assert (entry.row_start, entry.row_end, entry.repeated) == (0, 9, False)


def test_old_plans_load():
    one = load_plan(GOLDEN / "plan.json")
    assert one == WorkerPlan(42, 3, 1, one.records)
    assert (one.total_rows, one.fingerprint) == (18, None)
    assert load_plan(GOLDEN / "plan-all.json", 2).shard_ids()[0] == "606e001b5169d5d8"
    for name, worker in (("plan-all.json", None), ("plan-all.json", 3), ("plan.json", 0)):
        with pytest.raises(InputError, match=name):
            load_plan(GOLDEN / name, worker)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda plan: plan["shards"].pop(), "shard_count is 8"),
        (lambda plan: plan.update(total_rows=1), "total_rows is 1"),
        (lambda plan: plan["shards"][1].update(row_end=99), "shard 2: rows 0 to 99"),
        (lambda plan: plan["shards"][0].pop("row_start"), '"row_start" is missing'),
        (lambda plan: plan.update(worker_id=1), "no worker 1 of 1"),
        (lambda plan: plan.pop("worker_id"), '"worker_id" is missing'),
        (lambda plan: plan.update(seed="5"), '"seed" must be'),
        (lambda plan: plan.update(plan_version="shardflow.plan.v9"), "v9"),
        (lambda plan: plan.clear(), "not a plan"),
    ],
)
def test_a_damaged_plan_names_the_file_and_the_fault(damage, fault, cli):
    plan = cli(*EXACT).json
    damage(plan)
    with pytest.raises(FormatError, match=f"^p.json: .*{fault}"):
        load_plan(write("p.json", json.dumps(plan)))
    cli("verify", "--manifest", "m.json", "--plan", "p.json", code=1).assert_refused(fault)


def test_verify_takes_an_exact_plan(cli):
    write("real/a.jsonl", json_lines(10))
    cli("index", "real", "-o", "m.json")
    cli(*EXACT, "--worker-count", 2, "--all-workers", "-o", "p.json")
    assert cli("verify", "--manifest", "m.json", "--plan", "p.json").json["checked"]["shards"] == 1


def test_markdown_has_the_ranges_and_the_remainder(cli):
    saved(shards([5]))
    lines = cli(*EXACT, "--batch-size", 4, "--remainder", "pad", "--format", "markdown").out
    assert "| Repeated rows, all workers | 3 |" in lines
    assert [line.split("|")[-2] for line in lines.strip().splitlines()[-2:]] == [
        " 0:5 ",
        " 0:3 again ",
    ]


def test_paths_feed_xargs_and_mark(cli):
    names = ["plain", "with space ", "new\nline", "é"]
    for number, name in enumerate(names):
        write(f"real/{name}", json_lines(number))
    cli("index", os.path.abspath("real"), "-o", "m.json")
    assert "use -0" in cli(*PLAN, "--format", "paths", code=1).err
    for _ in range(2):
        cli(*PLAN, "-0", "-o", "list")
    listed = Path("list").read_bytes()
    assert listed.decode() == cli(*PLAN, "-0").out
    assert sorted(listed.decode().split("\0")) == [
        "",
        *sorted(f"{os.getcwd()}/real/{n}" for n in names),
    ]
    mark = [*COMMAND, "mark", "--manifest", "m.json", "--checkpoint"]
    subprocess.run(["xargs", "-0", *mark, "a.json"], input=listed, check=True)
    subprocess.run([*mark, "b.json", "-"], input=listed, check=True)
    for name in ("a.json", "b.json"):
        assert cli(*PLAN, "--checkpoint", name, "--format", "paths").out == ""


def test_paths_cannot_stand_for_parts_of_shards(cli):
    assert cli(*EXACT, "--format", "paths").out.count("\n") == 8
    for worker in range(3):
        flags = ["--worker-count", 3, "--worker-id", worker, "--format", "paths"]
        cli(*EXACT, *flags, code=1).assert_refused("cuts 1 shard")
    padded = ["--batch-size", 196, "--remainder", "pad", "-0"]
    cli(*EXACT, *padded, code=1).assert_refused("repeats rows")
    cli("mark", "--manifest", "m.json", "--checkpoint", "c.json", "--rows", "0:1", "d/0000.jsonl")
    cli(*EXACT, "--checkpoint", "c.json", "--stable", "-0", code=1).assert_refused("cuts 1 shard")


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("--batch-size 2 --remainder pad", "need --strategy exact"),
        ("--strategy exact --remainder pad", "together"),
        ("--strategy exact --batch-size 0 --remainder pad", "--batch-size must be"),
        ("--epoch -1", "--epoch must be"),
        ("--worker-count 0", "--worker-count must be"),
        ("--max-attempts 3", "--checkpoint"),
        ("--from-env --worker-id 0", "cannot go with"),
        ("--from-env --all-workers", "cannot go with"),
        ("-0 --format json", "cannot go with"),
        ("--format paths --all-workers", "one worker"),
    ],
)
def test_flags_that_do_not_apply_are_usage_errors(flags, fault, cli):
    assert fault in cli(*PLAN, *flags.split(), code=2).err


def test_unknown_row_counts_are_named(cli):
    saved(shard(f"{n}.bin", None) for n in range(12))
    cli(*EXACT, code=1).assert_refused("m.json", "12 shards: 0.bin, 1.bin", "and 2 more")


@pytest.mark.parametrize("strategy", ["shuffle", "bytes", "rows"])
@pytest.mark.parametrize("from_env", [False, True])
def test_workers_that_start_one_after_another(strategy, from_env, cli, monkeypatch):
    saved(records := shards(range(1, 41)))
    planned, mark = [], ["mark", "--manifest", "m.json", "--checkpoint", "c.json"]
    flags = ["--strategy", strategy, "--checkpoint", "c.json", "--max-attempts", 1]
    for worker in range(4):
        monkeypatch.setenv("WORLD_SIZE", "4")
        monkeypatch.setenv("RANK", str(worker))
        place = ["--from-env"] if from_env else ["--worker-count", 4, "--worker-id", worker]
        plan = cli(*PLAN, *flags, *place).json
        assert plan["stable"] is True
        planned += [entry["path"] for entry in plan["shards"]]
        cli(*mark, *planned[-5:-1])
        cli(*mark, "--failed", "why", planned[-1])
    assert sorted(planned) == [record.path for record in records]


def test_no_stable_divides_what_is_left_as_all_workers_does(cli):
    saved(records := shards([1] * 12))
    cli("mark", "--manifest", "m.json", "--checkpoint", "c.json", *(r.path for r in records[:5]))
    flags = [*PLAN, "--checkpoint", "c.json", "--worker-count", 3]
    plan = cli(*flags, "--worker-id", 1, "--no-stable").json
    assert (plan["stable"], plan) == (False, cli(*flags, "--all-workers").json["1"])
    assert cli(*flags, "--worker-id", 1).json == cli(*flags, "--all-workers", "--stable").json["1"]


def test_the_manual_s_worker_script_fails_when_plan_does(cli):
    page = (REPOSITORY / "docs/guides/planning.md").read_text()
    script = page.split('title="worker.sh"\n')[1].split("```")[0]
    environment = with_our_programs(WORLD_SIZE="1", RANK="0")

    def status():
        return subprocess.run(["sh", "-c", script], env=environment, capture_output=True).returncode

    assert status() == 1
    saved([shard("a b", 1)], "corpus.json")
    assert status() != 0
    write("a b")
    assert status() == 0
    cli("checkpoint", "--manifest", "corpus.json", "--checkpoint", "done.json", "--exit-code")
