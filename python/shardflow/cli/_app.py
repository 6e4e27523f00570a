"""Picks the command, and turns whatever happens into an exit code."""

import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from shardflow import __version__
from shardflow.cli._console import FAILED, emit, error, warn
from shardflow.cli._storage import storage_option
from shardflow.errors import ShardflowError, ShardflowWarning, UnreadableError

_COMMANDS = (
    *("index", "merge", "inspect", "ls", "verify", "diff", "report", "export"),
    *("plan", "mark", "checkpoint", "head", "convert", "schema", "doctor"),
)


def dispatch(arguments: list[str]) -> int:
    is_named = bool(arguments) and arguments[0] in _COMMANDS
    app = typer.Typer(
        add_completion=not is_named,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_shardflow)
    # Only the command that is asked for is imported.
    for name in arguments[:1] if is_named else _COMMANDS:
        app.command(name)(import_module(f"shardflow.cli._commands.{name}").command)
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        command.params += [storage_option()] * (name != "schema")
        # \b keeps a paragraph on one line, so that it can be pasted.
        command.help = command.help.replace("Example:", "\b\nExample:")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ShardflowWarning)
            warnings.showwarning = lambda message, *_: warn(str(message))
            group.main(arguments, prog_name="shardflow")
    except SystemExit as stop:
        return int(stop.code or 0)
    except UnreadableError as failure:
        for path, cause in failure.failures:
            error(f"cannot read {path}: {cause}")
    except (ShardflowError, ValueError) as failure:
        error(str(failure))
    except OSError as failure:
        error(f"{failure.filename}: {failure.strerror}" if failure.filename else str(failure))
    except MemoryError:
        error("out of memory")
    return FAILED


def _show_version(asked: bool) -> None:
    if asked:
        emit(f"shardflow {__version__}")
        raise typer.Exit


def _shardflow(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Index folders of ML shards into a manifest; verify, diff, plan and resume from it."""
