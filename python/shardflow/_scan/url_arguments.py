"""Sorts URL arguments into the objects, folders and patterns of an `Inputs`."""

import contextlib
import errno
import os
import re
from collections import defaultdict

from shardflow._scan.inputs import Inputs
from shardflow._scan.patterns import expand_braces, has_wildcard, literal_start
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.listing import ObjectListing, require_some_access
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.errors import not_found_error
from shardflow._storage.urls import bucket_of, is_web, redact_url
from shardflow.errors import InputError


def add_urls(inputs: Inputs, urls: list[str], *, may_be_patterns: bool) -> None:
    """Add the URLs to `inputs`, asking the store what each one is."""
    objects = inputs.objects = inputs.objects or ObjectListing()
    urls = _pin_urls(inputs, urls)
    if may_be_patterns:
        # As on a disk, a name that exists is not a pattern.
        candidates = [url for url in urls if ("{" not in url if is_web(url) else url[-1] != "/")]
        found = zip(candidates, objects.look_up(candidates), strict=True)
        existing = {url for url, entry in found if not isinstance(entry, OSError)}
        choices = [(url, [url] if url in existing else expand_braces(url)) for url in urls]
        urls = []
        for argument, expanded in choices:
            for url in expanded if expanded == [argument] else _pin_urls(inputs, expanded):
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
                objects.under(url)  # raises an error that says why it cannot be listed
            entry = not_found_error(name)  # the slash asks for a folder, not for an object
        if can_list and _is_folder(objects, name, entry):
            inputs.folders.append(redact_url(name))
        elif isinstance(entry, OSError):
            raise_if_fatal(entry)
            inputs.unreadable.append((redact_url(name), entry.strerror or str(entry)))
        else:
            inputs.files.append(redact_url(name))


def _is_folder(objects: ObjectListing, url: str, entry: ObjectInfo | OSError) -> bool:
    if isinstance(entry, OSError):
        return entry.errno in (errno.ENOENT, errno.EACCES, errno.EPERM) and bool(objects.under(url))
    # An empty object may mark a folder. If listing is forbidden, it is taken for a file.
    with contextlib.suppress(PermissionError):
        return entry.size == 0 and bool(objects.under(url))
    return False


def _pin_urls(inputs: Inputs, urls: list[str]) -> list[str]:
    """Pin all of a repository's URLs to one commit, and refuse URLs of different buckets."""
    pinned = []
    for url in urls:
        bucket = bucket_of(url)
        if "{" not in bucket:
            if bucket not in inputs.pinned_buckets:
                inputs.pinned_buckets[bucket] = remote_store(bucket).backend.pinned(bucket)
            url = inputs.pinned_buckets[bucket] + url[len(bucket) :]
        pinned.append(url)
    if (
        len(buckets := sorted({redact_url(bucket) for bucket in inputs.pinned_buckets.values()}))
        > 1
    ):
        raise InputError(
            f"{buckets[0]} and {buckets[1]} cannot be in one manifest; index them apart"
        )
    return pinned


def _add_pattern(inputs: Inputs, argument: str, url: str) -> bool:
    """Add the URL as a search if it has a wildcard, and return whether it has."""
    assert inputs.objects
    bucket = bucket_of(url)
    folder, names = bucket, url[len(bucket) + 1 :].rstrip("/").split("/")
    while names and (
        not has_wildcard(names[0])
        or (not re.search(r"[*?]", names[0]) and inputs.objects.under(f"{folder}/{names[0]}"))
    ):
        folder = f"{folder}/{names.pop(0)}"
    if names:
        pattern = "/".join(names)
        searches = inputs.searches.setdefault(redact_url(argument), defaultdict(list))
        searches[redact_url(folder)].append(pattern)
        # Only the redacted URL is kept, so a signed one has to be listed here.
        if folder != redact_url(folder):
            inputs.objects.under(folder, os.path.dirname(literal_start([pattern])))
    return bool(names)
