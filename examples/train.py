"""Trains a small language model on a mixture, and resumes on any number of ranks.

    shardflow index examples/data/train --seek -o build/train.json
    shardflow index examples/data/test.csv --seek -o build/extra.json
    torchrun --nproc-per-node 2 examples/train.py model.pt build/train.json=3 build/extra.json=1

Kill it at any time, and run it again with another `--nproc-per-node` that divides the batch. It
goes on from its last checkpoint, with the batches that it would have had. It needs torch and
torchdata. The model predicts the next byte of each record's text.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader

from shardflow import Mixture
from shardflow.torch import RowDataset

CONTEXT, WIDTH = 64, 64
# The token that ends a text, and fills the rest of its row.
END = 256


def to_tokens(record: dict) -> torch.Tensor:
    text = " ".join(value for value in record.values() if isinstance(value, str))
    return torch.tensor([*text.encode()[:CONTEXT], *[END] * (CONTEXT + 1)][: CONTEXT + 1])


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(END + 1, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, END + 1)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the loss of predicting each token from those before it."""
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.layer(self.tokens(tokens[:, :-1]) + self.places.weight, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).mT, tokens[:, 1:])


def train(options: argparse.Namespace, rank: int, world_size: int) -> None:
    sources = (source.rpartition("=") for source in options.sources)
    mixture = Mixture({path: float(weight) for path, _, weight in sources})
    batch_size = options.global_batch // world_size
    dataset = RowDataset(mixture, seed=42, batch_size=batch_size, transform=to_tokens)

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(LanguageModel())
    optimiser, step = torch.optim.AdamW(model.parameters(), lr=3e-3), 0
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        dataset.load_state_dict(saved["data"])
        step = saved["step"]
    loader = StatefulDataLoader(dataset, batch_size=None, collate_fn=torch.stack, num_workers=2)
    if rank == 0:
        print("passes over each source in an epoch:", dataset.repeats, flush=True)

    for epoch in range(dataset.epoch, options.epochs):
        dataset.set_epoch(epoch)
        for tokens in loader:
            loss = model(tokens)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step += 1
            dist.all_reduce(total := loss.detach())
            if rank == 0:
                print(f"step {step}, epoch {epoch}: loss {total / world_size:.4f}", flush=True)
            # Any one rank's state resumes all the ranks.
            if rank == 0 and step % options.save_every == 0:
                parts = {"model": model, "optimiser": optimiser, "data": loader}
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save(state | {"step": step}, f"{options.checkpoint}.new")
                os.replace(f"{options.checkpoint}.new", options.checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("sources", nargs="+", metavar="MANIFEST=WEIGHT")
    parser.add_argument("--global-batch", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--save-every", type=int, default=5, metavar="STEPS")
    parser.add_argument("--rendezvous", default="env://")
    arguments = parser.parse_args()
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if arguments.global_batch % world_size:
        parser.error(f"{world_size} ranks cannot share a batch of {arguments.global_batch}")
    dist.init_process_group("gloo", arguments.rendezvous, rank=rank, world_size=world_size)
    train(arguments, rank, world_size)
    dist.destroy_process_group()
