"""Follows values that were loaded from memory whose contents are not known, to see that none decides anything."""

import functools
from collections.abc import Iterable

import numpy as np

from ..memory import KernelFault
from .instructions import SassInstruction
from .registers import TRUE
from .relevance import names_used

_ACROSS_THREADS = ("SHFL", "VOTE", "VOTEU", "REDUX", "R2UR", "LDS", "LDSM")
_NONE = ~TRUE


class UnknownValues(Exception):
    """Raised by a memory that does not know what these addresses hold."""


class Unknowns:
    """For each register, the threads in which it holds such a value."""

    def __init__(self) -> None:
        self._threads: dict[str, np.ndarray] = {}

    def check(self, op: SassInstruction, active: np.ndarray, mask: np.ndarray) -> None:
        """Raises `KernelFault` if one decides the address of `op`, where it jumps, or whether it does either."""
        if not self._threads or not (deciding := names_used(op).deciding):
            return
        if (self._in(deciding) & mask).any() or (self._in_guard(op) & active).any():
            raise KernelFault("its addresses or branches depend on values that are not known")

    def follow(self, op: SassInstruction, active: np.ndarray, mask: np.ndarray) -> bool:
        """Passes them on to the results of `op`. Says whether all of those are unknown, and so not worth computing."""
        if not self._threads:
            return False
        names = names_used(op)
        unknown = self._in(names.read)
        if op.name in _ACROSS_THREADS and unknown.any():
            unknown = TRUE
        unknown = unknown & mask | self._in_guard(op) & active
        for name in names.written:
            kept = self._threads.get(name, _NONE)
            self._threads[name] = unknown | (kept & ~mask if op.targets else kept)  # a store replaces little
        return not (mask & ~unknown).any()

    def add(self, op: SassInstruction, mask: np.ndarray) -> None:
        """The results of `op` are unknown."""
        for name in op.targets:
            self._threads[name] = self._threads.get(name, _NONE) | mask

    def _in(self, names: Iterable[str]) -> np.ndarray:
        return functools.reduce(np.logical_or, (self._threads[name] for name in names if name in self._threads), _NONE)

    def _in_guard(self, op: SassInstruction) -> np.ndarray:
        return self._in([op.guard.lstrip("!")] if op.guard else [])
