"""Checks that the installation works, as `shardflow doctor` does."""

import contextlib
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from shardflow import _json, _native
from shardflow._scan.arguments import add_paths
from shardflow._scan.inputs import Inputs
from shardflow._storage.paths import StrPath, local_name
from shardflow._storage.urls import is_url
from shardflow._text import count_noun, markdown_table, markdown_text, readable_size
from shardflow.errors import UnreadableError
from shardflow.index.indexer import Indexer, IndexOptions, describe_problems
from shardflow.models.table import Table
from shardflow_native import kernels, scan

__all__ = ["DoctorCheck", "diagnostics_to_json", "diagnostics_to_markdown", "run_diagnostics"]

# NIST's long example message and its published digest.
_MESSAGE = b"a" * 1_000_000
_DIGEST = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"


_SAMPLE_FILES = 32
_METHODS = {
    "cached": "in the page cache, and read from there",
    "direct": "not cached, and read without filling the page cache",
    "evicting": "not cached, and read through the page cache, as direct reads are refused",
    "mapped": "read through the page cache, as the file system cannot say what is cached",
    "remote": "on a network or FUSE file system, and read many at a time through the page cache",
}


@dataclass(frozen=True)
class DoctorCheck:
    """The outcome of one check by `run_diagnostics`.

    Attributes:
        name: What was checked, such as `build`, `sha256` or `data`.
        passed: Whether the check passed.
        detail: What was found, whether or not the check passed.
    """

    name: str
    passed: bool
    detail: str

    def to_dict(self) -> dict[str, Any]:
        """Return the three fields as a dict."""
        return asdict(self)


def run_diagnostics(data_dir: StrPath | None = None) -> list[DoctorCheck]:
    """Check that the native extension computes SHA-256 correctly, and say how it was built.

    Args:
        data_dir: Also read every file in this folder or URL, as `index` would. The extra checks say
            how the files were read, how fast, and which are damaged.

    Returns:
        The outcome of each check. A check that fails does not raise.
    """
    threads = count_noun(_native.default_threads(), "thread")
    checks = [
        _check_build(),
        _check_kernel(),
        DoctorCheck("threads", True, f"{threads} by default"),
    ]
    if data_dir is not None and all(check.passed for check in checks):
        checks += _check_data(os.fspath(data_dir))
    return checks


def _check_build() -> DoctorCheck:
    if _native.DEBUG_BUILD:
        detail = "warning: a debug build, many times slower; build it with `make install`"
        return DoctorCheck("build", True, detail)
    return DoctorCheck("build", True, "release")


def _check_kernel() -> DoctorCheck:
    """Hash a known message with each SHA-256 kernel that a scan may use."""
    try:
        speeds = _native.kernel_speeds()
        with tempfile.NamedTemporaryFile() as file:
            file.write(_MESSAGE)
            file.flush()
            # A scan picks a kernel when it has exactly as many files as that kernel has lanes.
            batches = [scan([file.name] * lanes, threads=1) for _, lanes, _ in speeds]
    except (OSError, ValueError) as error:  # the latter if SHARDFLOW_KERNEL is wrong
        return DoctorCheck("sha256", False, str(error))
    passed = {result.sha256 for batch in batches for result in batch} == {_DIGEST}
    name, lanes, rate = speeds[-1]
    detail = (
        f"kernel {name} ({count_noun(lanes, 'lane')}, {rate:.1f} GB/s a core) gives "
        f"{'the known' if passed else 'a wrong'} digest; this CPU can run {', '.join(kernels())}"
    )
    return DoctorCheck("sha256", passed, detail)


def _check_data(folder: str) -> Iterator[DoctorCheck]:
    inputs = Inputs()
    add_paths(inputs, [folder])
    messages: list[str] = []
    indexer = Indexer(inputs, IndexOptions(), messages.append)
    try:
        files = indexer.find()
        method, started = _describe_reading(folder, files), time.perf_counter()
        manifest = indexer.scan(files).manifest
    except UnreadableError as error:
        for path, cause in error.failures:
            yield DoctorCheck("data", False, f"cannot read {path}: {cause}")
        return
    table, seconds = manifest._table(), time.perf_counter() - started
    found = f"{count_noun(len(table), 'file')}, {readable_size(manifest.total_size_bytes)}"
    if not len(table):
        found = "no files to index; name a folder that holds shards"
    yield DoctorCheck("data", len(table) > 0, f"{folder}: {found}")
    if len(table):
        rate = readable_size(round(manifest.total_size_bytes / seconds))
        speed = f"the whole folder was read in {seconds:.2f} s, at {rate}/s"
        yield DoctorCheck("reading", True, f"{method}; {speed}")
    problems = set(describe_problems(table))
    for message in messages:
        damaged = message in problems
        yield DoctorCheck("shard" if damaged else "note", not damaged, message)


def _describe_reading(folder: str, files: Table) -> str:
    """Say how a sample of the files will be read. Call it before they are."""
    if is_url(folder):
        return "downloaded from the store, and hashed as they arrive"
    sample = files.take(range(0, len(files), len(files) // _SAMPLE_FILES + 1)).column("path")
    methods = Counter[str]()
    for path in sample:
        with contextlib.suppress(OSError):  # The scan reports it.
            methods[_native.read_method(local_name(path))] += 1
    parts = (f"{count} {_METHODS[method]}" for method, count in methods.most_common())
    return f"of {count_noun(methods.total(), 'sampled file')}, {'; '.join(parts)}"


def diagnostics_to_json(checks: Iterable[DoctorCheck]) -> str:
    """Return the checks as JSON text, with the list under `checks` and a verdict under `passed`."""
    checks = list(checks)
    passed = all(check.passed for check in checks)
    return _json.dumps({"passed": passed, "checks": [check.to_dict() for check in checks]})


def diagnostics_to_markdown(checks: Iterable[DoctorCheck]) -> str:
    """Return the checks as a Markdown table, as `shardflow doctor` prints them."""
    rows = [
        (markdown_text(c.name), "pass" if c.passed else "fail", markdown_text(c.detail))
        for c in checks
    ]
    table = markdown_table(("Check", "Status", "Detail"), rows, "lll")
    return "\n".join(["# ShardFlow Doctor", "", *table])
