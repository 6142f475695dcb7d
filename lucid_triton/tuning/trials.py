"""Runs the configs of one task on buffers of its own, and holds each against the oracle."""

import functools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from .. import oracle
from ..base.dtypes import name_of
from ..bench.timing import Timer
from ..checking.compare import compare
from ..codegen import Config, generate
from ..configs.entries import Outcome
from ..emulator import KernelFault
from ..engine.tasks import Task
from ..maps import Layout
from ..runtime import launch
from ..runtime.faults import DeviceLost
from ..workloads.spelling import stretches
from ..workloads.tensors import randomize, to_numpy, to_torch, whole_storage
from . import screening
from .search import Lap, Screening

Rival = Callable[[torch.Tensor], object]


class KernelBench:
    """With no `timer`, estimates decide. Outputs are checked on `checked`: the task, or a smaller one like it."""

    def __init__(
        self, task: Task, checked: Task, device: torch.device, timer: Timer | None, rival: Rival | None = None
    ) -> None:
        self.task, self.checked, self.device, self.timer, self._rival = task, checked, device, timer, rival
        self.timed = timer is not None
        self._nbytes = (task.src.span[1] + task.dst.span[1]) * task.dtype.itemsize
        self._result = self._allocate(checked.dst)

    @functools.cached_property
    def _source(self) -> torch.Tensor:
        """What is summed is small whole numbers, whose sums are exact in any order."""
        limit = 2 if self.task.dtype.itemsize == 1 else 7
        source = self._allocate(self.checked.src)
        return randomize(source, seed=0, whole_up_to=limit if self.checked.transfer.sums else None)

    @functools.cached_property
    def _expected(self) -> torch.Tensor:
        return _answer(self.checked, self._source).to(self.device)

    @functools.cached_property
    def _unwritten(self) -> torch.Tensor:
        return self._source if self.checked.in_place else _opposite(self._expected)

    def screen(self, configs: Sequence[Config]) -> list[Screening]:
        target = launch.active_driver().get_current_target()
        return screening.screen(self.task.transfer, configs, target, meanwhile=lambda: self._unwritten)

    def check(self, config: Config) -> tuple[Outcome, str]:
        """Each cell starts out unlike its right value, so what an earlier trial wrote hides nothing."""
        result = self._result.copy_(self._unwritten)
        try:
            self._runner(self.checked, config)(result if self.checked.in_place else self._source, result)
            mismatch = compare(result, self._expected)
            return ("wrong", str(mismatch)) if mismatch else ("ok", "")
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except KernelFault as error:
            return "wrong", screening.brief(error)
        except Exception as error:  # such as too little shared memory on this card, which is no fault of the kernel
            note = screening.brief(error)
        try:
            if self.timer:
                self.timer.synchronize()
        except RuntimeError as error:
            raise DeviceLost(str(config), note) from error
        return "failed", note

    def lap(self, config: Config) -> Lap:
        assert self.timer
        run = self._runner(self.task, config)
        return self.timer.prepare([partial(run, *pair) for pair in self._rotation], self._nbytes)

    def rival(self) -> Lap | None:
        """None unless torch has the op, and gives the same values."""
        if not (self.timer and self._rival):
            return None
        try:
            if compare(torch.as_tensor(self._rival(self._source)), self._expected):
                return None
            return self.timer.prepare([partial(self._rival, source) for source, _ in self._rotation], self._nbytes)
        except (RuntimeError, TypeError, ValueError):
            return None

    @functools.cached_property
    def _rotation(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Enough sources and results that a call finds neither in the cache."""
        assert self.timer
        pairs = []
        for _ in range(self.timer.copies(self._nbytes)):
            source = self._allocate(self.task.src)
            whole_storage(source).copy_(whole_storage(self._source))
            pairs.append((source, source if self.task.in_place else self._allocate(self.task.dst)))
        return pairs

    def _runner(self, task: Task, config: Config) -> launch.Runner:
        return launch.runner(generate(task.transfer, config), self.device)

    def _allocate(self, layout: Layout) -> torch.Tensor:
        storage = torch.empty(layout.span[1], dtype=self.task.dtype, device=self.device)
        return storage.as_strided(layout.shape, layout.strides, layout.offset)


def _answer(task: Task, source: torch.Tensor) -> torch.Tensor:
    """The oracle's result, on the CPU."""
    route = list(stretches(task.index_map))
    if not task.index_map.transposed:
        values = to_numpy(source)
        for shape, steps in route:
            values = oracle.values(values.reshape(shape), steps, name_of(task.dtype))
        return to_torch(np.array(values.reshape(task.dst.shape), copy=None, order="C"), task.dtype)
    sums = to_numpy(source.float() if source.element_size() < 4 else source)
    for shape, steps in reversed(route):
        sums = oracle.gradient(np.reshape(sums, oracle.result_shape(shape, steps)), shape, steps)
    return torch.from_numpy(np.array(np.reshape(sums, task.dst.shape), copy=None, order="C")).to(task.dtype)


def _opposite(tensor: torch.Tensor) -> torch.Tensor:
    """Every bit flipped. NaN would not do as poison, since it may be the fill."""
    if tensor.dtype == torch.bool:
        return ~tensor
    return (~tensor.flatten().view(torch.uint8)).view(tensor.dtype).view(tensor.shape)
