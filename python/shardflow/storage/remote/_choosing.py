"""Picks a URL's backend, and keeps it for its connections."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, cast

from shardflow.errors import InputError
from shardflow.storage._options import StorageOptions, options_for
from shardflow.storage._urls import public, top_of
from shardflow.storage.remote._backend import Backend

# Each backend's module and class, and its schemes, with fsspec's own name for it first.
_KINDS = {
    ("_s3", "S3"): ("s3", "s3a"),
    ("_gcs", "Gcs"): ("gcs", "gs"),
    ("_hub", "Hub"): ("hf",),
    ("_web", "Web"): ("https", "http"),
    ("_zip", "Zip"): ("zip",),
    ("_azure", "Azure"): ("abfs", "az", "abfss"),
}
_SCHEMES = {scheme: (kind, names) for kind, names in _KINDS.items() for scheme in names}
_SETTINGS = ("AWS_", "AZURE_", "FSSPEC_", "GOOGLE_", "HF_", "STORAGE_EMULATOR_")
_LOGIN = r"^\w+://[^/:@]*:[^/]*@|[?&](sig|Signature|X-(Amz|Goog)-Signature)="
_MOST_KEPT = 16

_kept: list[tuple[object, Backend]] = []
_lock = threading.RLock()


def backend_for(url: str, store_for: Callable[[str], Any]) -> Backend:
    scheme = url.partition(":")[0]
    (module, name), names = _SCHEMES.get(scheme, (("_other", "Other"), (scheme,)))
    if name not in ("Other", "Web", "Zip") and re.search(_LOGIN, url):
        shown = public(url).partition("?")[0]
        raise InputError(
            f"{shown}: give the login or signature as a storage option, not in the URL"
        )
    options = _own(options_for(url), names)
    environment = [os.environ[key] + key for key in os.environ if key.startswith(_SETTINGS)]
    identity = (top_of(url) if name == "Other" else name, options, environment)
    with _lock:
        for known, backend in _kept:
            if known == identity:
                return backend
        kind: Any = getattr(import_module(f"{__package__}.{module}"), name)
        if name in ("Zip", "Other"):
            backend = kind(store_for) if name == "Zip" else kind(top_of(url), options)
        else:
            backend = kind(_configured(names, kind.known_options) | options)
        _kept[:] = [(identity, backend), *_kept[: _MOST_KEPT - 1]]
    return cast(Backend, backend)


def other_schemes(urls: str) -> list[str]:
    """Those of the kinds of store that this text does not name."""
    named = set(re.findall(r"(\w+)://", urls.lower()))
    return [scheme for names in _KINDS.values() if named.isdisjoint(names) for scheme in names]


def under_schemes(options: StorageOptions) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k in _SCHEMES and isinstance(v, Mapping)}


def _own(options: StorageOptions, schemes: tuple[str, ...]) -> dict[str, Any]:
    """As in fsspec, options under a scheme's name are for that kind of store alone."""
    apart = {k for k, v in options.items() if k in (*_SCHEMES, *schemes) and isinstance(v, Mapping)}
    own = {key: value for key, value in options.items() if key not in apart}
    return own | {k: v for scheme in schemes if scheme in apart for k, v in options[scheme].items()}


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
