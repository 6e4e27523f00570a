"""Picks the backend for a URL, and caches it so that its connections are reused."""

import os
import re
import threading
from typing import Any

from shardflow._storage.options import options_for, scheme_aliases
from shardflow._storage.remote.backend import Backend
from shardflow._storage.remote.store import RemoteStore
from shardflow._storage.urls import normalize_url, redact_url
from shardflow.errors import InputError

# A backend is made again if an environment variable with one of these prefixes changes.
_VARIABLE_PREFIXES = (
    *("AWS_", "AZURE_", "FSSPEC_", "GOOGLE_", "HF_", "STORAGE_EMULATOR_"),
    *("CURL_CA_", "REQUESTS_CA_", "SSL_CERT_", "HTTP", "http", "NO_PROXY", "no_proxy"),
)
_LOGIN_IN_URL = r"^\w+://[^/:@]*:[^/]*@|[?&](sig|Signature|X-(Amz|Goog)-Signature)="
# These take their credentials only from options and the environment.
_CLOUD_SCHEMES = ("s3", "gcs", "abfs", "hf")
_MAX_CACHED = 16

# The newest is first. It is a list because the keys hold options, which cannot be hashed.
_cache: list[tuple[object, Backend]] = []
_lock = threading.RLock()


def store_for_url(url: str) -> RemoteStore:
    """Return the store that holds a URL, with the storage options that are in force for it."""
    url = normalize_url(url)
    scheme = scheme_aliases(url.partition(":")[0])[0]
    if scheme in _CLOUD_SCHEMES and re.search(_LOGIN_IN_URL, url):
        shown = redact_url(url).partition("?")[0]
        raise InputError(
            f"{shown}: give the login or signature as a storage option, not in the URL"
        )
    if re.match(r"\w+://[^/:@\[]*:(?!\d*(/|$))[^/@]*/.*@", url):
        raise InputError(f"{url.partition(':')[0]}://: write a slash in a password as %2F")
    options = {} if scheme == "zip" else dict(options_for(url))
    variables = [os.environ[key] + key for key in os.environ if key.startswith(_VARIABLE_PREFIXES)]
    key = (scheme, options, variables)
    with _lock:
        backend = next((cached for its_key, cached in _cache if its_key == key), None)
        if backend is None:
            backend = _create_backend(scheme, options)
            _cache[:] = [(key, backend), *_cache[: _MAX_CACHED - 1]]
    return RemoteStore(backend)


def _create_backend(scheme: str, options: dict[str, Any]) -> Backend:
    """Import only the backend that is needed, as most need an optional package."""
    match scheme:
        case "s3":
            from shardflow._storage.remote.s3 import S3Backend

            return S3Backend(_fsspec_config(scheme, S3Backend) | options)
        case "gcs":
            from shardflow._storage.remote.gcs import GcsBackend

            return GcsBackend(_fsspec_config(scheme, GcsBackend) | options)
        case "abfs":
            from shardflow._storage.remote.azure import AzureBackend

            return AzureBackend(_fsspec_config(scheme, AzureBackend) | options)
        case "hf":
            from shardflow._storage.remote.hub import HubBackend

            return HubBackend(_fsspec_config(scheme, HubBackend) | options)
        case "https":
            from shardflow._storage.remote.web import WebBackend

            return WebBackend(_fsspec_config(scheme, WebBackend) | options)
        case "zip":
            from shardflow._storage.remote.zip import ZipBackend

            return ZipBackend(store_for_url)
        case _:
            from shardflow._storage.remote.fsspec import FsspecBackend

            return FsspecBackend(scheme, options)


def _fsspec_config(scheme: str, backend: type[Backend]) -> dict[str, Any]:
    """Return the backend's options that are set in fsspec's configuration files and variables."""
    has_files = os.path.isdir(os.path.expanduser("~/.config/fsspec"))
    if not (has_files or any(key.startswith("FSSPEC_") for key in os.environ)):
        return {}
    from fsspec import config

    by_scheme: dict[str, Any] = {}
    config.set_conf_files(os.environ.get("FSSPEC_CONFIG_DIR", config.conf_dir), by_scheme)
    config.set_conf_env(by_scheme)
    return {
        # The value of an environment variable is always text.
        name: {"true": True, "false": False}.get(str(value).lower(), value)
        for alias in scheme_aliases(scheme)
        for name, value in by_scheme.get(alias, {}).items()
        if name in (backend.known_options or ())
    }


def _reset_after_fork() -> None:
    """Drop the cached backends, because a child must not use its parent's connections."""
    global _lock
    _lock = threading.RLock()
    _cache.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
