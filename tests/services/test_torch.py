"""`shardflow.torch`, with real loaders, workers and ranks."""

import gc
import itertools
import json
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from streams import ids, indexed
from support import REPOSITORY, write
from torch.multiprocessing import get_context
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardflow
from shardflow.errors import InputError, ShardflowWarning
from shardflow.torch import RowDataset, TokenDataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:'set_vital'")

# A worker must not collect an earlier test's loader. Its finaliser raises there, pytest's hook for
# that imports, and Python 3.11 fails an import that is interrupted by another.
os.register_at_fork(after_in_child=gc.freeze)

SIZES = [70, 1, 0, 1, 24]
ALL = list(range(96))


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return indexed(tmp_path_factory.mktemp("shards"), SIZES, "jsonl.zst")


def dataset(manifest, **options):
    return RowDataset(manifest, **{"seed": 3, "batch_size": 2, "shuffle_buffer": 7} | options)


def loader(data, workers, kind=StatefulDataLoader, **options):
    return kind(data, batch_size=None, num_workers=workers, **options)


def take(steps, count):
    return ids(itertools.islice(steps, count))


def test_without_workers_it_is_a_row_stream(manifest):
    options = {"seed": 3, "batch_size": 2, "shuffle_buffer": 7, "rank": 1, "world_size": 3}
    found = list(loader(dataset(manifest, **options), 0, DataLoader))
    assert found == list(shardflow.RowStream(manifest, **options))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_the_rows_and_follow_the_epoch(manifest, start):
    data = dataset(manifest)
    kept = loader(data, 2, DataLoader, multiprocessing_context=start, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        data.set_epoch(epoch)
        orders.append(ids(kept))
    assert [sorted(order) for order in orders] == [ALL] * 3
    assert orders[0] == orders[2] != orders[1]
    assert orders[0] == ids(loader(data, 2))


@pytest.mark.parametrize(("remainder", "steps"), [("drop", 6), ("pad", 7)])
def test_ranks_take_equal_steps_whatever_their_workers(manifest, remainder, steps):
    options = {"world_size": 3, "batch_size": 5, "remainder": remainder}
    loaders = [loader(dataset(manifest, rank=n, **options), n * 2, DataLoader) for n in range(3)]
    batches = [list(each) for each in loaders]
    assert [len(each) for each in loaders + batches] == [steps] * 6
    assert len(set(ids(itertools.chain(*batches)))) == min(96, 15 * steps)


@pytest.mark.parametrize(("workers", "start"), [(0, None), (3, "fork"), (2, "spawn")])
def test_a_stateful_loader_goes_on_in_order(manifest, workers, start):
    def make():
        return loader(dataset(manifest), workers, multiprocessing_context=start)

    whole, first, second = loader(dataset(manifest), workers), make(), make()
    for each in (whole, first):
        each.dataset.set_epoch(2)
    seen = take(first, 5)
    second.load_state_dict(first.state_dict())
    assert seen + ids(second) == ids(whole)
    assert second.dataset.epoch == 2


@pytest.mark.parametrize(("before", "after"), [(3, 3), (3, 0), (0, 2), (2, 3)])
def test_the_order_outlasts_another_number_of_workers(manifest, before, after):
    first, data = loader(dataset(manifest), before), dataset(manifest)
    seen = take(first, 7)
    data.load_state_dict([first.state_dict()])
    second = loader(data, after)
    seen += take(second, 4)
    (data := dataset(manifest)).load_state_dict(second.state_dict())
    assert seen + ids(loader(data, after, DataLoader)) == ids(loader(dataset(manifest), before))
    assert sorted(ids(loader(data, 4))) == ALL


def test_ranks_workers_and_batches_change_again_and_again(manifest):
    seen, states = [], None
    for world_size, workers, size, steps in [
        (1, 2, 4, 3),
        (3, 0, 2, 2),
        (2, 3, 3, 4),
        (4, 1, 2, None),
    ]:
        loaders = []
        for rank in range(world_size):
            data = dataset(manifest, rank=rank, world_size=world_size, batch_size=size)
            if states:
                data.load_state_dict(states)
            loaders.append(loader(data, workers))
            seen += take(loaders[-1], steps)
        states = [each.state_dict() for each in loaders]
    assert sorted(seen) == ALL


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [48, None], ids=["in the loop", "after it"])
@pytest.mark.parametrize("through", ["loader", "dataset"])
def test_after_the_very_end_the_next_epoch_is_whole(manifest, workers, steps, through):
    first, second = (loader(dataset(manifest), workers) for _ in range(2))
    take(first, steps)
    (second if through == "loader" else second.dataset).load_state_dict(first.state_dict())
    for each in (first, second):
        each.dataset.set_epoch(1)
    order = ids(second)
    assert (sorted(order), order) == (ALL, ids(first))


