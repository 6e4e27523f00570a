"""Errors about values, raised where the file is not known. A caller adds the file's name."""

import contextlib
from collections.abc import Iterator

from shardflow.errors import FormatError, InputError


class NoPythonValueError(FormatError):
    """An Arrow value has no equivalent in Python, such as a date after the year 9999."""


class UnwritableError(InputError):
    """The output format cannot hold a record.

    It has its own class so that a writer names its file in these errors only, and not in those
    that come from the steps that feed it.
    """


@contextlib.contextmanager
def storing_column(column: str) -> Iterator[None]:
    """Turn a failed conversion into an `UnwritableError` that names the column."""
    try:
        yield
    except InputError:
        raise
    # Arrow's errors are subclasses of these.
    except (ArithmeticError, NotImplementedError, TypeError, ValueError) as error:
        raise UnwritableError(
            f"the column {column!r} cannot be stored without loss: {error}"
        ) from None
