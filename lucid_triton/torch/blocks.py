"""The open blocks of `accelerate`: what they count, and from which size on they take a call."""

import math
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..base import settings
from ..base.locks import Lock
from .moves import GPU_MIN_BYTES

# The CPU path runs torch's own copies, so it wins only where it gets huge pages and torch does not: on new results
# from this size on, which glibc maps afresh.
CPU_MIN_BYTES = 32 << 20


class Calls(Counter[str]):
    """The type of what a block gives. The object itself is a plain `Counter`, and prints as one."""

    moves: Counter[str]


class Limits(NamedTuple):
    """The least bytes that a call must move to be taken, by device type. An empty result is never taken."""

    counted: dict[str, float]  # for the operators that a block counts
    others: dict[str, float]
    are_default: bool

    @staticmethod
    def of(min_bytes: int | None) -> "Limits":
        if min_bytes is None and settings.backend() != "triton":
            cpu = CPU_MIN_BYTES if _only_we_get_huge_pages() else math.inf
            return Limits({"cpu": cpu, "cuda": GPU_MIN_BYTES}, {"cpu": math.inf, "cuda": GPU_MIN_BYTES}, True)
        everywhere: dict[str, float] = dict.fromkeys(("cpu", "cuda"), max(min_bytes or 0, 1))
        return Limits(everywhere, everywhere, min_bytes is None)


CLOSED = Limits({"cpu": math.inf, "cuda": math.inf}, {"cpu": math.inf, "cuda": math.inf}, False)


def _only_we_get_huge_pages() -> bool:
    try:
        on_request = "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    except OSError:
        return False
    other_allocator = "malloc" in os.environ.get("LD_PRELOAD", "") + os.environ.get("GLIBC_TUNABLES", "")
    return on_request and not other_allocator and os.environ.get("THP_MEM_ALLOC_ENABLE", "0") == "0"


class Block(NamedTuple):
    calls: Calls
    limits: Limits


class Blocks:
    """They hold for every thread. The one that opened last sets the limits."""

    def __init__(self) -> None:
        self.open: tuple[Block, ...] = ()
        self.limits = CLOSED
        self.failed = False
        self.recordings = 0
        self._lock = Lock()

    def replace(self, blocks: tuple[Block, ...]) -> None:
        with self._lock:
            self.open, self.failed = blocks, self.failed and bool(blocks)
            limits = blocks[-1].limits if blocks and not self.failed else CLOSED
            recorded = limits.are_default and self.recordings
            others = dict.fromkeys(("cpu", "cuda"), limits.others["cuda"])  # the calls that a GPU would take
            self.limits = Limits({"cpu": 1, "cuda": 1}, others, True) if recorded else limits

    def count_call(self, name: str) -> None:
        for calls, _ in () if self.failed else self.open:
            calls.setdefault(name, 0)  # so that the next line runs no Python, and no other thread can cut into it
            calls[name] += 1

    def count_move(self, name: str) -> None:
        for calls, _ in self.open:
            calls.moves.setdefault(name, 0)
            calls.moves[name] += 1

    def give_up(self, name: str, error: Exception) -> None:
        """Without Triton, a C compiler or a sound cache, finding out again would slow every call."""
        with self._lock:
            if self.failed:
                return
            self.failed, self.limits = bool(self.open), CLOSED
        message = f"lucid_triton.torch.accelerate leaves {name} and every later call to torch: {error}"
        warnings.warn(f"{message} ({type(error).__name__})", stacklevel=2)


blocks = Blocks()
