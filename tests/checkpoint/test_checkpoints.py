"""What a mark means, and the files that hold marks."""

import copy
import dataclasses
import io
import json
import operator
import os
import pickle
import shutil
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planning import id_of, saved, shard, shards
from support import DATA, json_lines, needs_linux, write

from shardflow import (
    Checkpoint,
    ShardManifest,
    load_manifest,
    load_plan,
    plan_epoch,
    remaining_records,
)
from shardflow.checkpoint.marks import add_range, gaps
from shardflow.errors import FormatError, InputError, ShardflowError, ShardflowWarning

FILES = ["--manifest", "m.json", "--checkpoint", "c.json"]
A, TWIN, B, C = RECORDS = [
    shard("d/a", 10, "same"),
    shard("d/sub/a", 10, "same"),
    shard("d/b", 20),
    shard("d/c", 30),
]


@pytest.fixture(autouse=True)
def _manifest(cli):
    saved(RECORDS)


@pytest.fixture
def left(cli):
    """Return the paths still to do, expecting a warning with these words, or none."""

    def paths(*flags, warning=None):
        outcome = cli("plan", *FILES, "--seed", "1", "--format", "paths", *flags)
        assert warning in outcome.err if warning else "warning" not in outcome.err
        return sorted(outcome.out.split())

    return paths


def logs(pattern="*.log"):
    return sorted(Path(".shardflow").rglob(pattern))


def as_the_old_release_reads(path="c.json"):
    data = json.loads(Path(path).read_text())
    return set(data["processed"]), data["failed"]


def test_a_path_marks_one_of_two_identical_files_and_an_id_both(cli, left):
    cli("mark", *FILES, "d/a", "d/b")
    for _ in range(2):
        assert left() == ["d/c", "d/sub/a"]
        loaded = Checkpoint.load("c.json")
        assert remaining_records(load_manifest("m.json"), loaded) == [TWIN, C]
        assert loaded.processed == {B.shard_id}
        cli("checkpoint", *FILES, "--compact")
    assert as_the_old_release_reads() == ({B.shard_id}, {})
    cli("mark", *FILES, "d/sub/a")
    assert Checkpoint.load("c.json").processed == {A.shard_id, B.shard_id}
    os.remove("c.json")
    cli("mark", *FILES, A.shard_id.upper())
    assert left() == ["d/b", "d/c"]


def test_the_view_by_id_is_not_read_back_as_marks(cli, left):
    cli("mark", *FILES, "d/b")
    cli("checkpoint", *FILES, "--compact")
    assert as_the_old_release_reads()[0] == {B.shard_id}
    saved([*RECORDS, shard("d/copy", 20, "d/b")])
    assert "d/copy" in left()
    cli("checkpoint", *FILES, "--compact")
    assert as_the_old_release_reads()[0] == set()


def test_a_copy_that_has_gone_does_not_stand_in_for_another(cli, left):
    cli("mark", *FILES, "d/sub/a", "d/b")
    saved([A, B, C])
    cli("checkpoint", *FILES, "--compact")
    assert left(warning="d/sub/a") == ["d/a", "d/c"]
    assert as_the_old_release_reads()[0] == {B.shard_id}


def test_marks_made_without_the_manifest(cli):
    checkpoint, ids = Checkpoint.open("c.json"), [record.shard_id for record in RECORDS]
    checkpoint.mark_processed(A)
    checkpoint.mark_processed(B)
    for seen in (checkpoint, Checkpoint.load("c.json")):
        assert seen.remaining(ids) == [A.shard_id, A.shard_id, C.shard_id]
        assert remaining_records(ShardManifest(RECORDS), seen) == [TWIN, C]
    with pytest.warns(ShardflowWarning, match="not in the manifest"):
        assert plan_epoch([TWIN], seed=1, checkpoint="c.json") == [TWIN]
    cli("checkpoint", *FILES, "--compact")
    assert as_the_old_release_reads()[0] == {B.shard_id}


def test_a_changed_shard_is_to_do_again(cli, left):
    cli("mark", *FILES, "d/b", "d/c")
    saved([A, shard("d/b", 20, "edited"), C])
    assert left(warning="1 shard changed after being marked") == ["d/a", "d/b"]
    cli("mark", *FILES, "d/b")
    assert left() == ["d/a"]


