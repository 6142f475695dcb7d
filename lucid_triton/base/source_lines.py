"""The line of a user's program that led to the running code."""

import functools
import importlib.util
import inspect
import sysconfig
from pathlib import Path
from types import CodeType
from typing import NamedTuple

UNKNOWN = "unknown"


def source_line() -> str:
    """As `model.py:12`: the innermost that is not in Python's own library, torch, einops or this package."""
    frame = inspect.currentframe()
    while frame is not None:
        if name := _shown(frame.f_code.co_filename):
            return f"{printable(name)}:{frame.f_lineno}"
        frame = frame.f_back
    return UNKNOWN


class Caller(NamedTuple):
    code: CodeType  # of the function
    offset: int  # of the running instruction in it
    line: str


def direct_callers() -> list[Caller]:
    """The function that `source_line` names, and those outside it as far as each called the next directly."""
    found: list[Caller] = []
    frame = inspect.currentframe()
    while frame is not None:
        if name := _shown(frame.f_code.co_filename):
            found.append(Caller(frame.f_code, frame.f_lasti, f"{printable(name)}:{frame.f_lineno}"))
        elif found:
            break
        frame = frame.f_back
    return found


def printable(text: str) -> str:
    """A file's name or an argument may hold bytes that are not UTF-8. They become escapes, which can be written."""
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=4096)
def _shown(filename: str) -> str | None:
    if filename.startswith(("<frozen", "<eval_with_key>", "<lucid_triton")):
        return None
    path = Path(filename).absolute()
    if any(map(path.is_relative_to, _libraries())):
        return None
    if installed := [place for place, part in enumerate(path.parts) if part in ("site-packages", "dist-packages")]:
        return "/".join(path.parts[installed[-1] + 1 :])
    if path.is_relative_to(sysconfig.get_path("stdlib")):
        return None
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@functools.cache
def _libraries() -> list[Path]:
    found = map(importlib.util.find_spec, ("torch", "einops"))
    return [Path(__file__).parents[1], *(Path(spec.origin).parent for spec in found if spec and spec.origin)]
