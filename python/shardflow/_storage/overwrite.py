"""Stops a job from overwriting or removing its own inputs."""

import contextlib
import os
from collections.abc import Iterable

from shardflow._storage.paths import locate, stored_name
from shardflow._storage.urls import is_url, normalize_url, redact_url, split_zip
from shardflow.errors import InputError
from shardflow.models.table import Table

# Schemes that reach the same objects as another.
_EQUIVALENT_SCHEMES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az", "https": "http"}


class OutputGuard:
    """The targets that a job is about to replace or remove, under any of their names."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths = {key: path for path in paths for key in _identities(path)}

    def __bool__(self) -> bool:
        return bool(self._paths)

    def refuse(self, inputs: Iterable[str], role: str = "one of the inputs") -> None:
        """Raise if any of these paths is a target. `role` says in the message what they are."""
        for path in inputs if self._paths else ():
            for key in _identities(path):
                if key in self._paths:
                    target = redact_url(self._paths[key])
                    raise InputError(f"refusing to overwrite {target}: it is {role}")

    def refuse_shards(self, shards: Table, base: str) -> None:
        """Raise if one of a manifest's shards is a target.

        Only shards with a target's name or size are checked, as checking all could take minutes.
        """
        targets = set(self._paths.values())
        spellings = (
            name for path in targets for name in (redact_url(path), os.path.realpath(path))
        )
        names = tuple(stored_name(os.path.basename(name)) for name in spellings)
        sizes = {None, *(os.path.getsize(path) for path in targets if os.path.isfile(path))}
        pairs = zip(shards.column("path"), shards.column("size_bytes"), strict=True)
        candidates = (path for path, size in pairs if size in sizes or path.endswith(names))
        self.refuse((locate(base, path) for path in candidates), "one of the shards")


def _identities(path: str) -> list[object]:
    """Return keys for a file. Two paths name the same file if they share any key."""
    if (path := normalize_url(path)).startswith("zip://"):
        return _identities(split_zip(path)[0])
    if is_url(path):
        scheme, _, rest = redact_url(path).partition("://")
        return [f"{_EQUIVALENT_SCHEMES.get(scheme, scheme)}://{rest}"]
    keys: list[object] = []
    with contextlib.suppress(OSError, ValueError):
        keys.append(os.path.realpath(path))
        # This also sees through bind mounts and letter case, but only on one host.
        status = os.stat(path)
        keys.append((os.uname().nodename, status.st_dev, status.st_ino))
    return keys
