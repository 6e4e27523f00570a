"""A mark counts for the shard that it was made for, and for no other."""

import os
from pathlib import Path

import pytest
from planning import saved, shard
from support import write

from shardflow import Checkpoint, ShardManifest, plan_epoch, remaining_records
from shardflow.errors import InputError, ShardflowWarning

FILES = ["--manifest", "m.json", "--checkpoint", "c.json"]
A, TWIN, B = RECORDS = [shard("a", 10, "same"), shard("sub/a", 10, "same"), shard("b", 20)]
MANIFEST = ShardManifest(RECORDS, root="/data")

pytestmark = pytest.mark.usefixtures("cli")


def left(manifest, warning):
    with pytest.warns(ShardflowWarning, match=warning):
        return [record.path for record in remaining_records(manifest, Checkpoint.load("c.json"))]


@pytest.mark.parametrize("manifest", [ShardManifest([TWIN]), None])
def test_a_deleted_file_s_mark_does_not_move_to_its_twin(manifest):
    checkpoint = Checkpoint.open("c.json", manifest)
    checkpoint.mark_processed(TWIN)
    Checkpoint.open("c.json").mark_processed(B)
    assert left(ShardManifest([A, B]), "not in the manifest") == ["a"]


@pytest.mark.parametrize(("first", "second"), [("/en", "/de"), (None, "/de"), ("/en", None)])
def test_another_root_is_another_dataset(first, second, cli):
    saved([A], root=first)
    cli("mark", *FILES, "a")
    saved([A], root=second)
    for flags in ([], ["--compact"], []):
        outcome = cli("checkpoint", *FILES, *flags)
        assert (outcome.json["processed"], "another dataset" in outcome.err) == (0, True)
    assert Checkpoint.load("c.json").remaining([A.shard_id]) == [A.shard_id]
    saved([A], root=first)
    assert cli("checkpoint", *FILES).json["processed"] == 1


def test_one_file_under_two_roots_is_one_shard():
    Checkpoint.open("c.json", MANIFEST).mark_processed("sub/a")
    narrower = ShardManifest([A], root="/data/sub")
    assert remaining_records(narrower, Checkpoint.load("c.json")) == []


def test_a_move_into_a_folder_of_its_own_happens_once(cli):
    saved([A], root="/data")
    cli("mark", *FILES, "a")
    saved([A, TWIN], root="/data/sub")
    for _ in range(2):
        cli("checkpoint", *FILES, "--moved", "/data", "/data/sub")
        assert cli("plan", *FILES, "--seed", 1, "--format", "paths").out == "/data/sub/sub/a\n"


def test_an_unknown_root_is_assumed_aloud(cli):
    Checkpoint.open("c.json").mark_processed(A)
    assert left(MANIFEST, "assuming .* marked without the manifest") == ["sub/a", "b"]
    saved(RECORDS, root="/data")
    assert "assuming" in cli("checkpoint", *FILES, "--compact").err
    assert remaining_records(MANIFEST, Checkpoint.load("c.json")) == [TWIN, B]
    assert left(ShardManifest([A], root="/other"), "another dataset") == ["a"]
    with pytest.warns(ShardflowWarning, match="assuming .* records, and not the manifest"):
        assert plan_epoch([A, TWIN], seed=1, checkpoint="c.json") == [TWIN]


def test_records_are_not_assumed_to_be_either_of_two_datasets():
    Checkpoint.open("c.json", ShardManifest([A], root="/en")).mark_processed(A)
    with pytest.warns(ShardflowWarning, match="another dataset"):
        Checkpoint.open("c.json", ShardManifest([A, B], root="/de")).mark_processed(B)
    with pytest.raises(InputError, match="pass the manifest"):
        plan_epoch([A, B], seed=1, checkpoint="c.json")


def test_a_copy_that_is_added_later_remains():
    Checkpoint.open("c.json", ShardManifest([A], root="/data")).mark_processed(A)
    ids = [A.shard_id, TWIN.shard_id]
    for checkpoint in (Checkpoint.load("c.json"), Checkpoint.open("c.json", MANIFEST)):
        assert checkpoint.remaining(ids) == ids
        assert checkpoint.summary(ids)["processed"] == 0
    checkpoint.mark_processed(TWIN)
    assert (checkpoint.remaining(ids), checkpoint.processed) == ([], {A.shard_id})


def test_two_spellings_or_places_are_not_two_copies():
    checkpoint, ids = Checkpoint(), [A.shard_id, TWIN.shard_id]
    for path in ("a", "./a", "/data/a"):
        checkpoint.mark_processed(shard(path, 10, "same"))
    assert checkpoint.remaining(ids) == ids
    Checkpoint.open("c.json", MANIFEST).mark_processed("a")
    with pytest.warns(ShardflowWarning, match="If the data moved"):
        Checkpoint.open("c.json", ShardManifest(RECORDS, root="/moved")).mark_processed("a")
    loaded = Checkpoint.load("c.json")
    assert (loaded.remaining(ids), loaded.remaining(ids[:1])) == (ids, ids[:1])
    assert loaded.processed == set()


