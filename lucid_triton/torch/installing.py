"""Puts our kernels into torch's dispatcher.

A trip to Python costs a call several times what a tiny op does, which a step of hundreds of small moves would feel.
So the kernels stand behind a compiled gate that keeps small calls and warm ones in C++. Without a compiler they
stand there alone.
"""

import math
import threading
import warnings
from collections.abc import Callable, Iterator

import torch

from ..aten import Operator
from ..compat import dispatcher
from ..compat.gate import Gate
from .blocks import CLOSED, Block, Policy, blocks
from .defaults import AT_ONCE_BYTES, WAITS
from .intercepting import kernel_for
from .moves import MOVERS
from .skipping import counted_as
from .warm import warm

_MET = [mover for mover in MOVERS.values() if not mover.through_copy]


class Installation:
    def __init__(self) -> None:
        self._ruling: Policy | None = None  # the one by which the gate's records were made
        self._has_tried_gate = False
        self._ungated: dispatcher.Overrides | None = None

    def serve(self, open_blocks: tuple[Block, ...]) -> None:
        """Makes these the open blocks."""
        if not self._has_tried_gate:
            warm.gate, self._has_tried_gate = _installed_gate(), True
        if blocks.failed:
            self._ruling = None
        blocks.replace(open_blocks)
        policy = blocks.policy
        least = {device: min(policy.min_bytes(mover, device) for mover in _MET) for device in ("cpu", "cuda")}
        if warm.gate is not None:
            if policy not in (CLOSED, self._ruling):  # records outlast a block, for a loop that opens one in each step
                skipped = {mover.name: mover.name in policy.skipped for mover in _MET}
                warm.gate.set_rules(AT_ONCE_BYTES if policy.waits else 0, WAITS, skipped)
                self._ruling = policy
            warm.gate.set_limits(least, [block.calls.moves for block in open_blocks])
        # `device_count`, unlike `is_available`, leaves the process free to fork.
        elif least["cpu"] < math.inf or (least["cuda"] < math.inf and torch.cuda.device_count() > 0):
            self._ungated = self._ungated or dispatcher.Overrides()
            for mover, keys, kernel in _kernels(dispatcher.is_free):
                self._ungated.add(mover.name, keys, kernel)
        elif self._ungated and threading.active_count() == 1:
            # torch would fail a call that another thread has begun, so otherwise they stay, and take nothing.
            self._ungated.remove()
            self._ungated = None


def _kernels(is_free: Callable[[str, str], bool]) -> Iterator[tuple[Operator, list[str], dispatcher.Kernel]]:
    """Each kernel, with the keys that it goes under."""
    for mover in _MET:
        for at_autograd in (False, True) if mover.has_our_gradient else (False,):
            keys = dispatcher.AUTOGRAD_KEYS if at_autograd else (dispatcher.BELOW_AUTOGRAD,)
            if free := [key for key in keys if is_free(mover.name, key)]:
                yield mover, free, kernel_for(mover, at_autograd)


def _installed_gate() -> Gate | None:
    try:
        gate = Gate()
    except OSError as error:
        warnings.warn(
            "lucid_triton.torch.accelerate needs a C++ compiler to keep calls out of Python, "
            f"so each move will cost some microseconds more: {error}",
            stacklevel=2,
        )
        return None
    for mover, keys, kernel in _kernels(gate.may_guard):
        gate.guard(mover.name, keys, kernel, mover.size.in_gate, counted_as(mover.name))
    return gate


installation = Installation()
