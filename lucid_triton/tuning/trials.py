"""Runs the configs of one task on buffers of its own, and holds each against the oracle."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ..base.caches import cached
from ..bench.timing import Timer
from ..checking.compare import compare
from ..codegen import Config, generate
from ..configs.entries import Outcome
from ..emulator import KernelFault
from ..engine import passes
from ..engine.operands import Operand
from ..engine.tasks import Task, Tensors
from ..runtime import launch
from ..runtime.faults import DeviceLost
from ..workloads.answers import answers
from ..workloads.tensors import randomize, whole_storage
from . import screening
from .search import Lap, Screening

Rival = Callable[[Any], object]  # takes a workload's input


class KernelBench:
    """With no `timer`, estimates decide. Outputs are checked on `checked`: the task, or a smaller one like it."""

    def __init__(
        self, task: Task, checked: Task, device: torch.device, timer: Timer | None, rival: Rival | None = None
    ) -> None:
        self.task, self.checked, self.device, self.timer, self._rival = task, checked, device, timer, rival
        self.timed = timer is not None
        self._nbytes = sum(each.layout.span[1] * each.dtype.itemsize for each in (*task.sources, *task.results))
        self._results = self._allocate(checked.results)

    @cached
    def _sources(self) -> Tensors:
        """A gradient is of small whole numbers, whose sums are exact in any order."""
        summed = self.checked.map.transposed
        return [
            randomize(source, seed, whole_up_to=(2 if source.itemsize == 1 else 7) if summed else None)
            for seed, source in enumerate(self._allocate(self.checked.sources))
        ]

    @cached
    def _expected(self) -> Tensors:
        return [answer.to(self.device) for answer in answers(self.checked, self._sources)]

    @cached
    def _unwritten(self) -> Tensors:
        return self._sources if self.checked.in_place else list(map(_opposite, self._expected))

    def screen(self, configs: Sequence[Config]) -> list[Screening]:
        target = launch.active_driver().get_current_target()
        return screening.screen(self.task, configs, target, meanwhile=lambda: self._unwritten)

    def check(self, config: Config) -> tuple[Outcome, str]:
        """Each cell starts out unlike its right value, so what an earlier trial wrote hides nothing."""
        results = [result.copy_(unwritten) for result, unwritten in zip(self._results, self._unwritten, strict=True)]
        try:
            self._runner(self.checked, config)(*(results if self.checked.in_place else self._sources), *results)
            mismatch = next(filter(None, map(compare, results, self._expected)), None)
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
        return self.timer.prepare(
            [partial(run, *sources, *results) for sources, results in self._rotation], self._nbytes
        )

    def rival(self) -> Lap | None:
        """None unless torch has the op, and gives the same values."""
        if not (self.timer and self._rival):
            return None
        rival = self._rival
        try:
            if compare(torch.as_tensor(rival(_as_input(self._sources))), self._expected[0]):
                return None
            return self.timer.prepare([partial(rival, _as_input(each)) for each, _ in self._rotation], self._nbytes)
        except (RuntimeError, TypeError, ValueError):
            return None

    @cached
    def _rotation(self) -> list[tuple[Tensors, Tensors]]:
        """Enough sources and results that a call finds neither in the cache."""
        assert self.timer
        sets = []
        for _ in range(self.timer.copies(self._nbytes)):
            sources = self._allocate(self.task.sources)
            for source, original in zip(sources, self._sources, strict=True):
                whole_storage(source).copy_(whole_storage(original))
            sets.append((sources, sources if self.task.in_place else self._allocate(self.task.results)))
        return sets

    def _runner(self, task: Task, config: Config) -> launch.Runner:
        program = generate(task.transfer, config)
        return partial(passes.launcher(task, program, self.device), program.sizes)

    def _allocate(self, operands: Sequence[Operand]) -> Tensors:
        return [each.allocate(self.device) for each in operands]


def _as_input(sources: Tensors) -> Any:
    return sources[0] if len(sources) == 1 else list(sources)


def _opposite(tensor: torch.Tensor) -> torch.Tensor:
    """Every bit flipped. NaN would not do as poison, since it may be the fill."""
    if tensor.dtype == torch.bool:
        return ~tensor
    return (~tensor.flatten().view(torch.uint8)).view(tensor.dtype).view(tensor.shape)
