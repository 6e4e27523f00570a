"""Lists a large prefix with several cursors at once.

A store's pages must be fetched in turn, but a listing may start at any key. So each page suggests
keys further on, and new cursors start there. A cursor stops when its page ends in a key that
another has already passed. That needs no guess to be right, and no rule about the store's order.
"""

import functools
import os
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import NamedTuple

from shardflow._storage.remote.backend import ObjectInfo, bucket_and_key
from shardflow._threads import start_thread

_MAX_CURSORS = 16
# No cursor is added while the pages with nothing new outnumber half the others by this many.
_MAX_WASTED_PAGES = 24


class Page(NamedTuple):
    entries: list[ObjectInfo]
    # What fetches the next page, if there is one.
    token: str | None


def list_in_parallel(fetch: Callable[[str | None, str], Page], prefix: str) -> Iterator[ObjectInfo]:
    """Yield each object once, in no order. `fetch` takes a token, or else a key to start at."""
    page = fetch(None, "")
    yield from page.entries
    seen, tried = {entry.url for entry in page.entries}, set[str]()
    done: SimpleQueue[Page | BaseException] = SimpleQueue()
    running = useful = wasted = 0

    def run(token: str | None, start: str) -> None:
        try:
            done.put(fetch(token, start))
        except BaseException as error:
            # Nothing depends on a new cursor yet, and some stores refuse to start at a key.
            done.put(error if token else Page([], None))

    goes_on = page.token is not None
    while goes_on or running:
        if goes_on:
            # Two pages are not worth any guess.
            may_add = useful and wasted < useful // 2 + _MAX_WASTED_PAGES
            starts = [key for key in _keys_ahead(page, prefix) if may_add and key not in tried]
            tried.update(starts := starts[: _MAX_CURSORS - 1 - running])
            for token, start in [(page.token, ""), *((None, start) for start in starts)]:
                start_thread(functools.partial(run, token, start))
                running += 1
        if isinstance(arrived := done.get(), BaseException):
            raise arrived
        page, running = arrived, running - 1
        goes_on = page.token is not None and not (page.entries and page.entries[-1].url in seen)
        new = [entry for entry in page.entries if entry.url not in seen]
        seen.update(entry.url for entry in new)
        useful, wasted = useful + bool(new), wasted + (not new)
        yield from new


def _keys_ahead(page: Page, prefix: str) -> list[str]:
    """Guess keys that lie several pages apart, after this one.

    After the page from part-003000 to part-003999, they are part-01 to part-09, and then part-0:.
    """
    if not page.entries:
        return []
    keys = [bucket_and_key(entry.url)[1] for entry in page.entries]
    shared = len(os.path.commonprefix(keys))  # noqa: RUF071
    place = max(len(prefix), shared - 2)
    letters = sorted({key[n] for key in keys for n in (shared, shared + 1) if n < len(key)})
    stem, current = keys[-1][:place], keys[-1][place : place + 1]
    later = [letter for letter in letters if letter > current and letter.isascii()]
    return [stem + letter for letter in [*later, *(chr(ord(last) + 1) for last in later[-1:])]]
