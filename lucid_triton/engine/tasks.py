"""One pass over memory: a map bound to the layouts of its tensors. Each kind of map has a kind of task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from ..codegen import Work
from ..runtime.launch import Runner, runs_kernels
from .operands import Operand, require_fit

Tensors = Sequence[torch.Tensor]

_KINDS: dict[type, type["Task"]] = {}


@dataclass(frozen=True, eq=False)
class Task:
    """A subclass names the maps that it runs, as in `class Moving(Task, runs=IndexMap)`."""

    map: Any  # one of a map's `parts`
    sources: tuple[Operand, ...]
    results: tuple[Operand, ...]
    in_place: bool = False

    tunable: ClassVar[bool] = True
    # In place of applying the transposed call: takes the call, the gradients, and which inputs need one.
    backward: ClassVar[Callable[..., Sequence[torch.Tensor | None]] | None] = None
    # For kernels with other pointers than the sources and the results: a method that makes theirs from those.
    buffers: ClassVar[Any] = None

    def __init_subclass__(cls, runs: type) -> None:
        _KINDS[runs] = cls

    @staticmethod
    def results_of(linear_map: Any, sources: Sequence[Operand]) -> tuple[Operand, ...]:
        """What a call without `out=` allocates."""
        raise NotImplementedError

    @staticmethod
    def traced(linear_map: Any, tensors: Tensors) -> Tensors:
        """Runs a whole map through a registered operator, for tensors that something traces, batches or intercepts."""
        raise NotImplementedError

    @staticmethod
    def writes_to(part: Any, out: Operand) -> bool:
        """Whether a task can write to `out` with its strides as they are."""
        return True

    @staticmethod
    def viewed(call: Any, upstream: Operand) -> Sequence[bool]:
        """For each input, whether `backward` gives it a view of this upstream gradient."""
        return ()

    @property
    def transfer(self) -> Work:
        """What kernels are generated and tuned for."""
        raise NotImplementedError

    def without_kernels(self) -> Runner:
        """The CPU path. Like a launch, it takes the sources and then the results."""
        raise NotImplementedError

    def check(self) -> None:
        """Raises what the arguments deserve, even if nothing is to move."""

    def skip(self, *tensors: torch.Tensor) -> None:
        """Runs in place of the task where the results are empty, or have no data."""

    def screening_buffers(self, *tensors: torch.Tensor) -> Tensors:
        """The kernels' pointers for uninitialised tensors on the host, made with no launch."""
        return self.buffers(*tensors) if self.buffers else tensors

    @classmethod
    def takes_kernels(cls, linear_map: Any, device: torch.device) -> bool:
        return runs_kernels(device)

    @property
    def empty(self) -> bool:
        return all(result.empty for result in self.results)

    @property
    def direction(self) -> str:
        return "gradient" if self.map.transposed else "forward"


def kind_of(linear_map: Any) -> type[Task]:
    return _KINDS[type(linear_map)]


def task_of(part: Any, sources: tuple[Operand, ...], out: Operand | None = None, in_place: bool = False) -> Task:
    kind, device = kind_of(part), sources[0].device
    results = kind.results_of(part, sources) if out is None else (out,)
    if device.type != "meta" and not kind.takes_kernels(part, device):  # the CPU path counts from each first element
        sources, results = (tuple(each._replace(misalignment=0) for each in side) for side in (sources, results))
    task = kind(part, sources, results, in_place)
    task.check()
    return task


def single_task(linear_map: Any, sources: tuple[Operand, ...], out: Operand | None, in_place: bool) -> Task | None:
    """The task of a map that takes one pass and can use these tensors' memory as it is; otherwise None.

    Raises if `out` does not fit. A template records that test, so a plan that is bound has passed it too.
    """
    if out:
        require_fit(out, kind_of(linear_map).results_of(linear_map, sources)[0])
    parts, operands = linear_map.parts, (*sources, out) if out else sources
    if len(parts) > 1 or getattr(linear_map, "reads", None) or (out and not kind_of(parts[0]).writes_to(parts[0], out)):
        return None
    if any(each.lazy or each.misalignment % each.dtype.itemsize for each in operands) or not sources[0].direct:
        return None
    return task_of(parts[0], sources, out, in_place)
