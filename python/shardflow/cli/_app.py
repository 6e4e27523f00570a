"""Builds the Typer application and runs the command that the arguments name."""

import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from shardflow import __version__
from shardflow.cli._console import emit, warn
from shardflow.cli._errors import run_reporting_errors
from shardflow.cli._storage_option import storage_option
from shardflow.errors import ShardflowWarning

# Each is a module in `_commands` with a function `command`. `--help` lists them in this order.
_COMMANDS = (
    *("index", "merge", "inspect", "ls", "verify", "sync", "diff", "report", "export"),
    *("plan", "mark", "checkpoint", "head", "convert", "schema", "doctor"),
)


def dispatch(arguments: list[str]) -> int:
    """Run the command, printing the library's warnings as they come, and return the exit code."""
    app = _build_app(arguments[0] if arguments and arguments[0] in _COMMANDS else None)
    with warnings.catch_warnings():
        warnings.simplefilter("always", ShardflowWarning)
        warnings.showwarning = lambda message, *_: warn(str(message))
        return run_reporting_errors(lambda: app.main(arguments, prog_name="shardflow"))


def _build_app(only: str | None) -> Any:
    """Build the application. If one command is named, no other is imported, to start sooner."""
    app = typer.Typer(
        add_completion=only is None,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_shardflow)
    for name in [only] if only else _COMMANDS:
        app.command(name)(import_module(f"shardflow.cli._commands.{name}").command)
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        if name != "schema":
            command.params.append(storage_option())
        # \b keeps the example from being wrapped, so that it can be pasted.
        command.help = command.help.replace("Example:", "\b\nExample:")
    return group


def _show_version(asked: bool) -> None:
    if asked:
        emit(f"shardflow {__version__}")
        raise typer.Exit


def _shardflow(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Index folders of ML shards into a manifest; verify, diff, plan and resume from it.

    A shard is one data file of a dataset. A manifest lists the shards, with the size, digest and
    row count of each. Start with `shardflow index`, and run `shardflow COMMAND --help` for the
    options of a command.
    """
