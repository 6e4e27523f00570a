"""Files and processes for the tests."""

import ast
import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import os
import resource
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import lz4.frame
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from shardflow_native import Scanner

REPOSITORY = Path(__file__).parents[2]
DATA = REPOSITORY / "tests/data"
PUBLIC = REPOSITORY.parent / "shared/public"
COMMAND = [sys.executable, "-m", "shardflow"]
MIB = 1 << 20

needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="../shared/public is absent")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# Each suffix, its name in a manifest, and a writer of one member.
CODECS = {
    "gz": ("gzip", lambda data: gzip.compress(data, mtime=0)),
    "zst": ("zstd", zstandard.ZstdCompressor(write_checksum=True).compress),
    "xz": ("xz", lambda data: lzma.compress(data, preset=0)),
    "bz2": ("bzip2", lambda data: bz2.compress(data, 1)),
    "lz4": ("lz4", lambda data: lz4.frame.compress(data, content_checksum=True)),
}


def program(name):
    """The path of a program in this environment, or else on the PATH."""
    found = shutil.which(name, path=with_our_programs()["PATH"])
    return found or pytest.skip(f"{name} is not installed")


def with_our_programs(**more):
    """An environment in which `shardflow` and `python` are those under test."""
    places = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return os.environ | {"PATH": places} | more


def write(path, content=b'{"a": 1}\n'):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def settle():
    """Let the files written so far grow old enough to be cached, which takes 30 ms."""
    time.sleep(0.05)


def wait_for(condition, seconds=60, pause=0.01):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} seconds"
        time.sleep(pause)
    return value


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return Path(path)


def json_lines(count, start=0):
    return b"".join(b'{"id": %d, "text": "row"}\n' % n for n in range(start, start + count))


def parquet_bytes(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def read_table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def facts(result):
    """All that a result says of the bytes."""
    names = ["size_bytes", "sha256", "row_count", "media_type", "compression", "schema", "problem"]
    return {name: getattr(result, name) for name in [*names, "note", "error"]}


def stream(name, data, pieces=(), **options):
    """Scan bytes in pieces of these sizes, in turn, or else whole."""
    scanner, sizes, at = Scanner(name, **options), itertools.cycle(pieces or [len(data)]), 0
    while at < len(data):
        size = next(sizes)
        scanner.update(data[at : at + size])
        at += size
    return scanner.finish()


def verdict(result):
    """The row count and the kind of problem."""
    return result.row_count, result.problem and result.problem["kind"]


def python(script, *arguments, **options):
    """Run a script in a new interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(os.fspath, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def output_of(script, *arguments, **options):
    done = python(script, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def run_example(name, *arguments):
    """Run a script of examples/, and return what it printed."""
    command = [sys.executable, REPOSITORY / "examples" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def cpu_seconds(process):
    """The processor time that a running process has used. Unlike the clock, it ignores load."""
    assert process.poll() is None, f"{process.args} has ended"
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def reading(*arguments, shard):
    """Run a command, and enter once it has opened the shard and worked for a moment."""

    def has_opened():
        assert process.poll() is None, process.stderr.read()
        with contextlib.suppress(FileNotFoundError):
            return shard in [link.readlink() for link in Path(f"/proc/{process.pid}/fd").iterdir()]

    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(has_opened)
            opened_at = cpu_seconds(process)
            wait_for(lambda: cpu_seconds(process) > opened_at + 0.1)
            yield process
        finally:
            process.kill()


def interrupt(process):
    """Press Ctrl-C. Return stderr, and the seconds for which each core then went on working."""

    def used_by_ended_children():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used_by_ended_children() + cpu_seconds(process)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=30)[1]
    return errors, (used_by_ended_children() - before) / len(os.sched_getaffinity(0))


def scan_measured(*paths):
    """Scan in a new process, and return each row count and problem, and the peak memory in MiB."""
    script = """
        import re, sys, shardflow_native
        results = shardflow_native.scan(sys.argv[1:], threads=2)
        peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
        print(([(r.row_count, r.problem and r.problem["kind"]) for r in results], int(peak) >> 10))
    """
    return ast.literal_eval(output_of(script, *paths))
