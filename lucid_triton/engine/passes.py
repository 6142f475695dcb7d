"""A call made ready for its tensors' layouts: all that is left is to allocate and launch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..base import own_calls
from ..codegen import Program, Work, generate
from ..codegen.program import Sizes
from ..compat.eager import allocator
from ..configs.lookup import Choice
from ..runtime import launch
from .calls import Call
from .operands import Operand, Operands, Tensors, require_storage
from .tasks import Task


class Plan:
    """What every plan has. `results` are those that it allocates, or the caller's `out`."""

    __slots__ = ("call", "may_view", "reaches", "sources", "written")

    call: Call
    may_view: bool  # whether a gradient can be a view of the upstream one; if not, nobody builds the map to see
    sources: tuple[Operand, ...]
    written: tuple[Any, ...]  # the results, or their fields
    reaches: Sequence[int]  # of the sources

    @property
    def results(self) -> Operands:
        return self.written

    @property
    def passes(self) -> Sequence["SinglePass"]:
        raise NotImplementedError

    def __call__(self, *sources: torch.Tensor) -> Tensors:
        raise NotImplementedError

    def move(self, source: torch.Tensor) -> torch.Tensor:
        """For one source and one result."""
        return self(source)[0]

    def write(self, sources: Tensors, out: torch.Tensor) -> None:
        raise NotImplementedError

    def require_storage(self, sources: Tensors) -> None:
        for number, tensor in enumerate(sources):
            offset, reach = tensor.storage_offset(), self.reaches[number]
            if tensor.untyped_storage().nbytes() < (offset and offset * tensor.itemsize) + reach:
                require_storage(tensor, reach)


class SinglePass(Plan):
    """A plan of one task. `choice` and `program` are None where no kernel runs.

    Compiling waits for the first run, so that a plan can be looked at for free.
    """

    __slots__ = ("_allocate", "_program", "_task", "choice", "device", "in_place", "launch", "sizes")

    def __init__(self, call: Call, task: Task, choice: Choice | None) -> None:
        self.call, self.may_view, self.choice, self._task = call, _may_view(call), choice, task
        self.sources, self.written, self.in_place = task.sources, task.results, task.in_place
        self.device, self.reaches = task.results[0].device, [source.reach for source in task.sources]
        self._allocate = allocator(self.device)
        self._program = generate(task.transfer, choice.config) if choice else None
        self.sizes: Sizes | None = self._program.sizes if self._program else None
        self.launch: launch.Launcher = self._prepare_and_launch

    @property
    def passes(self) -> Sequence["SinglePass"]:
        return (self,)

    @property
    def task(self) -> Task:
        return self._task

    @property
    def transfer(self) -> Work | None:
        return None if self.task.empty else self.task.transfer

    @property
    def program(self) -> Program | None:
        return self._program

    def __call__(self, *sources: torch.Tensor) -> Tensors:
        self.require_storage(sources)
        results, allocate, start = [], self._allocate, self.launch
        for like in self.written:
            results.append(allocate(like[0], like[1], like[2]))
        start(self.sizes, *sources, *results)
        return results

    def move(self, source: torch.Tensor) -> torch.Tensor:
        offset = source.storage_offset()
        if source.untyped_storage().nbytes() < (offset and offset * source.itemsize) + self.reaches[0]:
            self.require_storage([source])
        like, allocate, start = self.written[0], self._allocate, self.launch  # called in place, each costs a search
        result = allocate(like[0], like[1], like[2])
        start(self.sizes, source, result)
        return result

    def write(self, sources: Tensors, out: torch.Tensor) -> None:
        self.require_storage(sources)
        self.launch(self.sizes, *sources, out)

    def prepare(self) -> None:
        """Compiles and loads what the plan needs."""
        task = self.task
        if self.program:
            self.launch = launcher(task, self.program, self.device)
        else:
            run = task.skip if task.empty or self.device.type == "meta" else task.without_kernels()
            self.launch = functools.partial(_run_as_own_call, run)

    def _prepare_and_launch(self, *arguments: Any) -> None:
        self.prepare()
        self.launch(*arguments)


def _may_view(call: Call) -> bool:
    linear_map = call.map
    return len(linear_map.results) == 1 and not (call.derivatives or linear_map.transposed or linear_map.ragged)


def _run_as_own_call(run: launch.Runner, sizes: None, *tensors: torch.Tensor) -> None:
    was_busy, own_calls.thread.busy = own_calls.thread.busy, True
    try:
        run(*tensors)
    finally:
        own_calls.thread.busy = was_busy


def launcher(task: Task, program: Program, device: torch.device) -> launch.Launcher:
    """Takes the program's sizes, then the task's sources and results."""
    start, buffers = launch.launcher(program, device), task.buffers
    if buffers is None:
        return start

    def with_table(sizes: Sizes, *tensors: torch.Tensor) -> None:
        held = buffers(*tensors)  # until the launch, since the table may name more than the pointers do
        start(sizes, *held[: len(program.pointers)])

    return with_table


class Route(Plan):
    """A plan of several passes, or of one that needs copies of tensors which it cannot use as they are."""

    __slots__ = ("_copies", "_last_reader", "_passes")

    def __init__(self, call: Call, sources: Operands, results: Operands, passes: Sequence[SinglePass]) -> None:
        self.call, self.may_view, self.sources, self._passes = call, _may_view(call), sources, passes
        self._last_reader = {number: each for each in passes for number in each.task.part.reads}
        self.written, self.reaches = results, [source.reach for source in sources]
        self._copies = [None if source.direct else source.copied() for source in sources]

    @property
    def passes(self) -> Sequence[SinglePass]:
        return self._passes

    def __call__(self, *sources: torch.Tensor) -> Tensors:
        self.require_storage(sources)
        held = {
            number: source if copy is None else _copied(source, copy)
            for number, (source, copy) in enumerate(zip(sources, self._copies, strict=True))
        }
        count = len(held)
        for each in self._passes:
            tensors = each(*[held.pop(n) if self._last_reader[n] is each else held[n] for n in each.task.part.reads])
            held.update(enumerate(tensors, count))
            count += len(tensors)
        return [
            tensor if (tensor.stride(), tensor.device) == (result.strides, result.device) else _copied(tensor, result)
            for tensor, result in zip(tensors, self.results, strict=True)
        ]

    def write(self, sources: Tensors, out: torch.Tensor) -> None:
        out.copy_(self(*sources)[0])


class Idle(Plan):
    """Stands in for a plan that is only to be looked at. Its results have no data."""

    def __init__(self, plan: Plan) -> None:
        self.call, self.written = plan.call, plan.results

    def __call__(self, *sources: torch.Tensor) -> Tensors:
        return [torch.empty_strided(each.shape, each.strides, dtype=each.dtype, device="meta") for each in self.results]


def _copied(tensor: torch.Tensor, like: Operand) -> torch.Tensor:
    return torch.empty_strided(like.shape, like.strides, dtype=like.dtype, device=like.device).copy_(tensor.detach())
