"""Puts our kernels into torch's dispatcher.

A trip to Python costs a call several times what a tiny op does, which a step of hundreds of small moves would feel.
So the kernels stand behind a compiled gate that keeps small calls in C++. Without a compiler they stand there alone.
"""

import math
import threading
import warnings
from collections.abc import Iterable, Iterator

import torch

from ..compat import dispatcher
from ..compat.gate import Gate
from .blocks import Block, blocks
from .intercepting import counter_for, kernel_for
from .moves import MOVERS, Mover

_COUNTED = [mover for mover in MOVERS.values() if mover.counted_as]
_OTHERS = [mover for mover in MOVERS.values() if not mover.counted_as and not mover.through_copy]


class Installation:
    def __init__(self) -> None:
        self._gate: Gate | None = None
        self._has_tried_gate = False
        self._ungated: dict[bool, dispatcher.Overrides] = {}  # by whether the operators are counted

    def serve(self, open_blocks: tuple[Block, ...]) -> None:
        """Makes these the open blocks."""
        if not self._has_tried_gate:
            self._gate, self._has_tried_gate = _installed_gate(), True
        blocks.replace(open_blocks)
        limits = blocks.limits
        if self._gate is not None:
            self._gate.configure(bool(open_blocks), limits.others, limits.counted)
            return
        # `device_count`, unlike `is_available`, leaves the process free to fork.
        takes_others = limits.others["cpu"] < math.inf or (bool(open_blocks) and torch.cuda.device_count() > 0)
        for counted, movers, needed in (True, _COUNTED, bool(open_blocks)), (False, _OTHERS, takes_others):
            if needed and counted not in self._ungated:
                kernels = {(mover.name, key): kernel for mover, keys, kernel in _kernels(movers) for key in keys}
                self._ungated[counted] = dispatcher.Overrides(kernels)
            elif not needed and counted in self._ungated and threading.active_count() == 1:
                # torch would fail a call that another thread has begun, so otherwise they stay, and take nothing.
                self._ungated.pop(counted).remove()


def _kernels(movers: Iterable[Mover]) -> Iterator[tuple[Mover, list[str], dispatcher.Kernel]]:
    """Each kernel, with the keys that it goes under."""
    for mover in movers:
        for at_autograd in (False, True) if mover.counted_as else (False,):
            keys = dispatcher.AUTOGRAD_KEYS if at_autograd else (dispatcher.BELOW_AUTOGRAD,)
            if free := [key for key in keys if dispatcher.is_free(mover.name, key)]:
                yield mover, free, kernel_for(mover, at_autograd)


def _installed_gate() -> Gate | None:
    kernels = list(_kernels(_COUNTED + _OTHERS))
    try:
        gate = Gate()
    except OSError as error:
        warnings.warn(
            "lucid_triton.torch.accelerate needs a C++ compiler to keep small calls out of Python, "
            f"so each small move will cost some microseconds more: {error}",
            stacklevel=2,
        )
        return None
    for mover, keys, kernel in kernels:
        counter = counter_for(mover.counted_as) if mover.counted_as else None
        gate.guard(mover.name, keys, kernel, mover.size.in_gate, counter)
    return gate


installation = Installation()