def test_an_earlier_state_takes_the_dataset_back(manifest):
    steps = loader(dataset(manifest), 2)
    seen, state = take(steps, 3), steps.state_dict()
    steps.dataset.set_epoch(4)
    take(steps, 1)
    steps.load_state_dict(state)
    assert (sorted(seen + ids(steps)), steps.dataset.epoch) == (ALL, 0)


@pytest.mark.parametrize(("workers", "world_size"), [(1, 1), (3, 1)])
def test_a_loader_of_another_shape_is_refused(manifest, workers, world_size):
    first = loader(dataset(manifest), 2)
    take(first, 3)
    second = loader(dataset(manifest, rank=0, world_size=world_size), workers)
    second.load_state_dict(first.state_dict())
    with pytest.raises(InputError, match="list of all ranks' states"):
        list(second)


def test_one_ranks_loader_state_resumes_every_rank(manifest):
    first = loader(dataset(manifest), 3)
    seen = take(first, 7)
    for rank in range(2):
        options = {"rank": rank, "world_size": 2, "batch_size": 5, "remainder": "keep"}
        second, third = (loader(dataset(manifest, **options), 3) for _ in range(2))
        second.load_state_dict(first.state_dict())
        seen += take(second, 2)
        third.dataset.load_state_dict(second.state_dict())
        seen += ids(third)
    assert sorted(seen) == ALL


@pytest.mark.parametrize("through", ["dataset", "loader"])
def test_a_loader_that_makes_the_batches_resumes_with_each_row_once(manifest, through):
    first, second = (
        StatefulDataLoader(dataset(manifest, batch_size=None), 10, collate_fn=list, num_workers=2)
        for _ in range(2)
    )
    seen = take(first, 3)
    (second if through == "loader" else second.dataset).load_state_dict(first.state_dict())
    assert sorted(seen + ids(second)) == ALL


def test_ranks_do_not_guess_whether_an_epoch_was_finished(manifest):
    steps = loader(dataset(manifest, rank=0, world_size=2), 1, DataLoader)
    take(steps, 19)
    with pytest.raises(InputError, match=r"call dataset\.set_epoch"):
        list(steps)
    steps.dataset.set_epoch(1)
    assert len(list(steps)) == 24


def test_a_loaders_state_by_shards_finishes_its_epoch_in_that_order(manifest):
    first = loader(dataset(manifest, shuffle="shards"), 3)
    seen, second = take(first, 7), loader(dataset(manifest), 3)
    second.load_state_dict(first.state_dict())
    assert seen + ids(second) == ids(loader(dataset(manifest, shuffle="shards"), 3))
    for each in (second, first := loader(dataset(manifest), 0)):
        each.dataset.set_epoch(1)
    assert ids(second) == ids(first)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (3, False), (3, True)])
