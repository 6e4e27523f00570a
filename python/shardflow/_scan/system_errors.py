"""Tells a failure of the machine or the network from a fault in one file.

The first must stop the run. It may not be recorded as damage, or make a file be skipped.
"""

import errno
import os
import re
from collections.abc import Iterable

from shardflow._storage.urls import is_url
from shardflow.errors import StoreError

_SHORTAGE_ERRNOS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOBUFS)
_FATAL_ERRNOS = (
    *(*_SHORTAGE_ERRNOS, errno.ENOSPC, errno.EDQUOT),
    *(errno.EPROTO, errno.ETIMEDOUT, errno.ENOTCONN, errno.ENETDOWN, errno.ENETUNREACH),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH),
)

# How Rust words an error of the system, in a result and in a panic.
_RUST_ERRNO = r"\(os error (\d+)\)$|Os \{ code: (\d+), kind"
# How C++, zstd, zlib and LZ4 word a lack of memory.
_NO_MEMORY = (
    r"std::bad_alloc|Allocation error ?: not enough memory|insufficient memory|allocation_failed"
)


def raise_if_fatal(error: OSError) -> None:
    """Raise the error again unless it is about the one file that it names."""
    is_bad_login = error.errno == errno.EPERM and is_url(str(error.filename))
    is_connection = isinstance(error, StoreError | ConnectionError)
    if is_connection or is_bad_login or error.errno in _FATAL_ERRNOS:
        raise error


def raise_if_out_of_resources(unreadable: Iterable[tuple[str, str]]) -> None:
    """Raise `OSError` if any of these paths failed for a lack of memory or file descriptors."""
    for path, cause in unreadable:
        for number in _SHORTAGE_ERRNOS:
            if os.strerror(number) in cause:
                raise OSError(number, cause, path)


def system_error(error: BaseException, path: str | None = None) -> OSError | None:
    """Return the `OSError` behind a library's exception, or None if the file is to blame.

    Libraries such as pyarrow and Vortex raise the same types for both.
    """
    text = str(error).partition("\nBacktrace")[0].rstrip()
    if isinstance(error, OSError) and error.errno:
        number = error.errno
    elif isinstance(error, MemoryError) or re.search(_NO_MEMORY, text):
        number = errno.ENOMEM
    elif found := re.search(_RUST_ERRNO, text):
        number = int(found[1] or found[2])
    else:
        return None
    if number == errno.EINVAL:  # a damaged offset in the file also causes this
        return None
    if number == errno.EAGAIN:  # a thread could not be started
        number = errno.ENOMEM
    return OSError(number, os.strerror(number), path)


def is_interruption(error: BaseException) -> bool:
    """Return whether this is Ctrl-C or an exit, which must not be handled as a library's error.

    A Rust panic is not an `Exception` either. Each library has its own class for one, so it is
    recognised by name.
    """
    return not isinstance(error, Exception) and type(error).__name__ != "PanicException"
