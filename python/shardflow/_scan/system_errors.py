"""Tells a failure of the machine from damage, where a library raises one type for both."""

import errno
import os
import re

# How Rust words an error of the system, in a result and in a panic.
_RUST_ERRNO = re.compile(r"\(os error (\d+)\)$|Os \{ code: (\d+), kind")
# How C++, zstd, zlib and LZ4 word a lack of memory.
_NO_MEMORY = re.compile(
    r"std::bad_alloc|Allocation error ?: not enough memory|insufficient memory|allocation_failed"
)


def system_error(error: BaseException, path: str | None = None) -> OSError | None:
    """Return the system's own error, if that is what a library's complaint comes down to."""
    text = str(error).partition("\nBacktrace")[0].rstrip()
    if isinstance(error, OSError) and error.errno:
        number = error.errno
    elif isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        number = errno.ENOMEM
    elif found := _RUST_ERRNO.search(text):
        number = int(found[1] or found[2])
    else:
        return None
    if number == errno.EINVAL:  # a damaged offset makes a read fail so
        return None
    if number == errno.EAGAIN:  # there was no room for a thread
        number = errno.ENOMEM
    return OSError(number, os.strerror(number), path)


def is_interruption(error: BaseException) -> bool:
    """A Rust panic is no `Exception` either, and each library has its own class for one."""
    return not isinstance(error, Exception) and type(error).__name__ != "PanicException"
