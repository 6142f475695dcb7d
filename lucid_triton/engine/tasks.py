"""One pass over memory: a part of a map, bound to the layouts of its tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from ..base.caches import cached
from ..codegen import Work
from ..codegen.joins import Assignment, Assignments
from ..maps import CONTIGUOUS, Map, Transfer
from ..maps.parts import Part
from ..maps.traffic import bytes_read, held_bytes
from ..runtime import cpu
from ..runtime.launch import Runner, runs_kernels
from . import regions
from .operands import Operand, Operands, Tensors, require_fit, results_of
from .ragged import Ragged, ragged_of

MOST_IN_ARGUMENTS = 64  # pieces that may fit in a kernel's arguments, which spares the upload of a table


@dataclass(frozen=True, eq=False)
class Task:
    """Its kernels and its CPU path take the sources, and then the results."""

    part: Part
    sources: Operands
    results: Operands
    in_place: bool = False

    @cached
    def ragged(self) -> Ragged | None:
        return ragged_of(self.part.ragged, self.sources, self.results) if self.part.ragged else None

    @cached
    def assignments(self) -> list[Assignment]:
        """One for each region. Lowering refuses a fill that the dtype cannot hold."""
        return [regions.assignment_of(region, self.sources, self.results) for region in self.part.regions]

    @cached
    def transfer(self) -> Work:
        """What kernels are generated and tuned for."""
        if self.ragged:
            return self.ragged.work
        if self.part.path is None:
            return Assignments.of(self.assignments, len(self.sources) + len(self.results))
        (transfer,) = self.assignments[0].transfers
        return replace(transfer, in_place=True) if self.in_place else transfer

    def without_kernels(self) -> Runner:
        """The CPU path."""
        if self.ragged:
            return self.ragged.without_kernels()
        if self.part.path and isinstance(self.transfer, Transfer):
            return cpu.prepare(self.transfer)
        return regions.on_cpu(self.part, self.assignments, self.sources, self.results)

    def skip(self, *tensors: torch.Tensor) -> None:
        """Runs in place of the task where the results are empty, or have no data."""
        if self.ragged:
            self.ragged.skip()

    @property
    def buffers(self) -> Callable[..., Tensors] | None:
        """For kernels with other pointers than the sources and the results: what makes theirs from those."""
        return self.ragged.buffers if self.ragged and self.ragged.has_table else None

    def screening_buffers(self, *tensors: torch.Tensor) -> Tensors:
        """The kernels' pointers for uninitialised tensors on the host, made with no launch."""
        return self.ragged.screening_buffers(*tensors) if self.ragged and self.ragged.has_table else tensors

    @property
    def traffic(self) -> tuple[float, float]:
        """About how many bytes it must read, and how many it writes. What it skips of a source does not count."""
        read, written = (
            sum(held_bytes(each.shape, each.strides, each.dtype.itemsize) for each in side)
            for side in (self.sources, self.results)
        )
        if self.ragged:
            return read, written
        needed = sum(bytes_read(term) for assignment in self.assignments for term in assignment.transfers)
        return needed if self.part.path else min(read, needed), written

    @property
    def tunable(self) -> bool:
        return not self.ragged or self.ragged.tunable

    @property
    def empty(self) -> bool:
        return all(result.empty for result in self.results)

    @property
    def direction(self) -> str:
        return "gradient" if self.part.transposed else "forward"


def takes_kernels(part: Part, device: torch.device) -> bool:
    return runs_kernels(device) and not ((path := part.path) and path.left_to_torch)


def task_of(part: Part, sources: Operands, results: Operands | None = None, in_place: bool = False) -> Task:
    """Raises what the arguments deserve, even if nothing is to move. By default the results are the part's own."""
    results = results or tuple([Operand.like(result, sources) for result in part.results])
    device = sources[0].device
    if device.type != "meta" and not takes_kernels(part, device):  # the CPU path counts from each first element
        sources, results = _aligned(sources), _aligned(results)
    elif part.ragged and part.ragged.plain and (task := _without_table(part.ragged, sources, results)):
        return task
    task = Task(part, sources, results, in_place)
    task.ragged or task.assignments  # noqa: B018  (each checks its fills)
    return task


def _aligned(operands: Operands) -> Operands:
    return tuple([each._replace(misalignment=0) if each.misalignment else each for each in operands])


def _without_table(concatenation: Map, sources: Operands, results: Operands) -> Task | None:
    """The task with a region for each piece, if their arguments fit in one launch."""
    if not 0 < sum(not source.empty for source in sources) <= MOST_IN_ARGUMENTS:
        return None
    part, *others = concatenation.assembly.parts()
    if others or len(part.reads) < len(sources):
        return None
    task = Task(part, sources, results)
    return task if isinstance(task.transfer, Assignments) and task.transfer.likely_fits else None


def can_write(part: Part, results: Sequence[Operand]) -> bool:
    """Whether strides can show each region in these results."""
    return all(regions.target_of(region, results) for region in part.regions)


def single_task(linear_map: Map, sources: Operands, out: Operand | None, in_place: bool) -> Task | None:
    """The task of a map that takes one pass and can use these tensors' memory as it is; otherwise None.

    Raises if `out` does not fit. A template records that test, so a plan that is bound has passed it too.
    """
    results = results_of(linear_map, sources)
    if out:
        if len(results) > 1:
            raise ValueError(f"out= takes one result, and there are {len(results)}")
        require_fit(out, results[0])
    part, *others = linear_map.parts
    if others or len(part.reads) < len(sources) or not sources[0].direct:
        return None
    if any(each.lazy or each.misalignment % each.dtype.itemsize for each in ((*sources, out) if out else sources)):
        return None
    results = (out,) if out else results
    contiguous = not out and not part.ragged and all(m.result_format == CONTIGUOUS for m in part.results)
    return task_of(part, sources, results, in_place) if contiguous or can_write(part, results) else None