@pytest.mark.parametrize("names", [["d/a", "d/b", "d/c"], [B.shard_id]])
def test_another_dataset_s_checkpoint(names, cli, left):
    cli("mark", *FILES, *names)
    saved([shard("e/a", 10, "same"), shard("e/x", 1)])
    assert left(warning="another dataset") == ["e/a", "e/x"]
    assert "another dataset" in cli("checkpoint", *FILES).err


@pytest.mark.parametrize("through", ["command", "loaded plan"])
@pytest.mark.parametrize("before", ["old", "{}/old"])
@pytest.mark.parametrize("after", ["new/place", "{}/new/place"])
def test_marks_follow_the_data_when_told(through, before, after, cli, left):
    for name, rows in {"a.jsonl": 1, "sub/a.jsonl": 1, "b.jsonl": 2, "c.jsonl": 3}.items():
        write(f"old/{name}", json_lines(rows))
    cli("index", before.format(os.getcwd()), "-o", "m.json")
    cli("plan", "--manifest", "m.json", "--seed", "1", "-o", "p.json")
    for record in load_plan("p.json").records:
        if record.path.endswith(("sub/a.jsonl", "b.jsonl")):
            if through == "command":
                cli("mark", *FILES, record.path)
            else:
                Checkpoint.open("c.json").mark_processed(record)
    assert len(left()) == 2
    os.renames("old", "new/place")
    after = after.format(os.getcwd())
    cli("index", after, "-o", "m.json")
    assert len(left(warning="--moved OLD NEW")) == 4
    assert "none moved" in cli("checkpoint", *FILES, "--moved", "elsewhere", after).err
    outcome = cli("checkpoint", *FILES, "--moved", before.format(os.getcwd()), after)
    assert (outcome.json["processed"], outcome.err) == (2, "")
    assert left() == [f"{after}/a.jsonl", f"{after}/c.jsonl"]
    cli("mark", *FILES, f"{after}/c.jsonl")
    cli("checkpoint", *FILES, "--compact")
    assert left() == [f"{after}/a.jsonl"]


@pytest.mark.parametrize(
    "listed",
    [
        b"/data/d/a\nd/b\n",
        b"\xef\xbb\xbfd/a \r\n\r\n/data/./d//b",
        "d/a\r\nd/b\r\n".encode("utf-16"),
        b"d/a\0%s\0" % B.shard_id.encode(),
    ],
)
def test_names_on_stdin(listed, cli, left, monkeypatch):
    saved(RECORDS, root="/data")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(listed)))
    assert cli("mark", *FILES, "-", "d/c").out == ""
    assert left() == ["/data/d/sub/a"]


def test_one_bad_name_or_range_marks_nothing(cli):
    cli("mark", *FILES, "d/a", "d/x", "y", code=1).assert_refused("m.json", "d/x (and 1 more)")
    cli("mark", *FILES, "--rows", "5:15", "d/b", "d/a", code=1).assert_refused("d/a", "10 rows")
    for flags in (["--rows", "5"], ["--rows", "5:4"], ["--rows", "0:1", "--failed", "x"]):
        cli("mark", *FILES, *flags, "d/a", code=2)
    assert os.listdir() == ["m.json"]
    checkpoint = Checkpoint.open("c.json", load_manifest("m.json"))
    for unknown in ("d/x", shard("d/b", 20, "edited")):
        with pytest.raises(InputError, match="no shard"):
            checkpoint.mark_processed(unknown)
    assert logs() == []


def test_ranges_add_up_to_a_shard(cli):
    cli("mark", *FILES, "--rows", "0:5", "d/b")
    checkpoint = Checkpoint.open("c.json", load_manifest("m.json"))
    checkpoint.mark_processed("d/b", rows=(10, 20))
    checkpoint.mark_processed(Path("d/a"))
    summary = cli("checkpoint", *FILES).json
    assert [summary[key] for key in ("processed", "partly_done", "rows_done")] == [1, 1, 25]
    assert (summary["bytes_done"], summary["total_rows"]) == (100, 70)
    entries = plan_epoch(RECORDS, seed=1, strategy="exact", checkpoint=checkpoint)
    (gap,) = (entry for entry in entries if entry.path == "d/b")
    assert (gap.row_start, gap.row_end, gap.row_count) == (5, 10, 20)
    checkpoint.mark_processed(gap)
    assert checkpoint.processed == Checkpoint.load("c.json").processed == {B.shard_id}


ranges = st.tuples(st.integers(0, 20), st.integers(0, 20)).map(sorted)


