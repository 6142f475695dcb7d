"""What a call would launch, and why."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import ragged
from ..base import settings
from ..base.dtypes import name_of
from ..base.units import printable, seconds
from ..codegen import Config, generate
from ..configs import lookup, store
from ..engine import plans
from ..engine.outputs import check_out
from ..engine.tasks import Task, layout_of, tasks_of
from ..maps import IndexMap
from ..runtime import launch
from .errors import require_dense
from .fusion import Fused
from .tensor import Tensor
from .tracer import TorchTracer, Tracer

_WITHOUT_CONFIG = {
    "cpu": "torch's strided copies, with no kernel of ours",
    "empty": "nothing to move",
    "fixed": "not tunable: this op has one fixed way to run",
}


@dataclass(frozen=True)
class Pass:
    """One pass over memory.

    `origin` is `tuned`, `shipped`, `nearest` or `heuristic`; or, where there is no config, `cpu`, `empty` or `fixed`.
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

    >>> explain("pad", torch.ones(4, 6, device="cpu"), 1)
    pad: float32[4, 6] to [6, 8]
      forward: torch's strided copies, with no kernel of ours
      gradient: torch's strided copies, with no kernel of ours

    `op` is one of this library's ops or its name, or a fused function. `.forward[0]` has the `origin`, `strategy`,
    `config` and generated `source`.
    """
    function = _function(op)
    name = function.__name__
    if _is_ragged(function, args, kwargs):
        inspect.signature(function).bind(tensor, *args, **kwargs)
        return Explanation(name, (Pass("fixed"),), (Pass("fixed"),))
    kind = TorchTracer if isinstance(tensor, torch.Tensor) else Tracer
    data, out = tensor if isinstance(tensor, torch.Tensor) else Tensor(tensor).torch(), kwargs.pop("out", None)
    require_dense(data, "explain: ")
    stand_in = kind(IndexMap.identity(tuple(data.shape)), data.dtype, data.device)
    index_map: IndexMap = function(stand_in, *args, **kwargs).index_map
    store.refresh()
    plans.cache.clear()  # so that the next call also sees a table which another process has changed

    tasks = _tasks(index_map, data, out.torch() if isinstance(out, Tensor) else out)
    forward, gradient = ([_pass(t, data.device) for t in tasks if t.direction == d] for d in ("forward", "gradient"))
    splits = (
        f"after pass {number}: its result, {list(before.shape)}, is reshaped to {list(after.stages[0].shape)}, as "  # type: ignore[union-attr]
        "repeat and roll do without an axis, and a kernel can reshape only its input or its result"
        for number, (before, after) in enumerate(itertools.pairwise(index_map.parts), 1)
    )
    call = f"{name}: {name_of(data.dtype)}{list(data.shape)} to {list(index_map.shape)}"
    return Explanation(call, tuple(forward), tuple(gradient), tuple(splits))


def _function(op: Any) -> Callable[..., Any]:
    if isinstance(op, str):
        from ..oracle.ops import OPS
        from ..workloads.calls import function

        names = sorted({*OPS, "pad_stack"} - {"transpose"})
        if op.removeprefix("tensorrt.") not in names:
            raise ValueError(f"explain: there is no op named {op!r}; there are {', '.join(names)}")
        return function(op.removeprefix("tensorrt."))
    ours = inspect.isfunction(op) and op.__module__.startswith("lucid_triton.") and op.__name__ != "transpose"
    if not ours and not isinstance(op, Fused):
        given = getattr(op, "__qualname__", op)
        raise TypeError(f"explain takes one of this library's ops, its name or a fused function, not {given!r}")
    return op


def _is_ragged(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function.__name__ == "repeat_interleave" or function is _function("repeat"):
        return ragged.is_per_element(args[0] if args else kwargs.get("repeats", 1))
    return function is _function("pad_stack")


def _tasks(index_map: IndexMap, data: torch.Tensor, out: torch.Tensor | None) -> list[Task]:
    direct = plans.is_direct(data)
    tasks = tasks_of(index_map, data if direct else torch.empty_like(data, device="meta"))
    if out is None:
        return tasks
    check_out(out, index_map.shape, [data])
    if len(index_map.parts) > 1 or not direct or not plans.is_direct(out):
        return tasks[: len(index_map.parts)]
    in_place = data.numel() > 0 and out.data_ptr() == data.data_ptr()
    return [Task(index_map.parts[0], data.dtype, layout_of(data), layout_of(out), in_place)]


def _pass(task: Task, device: torch.device) -> Pass:
    if not task.transfer.size or device.type == "meta":
        return Pass("empty")
    if not launch.runs_kernels(device):
        return Pass("cpu")
    device = launch.kernel_device(device)
    choice = lookup.choose(task.transfer, device)
    source = "\n\n".join(kernel.source for kernel in generate(task.transfer, choice.config).kernels)
    return Pass(choice.origin, choice.config, _evidence(choice), source)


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
