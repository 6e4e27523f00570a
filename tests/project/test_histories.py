"""Whatever is done in one folder, and wherever it is killed, no input and no mark is lost."""

import functools
import os
import signal
import sys
import warnings
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from pipelines import execute
from support import json_lines, write

import shardflow
from shardflow.cli import run
from shardflow.dataset import Context, Dataset
from shardflow.dataset.readers import load_file
from shardflow.errors import ShardflowError

ORIGINALS = {
    f"{folder}/{n}.jsonl": 100 * k + 10 * n for k, folder in enumerate("ab") for n in (0, 3)
}
SOURCES = st.sampled_from(["a/*.jsonl", "b/*.jsonl", "a/3.jsonl", "out/*.jsonl", "**/*.jsonl"])
PATTERNS = st.sampled_from(
    ["out/{shard}.jsonl", "out/{shard}-of-{total}.jsonl", "new/{shard}.jsonl", "a/{shard}.jsonl"]
)
CHECKPOINTS = st.sampled_from(["done.json", "epoch0.json", "epoch1.json"])
# The number of changes to the file system that a step may make before it is killed.
KILLS = st.none() | st.integers(0, 12)
KILLED, REFUSED = -signal.SIGKILL, 1


def attempt(action, changes_left):
    """Return the exit code of a child that runs the action, pipelines' workers included."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def count(event, arguments):
        nonlocal changes_left
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event in ("os.rename", "os.remove", "os.link", "os.rmdir"):
            if not changes_left:
                os.kill(os.getpid(), signal.SIGKILL)
            changes_left -= 1

    code = 99
    try:
        warnings.simplefilter("ignore")
        Context.__init__ = functools.partialmethod(Context.__init__, executor="inline")
        if changes_left is not None:
            sys.addaudithook(count)
        code = action()
    except (ShardflowError, FileNotFoundError):
        code = REFUSED
    finally:
        os._exit(code)


def contents(pattern):
    found = (path for path in Path().glob(pattern) if ".shardflow" not in path.parts)
    return {path: path.read_bytes() for path in sorted(found)}


def ids_in(paths):
    return sorted(row["id"] for path in paths for row in load_file(path))


class Folder(RuleBasedStateMachine):
    def __init__(self, folders):
        super().__init__()
        os.chdir(folders.mktemp("history"))
        for path, start in ORIGINALS.items():
            write(path, json_lines(10, start))
        self.originals = contents("*/*.jsonl")
        self.manifest = shardflow.build_manifest(["a", "b"])
        shardflow.save_manifest(self.manifest, "m.json")
        self.acknowledged = {}

    def check_job(self, job, source, pattern, overwrite, kill):
        inputs, rows = contents(source), set(ids_in(contents("**/*.jsonl")))
        before = contents("**/*.jsonl")
        if (code := attempt(job, kill)) == KILLED:
            code = attempt(job, None)
        assert {path: path.read_bytes() for path in inputs} == inputs
        if code == REFUSED:
            assert contents("**/*.jsonl") == before
        else:
            assert code == 0
            glob = pattern.format(shard="[0-9]", total="[0-9]")
            assert ids_in(contents(glob)) == ids_in(inputs)
        if overwrite and code != REFUSED:
            self.originals = {p: data for p, data in self.originals.items() if not p.match(glob)}
        else:
            assert set(ids_in(contents("**/*.jsonl"))) == rows

    @rule(
        source=SOURCES,
        pattern=PATTERNS,
        size=st.sampled_from([200, 9999]),
        overwrite=st.booleans(),
        kill=KILLS,
    )
    def convert(self, source, pattern, size, overwrite, kill):
        line = ["convert", source, pattern, "--shard-size", size, *["--overwrite"] * overwrite]
        self.check_job(lambda: run(line), source, pattern, overwrite, kill)

    @rule(
        source=SOURCES,
        pattern=PATTERNS,
        shards=st.sampled_from([None, 1, 3]),
        skip=st.booleans(),
        overwrite=st.booleans(),
        kill=KILLS,
    )
    def write(self, source, pattern, shards, skip, overwrite, kill):
        loaded = Dataset.from_files(source).load_file().reshard(shards)
        job = loaded.write_jsonl(pattern, skip, overwrite=overwrite)
        self.check_job(lambda: execute(job) and 0, source, pattern, overwrite, kill)

    @rule(output=st.sampled_from(["all.json", "a/0.jsonl"]) | CHECKPOINTS, kill=KILLS)
    def index(self, output, kill):
        if output == "all.json" or os.path.exists(output):
            attempt(lambda: run(["index", "a", "b", "--update", "-o", output]), kill)

    @rule(name=CHECKPOINTS, shard=st.sampled_from(list(ORIGINALS)), kill=KILLS)
    def mark(self, name, shard, kill):
        code = attempt(
            lambda: run(["mark", "--manifest", "m.json", "--checkpoint", name, shard]), kill
        )
        assert code in (0, KILLED)
        if code == 0:
            self.acknowledged.setdefault(name, set()).add(shard)

    @rule(name=CHECKPOINTS, kill=KILLS)
    def compact(self, name, kill):
        line = ["checkpoint", "--manifest", "m.json", "--checkpoint", name, "--compact"]
        assert attempt(lambda: run(line), kill) in (0, KILLED)

    @rule(old=CHECKPOINTS, new=CHECKPOINTS)
    def rename(self, old, new):
        if os.path.exists(old) and not os.path.exists(new):
            os.rename(old, new)
            if old in self.acknowledged:
                self.acknowledged[new] = self.acknowledged.pop(old)

    @invariant()
    def nothing_is_lost(self):
        assert {path: path.read_bytes() for path in self.originals} == self.originals
        for name, shards in self.acknowledged.items():
            left = shardflow.remaining_records(self.manifest, name)
            assert shards.isdisjoint(record.path for record in left)


def test_any_history(cli, tmp_path_factory):
    examples = settings().max_examples // 5
    run_state_machine_as_test(
        lambda: Folder(tmp_path_factory),
        settings=settings(max_examples=examples, stateful_step_count=20, phases=[Phase.generate]),
    )
