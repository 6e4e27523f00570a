"""Trains a small model straight from a manifest, and resumes on any number of ranks.

    shardflow index examples/data/train -o build/train.json
    torchrun --nproc-per-node 2 examples/train.py build/train.json build/model.pt --stop-after 3
    torchrun --nproc-per-node 3 examples/train.py build/train.json build/model.pt

It needs torch and torchdata. The model guesses each record's `answer` from its `question`.
"""

import argparse
import os
import zlib
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader

from shardflow.torch import RowDataset

BUCKETS = 256


def to_tensors(records: list[dict]) -> tuple[torch.Tensor, torch.Tensor]:
    words = torch.zeros(len(records), BUCKETS)
    for row, record in enumerate(records):
        for word in record["question"].split():
            words[row, zlib.crc32(word.encode()) % BUCKETS] += 1
    return words, torch.tensor([[float(record["answer"])] for record in records])


def save(path: Path, model: torch.nn.Module, loader: StatefulDataLoader) -> None:
    states = [None] * dist.get_world_size()
    dist.all_gather_object(states, loader.state_dict())
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "data": states}, f"{path}.new")
        os.replace(f"{path}.new", path)


def train(options: argparse.Namespace) -> None:
    dataset = RowDataset(
        options.manifest, seed=42, batch_size=2, columns=["question", "answer"], shuffle_buffer=1000
    )
    model = DistributedDataParallel(torch.nn.Linear(BUCKETS, 1))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        dataset.load_state_dict(saved["data"])
    loader = StatefulDataLoader(dataset, batch_size=None, collate_fn=to_tensors, num_workers=1)

    steps = 0
    for epoch in range(dataset.epoch, options.epochs):
        dataset.set_epoch(epoch)
        for words, answers in loader:
            loss = torch.nn.functional.mse_loss(model(words), answers)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            steps += 1
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)
            if steps == options.stop_after:
                return save(options.checkpoint, model, loader)
        save(options.checkpoint, model, loader)
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--stop-after", type=int, help="save and stop after this many steps")
    parser.add_argument("--rendezvous", default="env://")
    arguments = parser.parse_args()
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", arguments.rendezvous, rank=rank, world_size=world_size)
    train(arguments)
    dist.destroy_process_group()
