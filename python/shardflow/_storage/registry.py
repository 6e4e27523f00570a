"""Picks the store for a path. The remote stores are imported only when a URL needs one."""

import contextlib
from typing import TYPE_CHECKING

from shardflow._storage.local import LocalStore
from shardflow._storage.store import Store
from shardflow._storage.urls import is_url

if TYPE_CHECKING:
    from shardflow._storage.remote.store import RemoteStore


def store_for(path: str) -> Store:
    return remote_store(path) if is_url(path) else LocalStore()


def remote_store(url: str) -> "RemoteStore":
    from shardflow._storage.remote.registry import store_for_url

    return store_for_url(url)


def scratch_folder(parent: str | None) -> contextlib.AbstractContextManager[str]:
    """Make a job's scratch folder, below `parent` or else in the system's temporary folder."""
    import tempfile

    parent = parent or tempfile.gettempdir()
    return store_for(parent).scratch_folder(parent)


def lasting_folder(parent: str | None, name: str) -> contextlib.AbstractContextManager[str]:
    """Like `scratch_folder`, for files that are to outlast a failure. See `Store`."""
    import tempfile

    parent = parent or tempfile.gettempdir()
    return store_for(parent).lasting_folder(parent, name)
