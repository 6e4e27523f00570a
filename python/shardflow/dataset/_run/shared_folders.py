"""Checks that a worker on another machine writes to the same folders as the driver sees.

The same path may be a different folder on that machine. The only proof that it is not is that the
worker can see a file or folder that the driver has made for this job.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator

from shardflow._storage.atomic import AtomicFile, errors_naming
from shardflow._storage.urls import is_url
from shardflow.errors import InputError

# For each output folder, a file that the driver has just made on the same file system.
MarkerFiles = dict[str, str]


@contextlib.contextmanager
def marker_files(outputs: Iterable[str]) -> Iterator[MarkerFiles]:
    """In the driver, keep markers for the folders of these paths during the `with` block."""
    markers: MarkerFiles = {}
    by_device: dict[int, str] = {}
    with contextlib.ExitStack() as stack:
        for folder, path in {_folder(path): path for path in outputs if not is_url(path)}.items():
            with errors_naming(path):
                os.makedirs(folder, exist_ok=True)
                device = os.stat(folder).st_dev
            # An uncommitted file is never indexed, and is cleaned up after a kill. It holds a file
            # descriptor, so there is one for each file system and not for each folder.
            if device not in by_device:
                by_device[device] = stack.enter_context(AtomicFile(path)).path
            markers[folder] = by_device[device]
        yield markers


def require_shared_output(path: str, markers: MarkerFiles) -> None:
    """In a worker, raise if the folder of this output is not the one that the driver sees."""
    folder = _folder(path)
    if folder in markers and not _is_on_same_device(markers[folder], folder):
        raise _not_shared_error(folder, "write to a folder")


def require_shared_scratch(folder: str | None) -> None:
    """In a worker, raise if the job's scratch folder, whose name is unique, is not there."""
    if folder is not None and not is_url(folder) and not os.path.isdir(folder):
        raise _not_shared_error(os.path.dirname(folder), "give Context a spill_dir")


def _is_on_same_device(marker: str, folder: str) -> bool:
    """Return False also if the marker or the folder is missing."""
    try:
        os.stat(marker)
        return os.stat(_folder(marker)).st_dev == os.stat(folder).st_dev
    except (FileNotFoundError, NotADirectoryError):
        return False


def _not_shared_error(folder: str, remedy: str) -> InputError:
    return InputError(
        f"the node {os.uname().nodename} does not share {folder} with the driver; "
        f"{remedy} that every node has mounted at the same path"
    )


def _folder(path: str) -> str:
    return os.path.dirname(path) or os.curdir
