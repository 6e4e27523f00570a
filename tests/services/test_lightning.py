"""`RowDataset` under the real Lightning, with a script that never sets an epoch."""

import json
from pathlib import Path

import pytest
from lightning_rank import CHECKPOINTS, LOADERS, fit
from streams import indexed
from test_torch import on_ranks

import shardflow

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    shardflow.save_manifest(indexed(folder / "data", [70, 1, 0, 25]), folder / "m.json")
    return folder


@pytest.fixture(scope="module")
def results(folder):
    """Return each case's steps, as the epoch and the global batch."""
    on_ranks(2, Path(__file__).with_name("lightning_rank.py"), folder)
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))
    return {
        case: [[epoch, a + b] for (epoch, a), (_, b) in zip(first[case], second[case], strict=True)]
        for case in first
    }


@pytest.mark.parametrize("loader", LOADERS)
def test_every_row_comes_once_in_each_epoch_in_a_new_order(results, loader):
    orders = [[n for at, ids in results[loader] if at == epoch for n in ids] for epoch in range(3)]
    assert [sorted(order) for order in orders] == [list(range(96))] * 3
    assert len(set(map(tuple, orders))) == 3
    assert results[loader] == results["plain"]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(("checkpoint", "steps"), zip(CHECKPOINTS, [11, 16, 16], strict=True))
def test_the_trainers_checkpoint_resumes_with_the_same_batches(results, loader, checkpoint, steps):
    assert results[f"{loader}: {checkpoint}"] == results[loader][steps:]


@pytest.mark.parametrize("loader", ["plain", "stateful", "stateful workers", "its batches"])
def test_it_resumes_on_one_rank(results, folder, loader):
    found = fit(folder, loader, devices=1, batch_size=12, resume="step=11")
    assert found == results[loader][11:]


@pytest.mark.parametrize("loader", ["stateful", "stateful workers"])
def test_another_global_batch_loses_no_row_or_is_refused(results, folder, loader):
    rest = fit(folder, loader, devices=1, batch_size=4, resume="step=11")
    second_epoch = [n for epoch, ids in results[loader][:11] + rest if epoch == 1 for n in ids]
    assert sorted(second_epoch) == list(range(96))
    assert "keep the global batch" in fit(
        folder, loader, devices=1, batch_size=24, resume="step=11"
    )


def test_a_plain_loader_refuses_any_other_global_batch_or_seed(results, folder):
    assert "at 12 rows" in fit(folder, "plain", devices=1, batch_size=4, resume="step=11")
    assert "seed 3, not 4" in fit(
        folder, "plain", devices=1, batch_size=12, seed=4, resume="step=11"
    )


def test_workers_that_make_the_batches_leave_only_the_last_one_short(folder):
    seen = fit(folder, "its batches", devices=1, batch_size=7)
    assert sorted(n for epoch, ids in seen if epoch == 0 for n in ids) == list(range(96))
