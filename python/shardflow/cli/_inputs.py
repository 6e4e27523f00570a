"""Opens what a command reads: manifests, their bases, and lists of names."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from shardflow._storage.documents import open_document
from shardflow._text import count_noun, strip_bom
from shardflow.cli._console import error, say, warn
from shardflow.errors import FormatError, InputError, prefix_input_errors
from shardflow.manifest.files import load_manifest
from shardflow.manifest.validate import SUPPORTED_VERSIONS, validate_manifest
from shardflow.models import SCHEMA_VERSION, ShardManifest
from shardflow.models.manifest import describe_missing

if TYPE_CHECKING:
    from shardflow.manifest.base import Base

_MAX_LIST_BYTES = 1 << 30


def refuse_folder(manifest: str) -> None:
    if os.path.isdir(manifest):
        raise InputError(f"{manifest} is a folder; `index` it with -o FILE, and give that manifest")


def open_manifest(
    path: str,
    *,
    may_be_part: bool = False,
    may_be_invalid: bool = False,
    warn: Callable[[str], None] = warn,
) -> ShardManifest:
    """Load a manifest, and refuse one that contradicts itself.

    Args:
        may_be_part: Give no warning if it is only one part of a dataset.
        may_be_invalid: Only warn of its faults. This is for commands that just show what it holds.
    """
    refuse_folder(path)
    manifest = load_manifest(path)
    faults = validate_manifest(manifest)
    if manifest.schema_version not in SUPPORTED_VERSIONS:
        raise FormatError(f"{path}: {faults[0]}; this shardflow reads {SCHEMA_VERSION}")
    if faults:
        more = f" (and {len(faults) - 1:,} more, which `verify` lists)" if faults[1:] else ""
        if not may_be_invalid:
            raise FormatError(f"{path}: {faults[0]}{more}")
        warn(f"{path}: {faults[0]}{more}")
    if not may_be_part:
        warn_if_part(path, manifest, warn)
    return manifest


def open_base(manifest: ShardManifest, base_dir: str | None, *, to_check: bool = False) -> "Base":
    """Find where the shards are, and say so. The manifest's paths may not lead outside that."""
    from shardflow.manifest.base import base_of

    base = base_of(manifest, base_dir, confined=True, to_check=to_check)
    if base_dir is None and base.folder != os.curdir:
        say(f"root: {base.name}")
    return base


def read_planned_rows(manifest: ShardManifest, path: str) -> list[int]:
    from shardflow.manifest.verify import find_planned_rows
    from shardflow.planner.files import load_plans

    plans = load_plans(path)
    with prefix_input_errors(path):
        return find_planned_rows(manifest, (record for plan in plans for record in plan.records))


def warn_if_part(path: str, manifest: ShardManifest, warn: Callable[[str], None] = warn) -> None:
    if manifest.part:
        part = f"{manifest.part['index']}/{manifest.part['count']}"
        warn(f"{path} is only part {part} of a dataset; `merge` joins the parts")


def warn_if_missing(path: str, manifest: ShardManifest) -> None:
    if manifest.missing:
        warn(f"{path}: {describe_missing(manifest.missing)}")


def report_faults(manifest: ShardManifest) -> bool:
    """Say what fails `--strict`, and return whether anything does."""
    if problems := len(manifest._table().rows_with_field("problem")):
        error(f"--strict: {count_noun(problems, 'file')} cannot be trusted")
    if manifest.missing:
        error(f"--strict: the dataset lacks {count_noun(len(manifest.missing), 'file')}")
    return bool(problems or manifest.missing)


def read_file_list(source: str) -> list[str]:
    """Return the listed paths. Spaces around one are dropped, unless a file has that very name."""
    return [os.fsdecode(_strip_unless_exists(name)) for name in read_names(source)]


def read_names(source: str) -> list[bytes]:
    """Return the names in a file, or on stdin for `-`: one a line, or each ended by NUL."""
    if source == "-":
        if sys.stdin is None:
            raise InputError("cannot read the list of files: standard input is closed")
        data = sys.stdin.buffer.read(_MAX_LIST_BYTES + 1)
    else:
        with open_document(source) as file:
            data = file.read(_MAX_LIST_BYTES + 1)
    if len(data) > _MAX_LIST_BYTES:
        raise InputError(f"{source}: the list of files is past the limit of 1 GiB")
    data = strip_bom(data)
    names = data.split(b"\0") if b"\0" in data else data.splitlines()
    return [name for name in names if name.strip()]


def _strip_unless_exists(name: bytes) -> bytes:
    return name if name.strip() == name or os.path.lexists(name) else name.strip()
