"""Where bytes live. Private to shardflow."""

from shardflow.storage._documents import (
    HEAD,
    LARGEST_DOCUMENT,
    open_document,
    prepare_output,
    read_document,
    read_json,
    require_json_opening,
    write_atomically,
)
from shardflow.storage._drafts import TEMPORARY_FILES
from shardflow.storage._paths import StrPath, is_within, local_name, locate, stored_name

__all__ = [
    "HEAD",
    "LARGEST_DOCUMENT",
    "TEMPORARY_FILES",
    "StrPath",
    "is_within",
    "local_name",
    "locate",
    "open_document",
    "prepare_output",
    "read_document",
    "read_json",
    "require_json_opening",
    "stored_name",
    "write_atomically",
]
