"""The errors and warnings that shardflow raises, besides the usual `OSError`s."""

import contextlib
import re
from collections.abc import Iterator

__all__ = [
    "FormatError",
    "InputError",
    "MissingInputError",
    "ShardError",
    "ShardflowError",
    "ShardflowWarning",
    "StoreError",
    "SyncError",
    "UnreadableError",
]

# `user:password@` in any URL. In a web address a lone `user@` may be a token, so it matches too.
_URL_LOGIN = r"(?<=://)[^\s/@:]*:[^\s/]*@|(?:(?<=http://)|(?<=https://))[^\s/]*@"
# A query ends at the `!/` of a path inside a zip archive, or at the punctuation after the URL.
_URL_QUERY = r"\?[\w.%-]+=\S*?(?=!/|[:,;)'\"]*(\s|$))"


def redact_secrets(message: str) -> str:
    """Remove the login and the query, which may hold a signature, from each URL in a message."""
    if "://" not in message:
        return message
    return re.sub(_URL_QUERY, "", re.sub(_URL_LOGIN, "", message))


class ShardflowError(Exception):
    """The base of shardflow's own errors. The message names the file and the cause."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_secrets(a) if isinstance(a, str) else a for a in args))


class FormatError(ShardflowError, ValueError):
    """A manifest, plan or checkpoint is damaged, or is some other kind of file."""


class InputError(ShardflowError, ValueError):
    """The arguments ask for something that cannot or must not be done."""


class UnreadableError(ShardflowError, OSError):
    """Some paths could not be read, so a manifest would be incomplete.

    `failures` holds each path with its cause.
    """

    def __init__(self, failures: list[tuple[str, str]]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        path, cause = self.failures[0]
        more = len(self.failures) - 1
        return f"cannot read {path}: {cause}" + (f" (and {more} more)" if more else "")


class MissingInputError(UnreadableError, FileNotFoundError):
    """One of the unreadable paths is an input that does not exist or matches nothing."""


class StoreError(ShardflowError, OSError):
    """A store cannot be used at all: it does not answer, refuses the login, or lacks the bucket."""


class SyncError(ShardflowError):
    """A sync has copied all that it could, but some files are still missing or wrong.

    `failures` maps each path to the reason, and `result` is the whole `SyncResult`.
    """

    def __init__(self, failures: dict[str, str], result: object) -> None:
        super().__init__(failures, result)
        self.failures, self.result = failures, result

    def __str__(self) -> str:
        (path, reason), more = next(iter(self.failures.items())), len(self.failures) - 1
        return f"{path}: {reason}" + (f" (and {more} more)" if more else "")


class ShardError(ShardflowError, RuntimeError):
    """A pipeline gave up on the shard with the index `shard`. The cause is the original error."""

    def __init__(self, message: str, shard: int = -1) -> None:
        super().__init__(message)
        self.shard = shard


class ShardflowWarning(UserWarning):
    """Something was damaged, skipped or assumed, and the work went on."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))


@contextlib.contextmanager
def prefix_input_errors(name: str) -> Iterator[None]:
    """Put a file's name before any `InputError` from code that sees only the file's content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
