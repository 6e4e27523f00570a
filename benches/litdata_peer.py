"""Converts JSON Lines to LitData's format, or times one shuffled epoch of the converted copy."""

import json
import sys
import time
from pathlib import Path

import litdata


def records(path):
    with open(path, encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def main(folder, *shards):
    if shards:
        litdata.optimize(records, list(shards), folder, chunk_bytes="64MB", num_workers=1)
        return
    dataset, started = (
        litdata.StreamingDataset(str(Path(folder)), shuffle=True),
        time.perf_counter(),
    )
    rows = sum("text" in row for row in dataset)
    print(json.dumps([rows, time.perf_counter() - started]))


if __name__ == "__main__":
    main(*sys.argv[1:])
