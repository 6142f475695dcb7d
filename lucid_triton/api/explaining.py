"""What a call would launch, and why."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..base import settings
from ..base.dtypes import name_of
from ..base.units import printable, seconds
from ..codegen import Config
from ..configs import lookup, store
from ..engine import gradients, plans
from ..engine.passes import SinglePass
from ..ops import OPS
from .functions import FUNCTIONS
from .fusion import is_fused

_WITHOUT_CONFIG = {
    "cpu": "torch's strided copies, with no kernel of ours",
    "empty": "nothing to move",
    "views": "views of the upstream gradient, with no launch",
}


@dataclass(frozen=True)
class Pass:
    """One pass over memory.

    `origin` is `tuned`, `shipped`, `nearest` or `heuristic`; or, where there is no config, `cpu`, `empty` or `views`.
    """

    origin: str
    config: Config | None = None
    evidence: str = ""  # about the entry that gave the config
    source: str = field(default="", repr=False)  # the generated Triton code

    @property
    def strategy(self) -> str | None:
        return self.config.strategy if self.config else None

    def __str__(self) -> str:
        if self.config is None:
            return _WITHOUT_CONFIG[self.origin]
        return f"{self.config}, {self.origin}" + (f" ({self.evidence})" if self.evidence else "")


@dataclass(frozen=True)
class Explanation:
    """Print it, or read its fields. A direction has more than one pass only where a chain splits."""

    call: str
    forward: tuple[Pass, ...]
    gradient: tuple[Pass, ...] = ()  # for an upstream gradient laid out like the result
    splits: tuple[str, ...] = ()  # where and why

    def __str__(self) -> str:
        lines = [self.call]
        for direction, passes in (("forward", self.forward), ("gradient", self.gradient)):
            lines += [f"  {direction}{f' {n}' if len(passes) > 1 else ''}: {one}" for n, one in enumerate(passes, 1)]
        return "\n".join([*lines, *(f"  split {split}" for split in self.splits)])

    __repr__ = __str__


def explain(op: Callable[..., Any] | str, tensor: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how `op(tensor, *args, **kwargs)` and its gradient would run, without running or compiling anything.

    >>> import torch
    >>> explain("pad", torch.ones(4, 6, device="cpu"), 1)
    pad: float32[4, 6] to [6, 8]
      forward: torch's strided copies, with no kernel of ours
      gradient: torch's strided copies, with no kernel of ours

    `op` is one of this library's ops or its name, or a fused function. `.forward[0]` has the `origin`, `strategy`,
    `config` and generated `source`.
    """
    function = _function(op)
    name = getattr(function, "__name__", type(function).__name__)
    store.refresh()  # so that this, and the next call, see a table which another process has changed
    plan = plans.planned(lambda: function(tensor, *args, **kwargs))
    if plan is None:
        raise TypeError(f"explain: {name} makes no plan for this input, which is not a real dense tensor")
    floats = [n for n, each in enumerate(plan.sources) if each.dtype.is_floating_point or each.dtype.is_complex]
    may_view = floats and len(plan.results) == 1 and kwargs.get("out") is None
    viewed = gradients.viewed(plan, plan.results[0]) if may_view else ()
    only_views = bool(viewed) and all(viewed[number] for number in floats)
    gradient = plans.gradient_of(plan) if kwargs.get("out") is None and not only_views else None
    source, more = plan.sources[0], len(plan.sources) - 1
    inputs = f"{name_of(source.dtype)}{list(source.shape)}" + (f" and {more} more" if more else "")
    return Explanation(
        f"{name}: {inputs} to {', '.join(str(list(each.shape)) for each in plan.results)}",
        tuple(map(_pass, plan.passes)),
        (Pass("views"),) if only_views else tuple(map(_pass, gradient.passes if gradient else ())),
        tuple(split for each in (plan, gradient) if each for split in each.call.map.splits),
    )


def _function(op: Any) -> Callable[..., Any]:
    moving = {name: function for name, function in FUNCTIONS.items() if not OPS[name].view}
    if isinstance(op, str):
        if op.removeprefix("tensorrt.") not in moving:
            raise ValueError(f"explain: there is no op named {op!r}; there are {', '.join(sorted(moving))}")
        return moving[op.removeprefix("tensorrt.")]
    in_torch_form = inspect.isfunction(op) and op.__module__.startswith("lucid_triton.")
    if not (op in moving.values() or in_torch_form or is_fused(op)):
        given = getattr(op, "__qualname__", op)
        raise TypeError(f"explain takes one of this library's ops, its name or a fused function, not {given!r}")
    return op


def _pass(plan: SinglePass) -> Pass:
    if plan.choice is None or plan.program is None:
        return Pass("empty" if plan.task.empty or plan.device.type == "meta" else "cpu")
    source = "\n\n".join(kernel.source for kernel in plan.program.kernels)
    return Pass(plan.choice.origin, plan.choice.config, _evidence(plan.choice), source)


def _evidence(choice: lookup.Choice) -> str:
    if not (entry := choice.entry):
        return "" if settings.tuning_enabled() else "LUCID_TRITON_TUNING is off"
    facts = [f"{entry.name!r}, {entry.basis} on {printable(entry.gpu)}"]
    if not entry.estimated and choice.origin != "nearest":
        facts[0] += " at {1} against the default's {0}".format(*map(seconds, entry.costs))
    if choice.torch_is_faster and entry.torch_seconds:
        facts.append(f"torch took {seconds(entry.torch_seconds)}, so accelerate() leaves this call to it")
    if choice.hint:
        facts.append(f"only a hint, {printable(choice.hint)}")
    return "; ".join(facts)