def test_epochs_follow_one_another_unless_the_script_sets_them(manifest, workers, persistent):
    def order(epoch):
        (stream := shardflow.RowStream(manifest, seed=3, batch_size=2)).set_epoch(epoch)
        return ids(stream)

    steps = loader(dataset(manifest), workers, DataLoader, persistent_workers=persistent)
    take(steps, 1)  # a look at the first batch is no epoch
    assert [ids(steps), take(steps, 48), ids(steps)] == [order(0), order(1), order(2)]
    steps.dataset.set_epoch(7)
    assert ids(steps) == ids(steps) == order(7)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_rows_and_tokens_go_through_a_loader(tmp_path, start):
    rows = shardflow.Rows(indexed(tmp_path / "a", [200, 300], padding=1000, seek=True))
    assert rows[7]["id"] == 7
    batches = DataLoader(rows, 16, shuffle=True, num_workers=2, multiprocessing_context=start)
    assert sorted(n for batch in batches for n in batch["id"].tolist()) == list(range(500))
    write(tmp_path / "b/a.bin", np.arange(600_000, dtype="<i4").tobytes())
    manifest = shardflow.build_manifest([tmp_path / "b"], tokens="int32", seek=True)
    options = {"seq_len": 100, "seed": 0, "batch_size": 50}
    found = loader(TokenDataset(manifest, **options), 2, DataLoader, multiprocessing_context=start)
    assert np.array_equal(list(found), list(shardflow.TokenStream(manifest, **options)))


def test_states_that_would_be_wrong_are_refused(manifest):
    data = dataset(manifest)
    start, kept = data.state_dict(), loader(data, 1, DataLoader, persistent_workers=True)
    take(kept, 3)
    with pytest.raises(InputError, match="StatefulDataLoader"):
        data.state_dict()
    data.load_state_dict(start)
    with pytest.raises(InputError, match="make a new loader"):
        list(kept)
    rare = loader(dataset(manifest), 1, snapshot_every_n_steps=4)
    take(rare, 5)
    with pytest.raises(InputError, match="snapshot_every_n_steps"):
        data.load_state_dict(rare.state_dict())


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("loads", [False, True])
def test_a_loader_that_has_begun_does_not_ignore_a_new_epoch_or_state(manifest, workers, loads):
    first, second = (loader(dataset(manifest), workers) for _ in range(2))
    take(first, 5)
    second.state_dict()  # torchdata begins an iteration for this, and keeps it
    data = second.dataset
    data.load_state_dict([first.state_dict()]) if loads else data.set_epoch(1)
    with pytest.raises(InputError, match="after this iteration had begun"):
        list(second)
    assert len(list(loader(data, workers))) == (43 if loads else 48)


@pytest.mark.parametrize("as_list", [False, True])
def test_an_unfinished_state_outranks_a_later_epoch(manifest, as_list):
    first, data = loader(dataset(manifest), 0), dataset(manifest)
    seen = take(first, 5)
    data.set_epoch(1)
    data.load_state_dict([first.state_dict()] if as_list else first.state_dict())
    assert (sorted(seen + ids(data)), data.epoch) == (ALL, 0)


def test_a_pickled_dataset_takes_the_rank_of_its_process(manifest, monkeypatch):
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    sent = pickle.dumps(dataset(manifest))
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 1)
    assert ids(pickle.loads(sent)) == ids(dataset(manifest, rank=1, world_size=2))


def read_and_move_on(data, workers, path):
    start = "fork" if workers else None
    path.write_text(json.dumps(ids(loader(data, workers, multiprocessing_context=start))))
    data.set_epoch(5)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(("start", "workers"), [("fork", 0), ("fork", 2), ("spawn", 2)])
def test_ranks_that_are_handed_one_dataset_share_nothing(manifest, tmp_path, start, workers):
    first, data = loader(dataset(manifest), 0), dataset(manifest)
    seen = take(first, 5)
    data.load_state_dict([first.state_dict()])
    for path in (tmp_path / "0", tmp_path / "1"):
        rank = get_context(start).Process(target=read_and_move_on, args=[data, workers, path])
        rank.start()
        rank.join()
        assert sorted(seen + json.loads(path.read_text())) == ALL
    assert data.epoch == 0