def test_remaining_and_summary_take_what_marks_do():
    checkpoint = Checkpoint.open("c.json", MANIFEST)
    checkpoint.mark_processed("a")
    checkpoint.mark_failed("b", "why")
    names = ["/data/a", Path("sub/a"), "b"]
    for shards in (names, RECORDS):
        assert checkpoint.remaining(shards) == shards[1:]
        expected = {"total": 3, "processed": 1, "failed": 1, "remaining": 2}
        assert checkpoint.summary(shards) == expected
    with pytest.raises(InputError, match="no shard"):
        checkpoint.remaining(["c"])
    checkpoint.mark_processed(B.shard_id)
    assert checkpoint.remaining(names) == [Path("sub/a")]


@pytest.mark.parametrize("manifest", [ShardManifest(RECORDS), None])
def test_records_and_slices_remain_until_their_own_rows_are_done(manifest):
    checkpoint = Checkpoint.open("c.json", manifest)
    one, other = (
        plan_epoch([B], seed=1, strategy="exact", worker_count=2, worker_id=n)[0] for n in (0, 1)
    )
    checkpoint.mark_processed(one)
    checkpoint.mark_processed(A)
    assert checkpoint.remaining([one, other, *RECORDS]) == [other, TWIN, B]
    with pytest.raises(InputError, match="not within the slice"):
        checkpoint.mark_processed(other, rows=(one.row_start, one.row_end))


@pytest.mark.parametrize("name", ["b", "d/b.jsonl", Path("b")])
def test_a_path_needs_the_manifest(name):
    checkpoint = Checkpoint.open("c.json")
    with pytest.raises(InputError, match="with its manifest"):
        checkpoint.mark_processed(name)
    assert Checkpoint.load("c.json") == Checkpoint()
    checkpoint.mark_processed(B)
    with pytest.raises(InputError, match="with its manifest"):
        Checkpoint.load("c.json").summary([name])


@pytest.mark.parametrize("manifest", ["m.json", RECORDS])
def test_only_a_manifest_is_taken_for_one(manifest):
    with pytest.raises(TypeError, match="load_manifest"):
        Checkpoint.open("c.json", manifest)
    assert os.listdir() == []


def test_a_range_is_its_rows():
    checkpoint = Checkpoint()
    checkpoint.mark_processed(B, rows=range(3, 5))
    checkpoint.mark_processed(B, rows=range(10, 20))
    for rows in (range(0, 10, 5), (1, 2, 3), 5, (0.0, 1.0)):
        with pytest.raises(InputError, match="a start and an end"):
            checkpoint.mark_processed(B, rows=rows)
    assert checkpoint.to_dict()["marks"][0]["rows"] == [[3, 5], [10, 20]]


@pytest.mark.parametrize("root", ["data", "link"])
def test_a_name_that_is_stored_and_in_the_working_folder(root, cli):
    os.makedirs("data/sub")
    os.symlink("data", "link")
    root = os.path.abspath(root)
    os.chdir("data/sub")
    saved(RECORDS, root=root)
    cli("mark", *FILES, "b", "a", code=1).assert_refused("ambiguous", f"{root}/a", f"{root}/sub/a")
    cli("mark", *FILES, "./b", code=1).assert_refused("no shard")
    assert os.listdir() == ["m.json"]
    cli("mark", *FILES, "./a")
    assert remaining_records(ShardManifest(RECORDS, root=root), Checkpoint.load("c.json")) == [A, B]


@pytest.mark.parametrize(
    ("records", "root", "name"),
    [
        ([A, TWIN], "sub", "sub/a"),
        ([B, shard(B.shard_id, 1)], None, B.shard_id),
        ([B, shard("b", 20, "edited")], None, "b"),
    ],
)
def test_other_ambiguous_names(records, root, name):
    checkpoint = Checkpoint.open("c.json", ShardManifest(records, root=root))
    with pytest.raises(InputError, match="ambiguous"):
        checkpoint.mark_processed(name)


def test_row_marks_are_refused_once_the_rows_are_counted_differently(cli):
    write("d/a.csv", "a,b\nw,x\ny,z\n")
    cli("index", "d", "--no-header", "-o", "old.json")
    cli("index", "d", "-o", "new.json")
    cli("mark", "--manifest", "old.json", "--checkpoint", "c.json", "--rows", "0:2", "d/a.csv")
    line = ["checkpoint", "--manifest", "new.json", "--checkpoint", "c.json"]
    cli(*line, code=1).assert_refused("a.csv", "3 rows, not 2")
    cli("mark", "--manifest", "old.json", "--checkpoint", "c.json", "--rows", "2:3", "d/a.csv")
    cli(*line, "--exit-code")
