"""The `storage_options` in force, which follow a call into its threads and workers."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

StorageOptions = Mapping[str, Any]
# Options, after what a URL must begin with for them to apply. The longest wins, and then the last.
Access = tuple[tuple[str, StorageOptions], ...]

_access: contextvars.ContextVar[Access] = contextvars.ContextVar("access", default=())


def access(options: StorageOptions | None = None, prefix: str = "") -> Access:
    """Return what is in force, with these added."""
    if options is None:
        return _access.get()
    if not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
    return (*_access.get(), (prefix, dict(options)))


@contextlib.contextmanager
def granted(given: Access) -> Iterator[None]:
    token = _access.set(given)
    try:
        yield
    finally:
        _access.reset(token)


def using(options: StorageOptions | None) -> contextlib.AbstractContextManager[None]:
    return granted(access(options))


def iterating(given: Access, make: Callable[[], Iterable[T]]) -> Iterator[T]:
    """A generator's own `with` block would leak into its caller between items."""
    if not (given or _access.get()):
        yield from make()
        return
    context = contextvars.copy_context()
    context.run(_access.set, given)
    rest, end = iter(context.run(make)), object()
    try:
        while (item := context.run(next, rest, end)) is not end:
            yield item  # type: ignore[misc]
    finally:
        context.run(getattr(rest, "close", lambda: None))


def options_for(url: str) -> StorageOptions:
    fitting = [pair for pair in reversed(_access.get()) if url.startswith(pair[0])]
    return max(fitting, key=lambda pair: len(pair[0]), default=("", {}))[1]
