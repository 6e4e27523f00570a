"""No acknowledged mark is lost, whoever else is writing and wherever anyone is killed."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planning import id_of, saved, shards
from support import REPOSITORY, json_lines, output_of, write

from shardflow import Checkpoint
from shardflow.checkpoint._journal import Journal
from shardflow.errors import FormatError

CALLS = ["open", "fsync", "rename", "replace", "unlink", "listdir", "mkdir", "rmdir", "stat"]


class Killed(BaseException):
    pass


def interleave(actors, generator, deaths):
    """Run one actor at a time, switching at calls to the file system, and killing some there.

    Return the errors of those that lived.
    """
    turns = {number: threading.Semaphore(0) for number in range(len(actors))}
    me, errors = threading.local(), []
    switching = generator.choice([0.01, 0.05, 0.3])

    def hand_over():
        if turns:
            turns[generator.choice(sorted(turns))].release()

    def pause():
        if hasattr(me, "number") and generator.random() < switching:
            hand_over()
            turns[me.number].acquire()

    def pausing(call):
        def paused(*arguments, **options):
            if hasattr(me, "number"):
                me.calls += 1
                if me.calls > deaths.get(me.number, sys.maxsize):
                    raise Killed
            pause()
            result = call(*arguments, **options)
            pause()
            return result

        return paused

    def act(number):
        turns[number].acquire()
        me.number, me.calls = number, 0
        try:
            with contextlib.suppress(Killed):
                actors[number]()
        except Exception as error:
            errors.append(error)
        del turns[number]
        hand_over()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        for name in CALLS:
            patch.setattr(os, name, pausing(getattr(os, name)))
        threads = [threading.Thread(target=act, args=[number]) for number in turns]
        for thread in threads:
            thread.start()
        hand_over()
        for thread in threads:
            thread.join()
    return errors


def assert_copy_is_whole_or_refused(path, done):
    with contextlib.suppress(FileNotFoundError), tempfile.TemporaryDirectory() as elsewhere:
        copy = shutil.copy(path, elsewhere)
        with contextlib.suppress(FormatError):
            assert Checkpoint.load(copy).processed >= done


@pytest.mark.parametrize("calls", range(60))
def test_a_mark_at_any_step_of_a_compactor_that_dies_as_its_file_lands(calls, tmp_path):
    checkpoint, marked = Checkpoint.open(path := tmp_path / "c.json"), set()
    steps = itertools.count()

    def stepping(call):
        def step(*arguments, **options):
            if next(steps) == calls:
                patch.undo()
                checkpoint.mark_processed(id_of("a"))
                marked.add(id_of("a"))
                patch.setattr(os, "replace", dying)
            return call(*arguments, **options)

        return step

    def dying(source, target, replace=os.replace):
        replace(source, target)
        if target == str(path):
            raise Killed

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in CALLS:
            patch.setattr(os, name, stepping(getattr(os, name)))
        compact(path)
    assert Checkpoint.load(path).processed == marked
    assert_copy_is_whole_or_refused(path, marked)


@pytest.mark.parametrize("origin", ["renamed", "copied"])
@settings(max_examples=settings().max_examples // 3)
@given(st.integers(), st.dictionaries(st.integers(0, 3), st.integers(0, 150)))
def test_writers_race_to_take_over_a_renamed_or_copied_file(origin, seed, deaths):
    with tempfile.TemporaryDirectory() as folder:
        old, path, done = Path(folder, "old.json"), Path(folder, "c.json"), {id_of("old")}
        Checkpoint.open(old).mark_processed(id_of("old"))
        if origin == "copied":
            compact(old)
        (shutil.copy if origin == "copied" else os.rename)(old, path)

        def writer(name):
            Checkpoint.open(path).mark_processed(id_of(name))
            done.add(id_of(name))

        def reader():
            for _ in range(4):
                before = set(done)
                assert Checkpoint.load(path).processed >= before

        actors = [lambda: writer("a"), lambda: writer("b"), lambda: compact(path), reader]
        assert interleave(actors, random.Random(seed), deaths) == []
        reader()
        assert_copy_is_whole_or_refused(path, done)


@pytest.mark.filterwarnings("ignore:.*no such checkpoint")
@given(st.integers(), st.booleans(), st.dictionaries(st.integers(0, 4), st.integers(0, 250)))
def test_any_interleaving_with_kills_at_any_step(seed, is_old_file, deaths):
    with tempfile.TemporaryDirectory() as folder:
        path, done, failures = Path(folder, "c.json"), set(), []
        if is_old_file:
            Checkpoint({"old"}).save(path)
            done.add("old")

        def writer(name):
            checkpoint = Checkpoint.open(path)
            for number in range(6):
                checkpoint.mark_processed(id_of(f"{name}{number}"))
                done.add(id_of(f"{name}{number}"))
                checkpoint.mark_failed(id_of("bad"), f"{name}{number}")
                failures.append(f"{name}{number}")

        def compactor():
            for _ in range(3):
                before = set(done)
                compact(path)
                folded.update(before)

        def reader():
            for _ in range(8):
                before = set(done)
                assert Checkpoint.load(path).processed >= before

        folded = set()
        actors = [lambda: writer("a"), lambda: writer("b"), compactor, compactor, reader]
        assert interleave(actors, random.Random(seed), deaths) == []
        if not deaths:
            assert set(json.loads(path.read_text())["processed"]) >= folded
        assert_copy_is_whole_or_refused(path, done)

        compact(path)
        stored = json.loads(path.read_text())
        assert set(stored["processed"]) >= done
        reasons = [reason for mark in stored["marks"] for reason in mark["failures"].values()]
        assert len(reasons) == len(set(reasons))
        assert set(reasons) >= set(failures)


@pytest.mark.filterwarnings("ignore::shardflow.errors.ShardflowWarning")
@given(st.integers())
def test_a_save_that_races_the_first_writer_loses_no_mark(seed):
    with tempfile.TemporaryDirectory() as folder:
        path, done = Path(folder, "c.json"), set()

        def writer():
            checkpoint = Checkpoint.open(path)
            for name in map(id_of, "abc"):
                checkpoint.mark_processed(name)
                done.add(name)

        def saver():
            Checkpoint({"saved"}).save(path)

        # The writer may be told that the file was replaced, but never that a lost mark is safe.
        errors = interleave([writer, saver], random.Random(seed), {})
        assert all("deleted or replaced" in str(error) for error in errors)
        assert Checkpoint.load(path).processed >= {"saved", *done}


def compact(path):
    Journal(path).compact(lambda marks: None)


def test_a_slow_compactor_does_not_leave_an_older_file(tmp_path, monkeypatch):
    checkpoint = Checkpoint.open(path := tmp_path / "c.json")

    def overtaken(source, target, rename=os.rename):
        if ".pending" in target:
            monkeypatch.setattr(os, "rename", rename)
            checkpoint.mark_processed(id_of("late"))
            compact(path)
        rename(source, target)

    monkeypatch.setattr(os, "rename", overtaken)
    compact(path)
    assert json.loads(path.read_text())["processed"] == [id_of("late")]


@pytest.mark.parametrize("event", ["sealed, and listed under neither name", "folded away"])
def test_a_log_that_moves_at_any_listing_of_a_reader(event, tmp_path):
    def load_with_event(path, listing):
        """Return the marks, and whether the reader made enough listings to meet the event."""
        (log,), listings = path.parent.rglob("*.log"), itertools.count()

        def eventful(folder, listdir=os.listdir):
            names = listdir(folder)
            if log.name in names and next(listings) == listing:
                if event == "folded away":
                    compact(path)
                else:
                    log.rename(log.with_suffix(".sealed"))
                    names.remove(log.name)
            return names

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "listdir", eventful)
            return Checkpoint.load(path).processed, not log.exists()

    for listing in itertools.count():
        Checkpoint.open(path := tmp_path / f"{listing}/c.json").mark_processed(id_of("a"))
        processed, has_moved = load_with_event(path, listing)
        assert processed == {id_of("a")}
        if not has_moved:
            break
    assert listing > 0


WRITER = """
import itertools, os, sys, shardflow
manifest, worker = shardflow.load_manifest("m.json"), int(sys.argv[1])
own = manifest.records[worker::8]
print(flush=True)
sys.stdin.readline()
checkpoint = shardflow.Checkpoint.open("c.json", manifest)
for record in own[:50] if worker > 1 else itertools.cycle(own):
    checkpoint.mark_processed(record)
    os.write(1, f"{record.path}\\n".encode())
