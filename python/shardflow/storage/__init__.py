"""Where bytes live. Private to shardflow."""

from shardflow.storage._documents import (
    TEMPORARY_FILES,
    prepare_output,
    read_json,
    write_atomically,
)
from shardflow.storage._paths import StrPath, is_within, local_name, stored_name

__all__ = [
    "TEMPORARY_FILES",
    "StrPath",
    "is_within",
    "local_name",
    "prepare_output",
    "read_json",
    "stored_name",
    "write_atomically",
]
