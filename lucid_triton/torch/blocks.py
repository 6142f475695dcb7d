"""The open blocks of `accelerate`: from which size on they take a call, and what they have taken."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..aten import Operator
from ..aten.sizes import GPU_MIN_BYTES
from ..base import settings


@dataclass(frozen=True, eq=False)
class Calls:
    """What a block gives. `moves` counts everything that ran our kernels, by the name of torch's operator."""

    moves: Counter[str] = field(default_factory=Counter)


class Limits(NamedTuple):
    """The least bytes that a call must move to be taken, by device type. An empty result is never taken."""

    min_bytes: dict[str, float]
    are_default: bool

    @staticmethod
    def of(min_bytes: int | None) -> "Limits":
        if min_bytes is None and settings.backend() != "triton":
            return Limits({"cpu": math.inf, "cuda": GPU_MIN_BYTES}, True)
        return Limits(dict.fromkeys(("cpu", "cuda"), max(min_bytes or 0, 1)), min_bytes is None)


CLOSED = Limits({"cpu": math.inf, "cuda": math.inf}, False)


class Block(NamedTuple):
    calls: Calls
    limits: Limits


class Blocks:
    """They hold for every thread. The one that opened last sets the limits."""

    def __init__(self) -> None:
        self.open: tuple[Block, ...] = ()
        self.recordings = 0
        # Both last until the last block closes.
        self.is_broken = False  # no kernel can run here
        self.failed_calls: set[Hashable] = set()

    def replace(self, blocks: tuple[Block, ...]) -> None:
        if not self.open or not blocks:
            self.is_broken = False
            self.failed_calls.clear()
        self.open = blocks

    @property
    def failed(self) -> bool:
        """Whether any call has gone to torch because our kernel failed."""
        return self.is_broken or bool(self.failed_calls)

    @property
    def limits(self) -> Limits:
        blocks = self.open
        return blocks[-1].limits if blocks and not self.is_broken else CLOSED

    def min_bytes(self, mover: Operator, device: str) -> float:
        """Inside `record` the default is a GPU's on every device, and some operators are taken at any size."""
        limits = self.limits
        if self.recordings and limits.are_default:
            return 1 if mover.always_recorded else limits.min_bytes["cuda"]
        return limits.min_bytes[device]

    def count_move(self, name: str) -> None:
        for calls, _ in self.open:
            calls.moves.setdefault(name, 0)  # so that the next line runs no Python, and no thread can cut into it
            calls.moves[name] += 1


blocks = Blocks()
