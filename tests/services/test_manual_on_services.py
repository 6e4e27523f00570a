"""The manual's pages that need a store or a cluster."""

import manual
import pytest
from ray_cluster import ray_cluster  # noqa: F401
from slurm_cluster import slurm  # noqa: F401
from support import json_lines

PAGES = manual.pages(lambda needs: needs and "torch" not in needs)


@pytest.mark.parametrize("page", PAGES, ids=manual.name_of)
def test_page(page, request, monkeypatch):
    needs, stand_ins = manual.needs(page), {}
    if "ray" in needs:
        monkeypatch.setenv("RAY_ADDRESS", request.getfixturevalue("ray_cluster").address)
    if "slurm" in needs:
        request.getfixturevalue("slurm")
    if "hub" in needs:
        request.getfixturevalue("fake").objects = {"train/part-0.jsonl": json_lines(1000)}
    if "s3" in needs:
        stand_ins["s3://bucket"] = request.getfixturevalue("s3").url
    manual.follow(page, stand_ins)