def test_settings_that_would_hang_or_double_are_reported(manifest, monkeypatch):
    with pytest.warns(ShardflowWarning, match="different numbers of steps"):
        iter(dataset(manifest, rank=0, world_size=5, batch_size=None))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="init_process_group"):
        list(dataset(manifest))


@pytest.mark.parametrize("name", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_ranks_of_srun_or_mpirun_need_a_process_group(manifest, monkeypatch, name):
    for pair in ["SLURM_JOB_ID=9", "SLURM_NTASKS=8", "SLURM_PROCID=0"]:
        monkeypatch.setenv(*pair.split("="))
    assert sorted(ids(dataset(manifest))) == ALL  # a batch script is one process
    monkeypatch.setenv("SLURM_STEP_ID" if "SLURM" in name else "SLURM_JOB_ID", "0")
    monkeypatch.setenv(name, "2")
    with pytest.raises(InputError, match=f"{name} is set.*give rank and world_size"):
        list(dataset(manifest))
    assert len(ids(dataset(manifest, rank=0, world_size=2))) == 48


def start_ranks(count, *command):
    shared = os.environ | {"WORLD_SIZE": str(count), "GLOO_SOCKET_IFNAME": "lo"}
    return [
        subprocess.Popen(
            [sys.executable, *command], env=shared | {"RANK": str(n)}, stdout=subprocess.PIPE
        )
        for n in range(count)
    ]


def on_ranks(count, *command):
    """Return each rank's output."""
    running = start_ranks(count, *command)
    try:
        outputs = [process.communicate(timeout=180)[0].decode() for process in running]
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * count
    return outputs


RANK = """
import json, os, sys, torch, torch.distributed as dist
from shardflow.torch import RowDataset
if __name__ == "__main__":
    data = RowDataset(sys.argv[1], seed=0, batch_size=4)
    dist.init_process_group("gloo", sys.argv[2], rank=int(os.environ["RANK"]), world_size=2)
    steps = torch.utils.data.DataLoader(
        data, batch_size=None, num_workers=2, multiprocessing_context=sys.argv[3]
    )
    seen = []
    for batch in steps:
        both = [torch.zeros(4, dtype=torch.int64) for _ in range(2)]
        dist.all_gather(both, torch.tensor([row["id"] for row in batch]))
        seen += torch.cat(both).tolist()
    print(json.dumps(sorted(seen)))
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_two_gloo_ranks_finish_in_step(manifest, tmp_path, start):
    shardflow.save_manifest(manifest, tmp_path / "m.json")
    script = write(tmp_path / "rank.py", RANK)
    outputs = on_ranks(2, script, tmp_path / "m.json", f"file://{tmp_path}/meeting", start)
    assert [json.loads(output) for output in outputs] == [ALL, ALL]


def test_the_example_is_killed_and_resumes_on_another_world_size(tmp_path):
    sources = []
    for name, weight in {"train": 3, "test.csv": 1}.items():
        manifest = shardflow.build_manifest([REPOSITORY / "examples/data" / name], seek=True)
        shardflow.save_manifest(manifest, tmp_path / f"{name}.json")
        sources.append(f"{tmp_path / name}.json={weight}")

    def command(name, count):
        flags = [f"--rendezvous=file://{tmp_path}/{name}{count}", "--epochs=8"]
        return [REPOSITORY / "examples/train.py", tmp_path / name, *sources, *flags]

    def losses(output):
        return dict(re.findall(r"(step .*): loss (.*)", output))

    running = start_ranks(2, *command("killed", 2))
    try:
        assert any(line.startswith(b"step 6,") for line in running[0].stdout)
    finally:
        for process in running:
            process.kill()
        for process in running:
            process.wait()
            process.stdout.close()
    rest = losses(on_ranks(3, *command("killed", 3))[0])
    whole = losses(on_ranks(1, *command("whole", 1))[0])
    assert 0 < len(rest) <= len(whole) - 5
    assert list(rest) == list(whole)[-len(rest) :]
    assert all(float(rest[step]) == pytest.approx(float(whole[step]), abs=0.01) for step in rest)
