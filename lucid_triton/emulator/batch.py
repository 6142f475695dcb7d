"""The state of some thread blocks that run in lock step: their registers and their shared memory."""

import functools

import numpy as np

from .memory import GlobalMemory, KernelFault
from .races import RaceCheck

Mask = np.ndarray | None  # the threads that run an instruction; None is all of them
SPECIAL = (
    *(f"%{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"),
    *("%tid.x", "%ntid.x", "%laneid", "global_smem"),
)


class Registers(dict[str, np.ndarray]):
    """Arrays in here are shared between registers, so they are replaced and never changed."""

    def __missing__(self, negated: str) -> np.ndarray:
        return ~self[negated[1:]]


class Batch:
    def __init__(
        self,
        registers: dict[str, np.ndarray],
        arguments: np.ndarray,  # one uint64 each
        memory: GlobalMemory,
        blocks: np.ndarray,
        grid: tuple[int, ...],
        threads: int,
        shared_bytes: int,
    ) -> None:
        self.arguments, self.memory = arguments, memory
        self.size, self._block_size = len(blocks) * threads, threads
        self.index, self._block, thread, lane = _positions(len(blocks), threads)
        self._shared_bytes, self._shared_stride = shared_bytes, -(-shared_bytes // 16) * 16
        self.shared = np.full(len(blocks) * self._shared_stride, 0xAB, np.uint8)
        self.races = RaceCheck(len(self.shared))
        self.registers = Registers(registers)
        self.registers.update({"%tid.x": thread, "%laneid": lane, "%ntid.x": np.array([threads], np.uint32)})
        self.registers["global_smem"] = np.zeros(1, np.uint32)
        for axis, length in zip("xyz", grid, strict=True):
            blocks, position = np.divmod(blocks, length)
            uniform = length == 1 or len(position) == 1
            own = position.astype(np.uint32)
            self.registers[f"%ctaid.{axis}"] = own[:1] if uniform else own.repeat(threads)
            self.registers[f"%nctaid.{axis}"] = np.array([length], np.uint32)

    def full(self, name: str) -> np.ndarray:
        """A register with one entry for each thread."""
        value = self.registers[name]
        return value if len(value) == self.size else value.repeat(self.size)

    def write(self, name: str, value: np.ndarray, mask: Mask) -> None:
        self.registers[name] = value if mask is None else np.where(mask, value, self.registers[name])

    def threads(self, mask: Mask) -> np.ndarray:
        return self.index if mask is None else mask.nonzero()[0]

    def pick(self, name: str, threads: np.ndarray) -> np.ndarray:
        """A register's entries for `threads`, which are ascending."""
        value = self.full(name)
        return value if len(threads) == self.size else value.take(threads)

    def splits_a_block(self, mask: np.ndarray) -> bool:
        """Whether some block has threads both in and out of `mask`."""
        blocks = mask.reshape(-1, self._block_size)
        return bool((blocks.any(axis=1) != blocks.all(axis=1)).any())

    def shared_offsets(self, threads: np.ndarray, addresses: np.ndarray, size: int) -> np.ndarray:
        """Where in `shared` these threads' addresses lie."""
        addresses = addresses & 0xFFFFFFFF
        if int(addresses.max()) + size > self._shared_bytes or int(np.bitwise_or.reduce(addresses)) % size:
            raise KernelFault("bad shared-memory address")
        return addresses + self._block.take(threads) * self._shared_stride


@functools.lru_cache(maxsize=64)
def _positions(blocks: int, threads: int) -> tuple[np.ndarray, ...]:
    """Each thread's index in the batch, its block, its index in the block, and its lane."""
    index = np.arange(blocks * threads)
    return index, index // threads, (index % threads).astype(np.uint32), (index % 32).astype(np.uint32)
