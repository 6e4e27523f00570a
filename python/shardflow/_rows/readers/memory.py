"""Asks for memory ahead of a library that would abort without it."""

import mmap

# Roughly the memory that decoding a footer takes, for each of its bytes.
FOOTER_GROWTH = 16


def has_room(size: int) -> bool:
    try:
        mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE).close()
    except (OSError, OverflowError):
        return False
    return True
