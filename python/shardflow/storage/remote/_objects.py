"""What one command has learned of a store, so that it lists nothing twice."""

import errno
from collections.abc import Iterable, Sequence

from shardflow.errors import InputError, StoreError
from shardflow.storage._stores import remote_store
from shardflow.storage._urls import public, top_of
from shardflow.storage.remote._backend import Entry, missing


class Objects:
    def __init__(self) -> None:
        # By public URL. An entry's own may be signed.
        self.entries: dict[str, Entry] = {}
        self._listed: dict[str, list[str]] = {}

    def under(self, folder: str, prefix: str = "") -> list[str]:
        """Return the names below a folder that begin so."""
        lead = public(folder).rstrip("/") + "/"
        start = lead + prefix
        whole = next(
            (names for done, names in self._listed.items() if start.startswith(done)), None
        )
        if whole is None:
            whole = self._listed[start] = []
            try:
                for entry in remote_store(folder).backend.list(folder, prefix, deep=True):
                    if (url := public(entry.url)).startswith(start) and not _is_marker(entry):
                        self.entries[url] = entry
                        whole.append(url)
            except BaseException:
                del self._listed[start]
                raise
        return [url[len(lead) :] for url in whole if url.startswith(start)]

    def look_up(self, urls: Sequence[str]) -> list[Entry | OSError]:
        """Ask only about those that no listing has covered. All must be of one store."""
        listed = tuple(self._listed)
        found: dict[str, Entry | OSError] = {}
        unknown = []
        for url in urls:
            if (key := public(url)) in self.entries or key.startswith(listed):
                found[url] = self.entries.get(key) or missing(url)
            else:
                unknown.append(url)
        if unknown:
            store = remote_store(unknown[0])

            def ask(url: str) -> Entry | OSError:
                try:
                    return store.entry(url)
                except OSError as error:
                    if isinstance(error, StoreError):
                        raise
                    return error

            found |= zip(unknown, store.each(ask, unknown), strict=True)
            for url in unknown:
                entry = found[url]
                if (
                    isinstance(entry, Entry)
                    and self.entries.setdefault(public(url), entry) != entry
                ):
                    raise InputError(f"{public(url)}: two inputs differ only in their queries")
        return [found[url] for url in urls]


def require_some_access(url: str, numbers: Iterable[int | None]) -> None:
    """Given each object's error number, say once what would else be said of each."""
    if set(numbers) == {errno.EACCES}:
        raise StoreError(f"{top_of(public(url))}: access is denied; check the credentials")


def _is_marker(entry: Entry) -> bool:
    """Consoles and Hadoop make these to stand for folders."""
    return not entry.size and entry.url.endswith(("/", "_$folder$"))
