"""Runs a script or a module as `python` would, and tallies its moves."""

import contextlib
import importlib.machinery
import importlib.util
import runpy
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from ..engine.context import context
from . import dry_card
from .meta import Functions
from .tally import Tally


class Script(NamedTuple):
    name: str  # a path, or a module's name
    arguments: Sequence[str] = ()
    is_module: bool = False

    def __str__(self) -> str:
        return shlex.join([*["-m"] * self.is_module, self.name, *self.arguments])

    def exists(self) -> bool:
        """Imports nothing, since a package's own code belongs to the run."""
        if not self.is_module:
            return Path(self.name).is_file()
        first, *rest = self.name.split(".")
        with _as_main(self):
            spec = importlib.util.find_spec(first) if first else None
        for part in rest:
            folders = spec and spec.submodule_search_locations
            spec = importlib.machinery.PathFinder.find_spec(part, list(folders)) if folders else None
        return spec is not None


class Ending(NamedTuple):
    status: int
    cause: str = ""  # if the script did not get to its end


@contextlib.contextmanager
def tallying(tally: Tally, on_meta: bool = False) -> Iterator[None]:
    """Compiled code runs eagerly inside, as that is what `accelerate` speeds up."""
    if tally.on_dry_card:
        dry_card.use_fused_attention()
    with (
        torch.compiler.set_stance("force_eager"),
        torch.autograd.set_multithreading_enabled(False),  # a GPU's backward pass then shows who called it
        torch.device("meta") if on_meta else contextlib.nullcontext(),
        context.observing(tally.observe),
        Functions(tally, on_meta),
        tally,
    ):
        yield


def run(script: Script, tally: Tally, on_meta: bool) -> Ending:
    with _as_main(script), tallying(tally, on_meta):
        try:
            if script.is_module:
                runpy.run_module(script.name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(script.name, run_name="__main__")
        except KeyboardInterrupt:
            return Ending(130, "it was stopped with Ctrl-C")
        except SystemExit as end:
            if end.code not in (None, 0):
                return Ending(1, f"it exited with {end.code!r}")
        except Exception as error:
            _print_own_frames(error)
            return Ending(1, f"it raised {traceback.format_exception_only(error)[-1].strip().splitlines()[0]}")
    return Ending(0)


@contextlib.contextmanager
def _as_main(script: Script) -> Iterator[None]:
    before = sys.argv, sys.path
    folder = Path.cwd() if script.is_module else Path(script.name).resolve().parent
    sys.argv, sys.path = [script.name, *script.arguments], [str(folder), *sys.path]
    try:
        yield
    finally:
        sys.argv, sys.path = before


def _print_own_frames(error: Exception) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