@given(st.lists(ranges), ranges)
def test_ranges_are_sets_of_rows(marked, asked):
    edges = []
    for start, end in marked:
        add_range(edges, start, end)
    expected = set(range(*asked)).difference(*(range(*pair) for pair in marked))
    assert [row for gap in gaps(edges, *asked) for row in range(*gap)] == sorted(expected)
    assert all(start < end for start, end in gaps(edges, *asked))
    assert edges == sorted(set(edges))


def test_failures_are_counted_once_however_often_they_are_folded(cli, left):
    for reason in ("timeout", "<b>|\x1b[31m\n"):
        cli("mark", *FILES, "--failed", reason, "d/b", "./d/b", "d/c")
        cli("checkpoint", *FILES, "--compact")
        Checkpoint.load("c.json").save("c.json")
    cli("mark", *FILES, "d/c")
    (failure,) = cli("checkpoint", *FILES, "--compact").json["failures"]
    reasons = ["timeout", "<b>|\x1b[31m\n"]
    assert failure == {"path": "d/b", "shard_id": B.shard_id, "attempts": 2, "reasons": reasons}
    assert as_the_old_release_reads() == ({C.shard_id}, {B.shard_id: reasons[1]})
    markdown = cli("checkpoint", *FILES, "--format", "markdown").out
    assert r"| `d/b` | 2 | \<b\>\|\\x1b\[31m\\n |" in markdown
    assert "d/b" in left("--max-attempts", 3)
    assert left("--max-attempts", 2, warning="2 times or more: d/b") == ["d/a", "d/sub/a"]


def test_an_old_checkpoint_is_taken_over_with_all_that_it_has(cli, left):
    old = {"processed": [B.shard_id], "failed": {C.shard_id: "oom"}, "a note": 1}
    write("c.json", json.dumps(old))
    cli("mark", *FILES, "--failed", "again", "d/c")
    assert cli("checkpoint", *FILES, "--compact").json["failures"][0]["reasons"] == ["oom", "again"]
    assert left() == ["d/a", "d/c", "d/sub/a"]
    assert json.loads(Path("c.json").read_text())["a note"] == 1


def test_after_compaction_the_file_alone_has_everything(cli):
    cli("mark", *FILES, "d/a", B.shard_id)
    cli("mark", *FILES, "--rows", "3:4", "d/c")
    cli("mark", *FILES, "--failed", "why", "d/c")
    elsewhere = ["checkpoint", "--manifest", "m.json", "--checkpoint", "copy.json"]
    shutil.copy("c.json", "copy.json")
    cli(*elsewhere, code=1).assert_refused("copy.json", "not beside it")
    expected = cli("checkpoint", *FILES)
    assert cli("checkpoint", *FILES, "--compact") == expected
    assert (logs(), len(logs("*.snapshot"))) == ([], 1)
    shutil.copy("c.json", "copy.json")
    assert cli(*elsewhere).out == expected.out
    cli(*elsewhere, "--compact")
    assert cli(*elsewhere) == expected


@pytest.mark.parametrize("successor", [None, "old file", "new writer"])
def test_deleting_the_file_starts_afresh_and_stops_its_writers(successor, cli, left):
    write("c.json", "{}")
    writer = Checkpoint.open("c.json")
    writer.mark_processed(A)
    os.remove("c.json")
    if successor == "old file":
        Checkpoint().save("c.json")
    elif successor == "new writer":
        Checkpoint.open("c.json")
    with pytest.raises(ShardflowError, match="deleted or replaced"):
        writer.mark_processed(B)
    cli("mark", *FILES, "d/c")
    assert left() == ["d/a", "d/b", "d/sub/a"]


def test_save_keeps_logged_marks():
    writer = Checkpoint.open("c.json")
    stale = Checkpoint.load("c.json")
    writer.mark_processed(A.shard_id)
    stale.mark_processed("saved")
    stale.save("c.json")
    writer.mark_processed(B.shard_id)
    with pytest.warns(ShardflowWarning, match="to start afresh, delete"):
        Checkpoint().save("c.json")
    assert as_the_old_release_reads()[0] == {A.shard_id, "saved", B.shard_id}


def test_exit_code_says_whether_the_job_is_finished(cli):
    assert cli("checkpoint", *FILES, "--exit-code", code=2).json["remaining"] == 4
    cli("mark", *FILES, A.shard_id, "d/b")
    cli("mark", *FILES, "--failed", "why", "d/c")
    cli("mark", *FILES, "--rows", "0:29", "d/c")
    cli("checkpoint", *FILES, "--exit-code", "--compact", code=2)
    cli("checkpoint", *FILES, code=0)
    cli("mark", *FILES, "d/c")
    cli("checkpoint", *FILES, "--exit-code", code=0)


