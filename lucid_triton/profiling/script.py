"""Runs a script as `python` would, and tallies its moves."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from ..engine.context import context
from .meta import Functions
from .tally import Tally


class Ending(NamedTuple):
    status: int
    cause: str = ""  # if the script did not get to its end


def run(script: Path, arguments: Sequence[str], tally: Tally, on_meta: bool) -> Ending:
    """What the script asks `torch.compile` for runs eagerly, as that is what `accelerate` speeds up."""
    with (
        _as_main(script, arguments),
        torch.compiler.set_stance("force_eager"),
        torch.device("meta") if on_meta else contextlib.nullcontext(),
        context.observing(tally.observe),
        Functions(tally, on_meta),
        tally,
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except KeyboardInterrupt:
            return Ending(130, "it was stopped with Ctrl-C")
        except SystemExit as end:
            if end.code not in (None, 0):
                return Ending(1, f"it exited with {end.code!r}")
        except Exception as error:
            _print_own_frames(error, script)
            return Ending(1, f"it raised {traceback.format_exception_only(error)[-1].strip().splitlines()[0]}")
    return Ending(0)


@contextlib.contextmanager
def _as_main(script: Path, arguments: Sequence[str]) -> Iterator[None]:
    before = sys.argv, sys.path
    sys.argv, sys.path = [str(script), *arguments], [str(script.resolve().parent), *sys.path]
    try:
        yield
    finally:
        sys.argv, sys.path = before


def _print_own_frames(error: Exception, script: Path) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
