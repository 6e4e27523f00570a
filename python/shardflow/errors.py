"""The exceptions that shardflow raises, and the warning that it gives.

Catch `ShardflowError` to handle any of these exceptions. Most are also a built-in type, such as
`ValueError` or `OSError`. A file that cannot be opened may raise a plain `OSError`, and an argument
of the wrong type raises `TypeError`.
"""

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
    """The base class of all of shardflow's own exceptions."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_secrets(a) if isinstance(a, str) else a for a in args))


class FormatError(ShardflowError, ValueError):
    """A file is damaged, or is not the kind of file that was expected.

    The file may be a manifest, a plan, a checkpoint or a shard. A stream also raises this for a
    damaged state.
    """


class InputError(ShardflowError, ValueError):
    """The arguments ask for something that is impossible or unsafe.

    Examples are a number that is out of range, and an output that would overwrite an input.
    """


class UnreadableError(ShardflowError, OSError):
    """Some files or folders could not be read, so the result would be incomplete.

    Attributes:
        failures: A `(path, cause)` pair for each of them.
    """

    def __init__(self, failures: list[tuple[str, str]]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        path, cause = self.failures[0]
        more = len(self.failures) - 1
        message = f"cannot read {path}: {cause}" + (f" (and {more} more)" if more else "")
        return redact_secrets(message)


class MissingInputError(UnreadableError, FileNotFoundError):
    """An input does not exist, or a pattern matches no file."""


class StoreError(ShardflowError, OSError):
    """A store, such as an S3 bucket or a web server, cannot be used at all.

    For example, it does not answer, it refuses the login, or the bucket does not exist.
    """


class SyncError(ShardflowError):
    """`sync_manifest` copied all that it could, but some files are still missing or wrong.

    Attributes:
        failures: A dict from the path of each such file to the reason.
        result: The `SyncResult`, which also says what was copied.
    """

    def __init__(self, failures: dict[str, str], result: object) -> None:
        super().__init__(failures, result)
        self.failures, self.result = failures, result

    def __str__(self) -> str:
        (path, reason), more = next(iter(self.failures.items())), len(self.failures) - 1
        return redact_secrets(f"{path}: {reason}" + (f" (and {more} more)" if more else ""))


class ShardError(ShardflowError, RuntimeError):
    """A pipeline gave up on one of its shards. The original exception is the `__cause__`.

    Attributes:
        shard: The number of that shard, counted from 0.
    """

    def __init__(self, message: str, shard: int = -1) -> None:
        super().__init__(message)
        self.shard = shard


class ShardflowWarning(UserWarning):
    """Something was damaged, skipped or assumed, but the work continued.

    The commands print the same messages on stderr. To make them errors in Python, call
    `warnings.simplefilter("error", ShardflowWarning)`.
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))


@contextlib.contextmanager
def prefix_input_errors(name: str) -> Iterator[None]:
    """Put a file's name before any `InputError` from code that sees only the file's content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
