"""After a rename or a copy, a checkpoint gives all of its own marks and no others, or an error."""

import contextlib
import json
import os
import random

import fsspec
import pytest
from planning import id_of, saved, shard

from shardflow import Checkpoint
from shardflow.checkpoint._journal import Journal
from shardflow.checkpoint._log_format import encode_line
from shardflow.checkpoint.marks import Mark
from shardflow.errors import FormatError, ShardflowError, ShardflowWarning

NAMES = "abcdef"
GENERATION = "1" * 32


class Folder:
    """Checkpoints of a manifest whose shards are named by letters."""

    def __init__(self, cli, root):
        self.cli, self.root = cli, root
        self.files = fsspec.core.url_to_fs(root)[0]
        saved(shard(name, 10) for name in NAMES)

    def __truediv__(self, name):
        return f"{self.root}/{name}"

    def run(self, command, name, *rest, **expected):
        files = ["--manifest", "m.json", "--checkpoint", self / name]
        return self.cli(command, *files, *rest, **expected)

    def mark(self, name, shards):
        for letter in shards:
            assert self.run("mark", name, letter).err == ""

    def compact(self, name):
        self.run("checkpoint", name, "--compact")

    def marks(self, name):
        processed = Checkpoint.load(self / name).processed
        return "".join(letter for letter in NAMES if id_of(letter) in processed)

    def write(self, name, data):
        self.files.makedirs(os.path.dirname(self / name), exist_ok=True)
        self.files.pipe_file(self / name, data)

    def copy(self, old, new):
        self.write(new, self.files.cat_file(self / old))

    def copy_folder(self, old, new):
        top = self.files._strip_protocol(self / old)
        for path in self.files.find(self / old):
            self.write(new + path.removeprefix(top), self.files.cat_file(path))

    def move(self, old, new):
        self.copy(old, new)
        self.remove(old)

    def remove(self, name):
        self.files.rm(self / name, recursive=True)

    def assert_refused(self, name, *words):
        """Nothing that is tried ends the error, or writes anything."""
        before = self.files.cat(self.files.find(self.root))
        for command in ("mark f", "checkpoint --compact", "plan --seed 1", "checkpoint"):
            verb, *rest = command.split()
            self.run(verb, name, *rest, code=1).assert_refused(name, "--accept-missing", *words)
        with pytest.raises(FormatError):
            Checkpoint.open(self / name)
        assert self.files.cat(self.files.find(self.root)) == before

    def write_as_0_2_0(self, name, *, compacted=None, logged=""):
        header = {"checkpoint_format": "shardflow.checkpoint.v1"}
        header["checkpoint_generation"] = GENERATION
        data = {"failed": {}, "processed": [*map(id_of, compacted or "")]}
        data |= {} if compacted is None else {"marks": []}
        self.write(name, json.dumps(header | data, indent=2).encode())
        line = encode_line(Mark(id_of(letter), done=True) for letter in logged)
        self.write(f".shardflow/checkpoints/{name}/{GENERATION}/0.log", line)


@pytest.fixture(params=["disk", "bucket"])
def folder(request, cli):
    if request.param == "disk":
        yield Folder(cli, os.path.abspath("run"))
    else:
        folder = Folder(cli, f"memory://{os.urandom(8).hex()}")
        yield folder
        folder.files.rm(folder.root, recursive=True)


@pytest.mark.parametrize("compacted", ["never", "midway", "last"])
@pytest.mark.parametrize("successor", ["mark", "save"])
def test_a_renamed_file_and_its_successor_keep_their_own_marks(compacted, successor, folder):
    for letter, moment in ("a", "midway"), ("b", "last"):
        folder.mark("done.json", letter)
        if compacted == moment:
            folder.compact("done.json")
    folder.move("done.json", "epoch0.json")
    if successor == "mark":
        folder.mark("done.json", "c")
    else:
        Checkpoint({id_of("c")}).save(folder / "done.json")
    assert (folder.marks("epoch0.json"), folder.marks("done.json")) == ("ab", "c")
    folder.mark("epoch0.json", "d")
    folder.mark("done.json", "e")
    assert (folder.marks("epoch0.json"), folder.marks("done.json")) == ("abd", "ce")


def test_swapping_renaming_back_and_renaming_over(folder):
    folder.mark("x", "a")
    folder.mark("y", "b")
    for old, new in "xt", "yx", "ty":
        folder.move(old, new)
    assert (folder.marks("x"), folder.marks("y")) == ("b", "a")
    folder.mark("x", "c")
    folder.move("y", "x")
    folder.mark("x", "d")
    assert folder.marks("x") == "ad"


