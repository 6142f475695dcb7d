"""Holds the assembler to account: a kernel's SASS must store what its PTX did.

The emulator runs PTX, and a GPU runs what `ptxas` makes of that. `ptxas` 12.9 is known to get one pattern wrong.
"""

import numpy as np

from ..memory import GlobalMemory, KernelFault
from ..numbers import same_values
from .execution import SassBlocks, Start
from .instructions import SassInstruction, registers_from


class _Replaying(SassBlocks):
    def stored(self, op: SassInstruction, lanes: np.ndarray, addresses: np.ndarray) -> None:
        r, word = self.registers, np.dtype(f"u{min(4, op.size)}")
        sources = registers_from(op.sources[1], op.size // word.itemsize)
        values = np.stack([r.by_warp(r[source], r.shape[0])[lanes] for source in sources], axis=1).astype(word)
        window, cells = self.memory.window(addresses, op.size)
        cell = np.dtype(f"V{op.size}")
        if not same_values(np.frombuffer(window, cell).take(cells), values.view(cell)):
            raise KernelFault("it stores other values")


def replay(start: Start, blocks: np.ndarray, memory: GlobalMemory) -> None:
    """Runs these blocks again once the PTX has. Raises `KernelFault`, or `NotImplementedError` if it cannot tell."""
    try:
        with np.errstate(all="ignore"):
            for _ in _Replaying(start, blocks, memory, with_data=True).visits():
                pass
    except KernelFault as fault:
        raise KernelFault(f"the SASS in {start.kernel.cubin} differs from its PTX: {fault}") from None
