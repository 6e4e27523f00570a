"""One of the two ranks of test_accelerate.py. It runs every case, since starting up is slow.

For each case it saves the ids of the rows that reached this rank, or the refusal.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from shardflow import RowStream
from shardflow.errors import InputError
from shardflow.torch import RowDataset


class Wrapper(IterableDataset):
    """Like a dataset that tokenizes another. It passes on nothing but iteration."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        yield from self.rows


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, id, labels=None):
        self.seen += id.tolist()
        return {"loss": super().forward(id[:, None].float()).mean(), "logits": id}


def collate(rows):
    ids = torch.tensor([row["id"] for row in rows])
    return {"id": ids, "labels": ids}


def ids(batches):
    return [n for batch in batches for n in batch["id"].tolist()]


def main(folder, rank):
    from accelerate import Accelerator, DataLoaderConfiguration
    from accelerate.data_loader import prepare_data_loader
    from transformers import Trainer, TrainingArguments

    own = {"rank": rank, "world_size": 2}

    def data(name="even", kind=RowDataset, **options):
        return kind(folder / f"{name}.json", seed=3, shuffle_buffer=7, **options)

    def loader(dataset, batch_size=4, workers=0, start=None, kind=DataLoader):
        options = {"num_workers": workers, "multiprocessing_context": start}
        return kind(dataset, batch_size, collate_fn=collate, **options)

    def accelerator(**config):
        return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))

    def prepared(*arguments, **config):
        return accelerator(**config).prepare(loader(*arguments))

    def gathered(*arguments, **config):
        running = accelerator(**config)
        batches = running.prepare(loader(*arguments))
        found = ids(running.gather_for_metrics(batch) for batch in batches)
        return found if rank == 0 else []

    def skipping():
        first = ids(itertools.islice(prepared(data()), 3))
        return first + ids(accelerator().skip_first_batches(prepared(data()), 3))

    def stateful(**config):
        first, second = (prepared(data(), use_stateful_dataloader=True, **config) for _ in "12")
        seen = ids(itertools.islice(first, 3))
        second.load_state_dict(first.state_dict())
        return seen + ids(second)

    def from_checkpoint():
        def start():
            running = accelerator()
            batches = loader(data(batch_size=4, **own), None, 2, kind=StatefulDataLoader)
            running.register_for_checkpointing(batches)
            return running, batches

        running, batches = start()
        seen = ids(itertools.islice(batches, 5))
        running.save_state(folder / "saved")
        running.wait_for_everyone()
        running, batches = start()
        running.load_state(folder / "saved")
        return seen + ids(batches)

    def own_state():
        next(iter(prepared(dataset := data())))
        return dataset.state_dict()

    def loaded_state():
        (dataset := data()).load_state_dict(data(kind=RowStream).state_dict())
        return ids(prepared(dataset, dispatch_batches=False))

    def not_dividing(dataset):
        return ids(prepare_data_loader(loader(dataset), num_processes=1, process_index=0))

    def trainer(dataset, workers=0, saves="no", **config):
        arguments = TrainingArguments(
            folder / "out",
            use_cpu=True,
            num_train_epochs=2,
            per_device_train_batch_size=4,
            per_device_eval_batch_size=3,
            dataloader_num_workers=workers,
            accelerator_config=config,
            save_strategy=saves,
            save_steps=17,
            save_only_model=True,  # on several CPUs, the Trainer cannot load an optimiser
            report_to="none",
        )
        return Trainer(Model(), arguments, collate, dataset)

    def trained(*arguments, **config):
        (running := trainer(*arguments, **config)).train()
        return running.model.seen

    def trained_from_checkpoint():
        whole, running = trained(data(), 2, "steps"), trainer(data(), 0)
        running.train(resume_from_checkpoint=str(folder / "out/checkpoint-17"))
        return [whole[17 * 4 :], running.model.seen]

    def predicted(**config):
        found = trainer(None, 3, **config).predict(data("odd")).predictions.tolist()
        return found if rank == 0 else []

    each_reads = {"dispatch_batches": False}
    cases = {
        "default": lambda: ids(prepared(data())),
        "forked workers": lambda: ids(prepared(data(), 4, 2, "fork")),
        "each reads": lambda: ids(prepared(data(), **each_reads)),
        "split batches": lambda: ids(prepared(data(), split_batches=True)),
        "each reads, split": lambda: ids(prepared(data(), split_batches=True, **each_reads)),
        "dataset's batches": lambda: ids(prepared(data(batch_size=4), None, 2)),
        "wrapped": lambda: ids(prepared(Wrapper(data()), 4, 2)),
        "rank 0 of 1": lambda: ids(prepared(data(rank=0, world_size=1))),
        "skipping": skipping,
        "epochs": lambda: [ids(batches) for batches in [prepared(data(), 4, 2)] * 2],
        "from its checkpoint": from_checkpoint,
        "each reads, stateful": lambda: stateful(**each_reads),
        "unprepared, own rank": lambda: ids(loader(data(batch_size=4, **own), None, 2)),
        "not dividing, own rank": lambda: not_dividing(data(remainder="pad", **own)),
        "odd": lambda: gathered(data("odd"), 3, 4),
        "odd, spawned": lambda: gathered(data("odd"), 3, 2, "spawn", **each_reads),
        "odd, split": lambda: gathered(data("odd"), 4, 2, split_batches=True),
        "own rank": lambda: ids(prepared(data(**own))),
        "own rank, wrapped": lambda: ids(prepared(Wrapper(data(**own)), 4, 1, **each_reads)),
        "own rank, stream": lambda: ids(
            prepared(Wrapper(data(kind=RowStream, **own)), **each_reads)
        ),
        "unprepared": lambda: ids(loader(data())),
        "unprepared, workers": lambda: ids(loader(data(), 4, 1)),
        "not dividing": lambda: not_dividing(data()),
        "stateful": stateful,
        "own state": own_state,
        "loaded state": loaded_state,
        "trainer": lambda: trained(data()),
        "trainer, each reads": lambda: trained(data(), 2, **each_reads),
        "trainer, own rank": lambda: trained(data(**own)),
        "trainer, resumed": trained_from_checkpoint,
        "predict": predicted,
        "predict, each reads": lambda: predicted(**each_reads),
    }
    results = {}
    for name, case in cases.items():
        try:
            results[name] = case()
        except InputError as error:
            results[name] = str(error)
    (folder / f"{rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    main(folder, rank)
    torch.distributed.destroy_process_group()