def test_a_save_adds_to_a_renamed_file(folder):
    folder.mark("x", "a")
    folder.move("x", "y")
    with pytest.warns(ShardflowWarning, match="logged marks were kept"):
        Checkpoint({id_of("b")}).save(folder / "y")
    assert folder.marks("y") == "ab"


def test_a_link_at_the_old_name(cli):
    Checkpoint.open("x").mark_processed(id_of("a"))
    os.rename("x", "y")
    os.symlink("y", "x")
    assert Checkpoint.load("x") == Checkpoint.load("y") == Checkpoint({id_of("a")})


def test_a_file_moved_to_another_folder_needs_its_logs(folder):
    folder.mark("done.json", "ab")
    folder.move("done.json", "old/epoch0.json")
    folder.mark("done.json", "c")
    folder.assert_refused("old/epoch0.json", ".shardflow")
    folder.copy_folder(".shardflow", "old/.shardflow")
    assert (folder.marks("old/epoch0.json"), folder.marks("done.json")) == ("ab", "c")


@pytest.mark.parametrize("name", ["copy.json", "elsewhere/done.json"])
@pytest.mark.parametrize("compacted", [False, True])
def test_a_copy_without_its_logs_is_refused_until_accepted(name, compacted, folder):
    folder.mark("done.json", "a")
    if compacted:
        folder.compact("done.json")
    folder.mark("done.json", "bc")
    folder.copy("done.json", name)
    folder.assert_refused(name, "--compact")
    folder.run("checkpoint", name, "--accept-missing")
    folder.mark(name, "d")
    assert "c" not in folder.marks(name)
    assert folder.marks(name).endswith("d")
    assert folder.run("checkpoint", "done.json", "--accept-missing").json["processed"] == 3


@pytest.mark.parametrize("name", ["copy.json", "elsewhere/done.json"])
def test_a_compacted_copy_is_a_checkpoint_of_its_own(name, folder):
    folder.mark("done.json", "a")
    writer = Checkpoint.open(folder / "done.json")
    folder.compact("done.json")
    folder.copy("done.json", name)
    writer.mark_processed(id_of("b"))
    assert folder.marks(name) == "a"
    folder.mark(name, "c")
    assert (folder.marks(name), folder.marks("done.json")) == ("ac", "ab")


@pytest.mark.parametrize("compactions", [0, 2])
def test_a_backup_that_is_put_back_has_only_its_own_marks(compactions, folder):
    folder.mark("done.json", "a")
    folder.compact("done.json")
    folder.copy("done.json", "backup.json")
    for _ in range(compactions):
        folder.compact("done.json")
    folder.mark("done.json", "b")
    folder.move("done.json", "later.json")
    folder.copy("backup.json", "done.json")
    assert (folder.marks("done.json"), folder.marks("later.json")) == ("a", "ab")
    folder.mark("done.json", "c")
    assert (folder.marks("done.json"), folder.marks("later.json")) == ("ac", "ab")


def test_a_copy_of_the_whole_folder(folder):
    folder.mark("one/x", "a")
    folder.mark("one/y", "b")
    folder.move("one/y", "one/z")
    folder.copy_folder("one", "two")
    folder.mark("two/x", "c")
    folder.compact("two/x")
    assert [*map(folder.marks, ["one/x", "one/z", "two/x", "two/z"])] == ["a", "b", "ac", "b"]


@pytest.mark.parametrize("compacted", [False, True])
def test_only_the_file_is_brought_back_from_a_copy_of_the_folder(compacted, folder):
    folder.mark("one/x", "a")
    folder.copy_folder("one", "two")
    folder.mark("one/x", "b")
    folder.mark("two/x", "c")
    if compacted:
        folder.compact("two/x")
    folder.copy("two/x", "one/x")
    if compacted:
        assert folder.marks("one/x") == "ac"
    else:
        folder.assert_refused("one/x")


def test_logs_from_a_disk_are_compacted_in_a_bucket_too(folder):
    folder.write_as_0_2_0("done.json", logged="ab")
    folder.compact("done.json")
    folder.copy("done.json", "copy.json")
    assert folder.marks("copy.json") == "ab"


def test_a_running_writer_does_not_hide_that_the_logs_were_deleted(folder):
    writer = Checkpoint.open(folder / "done.json")
    writer.mark_processed(id_of("a"))
    folder.remove(".shardflow")
    with contextlib.suppress(ShardflowError):
        writer.mark_processed(id_of("b"))
    folder.assert_refused("done.json")


def test_the_logs_of_a_compacted_file_may_be_deleted(folder):
    folder.mark("done.json", "a")
    folder.compact("done.json")
    folder.remove(".shardflow")
    folder.mark("done.json", "b")
    assert folder.marks("done.json") == "ab"


