"""The cache for files that the native scan does not read itself: those in stores, or by Ray."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import IO

from shardflow._scan.results import Facts
from shardflow._storage.documents import write_atomically
from shardflow._storage.paths import locate
from shardflow._storage.urls import is_url
from shardflow.models.table import Table


class Memory:
    """A job adds lines to a file of its own, and reads those of all jobs on the same store."""

    def __init__(self, folder: str, store: str, job: str, settings: object) -> None:
        name = sha256(json.dumps([store, settings]).encode()).hexdigest()[:16]
        self._folder = os.path.join(folder, "objects", name)
        self._path = os.path.join(self._folder, f"{job}.jsonl")
        self._file: IO[bytes] | None = None
        self.error: str | None = None

    def recall(self, wanted: Mapping[str, tuple[str, int | None]]) -> dict[str, Facts]:
        """Return what is known of these keys at these versions and sizes."""
        found = {}
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            with contextlib.suppress(OSError), open(os.path.join(self._folder, name), "rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError, TypeError):
                        key, *values = json.loads(line[17:])
                        facts = Facts(*values)
                        fits = wanted.get(key) == (facts.version, facts.size_bytes)
                        if fits and line[:17] == _mark(line[17:]):
                            found[key] = facts
        return found

    def add(self, key: str, facts: Facts) -> None:
        """At once, so that an interrupted job keeps it."""
        try:
            if self._file is None and self.error is None:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
                self._file.write(b"\n")  # after any line that a crash has cut
            if self._file is not None:
                self._file.write(_line(key, facts))
        except OSError as error:
            self.close()
            self.error = error.strerror

    def keep_only(self, known: Mapping[str, Facts]) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                write_atomically(self._path, (_line(*pair) for pair in known.items()))

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


def _line(key: str, facts: Facts) -> bytes:
    text = json.dumps([key, *facts], separators=(",", ":")).encode() + b"\n"
    return _mark(text) + text


def _mark(text: bytes) -> bytes:
    return sha256(text).hexdigest()[:16].encode() + b" "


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
