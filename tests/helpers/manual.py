"""Runs the manual's examples, among the files that they speak of."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import duckdb
import pytest
from pipelines import save
from support import REPOSITORY, with_our_programs, write

import shardflow

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
NEEDING_SERVICES = ("clusters.md", "stores.md")
# These install or start things. The Slurm script and the packages have tests of their own.
SETTING_UP = re.compile(r"^(make|pip|docker|ray start|(job=\$\()?sbatch) .*\n", re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str


def examples(*, needing_services):
    for page in PAGES:
        if (page.name in NEEDING_SERVICES) == needing_services:
            text = page.read_text()
            for block in re.finditer(r"^```(sh|console|python|sql)\n(.*?)^```", text, re.S | re.M):
                line = text.count("\n", 0, block.start()) + 1
                if code := SETTING_UP.sub("", block[2]):
                    yield pytest.param(Example(block[1], code), id=f"{page.name}:{line}")


def furnish():
    """Fill the working folder. Return what stands for each placeholder."""
    rows = [{"id": n, "text": f"row {n}"} for n in range(5000)]
    save("data/corpus/train/0.jsonl", rows[:7])
    save("data/corpus/train/1.jsonl", rows)
    save("data/corpus/train/part-0.jsonl", rows[::-1])
    for name in ("raw/part-0.jsonl.zst", "raw/a/part-000.jsonl.zst", "raw/b.jsonl.gz"):
        save(name, rows[:9])
    for copy in ("scratch/corpus", "new/corpus", "shared/corpus"):
        shutil.copytree("data/corpus", copy)
    shutil.copytree("raw", "shared/raw")
    shutil.copytree(REPOSITORY / "examples", "examples")

    manifest = shardflow.build_manifest(["data/corpus"], root=os.path.abspath("data/corpus"))
    for name in ("corpus", "last-week", "march", "april", "v1", "v2", "new"):
        shardflow.save_manifest(manifest, f"{name}.json")
    shardflow.save_manifest(manifest, "corpus.parquet")
    shardflow.Checkpoint.open("done.json", manifest)
    first = manifest.records[0]
    write("SHA256SUMS", f"{first.sha256}  data/corpus/{first.path}\n")
    write("failed.txt", "train/part-0.jsonl\n")
    write("bin/process", '#!/bin/sh\ntest -f "$1"\n').chmod(0o755)
    return {"5b1f0c7e9a2d4f68": first.shard_id, "~/data/name": "scratch/corpus"}


def follow(example, placeholders):
    code = re.sub(r"""(?<=[ "'])(?=/(data|scratch|shared|old|new)\b)""", os.getcwd(), example.code)
    for placeholder, value in placeholders.items():
        code = code.replace(placeholder, value)
    if example.language == "sql":
        assert duckdb.sql(code).fetchall()
    elif example.language == "python":
        output_of("python", write(Path("example.py"), code))
    elif example.language == "sh":
        output_of("bash", "-eo", "pipefail", "-c", code)
    else:
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
            assert output_of("bash", "-c", command).replace(os.getcwd(), "/src/shardflow") == shown


def output_of(*command):
    environment = with_our_programs(WORLD_SIZE="1", RANK="0", COLUMNS="100")
    environment["PATH"] += f"{os.pathsep}{os.path.abspath('bin')}"
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout
