"""Where the cache lies, and what one run calls its part of it."""

import json
import os
import re

from shardflow.models._tables import Table
from shardflow.storage import locate
from shardflow.storage._urls import is_url


def cache_folder() -> str:
    if chosen := os.environ.get("SHARDFLOW_CACHE_DIR"):
        return chosen
    home = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(
        home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "shardflow"
    )


def cache_settings(files: Table, base: str, job: object, reuse: bool) -> tuple[str, str, str, bool]:
    """`job` is all that tells this run's inputs and options from another's."""
    from hashlib import sha256

    scope = os.path.abspath(locate(base, files.common_folder()))
    name = sha256(
        json.dumps(
            [re.sub("@[0-9a-f]{40}", "", base) if is_url(base) else os.path.abspath(base), job]
        ).encode()
    ).hexdigest()[:16]
    return cache_folder(), scope, name, reuse
