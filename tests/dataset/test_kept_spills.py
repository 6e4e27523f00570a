"""A job that was interrupted does not redo the tasks that fed its shuffles."""

import os
import time
from pathlib import Path

import pytest
from pipelines import execute, rows_in, save
from support import write

from shardflow.dataset import Dataset, col
from shardflow.dataset.readers import load_file
from shardflow.errors import ShardError

pytestmark = pytest.mark.usefixtures("cli")


def logged(row):
    with open("calls", "a") as file:
        file.write(f"{row['id']} ")
    return row


def gate(row):
    if os.path.exists(f"fail {row['id']}"):
        raise RuntimeError
    return row


def calls():
    made = Path("calls").read_text().split() if os.path.exists("calls") else []
    write("calls", "")
    return sorted(map(int, made))


def source():
    for n in range(4):
        save(f"in/{n}.jsonl", [{"id": n}])
    return Dataset.from_files("in").load_file()


def run(dataset, failing_at=None, skip_existing=True):
    job = dataset.write_jsonl("out/{shard}.jsonl", skip_existing)
    if failing_at is None:
        execute(job, spill_dir="spill")
        assert os.listdir("spill") == []
        return sorted(row["id"] for row in rows_in("out"))
    write(f"fail {failing_at}")
    with pytest.raises(ShardError):
        execute(job, spill_dir="spill", max_shard_failures=1)
    return os.remove(f"fail {failing_at}")


def sorted_by_id(dataset):
    return dataset.group_by(col("id"), reducer=lambda _, rows: rows)


SHUFFLES = {
    "reshard": lambda ds: ds.reshard(2),
    "deduplicate": lambda ds: ds.deduplicate(col("id")),
    "two": lambda ds: sorted_by_id(ds).map(logged).shuffle(0),
    "join": lambda ds: ds.join(ds, "id", num_output_shards=2),
    "merge join": lambda ds: ds.sorted_merge_join(ds, col("id"), col("id")),
}


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_finished_stages_are_kept(shuffle):
    dataset = SHUFFLES[shuffle](source().map(logged)).map(gate)
    run(dataset, failing_at=2)
    assert set(calls()) == {0, 1, 2, 3}
    assert (run(dataset), calls()) == ([0, 1, 2, 3], [])


def test_finished_tasks_of_an_unfinished_stage_are_kept():
    dataset = source().map(gate).map(logged).shuffle(0)
    run(dataset, failing_at=2)
    assert calls() == [0, 1]
    assert (run(dataset), calls()) == ([0, 1, 2, 3], [2, 3])


def test_only_what_still_holds_is_kept():
    dataset = source().map(logged).shuffle(0).map(gate)
    run(dataset, failing_at=2)
    calls()
    (folder,) = Path("spill").iterdir()
    save("in/1.jsonl", [{"id": 11}])
    run(dataset, failing_at=2)
    assert (calls(), len(os.listdir(folder))) == ([11], 9)
    for path in folder.glob("*"):
        if not path.name.endswith(("done", "owner")):
            path.write_bytes(bytes(path.stat().st_size))  # as after a power cut
    assert (run(dataset), calls()) == ([0, 2, 3, 11], [0, 2, 3, 11])


def test_a_file_that_a_step_chose_is_checked():
    source()
    dataset = Dataset.from_list([1]).flat_map(lambda n: load_file(f"in/{n}.jsonl")).reshard(1)
    run(dataset.map(gate), failing_at=1)
    save("in/1.jsonl", [{"id": 11}])
    assert run(dataset.map(gate)) == [11]


def test_nothing_is_kept_without_skip_existing():
    run(source().shuffle(0).map(gate), failing_at=2, skip_existing=False)
    assert os.listdir("spill") == []


@pytest.mark.parametrize("fault", ["abandoned", "open to others"])
def test_a_folder_that_is_not_to_be_used(fault):
    dataset = source().map(logged).shuffle(0).map(gate)
    run(dataset, failing_at=2)
    calls()
    (folder,) = Path("spill").iterdir()
    if fault == "abandoned":
        for path in (folder, folder / "owner"):
            os.utime(path, (time.time() - 8 * 86400,) * 2)
    else:
        folder.chmod(0o777)
    run(dataset, failing_at=2)
    assert calls() == [0, 1, 2, 3]
