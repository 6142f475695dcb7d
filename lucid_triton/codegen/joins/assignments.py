"""The work of a launch with several pieces, and which config each piece gets."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

from ...base.caches import cached
from ...base.gpus import H100, Gpu
from ...maps import Transfer
from ..choice import block_shapes, generate, heuristic
from ..config import Config, Unsupported
from ..elements import VECTOR, widest_item
from ..occupancy import unroll_for
from ..program import Kernel, Program
from ..strategies import words
from ..units import widen
from . import columns, together
from .combining import ARGUMENT_BYTES, combined

_AXIS_BYTES, _SHIFTING_BYTES = 20, 150  # about the arguments for each axis of `words`, and for any other kernel
_UNROLL = 4  # what `words` takes when the card is full
_MINOR = 64  # a piece this many times smaller than the whole costs more in a body of its own than it can gain
_TOGETHER = {
    "summed": together.summed,
    "interleaved": together.interleaved,
    "columns": columns.columns,
    "regrouped": columns.regrouped,
}


class Assignment(NamedTuple):
    """Writes part of one tensor, through a transfer from each of `sources`. Several are summed, unless they are
    `interleaved` or lie `side_by_side` in each row.

    Tensors go by their number among the launch's.
    """

    result: int
    sources: tuple[int, ...]
    transfers: tuple[Transfer, ...]
    interleaved: bool = False
    side_by_side: bool = False

    @property
    def work(self) -> int:
        return sum(transfer.size * max(1, transfer.most_terms) for transfer in self.transfers)

    @property
    def strategy(self) -> str | None:
        """The only strategy for several transfers. None for one transfer, which has a choice."""
        if len(self.transfers) == 1:
            return None
        if self.side_by_side:
            return "regrouped" if columns.rows_held(self.transfers) else "columns"
        return "interleaved" if self.interleaved else "summed"


@dataclass(frozen=True, eq=False)
class Assignments:
    """A config is for the largest assignment, and for those like it.

    The others get the heuristic's, with the same warps. That is its choice for an H100 on every GPU, so that a config
    stands for one program.
    """

    assignments: tuple[Assignment, ...]
    tensors: int

    @staticmethod
    def of(assignments: Sequence[Assignment], tensors: int) -> "Assignments":
        return Assignments(tuple(_with_narrow_rows_joined(list(assignments))), tensors)

    @cached
    def largest(self) -> Assignment:
        return max(self.assignments, key=lambda assignment: assignment.work)

    @cached
    def work(self) -> int:
        return sum(assignment.work for assignment in self.assignments)

    @property
    def likely_fits(self) -> bool:
        """Whether one launch has room for their arguments, as far as can be told without writing their kernels."""
        transfers = [transfer for assignment in self.assignments for transfer in assignment.transfers]
        needed = sum(_AXIS_BYTES * (1 + len(each.axes)) if _in_vectors(each) else _SHIFTING_BYTES for each in transfers)
        return needed <= ARGUMENT_BYTES * 3 // 4  # a body has up to a third more slots than assignments

    def configs(self, gpu: Gpu = H100) -> list[Config]:
        assignment = self.largest
        if assignment.strategy:
            unrolls = (8, 16, 32) if assignment.strategy == "columns" else (1, 2, 4, 8)
            return [Config(assignment.strategy, unroll=n) for n in dict.fromkeys((self._unroll(assignment), *unrolls))]
        (transfer,), scale = assignment.transfers, self.work // assignment.work
        offered, outer = block_shapes(transfer, gpu), transfer.axes[0]
        if scale > 1 and outer.plain and outer.junction is None:  # the card is as full as all the assignments make it
            reach = transfer.src_span[1] + (scale - 1) * outer.size * abs(outer.src_stride)
            axes = (replace(outer, size=outer.size * scale), *transfer.axes[1:])
            config = heuristic(replace(transfer, axes=axes, src_span=(transfer.src_span[0], reach)), gpu)
            with contextlib.suppress(Unsupported):
                generate(transfer, config)
                return list(dict.fromkeys([config, *offered]))
        return offered

    def _unroll(self, assignment: Assignment) -> int:
        """About 64 bytes of loads in flight for each thread."""
        if assignment.strategy == "regrouped":
            return 1
        if assignment.side_by_side:
            size = columns.word_bytes(assignment.transfers)
            return unroll_for(self.work * assignment.transfers[0].itemsize // size, min(16, 64 // size))
        return unroll_for(self.work * assignment.transfers[0].itemsize // 16, 4 if assignment.interleaved else 2)

    def generate(self, config: Config) -> Program:
        if self.largest.strategy not in (None, config.strategy) or (config.exact and len(self.assignments) > 1):
            raise Unsupported(f"{config} cannot run {self.describe()}")
        programs = [self._program(assignment, config) for assignment in self.assignments]
        pairs = zip(self.assignments, programs, strict=True)
        bound = [[_bound(kernel, each) for kernel in program.kernels] for each, program in pairs]
        kernels = combined([own[0] for own in bound if len(own) == 1])
        kernels += [kernel for own in bound if len(own) > 1 for kernel in own]  # long sums, finished by a second launch
        pointers = tuple(f"tensor{number}" for number in range(self.tensors))
        return Program(tuple(kernels), max(program.scratch_bytes for program in programs), pointers)

    def _program(self, assignment: Assignment, config: Config) -> Program:
        if assignment.strategy:
            if assignment is not self.largest:
                config = replace(config, strategy=assignment.strategy, unroll=self._unroll(assignment))
            return Program((_TOGETHER[assignment.strategy](assignment.transfers, config),))
        (transfer,) = assignment.transfers
        if assignment is self.largest:
            return generate(transfer, config)
        if not self.largest.strategy and (
            assignment.work * _MINOR < self.work or _alike(transfer, self.largest.transfers[0])
        ):
            with contextlib.suppress(Unsupported):
                return generate(transfer, config)
        if _in_vectors(transfer) and not transfer.sums:  # a template can record this, but not the heuristic
            return generate(transfer, Config("words", config.warps, _UNROLL, cache=config.cache))
        with contextlib.suppress(Unsupported):
            return generate(transfer, replace(heuristic(transfer), warps=config.warps, cache=config.cache))
        return generate(transfer, Config("gather", config.warps, _UNROLL))

    def describe(self) -> str:
        kinds = dict.fromkeys(
            " + ".join(transfer.describe() for transfer in each.transfers) for each in self.assignments
        )
        return f"pieces: {'; '.join(kinds)}"

    def key_fields(self) -> dict[str, Any]:
        return {"pieces": [[transfer.key_fields() for transfer in each.transfers] for each in self.assignments]}

    @property
    def sizes(self) -> tuple[int, ...]:
        return (max(1, self.work // self.largest.work), *self.largest.transfers[0].sizes)


def _in_vectors(transfer: Transfer) -> bool:
    return widest_item(transfer) < VECTOR and widen(transfer, VECTOR // widest_item(transfer)) is not None


def _alike(a: Transfer, b: Transfer) -> bool:
    def outline(transfer: Transfer) -> tuple[object, ...]:
        inner = transfer.axes[-1]
        return transfer.describe(), inner.src_stride == 1, inner.dst_stride == 1, words.widest(transfer)

    return outline(a) == outline(b)


def _bound(kernel: Kernel, assignment: Assignment) -> Kernel:
    """With each pointer naming its tensor."""
    tensors = {"dst": assignment.result, "src": assignment.sources[0]}
    tensors |= {f"src{i}": source for i, source in enumerate(assignment.sources)}
    return replace(kernel, buffers=tuple(f"tensor{tensors[p]}" if p in tensors else p for p in kernel.pointers))


def _single_transfers(assignments: list[Assignment], result: int) -> tuple[Transfer, ...]:
    """Of the assignments, from the first on, that write `result` through one transfer each."""
    single = takewhile(lambda each: each.result == result and not each.strategy, assignments)
    return tuple(each.transfers[0] for each in single)


def _with_narrow_rows_joined(assignments: list[Assignment]) -> Iterator[Assignment]:
    """Pieces that take turns in narrow rows would each store a part of every sector, so they make one assignment."""
    done = 0
    while done < len(assignments):
        first = assignments[done]
        transfers = _single_transfers(assignments[done : done + columns.MOST_PIECES], first.result)
        step = first.transfers[0].axes[-1].dst_stride
        count = next((count for count in (2, 4, 8) if count <= len(transfers) and step == count), 0)
        interleaved = count > 0 and together.interleavable(transfers[:count])
        if not interleaved:
            count = columns.row_of(transfers) if len(transfers) > 1 else 0
        if count:
            sources = tuple(assignment.sources[0] for assignment in assignments[done : done + count])
            yield Assignment(first.result, sources, transfers[:count], interleaved, not interleaved)
        else:
            yield first
        done += count or 1
