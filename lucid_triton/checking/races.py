"""Finds kernels that store a cell twice. The emulator runs blocks in order, so their results can still be right."""

import sys
from collections.abc import Callable

from ..engine import plans
from ..maps import Transfer
from .compare import Mismatch


def written_once(check: Callable[[], Mismatch | None]) -> Mismatch | None:
    """Runs a check. On the emulator it also holds the bytes that each call stores against the size of its result."""
    emulator = sys.modules.get("lucid_triton.emulator")
    gpu = emulator and emulator.installed()
    if gpu is None:
        return check()
    with plans.capture() as used, gpu.record() as launches:
        if mismatch := check():
            return mismatch
    kernels = [(plan.transfer, kernel) for plan in used if plan.program for kernel in plan.program.kernels]
    for (transfer, kernel), launch in zip(kernels, launches, strict=True):
        if isinstance(transfer, Transfer) and "dst" in kernel.pointers:
            size = transfer.size * transfer.dst_itemsize
            if launch.stored_bytes > size:
                stored = f"{launch.stored_bytes:,.0f} bytes for a result of {size:,}"
                return Mismatch(f"{kernel.name} stores {stored}, which is a race on a GPU")
    return None
