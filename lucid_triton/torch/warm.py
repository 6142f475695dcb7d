"""Hands the gate what Python has decided about a call, so that the next one like it stays in C++.

The gate knows a call by its arguments' values, its tensors' layouts and torch's modes. It checks storage and overlap
itself, and sends a call that fails those checks without asking for a record. All else that a launch depends on is here.
"""

import itertools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch

from ..aten import Operator
from ..base import settings
from ..base.caches import Cache
from ..base.own_calls import thread
from ..compat.launcher import without_hooks
from ..configs import store
from ..engine.context import context
from ..runtime.compiler import import_triton, is_capturing
from ..runtime.launch import bare_launches, only_launches
from . import running
from .defaults import WAITS
from .running import Arguments, Keywords, Planned

if TYPE_CHECKING:
    from ..compat.gate import Gate

_ENVIRONMENT = settings.raw.__self__
# Where the gate can read each of `plans.conditions()` without running Python.
_CONDITIONS = (
    *((_ENVIRONMENT, name) for name in (settings.BACKEND, settings.TUNING, settings.CACHE)),
    (store, "version"),
    (context, "chooser_number"),
)
_MARK = "the gate has records"  # kept among the plans, so that dropping the plans ends the records

Conditions = tuple[object, ...]  # as they were before a call was planned, since another thread may change them


class Warm:
    """Without a gate it only counts small calls."""

    def __init__(self) -> None:
        self.gate: Gate | None = None
        self._sightings: Cache[int] = Cache(8192)

    def has_waited(self, key: Hashable) -> bool:
        """Whether a small call may be taken now. It never has a kernel loaded while a graph is captured."""
        if not self.gate and self._sightings.keep(key, self._sightings.pop(key, 0) + 1) <= WAITS:
            return False
        return key in running.kept or not is_capturing()

    def leave(self, whole: bool = False) -> None:
        """The call in hand is torch's, for as long as the blocks ask for the same."""
        if self.gate and self.gate.is_asking():
            self.gate.leave(whole)

    def leave_as_tuned(self, planned: Planned, conditions: Conditions) -> None:
        """It is torch's until the tuning tables change."""
        if self.gate and (epoch := self._epoch_for(self.gate, planned, conditions)):
            self.gate.leave(whole=True, epoch=epoch)

    def launch(self, planned: Planned, conditions: Conditions, places: Callable[[], list[int]], is_small: bool) -> None:
        """The call in hand has just run `planned`."""
        plan = planned.plan
        if not only_launches(plan.launch):
            if is_small:  # through Python it would cost more than it saves
                self.leave()
        elif self.gate and plan.sizes and (epoch := self._epoch_for(self.gate, planned, conditions)):
            numbers, launches = places(), bare_launches(plan.launch, plan.sizes) or []
            if placed := [each._replace(buffers=[numbers[buffer] for buffer in each.buffers]) for each in launches]:
                _, scratch_bytes = plan.sizes
                self.gate.launch(placed, scratch_bytes, epoch)

    def stop(self) -> None:
        """No kernel can run, so every call goes straight to torch."""
        if self.gate:
            self.gate.close()

    def _epoch_for(self, gate: "Gate", planned: Planned, conditions: Conditions) -> int:
        """0 if the gate wants no record, or could not use one now."""
        if planned.plan.device.type != "cuda" or torch.version.hip or context.observers or not gate.is_asking():
            return 0
        if (hooks := without_hooks(import_triton().knobs.runtime)) is None:
            return 0
        mark = running.kept.get(_MARK) or running.kept.keep(_MARK, planned)
        watched = [
            *((*place, value) for place, value in zip(_CONDITIONS, conditions, strict=True)),
            *hooks,
            (running.kept, _MARK, mark),
            (context, "observers", ()),
            (thread, "busy", False),
        ]
        return gate.epoch_of(watched)


def places_of(mover: Operator, args: Arguments, kwargs: Keywords) -> list[int]:
    """For the plan's sources, result and scratch, their numbers in the gate. One tensor may stand in two places."""
    numbers = itertools.count()

    def numbered(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(numbered, value))
        return next(numbers) if isinstance(value, torch.Tensor) else value

    positional = numbered(args)
    operands: Any = mover.operands(*positional, **{name: numbered(value) for name, value in kwargs.items()})
    (sources, out), new, scratch = operands, next(numbers), next(numbers)
    return [*sources, new if out is None else out, scratch]


warm = Warm()
