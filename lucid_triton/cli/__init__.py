"""The `lucid-triton` command. Each subcommand is a function in its own module."""

import sys
from typing import Annotated

import typer

from .. import __version__
from .check import check
from .compare import compare
from .doctor import doctor
from .emulate import emulate
from .profile import PASSES_ARGUMENTS_ON, profile
from .qualify import adopt, qualify, training_step
from .report import report
from .show import show
from .table import table
from .tune import tune
from .warm import warm

app = typer.Typer(
    help="Check, tune and measure lucid_triton's kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"lucid-triton {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.command()(check)
app.command()(report)
app.command()(compare)
app.command(context_settings=PASSES_ARGUMENTS_ON)(profile)
app.command()(tune)
app.command()(warm)
app.command()(qualify)
app.command()(adopt)
app.command()(training_step)
app.command()(show)
app.command(context_settings=PASSES_ARGUMENTS_ON)(emulate)
app.command()(doctor)
app.add_typer(table, name="table")


def main() -> None:
    try:
        app(prog_name="lucid-triton")
    except OSError as error:  # a full disk or a missing folder is no bug of ours, so it gets no traceback
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
