"""The errors and warnings that shardflow raises, besides the usual `OSError`s."""

__all__ = [
    "FormatError",
    "InputError",
    "MissingInputError",
    "ShardError",
    "ShardflowError",
    "ShardflowWarning",
    "UnreadableError",
]


class ShardflowError(Exception):
    """The base of shardflow's own errors. The message names the file and the cause."""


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


class ShardError(ShardflowError, RuntimeError):
    """A pipeline gave up on the shard with the index `shard`. The cause is the original error."""

    def __init__(self, message: str, shard: int = -1) -> None:
        super().__init__(message)
        self.shard = shard


class ShardflowWarning(UserWarning):
    """Something was damaged, skipped or assumed, and the work went on."""
