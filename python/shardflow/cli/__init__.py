"""The `shardflow` command."""

import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

__all__ = ["main", "run"]

_INTERRUPTED = 130


def run(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default that of `sys.argv`, and return its exit code."""
    try:
        from shardflow.cli._app import dispatch

        return dispatch([str(word) for word in (sys.argv[1:] if argv is None else argv)])
    except KeyboardInterrupt:
        return _INTERRUPTED


def main() -> NoReturn:
    """Run one command and exit."""
    # A command makes no cycles worth collecting, and each pass over a large manifest is slow.
    gc.disable()
    code = run()
    gc.freeze()  # also spares the pass at exit
    gc.enable()
    sys.exit(code)