def test_the_constructor_s_arguments_become_marks():
    processed, failed = {B.shard_id}, {C.shard_id: "why"}
    checkpoint = Checkpoint(processed=processed, failed=failed)
    processed.clear()
    failed.clear()
    checkpoint.save("c.json")
    assert as_the_old_release_reads() == ({B.shard_id}, {C.shard_id: "why"})
    assert remaining_records(ShardManifest(RECORDS), checkpoint) == [A, TWIN, C]
    assert checkpoint.summary(RECORDS) == {"total": 4, "processed": 1, "failed": 1, "remaining": 3}
    assert repr(Checkpoint({"a"}, {"b": "x"})) == "Checkpoint(processed={'a'}, failed={'b': 'x'})"


@pytest.mark.parametrize(
    "duplicate", [lambda same: same, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]
)
def test_processed_and_failed_follow_the_marks_and_refuse_changes(duplicate):
    checkpoint = duplicate(Checkpoint({"a"}, {"b": "why"}))
    processed, failed = checkpoint.processed, checkpoint.failed
    in_place = [operator.iand, operator.ior, operator.isub, operator.ixor]
    updates = ["update", "difference_update", "intersection_update", "symmetric_difference_update"]
    for change, *arguments in [
        *((getattr(processed, name), "a") for name in ["add", "discard", "remove", *updates]),
        *((change, processed, {"a"}) for change in in_place),
        *((change,) for change in [processed.clear, processed.pop, failed.clear, failed.popitem]),
        (failed.pop, "b"),
        (failed.setdefault, "c", "new"),
        (failed.update, {"c": "new"}),
        (operator.ior, failed, {"c": "new"}),
        (operator.setitem, failed, "c", "new"),
        (operator.delitem, failed, "b"),
    ]:
        with pytest.raises(TypeError, match="call mark_processed or mark_failed"):
            change(*arguments)
    for name in ("processed", "failed"):
        with pytest.raises(AttributeError, match="call mark_processed or mark_failed"):
            setattr(checkpoint, name, {})
    assert (processed, failed) == ({"a"}, {"b": "why"})
    checkpoint.mark_processed("b")
    checkpoint.mark_failed("c", "new")
    assert (processed, failed) == ({"a", "b"}, {"c": "new"})


def test_marks_are_taken_back_by_making_a_new_checkpoint():
    checkpoint = Checkpoint({"a", "b"}, {"c": "why"})
    processed, failed = checkpoint.processed.copy(), checkpoint.failed.copy()
    processed.remove("a")
    failed.clear()
    assert Checkpoint(processed, failed).to_dict() == {"processed": ["b"], "failed": {}}
    assert checkpoint == Checkpoint({"a", "b"}, {"c": "why"})


def test_a_log_cut_at_any_byte_keeps_its_whole_lines():
    checkpoint = Checkpoint.open("c.json")
    ids = [*map(id_of, "abc")]
    for name in ids:
        checkpoint.mark_processed(name)
    (log,) = logs()
    whole = log.read_bytes()
    for size in range(len(whole) + 1):
        log.write_bytes(whole[:size])
        assert Checkpoint.load("c.json").processed == set(ids[: whole[: size + 1].count(b"\n")])


def test_other_damage_is_an_error_and_is_not_compacted_away(cli):
    checkpoint = Checkpoint.open("c.json")
    checkpoint.mark_processed(A)
    checkpoint.mark_processed(B)
    (log,) = logs()
    whole = log.read_bytes()
    for at in range(len(whole) - 1):
        log.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(FormatError, match=rf"{log.name}: line [12] is damaged"):
            Checkpoint.load("c.json")
    cli("checkpoint", *FILES, "--compact", code=1).assert_refused("line 2 is damaged")
    (sealed,) = logs("*.sealed")
    sealed.write_bytes(whole)
    assert cli("checkpoint", *FILES, "--compact").json["processed"] == 2
    (snapshot,) = logs("*.snapshot")
    snapshot.write_bytes(snapshot.read_bytes().splitlines(keepends=True)[0])
    cli("checkpoint", *FILES, code=1).assert_refused(snapshot.name, "cut short")


