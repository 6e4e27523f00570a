"""Where scans keep their results, for `index --update`."""

import json
import os
import re

from shardflow._native import sha256_hex
from shardflow._scan.options import CacheSettings
from shardflow._storage.paths import locate
from shardflow._storage.urls import is_url
from shardflow.models.table import Table


def cache_folder() -> str:
    if chosen := os.environ.get("SHARDFLOW_CACHE_DIR"):
        return chosen
    home = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(
        home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "shardflow"
    )


def cache_settings(files: Table, base: str, job: object, reuse: bool) -> CacheSettings:
    """`job` is any JSON value that tells this run's inputs and options from another run's."""
    scope = os.path.abspath(locate(base, files.common_folder()))
    # Every commit of one repository belongs to the same job.
    location = re.sub("@[0-9a-f]{40}", "", base) if is_url(base) else os.path.abspath(base)
    name = sha256_hex(json.dumps([location, job]).encode())[:16]
    return CacheSettings(cache_folder(), scope, name, reuse)
