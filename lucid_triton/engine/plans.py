"""A plan is one map made ready for one memory layout: all that is left for a call is to allocate and launch."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Generic, TypeVar, cast

import torch

from ..base import settings
from ..codegen import Config, Program, generate
from ..configs import lookup
from ..configs.lookup import Choice
from ..maps import IndexMap, Layout, Transfer, lower
from ..runtime import cpu, launch
from ..runtime.memory import result_strides

T = TypeVar("T")
Chooser = Callable[["Plan"], Choice]


class Cache(dict[Hashable, T], Generic[T]):
    """A dictionary that drops its oldest entries. Reading takes no lock."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._lock = capacity, threading.Lock()

    def keep(self, key: Hashable, value: T) -> T:
        with self._lock:
            while len(self) >= self.capacity:
                del self[next(iter(self))]
            self[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            super().clear()


cache: Cache["Plan"] = Cache(4096)
_choosers: list[Chooser] = []
_captures: list[list["Plan"]] = []


class Plan:
    """`transfer` is None where there is nothing to move, and `choice` and `program` where no kernel runs."""

    __slots__ = ("choice", "device", "dtype", "index_map", "layouts", "program", "run", "shape", "strides", "transfer")

    def __init__(self, index_map: IndexMap, source: torch.Tensor, out: torch.Tensor | None = None) -> None:
        self.index_map, self.shape = index_map, index_map.result_shape
        self.dtype, self.device = source.dtype, source.device
        if math.prod(max(size, 1) for size in self.shape) * source.element_size() >= 2**63:
            raise ValueError(f"the result, of shape {self.shape}, is too large to address")
        self.strides = result_strides(index_map, source) if out is None else out.stride()
        self.transfer: Transfer | None = None
        self.choice: Choice | None = None
        self.program: Program | None = None
        self.run: launch.Runner = self._prepare_and_run

        kernels = launch.runs_kernels(self.device)
        self.layouts = (
            Layout(tuple(source.shape), source.stride(), _skew(source) if kernels else 0),
            Layout(self.shape, self.strides, _skew(out) if kernels and out is not None else 0),
        )
        transfer = lowered(index_map, *self.layouts, self.dtype)
        if transfer.size and not source.is_meta:
            in_place = out is not None and source.numel() > 0 and out.data_ptr() == source.data_ptr()
            self.transfer = replace(transfer, in_place=in_place)
        if self.transfer and kernels:
            self.choice = _choosers[-1](self) if _choosers else lookup.choose(self.transfer, self.device)
            self.program = generate(self.transfer, self.choice.config)

    def __call__(self, source: torch.Tensor) -> torch.Tensor:
        result = source.new_empty_strided(self.shape, self.strides)
        self.run(source, result)
        return result

    def _prepare_and_run(self, source: torch.Tensor, result: torch.Tensor) -> None:
        """Compiling waits for the first run, so that a plan can be looked at for free."""
        run: launch.Runner = _do_nothing
        if self.program:
            run = launch.runner(self.program, self.device)
        elif self.transfer:
            run = cpu.prepare(self.transfer)
        self.run = _captured(self, run) if _captures else run
        self.run(source, result)


def lowered(index_map: IndexMap, src: Layout, dst: Layout, dtype: torch.dtype) -> Transfer:
    return lower(index_map, src, dst, dtype)


def _skew(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() % launch.ALIGNMENT // tensor.element_size()


def _do_nothing(source: torch.Tensor, result: torch.Tensor) -> None:
    pass


def _captured(plan: Plan, run: launch.Runner) -> launch.Runner:
    def note_and_run(source: torch.Tensor, result: torch.Tensor) -> None:
        for plans in _captures:
            plans.append(plan)
        run(source, result)

    return note_and_run


def layout_key(tensor: torch.Tensor) -> Hashable:
    """All that a plan depends on, apart from the map and the shape."""
    address = tensor.data_ptr()  # null where there is no memory, as in torch's lazy zeros
    skew = address % launch.ALIGNMENT if address else None
    return tensor.stride(), skew, tensor.is_conj(), tensor.is_neg(), tensor.dtype, tensor.device, settings.snapshot()


def plan_for(index_map: IndexMap, source: torch.Tensor, out: torch.Tensor | None = None) -> Plan | None:
    """The cached plan for one of `IndexMap.parts`. None if a plan cannot use these tensors' memory as it is."""
    key = index_map, layout_key(source), None if out is None else (layout_key(out), out.data_ptr() == source.data_ptr())
    if plan := cache.get(key):
        return plan
    if not is_direct(source) or (out is not None and not is_direct(out)):
        return None
    return cache.keep(key, Plan(index_map, source, out))


def is_direct(tensor: torch.Tensor) -> bool:
    lazy = tensor.is_conj() or tensor.is_neg() or (tensor._is_zerotensor() and not tensor.is_meta)
    return not lazy and tensor.data_ptr() % tensor.element_size() == 0 and _home(tensor) == tensor.device


def _home(tensor: torch.Tensor) -> torch.device:
    return launch.kernel_device(tensor.device) if launch.runs_kernels(tensor.device) else tensor.device


def direct_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that a plan can read: of a conjugate or negative view, say, or a CPU tensor bound for a GPU's kernels."""
    return tensor.clone().to(_home(tensor))


@contextmanager
def _pushed(stack: list[T], item: T) -> Iterator[T]:
    """These hold for every thread, because autograd runs CUDA gradients on one of its own."""
    stack.append(item)
    cache.clear()
    try:
        yield item
    finally:
        del stack[max(i for i, other in enumerate(stack) if other is item)]
        cache.clear()


def capture() -> AbstractContextManager[list[Plan]]:
    """Collects each plan that runs inside, gradients' too."""
    return _pushed(_captures, [])


def choosing(chooser: Chooser) -> AbstractContextManager[Chooser]:
    """Inside, `chooser` picks the config of each new plan, whose `transfer` it can read."""
    return _pushed(_choosers, chooser)


def forcing(pick: Callable[[Transfer], Config]) -> AbstractContextManager[Chooser]:
    """`choosing`, for a function of the transfer alone."""
    return choosing(lambda plan: Choice(pick(cast(Transfer, plan.transfer)), "forced"))
