"""Runs the configs of one task on buffers of its own, and holds each against the oracle."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ..base.caches import cached
from ..bench.timing import Rotation, Timer
from ..checking.compare import compare
from ..codegen import Config, generate
from ..configs.entries import Outcome
from ..emulator import KernelFault
from ..engine import passes
from ..engine.operands import Operand, Tensors
from ..engine.tasks import Task
from ..runtime import launch
from ..runtime.faults import DeviceLost, context_error, one_line
from ..workloads.answers import answers
from ..workloads.tensors import duplicate, leaves, randomize
from . import screening
from .search import Lap, Screening

Rival = Callable[[Any], object]  # takes a workload's input


class KernelBench:
    """Unless `timed`, estimates decide. Outputs are checked on `checked`: the task, or a smaller one like it."""

    def __init__(
        self,
        task: Task,
        checked: Task,
        device: torch.device,
        timer: Timer | None,
        timed: bool = False,
        rival: Rival | None = None,
    ) -> None:
        self.task, self.checked, self.device, self.timer, self._rival = task, checked, device, timer, rival
        self.timed = timed
        self._results = self._allocate(checked.results)

    @cached
    def _sources(self) -> Tensors:
        """A gradient is of small whole numbers, whose sums are exact in any order."""
        summed = self.checked.part.transposed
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
            self.launcher(self.checked, config)(*(results if self.checked.in_place else self._sources), *results)
            mismatch = next(filter(None, map(compare, results, self._expected)), None)
            return ("wrong", str(mismatch)) if mismatch else ("ok", "")
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except KernelFault as error:
            return "wrong", one_line(error)
        except Exception as error:  # such as too little shared memory on this card, which is no fault of the kernel
            if context_error(self.device):
                raise DeviceLost(str(config), one_line(error)) from error
            return "failed", one_line(error)

    def lap(self, config: Config) -> Lap:
        assert self.timer
        run = self.launcher(self.checked, config)
        return self.timer.prepare([partial(run, *sources, *results) for sources, results in self._sets], self._rotation)

    def rival(self) -> Lap | None:
        """None unless torch has the op, and gives the same values."""
        if not (self.timer and self._rival):
            return None
        rival = self._rival
        try:
            given = leaves(rival(_as_input(list(map(duplicate, self._sources)))))
            if compare(tuple(given), tuple(self._expected)):
                return None
            return self.timer.prepare([partial(rival, _as_input(each)) for each, _ in self._sets], self._rotation)
        except (RuntimeError, TypeError, ValueError):
            return None

    def launcher(self, task: Task, config: Config) -> launch.Runner:
        """Takes the sources, and then the results."""
        program = generate(task.transfer, config)
        return partial(passes.launcher(task, program, self.device), program.sizes)

    @cached
    def _rotation(self) -> Rotation:
        assert self.timer
        allocated = sum(each.reach for each in self.checked.sources)
        return self.timer.rotation(*bytes_touched(self.checked), allocated)

    @cached
    def _sets(self) -> list[tuple[Tensors, Tensors]]:
        """The sources and the results of each call of a lap, so many that it finds neither in the cache."""
        sources: list[Tensors] = [list(map(duplicate, self._sources)) for _ in range(self._rotation.sources)]
        results = sources
        if not self.checked.in_place:
            results = [self._allocate(self.checked.results) for _ in range(self._rotation.results)]
        return list(itertools.islice(zip(itertools.cycle(sources), itertools.cycle(results)), self._rotation.calls))

    def _allocate(self, operands: Sequence[Operand]) -> Tensors:
        return [each.allocate(self.device) for each in operands]


def bytes_touched(task: Task) -> tuple[float, float]:
    """About how many a task reads, and how many it writes."""
    read, written = task.traffic
    return (written / 2, written / 2) if task.in_place else (read, written)  # a triangle fills about half


def _as_input(sources: Tensors) -> Any:
    return sources[0] if len(sources) == 1 else list(sources)


def _opposite(tensor: torch.Tensor) -> torch.Tensor:
    """Every bit flipped. NaN would not do as poison, since it may be the fill."""
    if tensor.dtype == torch.bool:
        return ~tensor
    return (~tensor.flatten().view(torch.uint8)).view(tensor.dtype).view(tensor.shape)
