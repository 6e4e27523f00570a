"""The folder that a manifest's paths must stay in, as a manifest may come from anyone."""

import os
import unicodedata
from dataclasses import dataclass

from shardflow.storage import is_within, local_name, locate
from shardflow.storage._urls import is_url


@dataclass(frozen=True)
class Base:
    """With no folder, paths are opened as they stand. `explicit` also confines absolute ones."""

    folder: str | None
    explicit: bool

    def locate(self, path: str) -> str:
        return locate(self.folder or "", path)

    def refusal(self, path: str) -> str | None:
        """Return why the path must not be opened, if it must not."""
        if "\0" in path or not (path.isascii() or _is_encodable(path)):
            return f"Missing shard path: {path} (no file can have this name)"
        if self.folder is None:
            return None
        if ".." in path and ".." in path.split("/"):
            return f"Shard path escapes base directory: {path}"
        if is_url(self.folder) and os.path.isabs(path):
            return f"Absolute shard path is not allowed outside the base directory: {path}"
        if self.explicit and os.path.isabs(path):
            folders = (os.path.abspath(self.folder), os.path.realpath(self.folder))
            if not any(is_within(os.path.normpath(local_name(path)), f) for f in folders):
                return f"Absolute shard path is not allowed outside the base directory: {path}"
        return None

    def is_left_by_link(self, path: str) -> bool:
        if self.folder is None or is_url(self.folder):
            return False
        real = os.path.realpath(self.locate(path))
        no_link = os.path.isabs(path) and real == os.path.normpath(self.locate(path))
        return not no_link and not is_within(real, os.path.realpath(self.folder))

    def other_spelling(self, path: str) -> str:
        """Return a remark if the file is there under a name that looks the same."""
        for form in ("NFC", "NFD"):
            other = unicodedata.normalize(form, path)
            if other != path and not self.refusal(other) and os.path.lexists(self.locate(other)):
                return f" (a file has this name in another Unicode normalisation, {form})"
        return ""


def _is_encodable(path: str) -> bool:
    try:
        os.fsencode(local_name(path))
    except UnicodeError:
        return False
    return True
