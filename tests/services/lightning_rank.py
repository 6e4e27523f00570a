"""One of the two ranks of test_lightning.py. It runs every case, since starting up is slow.

For each case it saves the ids of the rows that reached this rank, by epoch and step.
"""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from shardflow.errors import InputError
from shardflow.torch import RowDataset

LOADERS = {
    "plain": (DataLoader, {}),
    "workers": (DataLoader, {"num_workers": 2}),
    "stateful": (StatefulDataLoader, {}),
    "stateful workers": (StatefulDataLoader, {"num_workers": 3}),
    "stateful, persistent": (StatefulDataLoader, {"num_workers": 2, "persistent_workers": True}),
    "its batches": (DataLoader, {"num_workers": 3, "batch_size": True}),
    "its batches, stateful": (StatefulDataLoader, {"num_workers": 2, "batch_size": True}),
}
# An epoch has 8 steps. These are from the middle of the second, its last step and its end.
CHECKPOINTS = ["step=11", "step=16", "epoch=1"]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, ids):
        self.seen.append([self.current_epoch, ids.tolist()])
        return self.layer(ids[:, None].float()).mean()

    def validation_step(self, ids):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


def fit(folder, name, *, devices=2, batch_size=6, seed=3, resume=None, save=False):
    def loader(kind, options, **more):
        sizes = (None, batch_size) if options.get("batch_size") else (batch_size, None)
        data = RowDataset(
            folder / "m.json", seed=seed, batch_size=sizes[0], transform=id_of, **more
        )
        return kind(data, collate_fn=torch.tensor, **options | {"batch_size": sizes[1]})

    keep = {"dirpath": folder / name, "save_top_k": -1}
    saving = [
        ModelCheckpoint(filename="{step}", every_n_train_steps=1, **keep),
        ModelCheckpoint(filename="{epoch}", save_on_train_epoch_end=True, **keep),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        max_epochs=3,
        limit_val_batches=1,
        callbacks=saving * save,
        enable_checkpointing=save,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loaders = loader(*LOADERS[name]), loader(DataLoader, {}, shuffle=False, remainder="keep")
    try:
        trainer.fit(
            model := Model(), *loaders, ckpt_path=resume and folder / name / f"{resume}.ckpt"
        )
    except InputError as error:
        return str(error)
    return model.seen


def id_of(row):
    return row["id"]


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    os.environ.update(LOCAL_RANK=str(rank), OMP_NUM_THREADS="1", MASTER_ADDR="127.0.0.1")
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    results = {}
    for name in LOADERS:
        results[name] = fit(folder, name, save=True)
        for checkpoint in CHECKPOINTS:
            results[f"{name}: {checkpoint}"] = fit(folder, name, resume=checkpoint)
    (folder / f"{rank}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()
