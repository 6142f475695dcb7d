"""The description of an op that joins tensors: index maps that lead into joins, and on from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from ..base.caches import cached
from .assembly import Concatenation, Passes, Schedule
from .formats import CONTIGUOUS, Format
from .index_map import IndexMap
from .pieces import zeros
from .stages import Cast, Shape

_FEW_PIECES = 16  # whatever their kernels, the arguments of so many fit in the 4 KiB of one launch


class Read(NamedTuple):
    """`index_map` applied to a tensor. The inputs are numbered first, and then the results of the joins."""

    source: int
    index_map: IndexMap


class Join(NamedTuple):
    """Tensors of one dtype, side by side along `axis`, which is a new one if they are `stacked`."""

    reads: tuple[Read, ...]
    axis: int
    stacked: bool = False

    def result(self) -> IndexMap:
        """The identity map of the joined tensor."""
        first, axis = self.reads[0].index_map, self.axis
        length = len(self.reads) if self.stacked else sum([read.index_map.shape[axis] for read in self.reads])
        after = first.shape[axis if self.stacked else axis + 1 :]
        return IndexMap.identity((*first.shape[:axis], length, *after), first.dtype)


@dataclass(frozen=True, eq=False)
class JoinMap:
    """From several inputs, given by their identity maps, to one `result`. Its map's `format` lays that out."""

    inputs: tuple[IndexMap, ...]
    joins: tuple[Join, ...]
    result: Read
    transposed: bool = False  # the gradient: from the result back to every input, summing

    @staticmethod
    def of(inputs: Sequence[IndexMap], join: Join, format: Format = CONTIGUOUS) -> "JoinMap":
        return JoinMap(tuple(inputs), (join,), Read(len(inputs), join.result().laid_out(format)))

    @property
    def shape(self) -> Shape:
        return self.result.index_map.shape

    @property
    def results(self) -> tuple[IndexMap, ...]:
        """Maps with the shape, dtype and format of each tensor that this one gives, in its own direction."""
        return self.inputs if self.transposed else (self.result.index_map,)

    @cached
    def plain(self) -> bool:
        """Whether this only joins its inputs as they are, in their order, though it may convert them."""
        if len(self.joins) != 1 or self.result.index_map.stages or len(self.joins[0].reads) != len(self.inputs):
            return False
        return all(
            source == number and (not m.stages or (m.input_shape == (0,) and 0 in m.shape) or _only_casts(m))
            for number, (source, m) in enumerate(self.joins[0].reads)
        )

    @property
    def differentiable(self) -> tuple[int, ...]:
        return tuple(number for number, each in enumerate(self.inputs) if has_gradient(each.dtype))

    def linear_in(self, kept: Sequence[int]) -> "JoinMap":
        """A map of these inputs alone, with zeros for the other inputs, for fills, and for what passes as integers."""
        numbers = {old: new for new, old in enumerate(kept)}
        numbers |= {len(self.inputs) + i: len(kept) + i for i in range(len(self.joins))}
        first = self.inputs[kept[0]]

        def linear(read: Read) -> Read:
            m = read.index_map
            if read.source in numbers and all(has_gradient(s.source) for s in m.stages if isinstance(s, Cast)):
                return Read(numbers[read.source], m.transpose.transpose if m.stages else m)
            return Read(0, replace(zeros(first.cast(str(first.dtype), str(m.dtype)), m.shape), format=m.format))

        joins = tuple(join._replace(reads=tuple(map(linear, join.reads))) for join in self.joins)
        return JoinMap(tuple(self.inputs[number] for number in kept), joins, linear(self.result))

    @cached
    def transpose(self) -> "JoinMap":
        """The map of the gradient, which gives one tensor for each input that is `differentiable`."""
        return replace(self.linear_in(self.differentiable), transposed=not self.transposed)

    def batched(self, size: int) -> "JoinMap":
        """This map for each entry of a new first axis."""

        def batched(read: Read) -> Read:
            return Read(read.source, read.index_map.batched(size))

        joins = tuple(Join(tuple(map(batched, reads)), axis + 1, stacked) for reads, axis, stacked in self.joins)
        return JoinMap(tuple(each.batched(size) for each in self.inputs), joins, batched(self.result), self.transposed)

    @cached
    def passes(self) -> Passes:
        return Passes(self.inputs, self.joins, self.result)

    @cached
    def _schedule(self) -> Schedule:
        if self.transposed:
            return self.passes.backward()
        if len(self.inputs) > _FEW_PIECES and self.plain:
            return (Concatenation(self.inputs, self.joins[0], self.result),), None
        return self.passes.forward()

    @property
    def parts(self) -> tuple[Any, ...]:
        """The fewest maps, in running order, that each fit one launch."""
        return self._schedule[0]

    @property
    def reads(self) -> tuple[tuple[int, ...], ...] | None:
        """The tensors that each part takes, counting the sources and then all results. None: those of the last part."""
        return self._schedule[1]

    @property
    def splits(self) -> tuple[str, ...]:
        """Where and why each of the forward `parts` but the last ends, in plain words. The gradient retraces them."""
        if self.transposed or len(self.parts) == 1:
            return ()
        stored = zip(self.passes.stored, self.passes.reasons, strict=False)
        return tuple(
            f"after pass {number}, whose result is {list(joined.shape)}: {reason}"
            for number, (joined, reason) in enumerate(stored, 1)
        )


def _only_casts(index_map: IndexMap) -> bool:
    return all(isinstance(stage, Cast) for stage in index_map.stages)


def has_gradient(dtype: str | None) -> bool:
    kind: torch.dtype = getattr(torch, str(dtype))
    return kind.is_floating_point or kind.is_complex
