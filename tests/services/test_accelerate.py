"""`RowDataset` under the real Accelerate and Transformers. The cases are in accelerate_rank.py."""

import itertools
import json
from pathlib import Path

import pytest
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate_rank import collate, ids
from streams import indexed
from test_torch import on_ranks
from torch.utils.data import DataLoader

import shardflow
from shardflow.errors import InputError
from shardflow.torch import RowDataset

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital'")

EVEN, ODD = list(range(96)), list(range(101))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    for name, sizes in {"even": [70, 1, 0, 25], "odd": [70, 31]}.items():
        manifest = indexed(tmp_path_factory.mktemp(name), sizes)
        shardflow.save_manifest(manifest, folder / f"{name}.json")
    return folder


@pytest.fixture(scope="module")
def results(folder):
    on_ranks(2, Path(__file__).with_name("accelerate_rank.py"), folder)
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))
    return {case: (first[case], second[case]) for case in first}


@pytest.mark.parametrize(
    "case",
    [
        "default",
        "forked workers",
        "each reads",
        "split batches",
        "each reads, split",
        "dataset's batches",
        "wrapped",
        "rank 0 of 1",
        "skipping",
        "from its checkpoint",
        "each reads, stateful",
        "unprepared, own rank",
        "not dividing, own rank",
    ],
)
def test_two_ranks_take_every_row_once(results, case):
    first, second = results[case]
    assert (sorted(first + second), len(first)) == (EVEN, 48)


@pytest.mark.parametrize("case", ["odd", "odd, split", "predict"])
def test_workers_leave_no_short_batch_but_the_last(results, case):
    assert sorted(results[case][0]) == ODD


@pytest.mark.parametrize("case", ["odd, spawned", "predict, each reads"])
def test_without_dispatch_only_the_last_step_is_filled_up(results, case):
    found = results[case][0]
    assert (sorted(found[:101]), len(found)) == (ODD, 102)


@pytest.mark.parametrize("case", ["trainer", "trainer, each reads"])
def test_the_trainer_takes_every_row_once_in_each_epoch(results, case):
    first, second = results[case]
    epochs = [first[:48] + second[:48], first[48:] + second[48:]]
    assert [sorted(epoch) for epoch in epochs] == [EVEN, EVEN]
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("own rank", "pass rank=0 and world_size=1"),
        ("own rank, wrapped", "pass rank=0 and world_size=1"),
        ("own rank, stream", "pass rank=0 and world_size=1"),
        ("trainer, own rank", "pass rank=0 and world_size=1"),
        ("unprepared", "pass rank=accelerator.process_index"),
        ("unprepared, workers", "pass rank=accelerator.process_index"),
        ("not dividing", "pass rank=accelerator.process_index"),
        ("stateful", "dispatch_batches=False"),
        ("own state", "skip_first_batches"),
        ("loaded state", "skip_first_batches"),
    ],
)
def test_what_would_lose_or_repeat_rows_is_refused(results, case, remedy):
    assert [remedy in result for result in results[case]] == [True, True]


def test_a_prepared_loader_has_the_streams_global_batches_in_each_epoch(results, folder):
    stream = shardflow.RowStream(folder / "even.json", seed=3, batch_size=8)
    for epoch, (first, second) in enumerate(zip(*results["epochs"], strict=True)):
        stream.set_epoch(epoch)
        batches = [first[at : at + 4] + second[at : at + 4] for at in range(0, 48, 4)]
        assert batches == [[row["id"] for row in batch] for batch in stream]


def test_the_trainer_resumes_from_its_checkpoint_with_other_workers(results):
    for expected, found in results["trainer, resumed"]:
        assert (found, len(found)) == (expected, 28)


def alone(dataset, workers=0, **config):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))
    return accelerator.prepare(DataLoader(dataset, 4, collate_fn=collate, num_workers=workers))


@pytest.mark.parametrize("dispatch", [None, False])
@pytest.mark.parametrize("workers", [0, 2])
def test_one_process_resumes_from_a_stateful_loader(folder, dispatch, workers):
    config = {"use_stateful_dataloader": True, "dispatch_batches": dispatch}
    first, second = (
        alone(RowDataset(folder / "odd.json", seed=3), workers, **config) for _ in range(2)
    )
    seen = ids(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert sorted(seen + ids(second)) == ODD


def test_one_process_does_not_lose_its_place(folder):
    stream = shardflow.RowStream(folder / "odd.json", seed=3)
    stream.set_epoch(2)
    seen = [row["id"] for row in itertools.islice(stream, 10)]
    dataset = RowDataset(folder / "odd.json", seed=3)
    dataset.load_state_dict(stream.state_dict())
    loader = alone(dataset)
    with pytest.raises(InputError, match=r"loader's set_epoch\(2\)"):
        list(loader)
    loader.set_epoch(2)
    assert sorted(seen + ids(loader)) == ODD
    with pytest.raises(InputError, match="reads ahead"):
        dataset.state_dict()
