"""Sorts URLs into objects, folders and patterns, listing what it must on the way."""

import contextlib
import errno
import os
import re
from collections import defaultdict
from typing import TYPE_CHECKING

from shardflow._scan.patterns import expand_braces, has_wildcard, literal_start
from shardflow._scan.results import require_file_fault
from shardflow._storage.listing import ObjectListing, require_some_access
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo, not_found_error
from shardflow._storage.urls import bucket_of, is_web, redact_url
from shardflow.errors import InputError

if TYPE_CHECKING:
    from shardflow._scan.inputs import Inputs


def add_urls(inputs: "Inputs", urls: list[str], *, may_be_patterns: bool) -> None:
    objects = inputs.objects = inputs.objects or ObjectListing()
    urls = _pinned(inputs, urls)
    if may_be_patterns:
        # As on a disk, a name that exists is no pattern.
        plain = [url for url in urls if ("{" not in url if is_web(url) else url[-1] != "/")]
        found = zip(plain, objects.look_up(plain), strict=True)
        existing = {url for url, entry in found if not isinstance(entry, OSError)}
        choices = [(url, [url] if url in existing else expand_braces(url)) for url in urls]
        urls = []
        for argument, expanded in choices:
            for url in expanded if expanded == [argument] else _pinned(inputs, expanded):
                if url in existing or is_web(url) or not _add_pattern(inputs, argument, url):
                    urls.append(url)

    names = [url if is_web(url) else url.rstrip("/") for url in urls]
    entries = objects.look_up(names)
    can_list = bool(urls) and remote_store(urls[0]).backend.can_list
    if urls and not can_list:
        require_some_access(urls[0], (getattr(entry, "errno", None) for entry in entries))
    for url, name, entry in zip(urls, names, entries, strict=True):
        if redact_url(url).endswith("/"):
            if not can_list:
                objects.under(url)  # fails, and says why
            entry = not_found_error(name)  # an object of that name is not the folder
        if can_list and _is_folder(objects, name, entry):
            inputs.folders.append(redact_url(name))
        elif isinstance(entry, OSError):
            require_file_fault(entry)
            inputs.unreadable.append((redact_url(name), entry.strerror or str(entry)))
        else:
            inputs.files.append(redact_url(name))


def _is_folder(objects: ObjectListing, url: str, entry: ObjectInfo | OSError) -> bool:
    if isinstance(entry, OSError):
        return entry.errno in (errno.ENOENT, errno.EACCES, errno.EPERM) and bool(objects.under(url))
    # An empty object may stand for a folder. Reading it needs no right to list.
    with contextlib.suppress(PermissionError):
        return entry.size == 0 and bool(objects.under(url))
    return False


def _pinned(inputs: "Inputs", urls: list[str]) -> list[str]:
    """All of a repository's URLs get one commit."""
    pinned = []
    for url in urls:
        top = bucket_of(url)
        if "{" not in top:
            if top not in inputs.tops:
                inputs.tops[top] = remote_store(top).backend.pinned(top)
            url = inputs.tops[top] + url[len(top) :]
        pinned.append(url)
    if len(places := sorted({redact_url(top) for top in inputs.tops.values()})) > 1:
        raise InputError(f"{places[0]} and {places[1]} cannot be in one manifest; index them apart")
    return pinned


def _add_pattern(inputs: "Inputs", argument: str, url: str) -> bool:
    assert inputs.objects
    top = bucket_of(url)
    folder, names = top, url[len(top) + 1 :].rstrip("/").split("/")
    while names and (
        not has_wildcard(names[0])
        or (not re.search(r"[*?]", names[0]) and inputs.objects.under(f"{folder}/{names[0]}"))
    ):
        folder = f"{folder}/{names.pop(0)}"
    if names:
        pattern = "/".join(names)
        searches = inputs.searches.setdefault(redact_url(argument), defaultdict(list))
        searches[redact_url(folder)].append(pattern)
        if folder != redact_url(folder):  # only here is its signature known
            inputs.objects.under(folder, os.path.dirname(literal_start([pattern])))
    return bool(names)
