"""Looks at single files beside those that a walk has found, on a disk or in a store."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardflow._native import are_files
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.paths import locate
from shardflow._storage.registry import remote_store, store_for

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing


class Probe(NamedTuple):
    """Answers questions about stored paths below `base`. What cannot be seen counts as absent."""

    base: str
    # What is known of the store, if the base is a URL.
    objects: "ObjectListing | None"

    def locate(self, path: str) -> str:
        """Return a path or URL to open. Only the listing has an object's URL with its signature."""
        local = locate(self.base, path)
        if self.objects is None:
            return local
        return getattr(self.objects.known(local), "url", None) or self.objects.with_login(local)

    def existing(self, paths: Sequence[str]) -> list[str]:
        """Return those of these paths that are files."""
        located = [locate(self.base, path) for path in paths]
        if self.objects is None:
            found = are_files(located) if located else []
        else:
            found = [not isinstance(each, OSError) for each in self.objects.look_up(located)]
        return [path for path, exists in zip(paths, found, strict=True) if exists]

    def names_in(self, folder: str) -> list[str]:
        """Return the names in a folder. In a store, return the paths of all the files below it."""
        try:
            if self.objects is None:
                return os.listdir(folder or os.curdir)
            return self.objects.under(folder) if remote_store(folder).backend.can_list else []
        except OSError as error:
            raise_if_fatal(error)
            return []

    def read_starts(self, paths: Sequence[str], limit: int) -> list[bytes]:
        """Return up to `limit` bytes of each file. The scan reports one that cannot be read."""

        def read(path: str) -> bytes:
            local, data = self.locate(path), bytearray()
            try:
                with store_for(local).open(local) as file:
                    while len(data) < limit and (
                        piece := file.read(min(1 << 20, limit - len(data)))
                    ):
                        data += piece
            except OSError as error:
                raise_if_fatal(error)
            return bytes(data)

        return store_for(self.base).each(read, paths)
