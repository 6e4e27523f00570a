"""Finds a manifest's base: the folder or URL that holds its shards.

A manifest that was copied with its data still has the original's root, so the folders near the
manifest's own file are candidates too. If the shards are in two places, the user must choose.
"""

import contextlib
import filecmp
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from shardflow._scan.selection import input_folder
from shardflow._storage.paths import StrPath, is_within, local_name, locate, stored_name
from shardflow._storage.registry import remote_store, store_for
from shardflow._storage.urls import bucket_of, is_url, normalize_url, redact_url
from shardflow.errors import InputError, ShardflowError
from shardflow.models import ShardManifest
from shardflow.models.record import is_shard

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

# How many records are sampled to see whether a candidate holds the data. On a disk their folders
# are listed. In a store each costs a request, so there are fewer.
_SAMPLE_SIZE_ON_DISK = 200
_SAMPLE_SIZE_IN_STORE = 8
_REMEDY = "say where to read with --base-dir (--root for index), or base_dir= in Python"


class Base(NamedTuple):
    """The folder that stored paths resolve against. With none, they are opened as they stand."""

    folder: str | None
    # The start of every stored path, which `folder` replaces. If `data/` was copied to `/copy`,
    # the prefix is `data/`, and the record `data/a.jsonl` is at `/copy/a.jsonl`.
    prefix: str = ""

    @property
    def name(self) -> str:
        """The absolute path, or the URL without its secrets."""
        folder = self.folder or ""
        return redact_url(folder) if is_url(folder) else os.path.abspath(folder)

    def locate(self, path: str) -> str:
        return locate(self.folder or "", path.removeprefix(self.prefix))

    def refusal(self, path: str) -> str | None:
        """Return why the path must not be opened, if it must not."""
        if "\0" in path or not (path.isascii() or _is_encodable(path)):
            return f"Missing shard path: {path} (no file can have this name)"
        if self.folder is None:
            return None
        below = path.removeprefix(self.prefix)
        if ".." in below and ".." in below.split("/"):
            return f"Shard path escapes base directory: {path}"
        if os.path.isabs(below):
            folders = () if is_url(self.folder) else (self.name, os.path.realpath(self.folder))
            if not any(is_within(os.path.normpath(local_name(below)), f) for f in folders):
                return f"Absolute shard path is not allowed outside the base directory: {path}"
        return None

    def new_listing(self) -> "ObjectListing | None":
        """Return the empty listing that a scan needs if the base is a URL, and otherwise None."""
        if not is_url(self.folder or ""):
            return None
        from shardflow._storage.listing import ObjectListing

        return ObjectListing()

    def escapes_by_link(self, path: str) -> bool:
        """Return whether a symbolic link leads this path out of the base."""
        if self.folder is None or is_url(self.folder):
            return False
        return not is_within(os.path.realpath(self.locate(path)), os.path.realpath(self.folder))

    def normalisation_hint(self, path: str) -> str:
        """Return a remark if a missing file exists under a name that looks the same."""
        import unicodedata

        for form in ("NFC", "NFD"):
            other = unicodedata.normalize(form, path)
            if other != path and not self.refusal(other) and os.path.lexists(self.locate(other)):
                return f" (a file has this name in another Unicode normalisation, {form})"
        return ""


def base_of(
    manifest: ShardManifest,
    base_dir: StrPath | None,
    *,
    confined: bool = False,
    to_check: bool = False,
) -> Base:
    """Return where to open the shards, or raise if the user could mean either of two places.

    With `confined`, a manifest that has no root can name only files below the working folder.
    With `to_check`, a copy that has only the manifest is refused, as it must not pass on the
    original's shards. A reader gets the right rows from those.
    """
    if base_dir == "":
        # It is probably an unset variable, and the working folder may hold the original.
        raise InputError("--base-dir (base_dir=) is an empty text; name a folder, such as '.'")
    if base_dir is not None:
        base = Base(normalize_url(os.fspath(base_dir)))
    elif manifest.root:
        base = Base(normalize_url(local_name(manifest.root)))
    else:
        base = Base(os.curdir if confined else None)
    if manifest._file is not None and len(manifest._table()):
        finder = _CopyFinder(manifest, manifest._file)
        base = finder.choose(base) if base_dir is None else finder.allow_for_renaming(base)
        if to_check and base_dir is None:
            finder.refuse_empty_copy(base)
    if base.folder and is_url(base.folder):
        return Base(remote_store(base.folder).backend.pinned(base.folder), base.prefix)
    return base


