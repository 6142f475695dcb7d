"""Warm calls of a pure function, which need not run it.

What a pure function does is settled by its plain arguments, its tensors' layouts and autocast. So its plans are kept
in the plan cache under those, as the plans of an op are.
"""

import operator
from collections.abc import Callable
from marshal import dumps
from typing import Any

import torch

from ..base.caches import Cache
from ..compat.eager import ORDINARY, is_unwatched
from ..compat.stand_ins import autocast_state, autograd_mode, has_function_modes
from ..engine import plans
from ..engine.autograd import run
from ..engine.context import context
from ..engine.operands import fields_of
from .endings import Ending
from .inputs import NUMBERS
from .overrides import follow_patches
from .packing import Packing
from .purity import Purity

_cached, _plan_key = plans.cache.get, plans.plan_key
_NO_STATE: list[Any] = []


class Shortcut:
    """For one pure function. It `is_stale` once a name that the function uses has another value."""

    def __init__(self, purity: Purity) -> None:
        self._purity, self._has_state, self.is_stale = purity, bool(purity.of_self or purity.of_named), False
        # A key holds a sequence's values. That misses a change to it, and what `is` says of it.
        self._sequences = () if "identity" in purity.sites else (tuple,) if "write" in purity.sites else (tuple, list)
        self._op = object()  # stands for the function in the plan cache, which so does not keep it alive
        self._packed_op = object()  # the same, for a call that returns more than one bare tensor
        self._packings: Cache[Packing] = Cache(1024)  # of those calls, whose plain values may follow from the sizes
        self._endings: Cache[tuple[Ending, Packing | None]] = Cache(64)  # those that serve every size

    def result(self, args: tuple[Any, ...], kwargs: dict[str, Any], traced: Callable[..., Any]) -> Any:
        """None unless the arguments are distinct eager tensors and plain values. `traced` runs the function."""
        for look_up, value in self._purity.names:
            if look_up() is not value:
                self.is_stale = True
                return None
        tensors: list[torch.Tensor] = []
        plain: list[Any] = [[autocast_state(), *kwargs] if kwargs else autocast_state()]
        values = (*args, *kwargs.values()) if kwargs else args
        owner, state = None, _NO_STATE
        if self._has_state:
            if self._purity.of_self:
                owner, values = values[0], values[1:]
            plain.append(state := self._purity.state(owner))
            for each in state:
                kind = type(each)
                if not (kind in NUMBERS or (kind in self._sequences and NUMBERS.issuperset(map(type, each)))):
                    return None
        for each in values:
            kind = type(each)
            if kind in ORDINARY and not each.__dict__:
                tensors.append(each)
                plain.append(...)
            elif kind in NUMBERS or (kind in self._sequences and NUMBERS.issuperset(map(type, each))):
                plain.append(each)
            else:
                return None
        if not (tensors and is_unwatched(first := tensors[0])) or has_function_modes() or follow_patches():
            return None
        try:
            if len(tensors) == 1:
                others: tuple[Any, ...] = ()
            elif len(tensors) == 2 and tensors[1] is not first:
                others = (fields_of(tensors[1]),)
            elif len(set(map(id, tensors))) == len(tensors):
                others = tuple(map(fields_of, tensors[1:]))
            else:
                return None
            fields = fields_of(first)
        except RuntimeError:  # one is not dense
            return None
        plan = _cached(key := _plan_key(self._op, dumped := dumps(plain, 2), fields, others))
        if plan is None:
            packing = self._packings.get(key) if self._packings else None
            if packing and (plan := _cached((self._packed_op, *key[1:]))):
                return packing.filled(run(plan, tensors))
            every = (fields, *others) if others else (fields,)
            kinds: tuple[Any, ...] = dumped, autograd_mode(), len(fields[0]), fields[2], fields[3]
            for each in others:
                kinds += len(each[0]), each[2], each[3]  # the rank, dtype and device
            if known := self._endings.get(kinds):
                (ending, packing), depends_on = known, "arguments"
            else:
                ending, depends_on, packing = traced(tensors, args, kwargs, eager=True, is_pure=True)
                has_changed = dumps(plain, 2) != dumped or self._has_changed(owner, state)
                if has_changed or (packing and not packing.is_constant):
                    depends_on = "values"
                if depends_on == "arguments":
                    self._endings.keep(kinds, (ending, packing))
            if depends_on == "values" or not ending.is_plannable:
                return packing.filled(ending.run_all(tensors)) if packing else ending.run(tensors)
            if packing:
                plan = ending.new_plan((self._packed_op, *key[1:]), tensors, every)
                return self._packings.keep(key, packing).filled(run(plan, tensors))
            plan = ending.new_plan(key, tensors, every)
        return run(plan, tensors)[0] if others or first.requires_grad or context.observers else plan.move(first)

    def _has_changed(self, owner: Any, state: list[Any]) -> bool:
        """Another thread may have changed what the function reads, between the making of its key and its run."""
        if not all(map(operator.is_, state, self._purity.state(owner))):
            return True
        return any(look_up() is not value for look_up, value in self._purity.names)
