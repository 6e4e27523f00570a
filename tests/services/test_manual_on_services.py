"""The manual's examples for stores and clusters."""

import os
from pathlib import Path

import manual
import pytest
from ray_cluster import ray_cluster  # noqa: F401
from servers import KEY, SECRET


@pytest.mark.parametrize("example", list(manual.examples(needing_services=True)))
def test_example(example, cli, request, monkeypatch):
    placeholders = manual.furnish()
    if "ray" in example.code:
        monkeypatch.setenv("RAY_ADDRESS", request.getfixturevalue("ray_cluster").address)
    if "hf://" in example.code:
        shards = Path("data/corpus").rglob("*.jsonl")
        files = {os.path.relpath(path, "data/corpus"): path.read_bytes() for path in shards}
        request.getfixturevalue("fake").objects = files
    if "s3://" in example.code:
        bucket = request.getfixturevalue("s3")
        bucket.upload("data/corpus", "corpus")
        # The nodes have no credentials of their own.
        login = f"--storage-option key={KEY} --storage-option secret={SECRET}"
        placeholders |= {"s3://bucket": bucket.url, "--executor ray": f"--executor ray {login}"}
    manual.follow(example, placeholders)
