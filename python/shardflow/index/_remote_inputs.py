"""Sorts URLs into objects, folders and patterns, listing what it must on the way."""

import errno
import os
import re
from collections import defaultdict
from typing import TYPE_CHECKING

from shardflow._shards._patterns import expand_braces, has_wildcard, literal_start
from shardflow.errors import InputError
from shardflow.storage._stores import remote_store
from shardflow.storage._urls import is_web, public, top_of
from shardflow.storage.remote._objects import Objects, require_some_access

if TYPE_CHECKING:
    from shardflow.index._inputs import Inputs


def add_urls(inputs: "Inputs", urls: list[str], *, may_be_patterns: bool) -> None:
    objects = inputs.objects = inputs.objects or Objects()
    urls = _pinned(inputs, urls)
    if may_be_patterns:
        # As on a disk, a name that exists is no pattern.
        plain = [url for url in urls if not (is_web(url) and "{" in url)]
        found = zip(plain, objects.look_up(plain), strict=True)
        existing = {url for url, entry in found if not isinstance(entry, OSError)}
        choices = [(url, [url] if url in existing else expand_braces(url)) for url in urls]
        urls = []
        for argument, expanded in choices:
            for url in expanded if expanded == [argument] else _pinned(inputs, expanded):
                if url in existing or is_web(url) or not _add_pattern(inputs, argument, url):
                    urls.append(url)

    entries = objects.look_up(urls)
    can_list = bool(urls) and remote_store(urls[0]).backend.can_list
    if urls and not can_list:
        require_some_access(urls[0], (getattr(entry, "errno", None) for entry in entries))
    for url, entry in zip(urls, entries, strict=True):
        if not can_list and public(url).endswith("/"):
            objects.under(url)  # fails, and says why
        if not isinstance(entry, OSError):
            inputs.files.append(public(url))
        elif can_list and entry.errno in (errno.ENOENT, errno.EACCES) and objects.under(url):
            inputs.folders.append(public(url))
        else:
            inputs.unreadable.append((public(url), entry.strerror or str(entry)))


def _pinned(inputs: "Inputs", urls: list[str]) -> list[str]:
    """All of a repository's URLs get one commit."""
    pinned = []
    for url in urls:
        top = top_of(url)
        if "{" not in top:
            if top not in inputs.tops:
                inputs.tops[top] = remote_store(top).backend.pinned(top)
            url = inputs.tops[top] + url[len(top) :]
        pinned.append(url if is_web(url) else url.rstrip("/"))
    if len(places := sorted({public(top) for top in inputs.tops.values()})) > 1:
        raise InputError(f"{places[0]} and {places[1]} cannot be in one manifest; index them apart")
    return pinned


def _add_pattern(inputs: "Inputs", argument: str, url: str) -> bool:
    assert inputs.objects
    top = top_of(url)
    folder, names = top, url[len(top) + 1 :].split("/")
    while names and (
        not has_wildcard(names[0])
        or (not re.search(r"[*?]", names[0]) and inputs.objects.under(f"{folder}/{names[0]}"))
    ):
        folder = f"{folder}/{names.pop(0)}"
    if names:
        pattern = "/".join(names)
        searches = inputs.searches.setdefault(public(argument), defaultdict(list))
        searches[public(folder)].append(pattern)
        if folder != public(folder):  # only here is its signature known
            inputs.objects.under(folder, os.path.dirname(literal_start([pattern])))
    return bool(names)
