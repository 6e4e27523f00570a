"""Picks a URL's backend, and keeps it for its connections."""

import os
import re
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

from shardflow._storage.options import options_for, schemes_like
from shardflow._storage.remote.backend import Backend
from shardflow._storage.urls import bucket_of, redact_url
from shardflow.errors import InputError

# Each backend's module and class, by fsspec's own name for its kind.
_KINDS = {
    "s3": ("s3", "S3"),
    "gcs": ("gcs", "Gcs"),
    "hf": ("hub", "Hub"),
    "https": ("web", "Web"),
    "zip": ("zip", "Zip"),
    "abfs": ("azure", "Azure"),
}
_SETTINGS = ("AWS_", "AZURE_", "FSSPEC_", "GOOGLE_", "HF_", "STORAGE_EMULATOR_")
_LOGIN = r"^\w+://[^/:@]*:[^/]*@|[?&](sig|Signature|X-(Amz|Goog)-Signature)="
_MOST_KEPT = 16

_kept: list[tuple[object, Backend]] = []
_lock = threading.RLock()


def backend_for(url: str, store_for: Callable[[str], Any]) -> Backend:
    names = schemes_like(url.partition(":")[0])
    module, name = _KINDS.get(names[0], ("fsspec", "Other"))
    if name not in ("Other", "Web", "Zip") and re.search(_LOGIN, url):
        shown = redact_url(url).partition("?")[0]
        raise InputError(
            f"{shown}: give the login or signature as a storage option, not in the URL"
        )
    options = {} if name == "Zip" else dict(options_for(url))
    environment = [os.environ[key] + key for key in os.environ if key.startswith(_SETTINGS)]
    identity = (bucket_of(url) if name == "Other" else name, options, environment)
    with _lock:
        for known, backend in _kept:
            if known == identity:
                return backend
        kind: Any = getattr(import_module(f"{__package__}.{module}"), name)
        if name in ("Zip", "Other"):
            backend = kind(store_for) if name == "Zip" else kind(bucket_of(url), options)
        else:
            backend = kind(_configured(names, kind.known_options) | options)
        _kept[:] = [(identity, backend), *_kept[: _MOST_KEPT - 1]]
    return cast(Backend, backend)


def _configured(schemes: tuple[str, ...], known: tuple[str, ...]) -> dict[str, Any]:
    """Return what fsspec's own files and variables say. It is imported only if there are any."""
    has_files = os.path.isdir(os.path.expanduser("~/.config/fsspec"))
    if not (has_files or any(key.startswith("FSSPEC_") for key in os.environ)):
        return {}
    from fsspec import config

    found: dict[str, Any] = {}
    config.set_conf_files(os.environ.get("FSSPEC_CONFIG_DIR", config.conf_dir), found)
    config.set_conf_env(found)
    given = {k: v for name in schemes for k, v in found.get(name, {}).items() if k in known}
    # A variable's value is always text.
    return {k: {"true": True, "false": False}.get(str(v).lower(), v) for k, v in given.items()}


def _forget() -> None:
    """A child must not talk on its parent's connections."""
    global _lock
    _lock = threading.RLock()
    _kept.clear()


os.register_at_fork(after_in_child=_forget)
