"""The files, folders and patterns that the user named. `arguments` fills them in."""

import errno
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardflow._scan.selection import Reasons
from shardflow._storage.urls import bucket_of, redact_url

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

NO_MATCH = "no file matches this pattern"
NO_SUCH_INPUT = os.strerror(errno.ENOENT)


@dataclass
class Inputs:
    """The arguments, sorted by kind. The working folder is the empty path."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    # For each argument with wildcards: the folders to walk, and the patterns below each.
    searches: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    skipped: Reasons = field(default_factory=list)
    unreadable: Reasons = field(default_factory=list)
    # What is known of the store, if the inputs are URLs.
    objects: "ObjectListing | None" = None
    # Each bucket or repository, and its URL pinned to one commit where the store has commits.
    pinned_buckets: dict[str, str] = field(default_factory=dict)
    has_local: bool = False

    def pinned(self, url: str) -> str:
        """Return a repository's URL with the commit that the inputs are pinned to."""
        bucket = bucket_of(url)
        pinned = self.pinned_buckets.get(bucket)
        return url if pinned is None else redact_url(pinned) + url[len(bucket) :]

    def anchors(self) -> set[str]:
        """Return the input folders, and the folders that hold the input files."""
        searched = (folder for search in self.searches.values() for folder in search)
        return {*self.folders, *searched, *map(os.path.dirname, self.files)}
