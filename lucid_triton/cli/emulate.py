"""`lucid-triton emulate`"""

import importlib.util
import os
import shutil
import signal
from typing import Annotated

import typer

from .options import fail


def emulate(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments.")],
    gpus: Annotated[int, typer.Option(metavar="N", help="How many cards torch finds.")] = 1,
    dry: Annotated[bool, typer.Option("--dry", help="Compute nothing large, so that any model fits.")] = False,
    no_values: Annotated[
        bool, typer.Option("--no-values", help="A dry card that computes nothing at all, for timing the host.")
    ] = False,
) -> None:
    """Run a command, and the processes that it starts, where torch finds emulated H100s. Their clock means nothing."""
    if importlib.util.find_spec("triton") is None:
        fail("the emulated card needs Linux and Triton, which is not installed")
    from ..emulator import card

    if not 1 <= gpus <= card.MOST_GPUS:
        fail(f"--gpus must be from 1 to {card.MOST_GPUS}, not {gpus}")
    if shutil.which(command[0]) is None:
        fail(f"there is no program named {command[0]!r} to run")
    try:
        environment = card.environment(gpus, dry or no_values, small_values=not no_values)
    except OSError as error:
        fail(f"the emulated card cannot be built: {error}")
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and the command would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)
