"""Makes sure that a task on another machine writes where the driver and the other tasks will look.

The same path may be another folder there. Only a name made for this job shows that it is not.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from shardflow._executors.base import Executor
from shardflow._rows.chunks import Chunks
from shardflow._storage.atomic import AtomicFile, errors_naming
from shardflow.errors import InputError

# Its argument begins with the path that it writes.
_Writer = Callable[[Chunks, Any], Any]


def require_scratch(folder: str | None) -> None:
    if folder is not None and _is_local(folder) and not os.path.isdir(folder):
        raise _unshared(os.path.dirname(folder), "give Context a spill_dir")


@contextlib.contextmanager
def witnessed(sink: _Writer, paths: list[str], executor: Executor) -> Iterator[_Writer]:
    """Return a sink that refuses to write these paths on a machine that has its own folders."""
    if executor.shares_files:
        yield sink
        return
    by_device: dict[int, str] = {}
    by_folder: dict[str, str] = {}
    with contextlib.ExitStack() as drafts:
        for folder, path in {_folder(path): path for path in paths if _is_local(path)}.items():
            with errors_naming(path):
                os.makedirs(folder, exist_ok=True)
                device = os.stat(folder).st_dev
            # A draft is never indexed, and is swept up after a kill. Each holds a descriptor.
            if device not in by_device:
                by_device[device] = drafts.enter_context(AtomicFile(path)).path
            by_folder[folder] = by_device[device]
        yield _Witnessed(sink, by_folder)


@dataclass(frozen=True)
class _Witnessed:
    sink: _Writer
    # For each folder, a file that the driver has just made on the same file system.
    witnesses: dict[str, str]

    def __call__(self, chunks: Chunks, argument: Any) -> Any:
        folder = _folder(argument[0])
        if folder in self.witnesses and not _sees(self.witnesses[folder], folder):
            raise _unshared(folder, "write to a folder")
        return self.sink(chunks, argument)


def _sees(witness: str, folder: str) -> bool:
    try:
        os.stat(witness)
        return os.stat(_folder(witness)).st_dev == os.stat(folder).st_dev
    except (FileNotFoundError, NotADirectoryError):
        return False


def _unshared(folder: str, remedy: str) -> InputError:
    return InputError(
        f"the node {os.uname().nodename} does not share {folder} with the driver; "
        f"{remedy} that every node has mounted at the same path"
    )


def _folder(path: str) -> str:
    return os.path.dirname(path) or os.curdir


def _is_local(path: str) -> bool:
    return "://" not in path
