"""Finds the folder that holds a manifest's shards, and keeps the manifest's paths inside it."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from shardflow._scan.selection import input_folder
from shardflow._storage.paths import StrPath, is_within, local_name, locate, stored_name
from shardflow._storage.registry import remote_store, store_for
from shardflow._storage.urls import bucket_of, is_url, normalize_url, redact_url
from shardflow.errors import InputError, ShardflowError
from shardflow.models import ShardManifest
from shardflow.models.record import is_shard

# A place is judged by this many records: on a disk by listing their folders, in a store by asking
# for each.
_SAMPLED_ON_DISK = 200
_SAMPLED_IN_STORE = 8
_REMEDY = "say where to read with --base-dir, or base_dir= in Python"


@dataclass(frozen=True)
class Base:
    """The folder that stored paths resolve against. With none, they are opened as they stand."""

    folder: str | None
    # The start of every stored path, for which the folder stands: a copy may have been renamed.
    prefix: str = ""

    @property
    def name(self) -> str:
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

    def is_left_by_link(self, path: str) -> bool:
        if self.folder is None or is_url(self.folder):
            return False
        return not is_within(os.path.realpath(self.locate(path)), os.path.realpath(self.folder))

    def other_spelling(self, path: str) -> str:
        """Return a remark if the file is there under a name that looks the same."""
        for form in ("NFC", "NFD"):
            other = unicodedata.normalize(form, path)
            if other != path and not self.refusal(other) and os.path.lexists(self.locate(other)):
                return f" (a file has this name in another Unicode normalisation, {form})"
        return ""


def base_of(manifest: ShardManifest, base_dir: StrPath | None, *, confined: bool = False) -> Base:
    """Return where to open the shards, or raise if the user could mean either of two places.

    A manifest that was copied with its data still names the original, so the folder of its own
    file is a candidate too. `confined` keeps a manifest with no root to the working folder.
    """
    if base_dir is not None:
        base = Base(normalize_url(os.fspath(base_dir)))
    elif manifest.root:
        base = Base(normalize_url(local_name(manifest.root)))
    else:
        base = Base(os.curdir if confined else None)
    if manifest._file is not None and len(manifest._table()):
        places = _Places(manifest, manifest._file)
        base = places.chosen_over(base) if base_dir is None else places.renamed(base)
    if base.folder and is_url(base.folder):
        return Base(remote_store(base.folder).backend.pinned(base.folder), base.prefix)
    return base


class _Places:
    """The places near a manifest's file where a copy of its data could be."""

    def __init__(self, manifest: ShardManifest, file: str) -> None:
        self._manifest, self._table, self._file = manifest, manifest._table(), file
        self._input_folder = input_folder(manifest.selection, self._table)
        spellings = [file] if is_url(file) else [file, os.path.realpath(file)]
        self._own_folders = list(dict.fromkeys(map(os.path.dirname, spellings)))

    def chosen_over(self, recorded: Base) -> Base:
        place = self._place(recorded)
        copies = self._holding(self._own_folders, besides=place)
        if is_url(self._file) and not is_url(place):
            # Whoever names a manifest in a store does not mean the disk that it was made from.
            if not copies:
                fault = f"its shards are not beside it in the store, and {place} is on this machine"
                raise InputError(f"{self._file}: {fault}; {_REMEDY}")
        else:
            rivals = copies or self._holding(self._parents_of_own(place), besides=place)
            if rivals and self._holds(recorded, if_unknown=True):
                raise self._ambiguous(rivals[0], recorded)
        if len(copies) > 1:
            raise self._ambiguous(*copies[:2])
        return copies[0] if copies else recorded

    def renamed(self, given: Base) -> Base:
        """The user may name the manifest's own folder, which a copy has under another name."""
        own = {_resolved(folder) for folder in self._own_folders}
        if self._input_folder and _resolved(given.name) in own and not self._holds(given):
            return next(filter(self._holds, self._renamings(given.folder or "")), given)
        return given

    def _parents_of_own(self, place: str) -> list[str]:
        """A copy may keep the manifest in a folder beside the data. That is too weak to go by."""
        if is_url(self._file) or any(is_within(place, _resolved(f)) for f in self._own_folders):
            return []
        return list(map(os.path.dirname, self._own_folders))

    def _holding(self, folders: list[str], besides: str) -> list[Base]:
        candidates = {self._place(base): base for folder in folders for base in self._in(folder)}
        return [
            base for place, base in candidates.items() if place != besides and self._holds(base)
        ]

    def _in(self, folder: str) -> Iterator[Base]:
        """The data's root is the folder, or lies in it under the last names that it had."""
        yield from self._renamings(folder)
        if not os.path.isabs(self._input_folder):
            root = self._manifest.root or ""
            names = root.removeprefix(bucket_of(root) if is_url(root) else "").strip("/").split("/")
            for start in range(len(names)):
                yield Base(locate(folder, "/".join(names[start:])).rstrip("/") or "/")
            yield Base(folder)

    def _renamings(self, folder: str) -> Iterator[Base]:
        ends = [at + 1 for at, letter in enumerate(self._input_folder) if letter == "/"]
        return (Base(folder, self._input_folder[:end]) for end in ends)

    def _place(self, base: Base) -> str:
        return _resolved(base.locate(self._input_folder))

    def _holds(self, base: Base, *, if_unknown: bool = False) -> bool:
        """One shard is enough, as a copy may have stopped early. A README is not."""
        is_remote = is_url(base.folder or "")
        count, most = len(self._table), _SAMPLED_IN_STORE if is_remote else _SAMPLED_ON_DISK
        sample = self._manifest._records_at(range(0, count, -(-count // most)))
        shards = [record for record in sample if is_shard(record)]
        paths = [r.path for r in shards or sample if not Base(None).refusal(r.path)]
        try:
            if is_remote:
                return any(store_for(base.name).each(_exists, map(base.locate, paths)))
            present = []
            for folder in {path[: path.rfind("/") + 1] for path in paths}:
                if os.path.isdir(local := base.locate(folder) or os.curdir):
                    if not (names := os.listdir(local)):
                        return True  # a copy that has only its folders so far
                    present += [folder + stored_name(name) for name in names]
        except (OSError, ShardflowError):
            return if_unknown
        rows = self._table.find_rows("path", present)[:most]
        return any(is_shard(record) or not shards for record in self._manifest._records_at(rows))

    def _ambiguous(self, first: Base, second: Base) -> InputError:
        places = f"its shards could be those in {self._named(first)} or in {self._named(second)}"
        return InputError(f"{self._file}: {places}; {_REMEDY}")

    def _named(self, base: Base) -> str:
        """Return what to give as the base directory."""
        is_absolute = os.path.isabs(self._input_folder) and not base.prefix
        return Base(self._input_folder).name if is_absolute else base.name


def _exists(url: str) -> bool:
    try:
        store_for(url).stamp(url)
    except FileNotFoundError:
        return False
    return True


def _resolved(folder: str) -> str:
    return redact_url(folder).rstrip("/") if is_url(folder) else os.path.realpath(folder)


def _is_encodable(path: str) -> bool:
    try:
        os.fsencode(local_name(path))
    except UnicodeError:
        return False
    return True
