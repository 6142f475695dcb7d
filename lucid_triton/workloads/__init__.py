"""Workloads: the calls that get checked, tuned and reported, built in or read from a file."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from .entries import WorkloadError
from .reader import read
from .specs import TensorSpec
from .tensors import Input, leaves, random_like
from .workload import Workload
from .writer import write

__all__ = [
    "GROUPS",
    "Input",
    "TensorSpec",
    "Workload",
    "WorkloadError",
    "builtin",
    "leaves",
    "random_like",
    "read",
    "select",
    "write",
]

GROUPS = ("core", "chains", "extra", "layout", "hard", "launch")


def builtin(*groups: str) -> list[Workload]:
    """The built-in workloads of these groups, or of all.

    `core` has single ops as real models call them, `chains` fused ones, `extra` further ops, `layout` models' copies,
    casts and joins, `hard` narrow, odd or transposed shapes, and `launch` calls so small that the launch is their cost.
    """
    folder = Path(__file__).with_name("builtin")
    return [w for group in groups or GROUPS for w in read(folder / f"{group}.json", validate=False)]


def select(workloads: Sequence[Workload], patterns: Iterable[str]) -> list[Workload]:
    """Those whose name, group or op matches any of the patterns, which may have wildcards. All if there is none."""
    chosen: set[str] = set()
    for pattern in patterns:
        matches = {w.name for w in workloads if w.name == pattern} or {
            w.name for w in workloads if any(fnmatchcase(label, pattern) for label in (w.name, w.group, w.op))
        }
        if not matches:
            names = ", ".join(w.name for w in workloads[:50]) + (", ..." if len(workloads) > 50 else "")
            raise WorkloadError(f"no workload matches {pattern!r}; there are: {names}")
        chosen |= matches
    return [w for w in workloads if not chosen or w.name in chosen]
