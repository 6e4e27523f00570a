"""The errors and warnings that shardflow raises, besides the usual `OSError`s."""

import re

__all__ = [
    "FormatError",
    "InputError",
    "MissingInputError",
    "ShardError",
    "ShardflowError",
    "ShardflowWarning",
    "StoreError",
    "UnreadableError",
]


def redact_secrets(message: str) -> str:
    """Take the logins and the queries, which may be signatures, out of any URLs."""
    if "://" not in message:
        return message
    message = re.sub(
        r"(?<=://)[^\s/@:]*:[^\s/]*@|(?:(?<=http://)|(?<=https://))[^\s/]*@", "", message
    )
    return re.sub(r"\?[\w.%-]+=\S*?(?=!/|[:,;)'\"]*(\s|$))", "", message)


class ShardflowError(Exception):
    """The base of shardflow's own errors. The message names the file and the cause."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_secrets(a) if isinstance(a, str) else a for a in args))


class FormatError(ShardflowError, ValueError):
    """A manifest, plan or checkpoint is damaged, or is some other kind of file."""


class InputError(ShardflowError, ValueError):
    """The arguments ask for something that cannot or must not be done."""


class UnreadableError(ShardflowError, OSError):
    """Some paths could not be read, so a manifest would be untrue.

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
    """Among the unreadable paths is an input that does not exist or matches nothing."""


class StoreError(ShardflowError, OSError):
    """A store cannot be used at all: it does not answer, refuses the login, or lacks the bucket."""


class ShardError(ShardflowError, RuntimeError):
    """A pipeline gave up on the shard with the index `shard`. The cause is the original error."""

    def __init__(self, message: str, shard: int = -1) -> None:
        super().__init__(message)
        self.shard = shard


class ShardflowWarning(UserWarning):
    """Something was damaged, skipped or assumed, and the work went on."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))
