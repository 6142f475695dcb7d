"""What is recorded of an operator, and the table of those records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from ..compat import autocast
from ..maps import CONTIGUOUS, Format, IndexMap, Map
from . import sizes
from .verdicts import Verdict

F = TypeVar("F", bound=Callable[..., Any])
Operands = tuple[Sequence[torch.Tensor], torch.Tensor | None]  # what a call reads, and what it writes in place


def _first(tensor: torch.Tensor, *_: Any, out: torch.Tensor | None = None, **__: Any) -> Operands:
    return (tensor,), out


@dataclass(frozen=True, eq=False)
class Operator:
    """It is also an op for the engine, whose first argument says whether the tensors are on the CPU."""

    name: str  # in `torch.ops.aten`, with the overload where that is not the default

    # These take the input's map, or a list of maps, and then plain arguments.
    stages: Callable[..., Any]  # gives the result's map
    format: Callable[..., Format] | None = None  # takes `on_cpu` after the map; with None, the stages decide
    check: Callable[..., Any] | None = None  # raises torch's own errors, for what the stages allow or word otherwise

    is_view: bool = False  # its result shares the input's memory where it can
    listed: bool = False  # it takes a list of tensors
    spellings: tuple[str, ...] = ()  # the functions and methods that are this operator inside `fuse`
    under_autocast: Callable[..., str] | None = None  # from the plain arguments, the operator that it calls in turn

    # For `accelerate`, which meets it if it has a `kind`. These take the operator's own arguments.
    kind: str = ""
    accept: Callable[..., Any] | None = None  # raises why torch keeps a call; may give other arguments for the stages
    size: sizes.Size = sizes.FIRST
    is_fast: Verdict | None = None  # whether torch runs the call at the speed of a copy
    operands: Callable[..., Operands] = _first
    has_our_gradient: bool = False  # it is met above autograd too
    for_gradient: "Operator | None" = None  # the one to transpose, if its gradient has another format than its result
    through_copy: bool = False  # torch allocates the result and calls `copy_`, whose arguments `accept` gives

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def always_recorded(self) -> bool:
        """Whether `record` sees its calls at any size."""
        return self.has_our_gradient or self.kind == "triangle"

    def __call__(self, m: Any, on_cpu: bool, *arguments: Any) -> Any:
        if self.check is not None:
            self.check(m, *arguments)
        result = self.stages(m, *arguments)
        if self.format is None:
            return result
        format = self.format(m, on_cpu, *arguments)
        return Map.of(m, result.joins[0], format) if self.listed else result.laid_out(format)

    def widens(self, tensor: torch.Tensor, /, *arguments: Any, **keywords: Any) -> bool:
        """Whether autocast would now run this call in float32."""
        if not (tensor.dtype.is_floating_point and tensor.dtype.itemsize < 4):
            return False
        name = self.under_autocast(*arguments, **keywords) if self.under_autocast else self.name
        return autocast.widens(name, tensor.device.type) and torch.is_autocast_enabled(tensor.device.type)


OPERATORS: dict[str, Operator] = {}


def add(operator: Operator, **changes: Any) -> Operator:
    """Enters the record, or one like it."""
    operator = replace(operator, **changes)
    OPERATORS[operator.name] = operator
    return operator


def operator(name: str = "", *aliases: str, **facts: Any) -> Callable[[F], F]:
    """Makes a function the stages of an operator that `fuse` follows, by default under its own name."""

    def enter(stages: F) -> F:
        own = name or stages.__name__
        add(Operator(own, stages, spellings=(own.partition(".")[0], *aliases), **facts))
        return stages

    return enter


def always(format: Format) -> Callable[..., Format]:
    return lambda *_, **__: format


def on_cpu_only(format: Format) -> Callable[..., Format]:
    """On a GPU the result is contiguous."""
    return lambda m, on_cpu, *_, **__: format if on_cpu else CONTIGUOUS


def gradient_of(forward: Callable[..., IndexMap]) -> Callable[..., IndexMap]:
    """The stages of a gradient. They take the upstream gradient's map, the input's shape and `forward`'s arguments."""

    def transposed(upstream: IndexMap, shape: Sequence[int], *arguments: Any) -> IndexMap:
        m = forward(IndexMap.identity(tuple(shape), upstream.dtype), *arguments)
        if m.shape != upstream.shape:
            raise ValueError(f"the gradient has shape {upstream.shape}, and the result has shape {m.shape}")
        return m.laid_out(CONTIGUOUS).transpose

    return transposed