def rewrite_as_shardflow_ml(folder, name, added):
    data = json.loads(folder.files.cat_file(folder / name))
    plain = {"processed": [*data["processed"], id_of(added)], "failed": data["failed"]}
    folder.write(name, json.dumps(plain).encode())
    return plain, data["checkpoint_generation"]


@pytest.mark.parametrize("mark", [["a"], ["--rows", "0:5", "a"], ["--failed", "why", "a"]])
@pytest.mark.parametrize("remedy", ["keep", "accept"])
def test_a_file_that_another_program_replaced(mark, remedy, folder):
    folder.run("mark", "done.json", *mark)
    expected = folder.run("checkpoint", "done.json").json
    plain, generation = rewrite_as_shardflow_ml(folder, "done.json", "b")
    folder.assert_refused("done.json", f'"checkpoint_generation": "{generation}"')
    if remedy == "keep":
        folder.write(
            "done.json", json.dumps(plain | {"checkpoint_generation": generation}).encode()
        )
        found = folder.run("checkpoint", "done.json").json
        assert found["rows_done"] == expected["rows_done"] + 10
        assert found["failures"] == expected["failures"]
    else:
        folder.run("checkpoint", "done.json", "--accept-missing")
        rewrite_as_shardflow_ml(folder, "done.json", "c")
        assert folder.marks("done.json") == "bc"


def test_shardflow_ml_may_carry_on_from_a_compacted_file(folder):
    folder.mark("done.json", "a")
    folder.run("mark", "done.json", "--failed", "why", "a", "d")
    folder.compact("done.json")
    rewrite_as_shardflow_ml(folder, "done.json", "b")
    folder.mark("done.json", "c")
    assert folder.marks("done.json") == "abc"


@pytest.mark.parametrize("compacted", [None, "a"])
@pytest.mark.parametrize("name", ["done.json", "renamed.json"])
def test_a_file_of_0_2_0_with_its_logs(compacted, name, folder):
    folder.write_as_0_2_0("done.json", compacted=compacted, logged="ab")
    if name != "done.json":
        folder.move("done.json", name)
    assert folder.marks(name) == "ab"
    folder.mark(name, "c")
    assert folder.marks(name) == "abc"
    folder.copy(name, "copy.json")
    folder.assert_refused("copy.json")


def test_a_file_of_0_2_0_without_its_logs(folder):
    folder.write_as_0_2_0("done.json", logged="a")
    folder.copy("done.json", "copy.json")
    folder.assert_refused("copy.json")
    folder.write_as_0_2_0("done.json", compacted="a")
    folder.copy("done.json", "copy.json")
    assert "compacted by shardflow 0.2.0" in folder.run("mark", "copy.json", "b").err
    assert (folder.marks("copy.json"), folder.marks("done.json")) == ("ab", "a")


def test_a_compacted_copy_that_0_2_0_marked(folder):
    folder.mark("x", "a")
    folder.compact("x")
    folder.copy("x", "y")
    generation = json.loads(folder.files.cat_file(folder / "y"))["checkpoint_generation"]
    line = encode_line([Mark(id_of("b"), done=True)])
    folder.write(f".shardflow/checkpoints/y/{generation}/0.log", line)
    folder.mark("y", "c")
    assert (folder.marks("x"), folder.marks("y")) == ("a", "abc")


def test_a_copy_that_0_2_0_marked_is_renamed_over_the_original(folder):
    folder.write_as_0_2_0("x", logged="a")
    folder.write_as_0_2_0("y", logged="b")
    assert (folder.marks("x"), folder.marks("y")) == ("a", "b")
    folder.move("y", "x")
    folder.run("mark", "x", "c", code=1).assert_refused("checkpoints/x/", "checkpoints/y/")
    folder.remove(".shardflow/checkpoints/x")
    assert folder.marks("x") == "b"


@pytest.mark.parametrize("seed", range(10))
def test_random_marks_renames_and_compacted_copies(seed, folder):
    generator, expected = random.Random(seed), {}
    for step in range(25):
        name, other = generator.sample("xyz", 2)
        action = generator.choice(["mark", "mark", "move", "move", "copy", "compact", "remove"])
        if action == "mark" or name not in expected:
            Checkpoint.open(folder / name).mark_processed(id_of(str(step)))
            expected[name] = expected.get(name, set()) | {id_of(str(step))}
        elif action == "move":
            folder.move(name, other)
            expected[other] = expected.pop(name)
        elif action == "remove":
            folder.remove(name)
            del expected[name]
        else:
            Journal(folder / name).compact(lambda marks: None)
            if action == "copy":
                folder.copy(name, other)
                expected[other] = expected[name]
        assert {name: Checkpoint.load(folder / name).processed for name in expected} == expected