@pytest.mark.parametrize(
    "keys",
    [
        {"checkpoint_generation": "../../d"},
        {"checkpoint_self_contained": "../../d"},
        {"checkpoint_format": "shardflow.checkpoint.v2"},
        {"marks": [{"path": "d/a"}]},
        {"marks": [{"path": "d/a", "digest": "0", "rows": [[1]]}]},
    ],
)
def test_a_bad_checkpoint_is_refused_and_left_alone(keys, cli):
    text = json.dumps({"processed": [], **keys})
    write("c.json", text)
    for command in (["checkpoint"], ["mark", "d/a"]):
        cli(*command, *FILES, code=1).assert_refused("c.json")
    assert Path("c.json").read_text() == text


def test_a_checkpoint_never_replaces_a_shard_or_the_manifest(cli):
    write("real/config.json", "{}")
    write("real/gone.json", "[]")
    cli("index", "real", "-o", "m.json")
    os.remove("real/gone.json")
    os.symlink("real/config.json", "link")
    for name in ("real/config.json", "link", "real/gone.json", "m.json"):
        marking = ["mark", "--manifest", "m.json", "--checkpoint", name, "real/config.json"]
        cli(*marking, code=1).assert_refused("refusing to overwrite", name)
    with pytest.raises(InputError, match="one of the shards"):
        Checkpoint.open("link", load_manifest("m.json"))
    assert {path.name: path.read_text() for path in Path("real").iterdir()} == {"config.json": "{}"}


def test_logs_are_never_indexed(cli):
    write("real/a.jsonl")
    Checkpoint.open("real/c.json").mark_processed(A.shard_id)
    assert cli("index", "real").paths == ["real/a.jsonl", "real/c.json"]


def test_a_link_and_another_working_folder_lead_to_the_same_logs():
    os.symlink("runs/c.json", "link.json")
    checkpoint = Checkpoint.open("link.json")
    os.chdir("runs")
    checkpoint.mark_processed(A.shard_id)
    assert Checkpoint.load("c.json").processed == {A.shard_id}


def test_blake3_records_and_odd_names_can_be_marked():
    odd = dataclasses.replace(shards([1])[0], path="a\n\udcff", sha256=None, blake3="ab" * 32)
    Checkpoint.open("c.json").mark_processed(odd)
    assert remaining_records(ShardManifest([odd, B]), Checkpoint.load("c.json")) == [B]


def test_reading_and_compacting_leave_an_old_file_alone(cli):
    shutil.copy(DATA / "golden/checkpoint.json", "c.json")
    cli("checkpoint", *FILES, "--compact")
    assert sorted(os.listdir()) == ["c.json", "m.json"]
    assert Path("c.json").read_bytes() == (DATA / "golden/checkpoint.json").read_bytes()


def test_save_keeps_the_attempts_of_an_id(cli):
    write("c.json", "{}")
    for attempts in (1, 2, 3):
        checkpoint = Checkpoint.load("c.json")
        checkpoint.mark_failed(B.shard_id, "oom")
        checkpoint.save("c.json")
        assert cli("checkpoint", *FILES).json["failures"][0]["attempts"] == attempts
        assert as_the_old_release_reads() == (set(), {B.shard_id: "oom"})


@needs_linux
def test_a_mark_does_not_read_the_whole_file_whatever_its_keys():
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    size = 1_000_000
    write("c.json", json.dumps({"a note": "x" * size, "processed": []}))
    checkpoint = Checkpoint.open("c.json")
    before = bytes_read()
    checkpoint.mark_processed(A)
    assert bytes_read() - before < size / 2
    # Once another program has put the keys in another order, the file must be read, but only once.
    write("c.json", json.dumps(json.loads(Path("c.json").read_text()), sort_keys=True))
    before = bytes_read()
    for record in RECORDS:
        checkpoint.mark_processed(record)
    assert bytes_read() - before < size * 1.5
    write("c.json", '{"processed": []}')
    with pytest.raises(ShardflowError, match="deleted or replaced"):
        checkpoint.mark_processed(A)


def test_scattered_ranges_cost_no_more_as_they_pile_up():
    def seconds(count):
        checkpoint, record, start = Checkpoint(), shard("a", 10**6), time.process_time()
        for row in range(0, 2 * count, 2):
            checkpoint.mark_processed(record, rows=(row, row + 1))
        return time.process_time() - start

    assert min(seconds(10_000) for _ in range(2)) < 30 * seconds(1000)


def test_an_empty_file_s_error_gives_the_remedy(cli):
    write("c.json", "")
    for command in (["checkpoint"], ["mark", "d/a"], ["plan", "--seed", 1]):
        cli(*command, *FILES, code=1).assert_refused("c.json", "empty; delete it")
