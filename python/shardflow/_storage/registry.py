"""Picks a path's store, and makes scratch folders."""

import contextlib
import os
from collections.abc import Iterator
from hashlib import sha256
from typing import TYPE_CHECKING

from shardflow._storage.atomic import claim
from shardflow._storage.local import LocalStore
from shardflow._storage.store import Stamp, Store
from shardflow._storage.urls import is_url, normalize_url

if TYPE_CHECKING:
    from shardflow._storage.remote.store import RemoteStore

__all__ = ["Stamp", "name_digest", "remote_store", "scratch_folder", "store_for"]


def name_digest(path: str) -> str:
    """Stands for a file's name inside other names, which must not grow too long."""
    return sha256(os.fsencode(os.path.basename(path))).hexdigest()[:24]


def store_for(path: str) -> Store:
    return remote_store(path) if is_url(path) else LocalStore()


def remote_store(url: str) -> "RemoteStore":
    from shardflow._storage.remote.registry import backend_for
    from shardflow._storage.remote.store import RemoteStore

    return RemoteStore(backend_for(normalize_url(url), store_for))


@contextlib.contextmanager
def scratch_folder(parent: str | None) -> Iterator[str]:
    """Make a private folder for a job, and remove any that a killed job on this host has left."""
    import shutil
    import tempfile

    if parent is not None and is_url(parent):
        store, folder = (
            remote_store(parent),
            f"{parent.rstrip('/')}/.shardflow/{os.urandom(12).hex()}",
        )
        store.prepare(f"{folder}/spill")
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):
                store.remove_all(folder)
        return
    parent, prefix = os.path.abspath(parent or tempfile.gettempdir()), ".shardflow-spill-"
    os.makedirs(parent, exist_ok=True)
    prefix += f"{name_digest(os.uname().nodename)[:8]}-"
    for name in os.listdir(parent):
        if name.startswith(prefix):
            with (
                contextlib.suppress(OSError),
                open(os.path.join(parent, name, "owner"), "r+") as file,
            ):
                if claim(file.fileno()):
                    shutil.rmtree(os.path.dirname(file.name))
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    try:
        with open(os.path.join(folder, "claim"), "w") as owner:
            claim(owner.fileno())
            os.rename(owner.name, os.path.join(folder, "owner"))
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
