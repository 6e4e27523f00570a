"""Runs the `shardflow` command from Python."""

# `_app` picks a module from `_commands`, which parses its arguments, calls the library and prints
# the result. `_errors` decides what a failure prints.

import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

__all__ = ["main", "run"]

_EXIT_INTERRUPTED = 130


def run(argv: Sequence[str] | None = None) -> int:
    """Run one command in this process, and return its exit code.

    A mistake in the input or the environment is printed on stderr, and gives an exit code other
    than 0. Any other exception is a bug in shardflow, and is raised.

    Args:
        argv: The words after `shardflow`, such as `["index", "data", "-o", "corpus.json"]`. The
            default is `sys.argv[1:]`.
    """
    try:
        # Imported here, so that a Ctrl-C during start-up is quiet too.
        from shardflow.cli._app import dispatch

        return dispatch([str(word) for word in (sys.argv[1:] if argv is None else argv)])
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its code. The `shardflow` program calls this."""
    # A command makes no cycles worth collecting, and each pass over a large manifest is slow.
    gc.disable()
    try:
        code = run()
    except Exception as error:
        from shardflow.cli._errors import report_bug

        code = report_bug(error)
    gc.freeze()  # also spares the pass at exit
    gc.enable()
    sys.exit(code)