"""
COMPACTOR = """
import shardflow.cli
while shardflow.cli.run("checkpoint --manifest m.json --checkpoint c.json --compact".split()) == 0:
    pass
"""


def test_real_processes_are_killed_while_marking_and_compacting(cli):
    saved(shards([1] * 8000))

    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return stack.enter_context(subprocess.Popen([sys.executable, "-c", *arguments], **pipes))

    with contextlib.ExitStack() as stack:
        writers = [start(WRITER, str(worker)) for worker in range(8)]
        compactors = [start(COMPACTOR) for _ in range(2)]
        for process in writers + compactors:
            stack.callback(process.kill)
        for process in writers + compactors:
            process.stdout.readline()
        for process in writers:
            process.stdin.close()
        acknowledged = []
        for victim, after in zip(writers, (5, 40), strict=False):
            acknowledged += [victim.stdout.readline().strip() for _ in range(after)]
            victim.kill()
        for process in writers:
            acknowledged += process.stdout.read().split()
        assert [process.wait() for process in writers[2:]] == [0] * 6
        assert writers[0].wait() == -signal.SIGKILL
        assert [process.poll() for process in compactors] == [None, None]

    files = ["--manifest", "m.json", "--checkpoint", "c.json"]
    left = set(cli("plan", *files, "--seed", "1", "--format", "paths").out.split())
    assert len(acknowledged) >= 345
    assert left.isdisjoint(acknowledged)
    assert 8000 - len(left) <= len(acknowledged) + 2


def test_threads_share_a_checkpoint(tmp_path):
    (record,), checkpoint = shards([400]), Checkpoint.open(tmp_path / "c.json")
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda row: checkpoint.mark_processed(record, rows=(row, row + 1)), range(400))
        )
    for seen in (checkpoint, Checkpoint.load(tmp_path / "c.json")):
        assert seen.remaining([record.shard_id]) == []
    assert len(list(tmp_path.rglob("*.log"))) <= 8


def test_a_fork_or_a_pickle_writes_to_a_log_of_its_own(tmp_path):
    script = """
        import os, pickle, sys, shardflow
        checkpoint = shardflow.Checkpoint.open(sys.argv[1])
        checkpoint.mark_processed("a" * 16)
        child = os.fork()
        checkpoint.mark_processed("b" * 16 if child else "c" * 16)
        if not child:
            os._exit(0)
        os.wait()
        pickle.loads(pickle.dumps(checkpoint)).mark_processed("d" * 16)
    """
    output_of(script, tmp_path / "c.json")
    assert Checkpoint.load(tmp_path / "c.json").processed == {digit * 16 for digit in "abcd"}
    assert len(list(tmp_path.rglob("*.log"))) == 3


def test_a_full_disk_is_an_error_and_spoils_no_later_mark(tmp_path):
    script = """
        import resource, sys, shardflow
        checkpoint = shardflow.Checkpoint.open(sys.argv[1])
        checkpoint.mark_processed("a" * 16)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1))
        try:
            checkpoint.mark_failed("b" * 16, "long" * 50)
        except OSError:
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
            checkpoint.mark_processed("c" * 16)
        print(sorted(checkpoint.processed))
    """
    assert output_of(script, tmp_path / "c.json") == str(["a" * 16, "c" * 16])
    assert Checkpoint.load(tmp_path / "c.json").processed == {"a" * 16, "c" * 16}


def test_the_example_worker_loop(cli):
    for number, rows in enumerate([250, 30, 0, 41]):
        write(f"d/{number}.jsonl", json_lines(rows))
    cli("index", os.path.abspath("d"), "-o", "m.json")

    def work(rank):
        command = [sys.executable, REPOSITORY / "examples/worker_loop.py", "m.json", "c.json"]
        place = {"WORLD_SIZE": "3", "SLURM_NTASKS": "3", "SLURM_PROCID": str(rank), "RANK": ""}
        return subprocess.check_output(command, env=os.environ | place, text=True).split()[-2]

    os.rename("d/0.jsonl", "away")
    assert sum(map(int, map(work, range(3)))) == 71
    files = ["--manifest", "m.json", "--checkpoint", "c.json"]
    assert "No such file" in cli("checkpoint", *files).json["failures"][0]["reasons"][0]
    os.rename("away", "d/0.jsonl")
    assert sum(map(int, map(work, range(3)))) == 250
    assert cli("checkpoint", *files).json["remaining"] == 0
