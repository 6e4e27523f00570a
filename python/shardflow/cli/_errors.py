"""The one place where an exception becomes a message and an exit code.

A user's error, such as a missing file, gets one line. Anything else is a bug and keeps its
traceback. Neither shows the secrets in a URL.
"""

from collections.abc import Callable

from shardflow.cli._console import FAILED, error, say
from shardflow.errors import ShardError, ShardflowError, UnreadableError

# Python and the extension have only a plain `ValueError` for a path with a NUL in it, which a
# manifest may hold, and for an unknown kernel. Their messages contain these words.
_BAD_INPUT_WORDS = ("embedded null", "SHARDFLOW_KERNEL")


def run_reporting_errors(command: Callable[[], object]) -> int:
    """Run a command and return its exit code. A user's error is printed, and a bug is raised."""
    try:
        command()
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as failure:
        if not (lines := _describe_user_error(failure)):
            raise
        for line in lines:
            error(line)
        return FAILED
    return 0


def report_bug(bug: Exception) -> int:
    """Print the traceback through `say`, which redacts it, and return the exit code."""
    import traceback

    for line in "".join(traceback.format_exception(bug)).splitlines():
        say(line)
    return FAILED


def _describe_user_error(failure: BaseException) -> list[str]:
    """Return the lines that explain a failure, or none if it is a bug."""
    if isinstance(failure, ShardError) and failure.__cause__ is not None:
        # No command runs a user's code, so what a worker raised is judged like any other failure.
        return [str(failure)] if _describe_user_error(failure.__cause__) else []
    if isinstance(failure, UnreadableError):
        return [f"cannot read {path}: {cause}" for path, cause in failure.failures]
    # A `UnicodeError` comes from a name that the file system or the output cannot encode.
    if isinstance(failure, ShardflowError | UnicodeError):
        return [str(failure)]
    if isinstance(failure, OSError):
        return [f"{failure.filename}: {failure.strerror}" if failure.filename else str(failure)]
    if isinstance(failure, MemoryError):
        return ["out of memory"]
    if isinstance(failure, ValueError) and any(word in str(failure) for word in _BAD_INPUT_WORDS):
        return [str(failure)]
    return []