def misplaced_hint(manifest: ShardManifest, base: Base) -> str | None:
    """Return what to do if the base holds the shards without the folder that they were in."""
    if not len(manifest._table()) or not (renamed := _CopyFinder(manifest, "").as_renamed(base)):
        return None
    name, prefix = base.name.rstrip("/"), renamed.prefix
    copied = locate(name, os.path.basename(manifest._file or "manifest.json"))
    remedy = f"copy the manifest into it, and pass --manifest {copied} --base-dir {name}"
    if f"{name}/".endswith(f"/{prefix}"):
        remedy = f"pass --base-dir {name[: -len(prefix)] or '/'}"
    return f"the manifest's paths begin with {prefix}, but the files are in {name} itself; {remedy}"


class _CopyFinder:
    """Looks for a copy of a manifest's data near the manifest's own file."""

    def __init__(self, manifest: ShardManifest, file: str) -> None:
        self._manifest, self._table, self._file = manifest, manifest._table(), file
        # The stored folder that holds all the records.
        self._input_folder = input_folder(manifest.selection, self._table)
        # The folder of the file and, if that is a link, of its target.
        names = [file] if is_url(file) else [file, os.path.realpath(file)]
        self._manifest_folders = list(dict.fromkeys(map(os.path.dirname, names)))

    def choose(self, recorded: Base) -> Base:
        """Return a copy beside the manifest or else the recorded base. Raise if both have data."""
        original = self._data_folder(recorded)
        copies = self._find_copies(self._manifest_folders, original)
        if is_url(self._file) and not is_url(original):
            # Someone who names a manifest in a store does not mean the disk that it was made from.
            if not copies:
                raise InputError(
                    f"{self._file}: its shards are not beside it in the store, and {original} is "
                    f"on this machine; {_REMEDY}"
                )
        else:
            # A copy may keep its manifest in a folder beside the data. Shards in the parent folder
            # are enough to make the choice ambiguous, but too weak a sign to be chosen.
            rivals = copies or self._find_copies(self._parent_folders(original), original)
            if rivals and self._has_shards(recorded, if_unknown=True):
                raise self._ambiguity_error(rivals[0], recorded)
        if len(copies) > 1:
            raise self._ambiguity_error(*copies[:2])
        return copies[0] if copies else recorded

    def allow_for_renaming(self, given: Base) -> Base:
        """Add a prefix if the user named the manifest's own folder, and that is a renamed copy."""
        folders = {_resolve(folder) for folder in self._manifest_folders}
        if self._input_folder and _resolve(given.name) in folders and not self._has_shards(given):
            return self.as_renamed(given) or given
        return given

    def as_renamed(self, given: Base) -> Base | None:
        """Return the base with a prefix, if it holds the shards without their leading folders."""
        return next(filter(self._has_shards, self._renamed_bases(given.folder or "")), None)

    def refuse_empty_copy(self, chosen: Base) -> None:
        """Raise if the manifest's file was copied out of the data, and the shards were not."""
        file, data = self._file, chosen.locate(self._input_folder)
        if is_url(file) or is_url(data) or is_within(_resolve(data), os.path.dirname(file)):
            return
        twin = os.path.join(data, os.path.basename(file))
        with contextlib.suppress(OSError):
            if not os.path.samefile(twin, file) and filecmp.cmp(twin, file, shallow=False):
                fault = f"it is a copy of {os.path.abspath(twin)}, but no shard was copied with it"
                raise InputError(f"{file}: {fault}; {_REMEDY}")

    def _parent_folders(self, original: str) -> list[str]:
        """Return the folders above the manifest's, unless the original data lies below it."""
        folders = self._manifest_folders
        if is_url(self._file) or any(is_within(original, _resolve(f)) for f in folders):
            return []
        return list(map(os.path.dirname, folders))

    def _find_copies(self, folders: list[str], original: str) -> list[Base]:
        bases = {self._data_folder(b): b for folder in folders for b in self._candidates(folder)}
        return [base for data, base in bases.items() if data != original and self._has_shards(base)]

    def _candidates(self, folder: str) -> Iterator[Base]:
        """Yield each way in which the data could lie in this folder.

        For the root `/a/b`, that is the renamed bases, `folder/a/b`, `folder/b` and `folder`.
        """
        yield from self._renamed_bases(folder)
        if not os.path.isabs(self._input_folder):
            root = self._manifest.root or ""
            names = root.removeprefix(bucket_of(root) if is_url(root) else "").strip("/").split("/")
            for start in range(len(names)):
                yield Base(locate(folder, "/".join(names[start:])).rstrip("/") or "/")
            yield Base(folder)

    def _renamed_bases(self, folder: str) -> Iterator[Base]:
        """Yield this folder as a stand-in for each leading part of the input folder."""
        ends = [index + 1 for index, char in enumerate(self._input_folder) if char == "/"]
        return (Base(folder, self._input_folder[:end]) for end in ends)

    def _data_folder(self, base: Base) -> str:
        return _resolve(base.locate(self._input_folder))

    def _has_shards(self, base: Base, *, if_unknown: bool = False) -> bool:
        """Return whether any shard is there, since a copy may have stopped early.

        A file such as a README counts only if the sample has no real shard.
        """
        is_remote = is_url(base.folder or "")
        count = len(self._table)
        sample_size = _SAMPLE_SIZE_IN_STORE if is_remote else _SAMPLE_SIZE_ON_DISK
        sample = self._manifest._records_at(range(0, count, math.ceil(count / sample_size)))
        shards = [record for record in sample if is_shard(record)]
        paths = [r.path for r in shards or sample if not Base(None).refusal(r.path)]
        try:
            if is_remote:
                return any(store_for(base.name).each(_exists, map(base.locate, paths)))
            present = []
            for folder in {path[: path.rfind("/") + 1] for path in paths}:
                if os.path.isdir(local := base.locate(folder) or os.curdir):
                    if not (names := os.listdir(local)):
                        return True  # a copy in progress may have only its folders so far
                    present += [folder + stored_name(name) for name in names]
        except (OSError, ShardflowError):
            return if_unknown
        rows = self._table.find_rows("path", present)[:sample_size]
        return any(is_shard(record) or not shards for record in self._manifest._records_at(rows))

    def _ambiguity_error(self, first: Base, second: Base) -> InputError:
        one, other = self._as_base_dir(first), self._as_base_dir(second)
        if one == other:  # One of them is that folder itself, under another name.
            one, other = self._data_folder(first), self._data_folder(second)
        fault = f"its shards could be those in {one} or in {other}"
        return InputError(f"{self._file}: {fault}; {_REMEDY}")

    def _as_base_dir(self, base: Base) -> str:
        """Return what the user would pass as the base directory to choose this base."""
        is_absolute = os.path.isabs(self._input_folder) and not base.prefix
        return Base(self._input_folder).name if is_absolute else base.name


def _exists(url: str) -> bool:
    try:
        store_for(url).stamp(url)
    except FileNotFoundError:
        return False
    return True


def _resolve(folder: str) -> str:
    return redact_url(folder).rstrip("/") if is_url(folder) else os.path.realpath(folder)


def _is_encodable(path: str) -> bool:
    try:
        os.fsencode(local_name(path))
    except UnicodeError:
        return False
    return True
