"""What triangle and replicate share: a dense destination as flat vectors, in equal parts that look alike.

A thread works out something for one vector of the first part, and uses it at the same place in every part.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ..base.integers import lcm
from ..maps import Transfer
from .config import Config
from .elements import VECTOR
from .expr import Expr, arange
from .program import Program
from .writer import Writer, cdiv


def fits(transfer: Transfer) -> bool:
    flat = transfer.dense and transfer.dst_offset == 0 and transfer.size < 2**30
    return flat and transfer.axes[0].plain and transfer.itemsize < VECTOR


def period(transfer: Transfer) -> int:
    """Elements after which both the outer axis's pattern and the alignment recur."""
    return lcm(transfer.axes[0].dst_stride, VECTOR // transfer.itemsize)


def part_vectors(transfer: Transfer, config: Config) -> int:
    """The vectors in each of `config.unroll` parts, which are whole periods."""
    length = period(transfer)
    return cdiv(cdiv(transfer.size, length), config.unroll) * length // (VECTOR // transfer.itemsize)


class Parts:
    """Starts a kernel. `index` numbers each thread's vector in the first part."""

    def __init__(self, transfer: Transfer, config: Config) -> None:
        self.transfer, self.count = transfer, VECTOR // transfer.itemsize
        self.length = part_vectors(transfer, config)
        self.w = w = Writer(transfer, config, self.length * self.count * config.unroll)
        self.part, self.total = w.parameter("part", self.length), w.parameter("vectors", transfer.size // self.count)
        self.index = w.let("index", w.block_id() * config.threads + arange(config.threads))

    def vectors(self) -> tuple[Expr, Expr]:
        """Each thread's vector in each part, as a [part, thread] tile, and which of them exist."""
        w = self.w
        vector = w.let("vector", arange(w.config.unroll).along(0, 2) * self.part + self.index)
        return vector, (self.index < self.part) & (vector < self.total)

    @contextmanager
    def rest(self) -> Iterator[tuple[Expr, Expr]]:
        """In the first block: the elements after the last whole vector, and which of them exist."""
        w = self.w
        with w.block(f"if {w.block_id().equals(0)}"):
            w.comment("The last few elements, which do not fill a vector.")
            flat = w.let("flat", self.total * self.count + arange(self.count))
            yield flat, w.let("rest", flat < w.parameter("elements", self.transfer.size))

    def finish(self, method: str) -> Program:
        config = self.w.config
        return Program((self.w.finish(config.strategy, method, cdiv(self.length, config.threads)),))
