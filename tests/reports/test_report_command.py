"""`report`'s inputs and output. tests/services/test_page.py opens the page in a browser."""

from pathlib import Path

import pytest
from support import DATA, write

REPORT = ("report", "--manifest", "m.json")


@pytest.fixture(autouse=True)
def _dataset(cli):
    write("d/a.jsonl")
    cli("index", "d", "-o", "m.json")


def test_the_same_inputs_give_the_same_page(cli):
    for _ in range(2):
        cli(*REPORT, "-o", "out/report.html")
    assert Path("out/report.html").read_text() == cli(*REPORT).out


def test_it_overwrites_neither_an_input_nor_a_shard(cli):
    cli("index", "d", "-o", "old.json")
    cli(*REPORT, "--baseline", "old.json", "-o", "old.json", code=1).assert_refused("an input")
    cli(*REPORT, "-o", "d/a.jsonl", code=1).assert_refused("shard")


def test_it_overwrites_neither_a_shard_of_the_baseline_nor_a_log(cli):
    write("e/notes.txt", "kept\n")
    cli("index", "e", "-o", "old.json")
    cli(*REPORT, "--baseline", "old.json", "-o", "e/notes.txt", code=1).assert_refused("shards")
    cli("mark", "--manifest", "m.json", "--checkpoint", "c.json", "d/a.jsonl")
    (log,) = Path(".shardflow").rglob("*.log")
    cli(*REPORT, "-o", log, code=1).assert_refused("part of a checkpoint")


def test_a_wrong_input_is_named_and_nothing_is_written(cli):
    write("d/b.jsonl")
    cli("index", "d", "-o", "other.json")
    cli("plan", "--manifest", "other.json", "--seed", 1, "-o", "p.json")
    for flag, name in [("--plan", "p.json"), ("--baseline", "p.json"), ("--checkpoint", "m.json")]:
        cli(*REPORT, flag, name, "-o", "r.html", code=1).assert_refused(name, "not a")
    assert not Path("r.html").exists()


def test_a_plan_with_no_fingerprint_is_judged_by_its_shards(cli):
    plan = ("--plan", DATA / "golden/expected/plan.json")
    cli(*REPORT, *plan, code=1).assert_refused("not a plan for this manifest")
    page = cli("report", "--manifest", DATA / "golden/manifest.json", *plan).out
    assert "only 1 of the 3 workers" in page


def test_the_page_has_the_warnings_about_its_checkpoint(cli):
    outcome = cli(*REPORT, "--checkpoint", "misspelt.json")
    assert "no such checkpoint" in outcome.out
    assert "no such checkpoint" in outcome.err


def test_the_page_says_that_a_manifest_is_only_a_part(cli):
    cli("index", "d", "--part", "0/2", "-o", "part.json")
    assert "part.json is only part 0/2" in cli(*REPORT, "--baseline", "part.json").out
    assert "part.json is only part 0/2" in cli("report", "--manifest", "part.json").out


def test_the_page_says_what_a_plan_leaves_out(cli):
    write("d/b.jsonl", '{"b": 1}\n')
    cli("index", "d", "-o", "m.json")
    given = ("--manifest", "m.json", "--checkpoint", "c.json")
    cli("mark", *given, "d/a.jsonl")
    cli("plan", *given, "--seed", 1, "-o", "p.json")
    assert "leaves out 1 shard of the manifest" in cli(*REPORT, "--plan", "p.json").out


def test_relative_needs_a_baseline(cli):
    assert "--baseline" in cli(*REPORT, "--relative", code=2).err


def test_the_page_shows_a_result_of_verify(cli):
    write("d/a.jsonl")
    cli("index", "d", "-o", "m.json")
    write("d/a.jsonl", "{}\n")
    write("v.json", cli("verify", "--manifest", "m.json", code=2).out)
    line = ["report", "--manifest", "m.json", "--verify", "v.json"]
    assert "Checksum mismatch for d/a.jsonl" in cli(*line).out
    cli("index", "d", "-o", "m.json")
    cli(*line, code=1).assert_refused("v.json", "another manifest")
