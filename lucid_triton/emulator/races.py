"""Finds shared-memory accesses whose order only the emulator's lock step decides."""

from typing import NamedTuple

import numpy as np

from .memory import KernelFault


class SharedAccess(NamedTuple):
    instruction: str
    threads: np.ndarray
    offsets: np.ndarray  # into the shared memory of the whole batch
    size: int
    store: bool

    def only(self, kept: np.ndarray) -> "SharedAccess":
        return self._replace(threads=self.threads[kept], offsets=self.offsets[kept])

    def cells(self, unit: int) -> np.ndarray:
        """A row for each thread: the `unit`-byte cells that it touches."""
        return (self.offsets // unit)[:, None] + np.arange(self.size // unit)


class RaceCheck:
    """Keeps the accesses since the last barrier, and holds them against each other at the next one.

    A block's barrier orders everything in it. A warp's barrier orders its own lanes.
    """

    def __init__(self, shared_bytes: int) -> None:
        self._bytes = shared_bytes
        self._since_block_barrier: list[SharedAccess] = []
        self._since_warp_barrier: list[SharedAccess] = []

    def add(self, access: SharedAccess, whole_warp: bool = False) -> None:
        """With `whole_warp`, a warp makes the access as one, so its lanes cannot race."""
        self._since_block_barrier.append(access)
        if not whole_warp:
            self._since_warp_barrier.append(access)

    def warp_barrier(self, arrived: np.ndarray | None) -> None:
        ordered, self._since_warp_barrier = _split(self._since_warp_barrier, arrived)
        self._check(ordered, 1)

    def block_barrier(self, arrived: np.ndarray | None) -> None:
        same = arrived is None and len(self._since_block_barrier) == len(self._since_warp_barrier)
        same = same and all(a is b for a, b in zip(self._since_block_barrier, self._since_warp_barrier, strict=True))
        self.warp_barrier(arrived)
        ordered, self._since_block_barrier = _split(self._since_block_barrier, arrived)
        if not same:
            self._check(ordered, 32)

    def _check(self, accesses: list[SharedAccess], group: int) -> None:
        """Raises if one group of threads writes a byte that another reads or writes."""
        stores, loads = [a for a in accesses if a.store], [a for a in accesses if not a.store]
        if not stores or len(accesses) == 1:
            return
        unit = min(access.size for access in accesses)
        writers = np.full(self._bytes // unit, -1, np.int16)
        for access in stores + loads:
            cells, groups = access.cells(unit), (access.threads // group)[:, None]
            found = writers.take(cells)
            if (clashes := (found >= 0) & (found != groups)).any():
                cell = cells[clashes][0]
                store = next(store for store in stores if (store.cells(unit) == cell).any())
                raise KernelFault(
                    f"shared-memory race: no barrier lies between `{store.instruction}` "
                    f"and another thread's `{access.instruction}`"
                )
            if access.store:
                writers[cells] = groups


def _split(accesses: list[SharedAccess], arrived: np.ndarray | None) -> tuple[list[SharedAccess], list[SharedAccess]]:
    """The accesses of the threads that have arrived, and those of the others."""
    if arrived is None:
        return accesses, []
    theirs: list[SharedAccess] = []
    others: list[SharedAccess] = []
    for access in accesses:
        kept = arrived.take(access.threads)
        theirs += [access.only(kept)] if kept.any() else []
        others += [] if kept.all() else [access.only(~kept)]
    return theirs, others
