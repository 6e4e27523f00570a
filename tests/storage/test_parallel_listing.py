"""Many cursors list each key once, whatever the store makes of their guesses."""

import bisect
import hashlib
import random
import time

import pytest

from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.pages import Page, list_in_parallel

LAYOUTS = {
    "numbered": lambda n: f"d/part-{n:06}.parquet",
    "unpadded": lambda n: f"d/{n}.tar",
    "hashed": lambda n: f"d/{hashlib.md5(b'%d' % n).hexdigest()}",
    "folders": lambda n: f"d/dump=CC-{2000 + n // 700}/{n % 700:05}.gz",
    "japanese": lambda n: f"d/日本{chr(0x4E00 + n % 97)}/{n}",
}


class Store:
    def __init__(self, keys, size, find=bisect.bisect_right):
        self.keys, self.size, self.find = keys, size, find
        self.pages = self.running = self.most = 0

    def fetch(self, token, start):
        self.pages, self.running = self.pages + 1, self.running + 1
        self.most = max(self.most, self.running)
        time.sleep(0.002)
        self.running -= 1
        first = int(token) if token else self.find(self.keys, start) if start else 0
        entries = [ObjectInfo(f"s3://b/{key}", 1, "v") for key in self.keys[first:][: self.size]]
        return Page(entries, str(first + self.size) if first + self.size < len(self.keys) else None)

    def listed(self):
        return sorted(entry.url[7:] for entry in list_in_parallel(self.fetch, "d/"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_prefix_is_listed_in_parallel_with_little_waste(layout):
    store = Store(keys := sorted(map(LAYOUTS[layout], range(20_000))), 100)
    assert store.listed() == keys
    assert (store.most > 2, store.pages < 2 * 200) == (True, True)


def refuse(keys, start):
    raise OSError


@pytest.mark.parametrize(
    "find", [refuse, lambda *_: 0, lambda keys, start: hash(start) % len(keys)]
)
def test_a_store_may_have_any_order_and_start_anywhere(find):
    keys = [LAYOUTS["numbered"](n) for n in range(3000)]
    for order in (keys, random.Random(0).sample(keys, len(keys))):
        assert Store(order, 50, find).listed() == keys


def test_a_failed_page_fails_the_listing():
    store = Store([LAYOUTS["numbered"](n) for n in range(3000)], 100)

    def fetch(token, start):
        return refuse(token, start) if token == "1500" else store.fetch(token, start)

    with pytest.raises(OSError):  # noqa: PT011
        list(list_in_parallel(fetch, "d/"))
