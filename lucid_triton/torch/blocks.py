"""The open blocks of `accelerate`: from which size on they take a call, and what they have taken."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..aten import Operator
from ..base import settings
from .defaults import AT_ONCE_BYTES, GPU_MIN_BYTES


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

    @property
    def set_small_calls_apart(self) -> bool:
        """A GPU's default does, and a number that the user gives does not."""
        return self.are_default and self.min_bytes["cuda"] == GPU_MIN_BYTES


class Policy(NamedTuple):
    """What the open blocks ask for, together."""

    limits: Limits
    skipped: frozenset[str] = frozenset()  # names in `MOVERS`, and those of the gradients that we give
    is_recording: bool = False

    def min_bytes(self, mover: Operator, device: str) -> float:
        """Inside `record` the default is a GPU's on every device, and some operators are taken at any size."""
        if self.is_recording and self.limits.are_default:
            return 1 if mover.always_recorded else self.limits.min_bytes["cuda"]
        return self.limits.min_bytes[device]

    def is_small(self, mover: Operator, nbytes: int) -> bool:
        """Whether the call is taken only if it sums nothing and costs the host little."""
        return (
            self.limits.set_small_calls_apart
            and nbytes < AT_ONCE_BYTES
            and not (self.is_recording and mover.always_recorded)
        )

    @property
    def waits(self) -> bool:
        """Whether a small call must recur first. `record` sees at once what would be taken in the end."""
        return self.limits.set_small_calls_apart and not self.is_recording


CLOSED = Policy(Limits({"cpu": math.inf, "cuda": math.inf}, False))


class Block(NamedTuple):
    calls: Calls
    limits: Limits
    skipped: frozenset[str]


class Blocks:
    """They hold for every thread. The one that opened last sets the limits, and each can skip operators."""

    def __init__(self) -> None:
        self.open: tuple[Block, ...] = ()
        self.recordings = 0
        self._policy = CLOSED
        # Both last until the last block closes.
        self.is_broken = False  # no kernel can run here
        self.failed_calls: set[Hashable] = set()

    def replace(self, blocks: tuple[Block, ...]) -> None:
        if not self.open or not blocks:
            self.is_broken = False
            self.failed_calls.clear()
        skipped = frozenset[str]().union(*(block.skipped for block in blocks))
        self._policy = Policy(blocks[-1].limits, skipped, self.recordings > 0) if blocks else CLOSED
        self.open = blocks

    @property
    def failed(self) -> bool:
        """Whether any call has gone to torch because our kernel failed."""
        return self.is_broken or bool(self.failed_calls)

    @property
    def policy(self) -> Policy:
        return CLOSED if self.is_broken else self._policy

    @property
    def limits(self) -> Limits:
        return self.policy.limits

    def count_move(self, name: str) -> None:
        for calls, *_ in self.open:
            calls.moves.setdefault(name, 0)  # so that the next line runs no Python, and no thread can cut into it
            calls.moves[name] += 1


blocks = Blocks()
