"""Runs whole commands, ours and the peers'."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

CORES = len(os.sched_getaffinity(0))
SHARDFLOW = Path(sys.executable).with_name("shardflow")


def shardflow(*arguments):
    return subprocess.run([SHARDFLOW, *arguments], check=True, capture_output=True).stdout


def quietly(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def on_every_core(command, data, stdout):
    """Run one process a core, each with an equal share of the bytes."""
    shares = [[0, []] for _ in range(CORES)]
    for size, path in sorted(((p.stat().st_size, p) for p in data.iterdir()), reverse=True):
        lightest = min(shares)
        lightest[0] += size
        lightest[1].append(path)
    running = [subprocess.Popen([*command, *paths], stdout=stdout) for _, paths in shares if paths]
    assert [process.wait() for process in running] == [0] * len(running)


def require_peer(program, package):
    if shutil.which(program) is None:
        pytest.fail(f"{program} is the peer: `apt-get install {package}`", pytrace=False)


def start_up(folder):
    """Index a tiny file, which takes as long as any run needs to start."""
    shardflow(
        "index", Path(__file__).parents[1] / "examples/data/test.csv", "-o", folder / "tiny.json"
    )


def rhash(data):
    """Return a file of its output, which is left unparsed while the clock runs."""
    require_peer("rhash", "rhash")
    output = tempfile.TemporaryFile("a+")  # noqa: SIM115
    on_every_core(["rhash", "-r", "--sha256"], data, output)
    return output


def assert_agrees(manifest, checksums, digest="sha256"):
    with checksums:
        checksums.seek(0)
        expected = {Path(line[66:].rstrip()).name: line[:64] for line in checksums}
    records = json.loads(manifest.read_text())["records"]
    assert {Path(record["path"]).name: record[digest] for record in records} == expected


def peak_megabytes(*arguments, program=SHARDFLOW):
    """Of the largest process, which may be a worker."""
    # A child starts with its parent's high-water mark, so a small process stands between.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    kibibytes = subprocess.check_output([sys.executable, "-c", launcher, program, *arguments])
    return int(kibibytes) * 1024 / 1e6
