"""Plans a concatenation of many tensors: `pad_stack`'s table and kernels, with only the blocks that each needs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.gpus import H100, Gpu
from ..config import Config, Unsupported
from ..program import Program, grid_of
from ..writer import cdiv
from . import shifting, slots
from .stack import Slots
from .tiles import Cover, blocks_for, bound, carrier, cover


@dataclass(frozen=True, eq=False)
class Packed:
    """`blocks` has an entry for each block: its tensor in the high half, and its number there in the low one.

    `magic` has, for each tensor, the numbers that divide by its sizes.
    """

    slots: Slots
    config: Config
    covered: Cover
    blocks: np.ndarray
    magic: np.ndarray

    @staticmethod
    def of(work: Slots, rows: np.ndarray) -> "Packed":
        """The block shape suits a tensor of the mean size. No tensor is empty."""
        (tensors, *whole), width = work.sizes, work.width
        lengths = rows[:, 1 : 1 + len(whole)].copy()
        mean = [cdiv(int(total), tensors) for total in lengths.sum(axis=0)]
        if work.dense and shifting.suits(mean, width):
            config = shifting.block_for("concatenate_rows", mean, width)
            covered, lengths[:, -1] = (
                shifting.cover(whole, width, work.reach, config),
                shifting.lanes_of(lengths[:, -1], width),
            )
        else:
            config = blocks_for("concatenate", math.prod(mean), width, tensors)[0]
            covered = cover(whole, (), carrier(work.itemsize, width), width, work.reach, config)
        counts = -(-lengths.prod(axis=1) // covered.tiling.positions)
        (total, _, _), firsts = grid_of(int(counts.sum())), counts.cumsum() - counts
        blocks = np.repeat((np.arange(tensors) << 32) - firsts, counts) + np.arange(total)
        divided = lengths[:, :0] if covered.tiling.huge else lengths[:, 1:]
        shifts = np.frexp(divided - 1)[1].astype(np.int64)  # as in `divisors`
        magic = np.stack([-(-(1 << 31 + shifts) // divided), shifts], axis=2).reshape(tensors, -1)
        return Packed(work, config, covered, blocks, magic)

    def table(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self.blocks, np.hstack([rows, self.magic]).ravel()])

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.slots.sizes[1:]

    def describe(self) -> str:
        return f"[joined tensors{', affine' * len(self.sizes)}], {self.slots.itemsize}-byte elements"

    def key_fields(self) -> dict[str, Any]:
        return self.slots.key_fields() | {"blocks": len(self.blocks)}

    def configs(self, gpu: Gpu = H100) -> list[Config]:
        return [self.config]

    def generate(self, config: Config) -> Program:
        if config != self.config:
            raise Unsupported(f"the table lists the blocks of {self.config}")
        write = slots.tensor_rows if config.strategy.endswith("_rows") else slots.tensor_units
        kernel = write(slots.Structure(self.covered.tiling, 0, self.slots.starts, self.slots.dense, packed=True))
        numbers = self.slots.numbers | {"blocks": len(self.blocks)}
        return Program((bound(kernel, len(self.blocks), numbers),), pointers=("padded", "table"))
