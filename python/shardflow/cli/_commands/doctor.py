"""`shardflow doctor`: checks the installation."""

from typing import Annotated

import typer

from shardflow.cli._console import FAILED, emit
from shardflow.cli._options import Format
from shardflow.doctor import diagnostics_to_json, diagnostics_to_markdown, run_diagnostics


def command(
    data_dir: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Also read every file in this folder as `shardflow index` would. Report how the "
            "files were read, how fast, and which are damaged.",
        ),
    ] = None,
    output_format: Format = "markdown",
) -> None:
    """Check that the installation works.

    This checks that the native extension computes SHA-256 correctly on this CPU, and warns if it is
    a slow debug build. The command exits with 1 if a check fails.

    Example: shardflow doctor --data-dir /data/corpus
    """
    checks = run_diagnostics(data_dir)
    render = diagnostics_to_json if output_format == "json" else diagnostics_to_markdown
    emit(render(checks))
    if not all(check.passed for check in checks):
        raise typer.Exit(FAILED)
