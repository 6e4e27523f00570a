"""Errors for records that an output cannot hold."""

import contextlib
from collections.abc import Iterator

from shardflow.errors import InputError


class UnwritableError(InputError):
    """The writer adds its file's name, as it must not to an error from the steps before it."""


@contextlib.contextmanager
def naming(column: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # Arrow's errors are of these types too.
    except (ArithmeticError, NotImplementedError, TypeError, ValueError) as error:
        raise UnwritableError(
            f"the column {column!r} cannot be stored without loss: {error}"
        ) from None
