"""The one description of a call: inputs, joins and results, connected by index maps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..base.caches import cached
from .assembly import Assembly
from .formats import CONTIGUOUS, Format
from .gradient_parts import gradient_parts
from .index_map import IndexMap, has_gradient
from .joins import Join, Read
from .parts import Part
from .pieces import zeros
from .ragged import PaddedStack
from .stages import Cast

_FEW_PIECES = 16  # whatever their kernels, the arguments of so many fit in the 4 KiB of one launch


@dataclass(frozen=True, eq=False)
class Map:
    """The inputs are given by their identity maps. A result's index map has the `format` that lays it out.

    A join is a `Join`, or else one of `maps.ragged`, which takes every input as it is and is all that its map does.
    `sources` and `outputs` are what a map takes and gives in its own direction.
    """

    inputs: tuple[IndexMap, ...]
    joins: tuple[Any, ...]
    results: tuple[Read, ...]
    transposed: bool = False  # the gradient: from the results back to the inputs, summing

    @staticmethod
    def of(inputs: Sequence[IndexMap], join: Any, format: Format = CONTIGUOUS) -> "Map":
        """One join, as it is."""
        joined = join.result() if isinstance(join, Join) else join.result(inputs)
        joined = joined if format is CONTIGUOUS else joined.laid_out(format)
        return Map(tuple(inputs), (join,), (Read(len(inputs), joined),))

    @staticmethod
    def along(path: IndexMap) -> "Map":
        """From one input to one result, with no join."""
        forward = replace(path, transposed=False) if path.transposed else path
        return Map((IndexMap.identity(path.input_shape, path.input_dtype),), (), (Read(0, forward),), path.transposed)

    @property
    def path(self) -> IndexMap | None:
        """The index map that this one is `along`, if there is one."""
        if self.joins or len(self.inputs) > 1 or len(self.results) > 1:
            return None
        forward = self.results[0].index_map
        return replace(forward, transposed=True) if self.transposed else forward

    @property
    def ragged(self) -> Any:
        """Its join, if that is ragged."""
        return self.joins[0] if self.joins and not isinstance(self.joins[0], Join) else None

    @cached
    def plain(self) -> bool:
        """Whether this only concatenates or stacks its inputs, in their order, though it may convert them."""
        if len(self.joins) != 1 or self.ragged or len(self.results) != 1:
            return False
        ((joined, after),), reads = self.results, self.joins[0].reads
        if joined != len(self.inputs) or after.stages or len(reads) != len(self.inputs):
            return False
        return all(source == number and (not m.stages or _only_converts(m)) for number, (source, m) in enumerate(reads))

    @property
    def sources(self) -> Sequence[IndexMap]:
        """Identity maps, with the shape and dtype of each."""
        return [m.result for _, m in self.results] if self.transposed else self.inputs

    @property
    def outputs(self) -> Sequence[IndexMap]:
        """Identity maps, with the shape, dtype and format of each."""
        if not self.transposed:
            return [m.result for _, m in self.results]
        path = self.path
        return self.inputs if path is None else [path.result]

    def sources_of(self, outputs: Collection[int]) -> list[int]:
        """The numbers of those that these outputs read."""
        if not self.transposed:
            return sorted(self._inputs_of(outputs))
        return [number for number in range(len(self.results)) if self._inputs_of([number]) & set(outputs)]

    def constant_outputs(self, varies: Sequence[bool]) -> list[int]:
        """The numbers of those that read no source which varies."""
        return [n for n in range(len(self.outputs)) if not any(varies[source] for source in self.sources_of([n]))]

    def _inputs_of(self, results: Collection[int]) -> set[int]:
        count, read = len(self.inputs), {self.results[number].source for number in results}
        if self.ragged:
            return set(range(count))
        for number, join in reversed(list(enumerate(self.joins, count))):
            read |= {source for source, _ in join.reads} if number in read else set()
        return {number for number in read if number < count}

    @cached
    def transpose(self) -> "Map":
        """The map of the gradient, between all the tensors whose dtypes have one."""
        if self.ragged:
            return self._ragged_linear(range(len(self.inputs)))._turned()
        return self.gradient(differentiable(self.sources), differentiable(self.outputs))

    def gradient(self, sources: Sequence[int], outputs: Sequence[int]) -> "Map":
        """From the gradients of these outputs to those of these sources."""
        linear = self.linear(sources, outputs)
        return (linear._negating_from_zero() if self._reads_twice(sources, outputs) else linear)._turned()

    def _reads_twice(self, inputs: Sequence[int], results: Sequence[int]) -> bool:
        """Whether one of these inputs, or a join, is read twice."""
        if self.ragged or self.transposed:
            return False
        reads = [*[self.results[number] for number in results], *[read for join in self.joins for read in join.reads]]
        kept = {*inputs, *range(len(self.inputs), len(self.inputs) + len(self.joins))}
        read = [source for source, _ in reads if source in kept]
        return len(set(read)) < len(read)

    def _negating_from_zero(self) -> "Map":
        """torch pads the gradient of each read with 0.0 and adds them, which leaves no -0.0."""

        def from_zero(reads: Sequence[Read]) -> tuple[Read, ...]:
            return tuple([Read(source, m.negating_from_zero()) for source, m in reads])

        joins = tuple([join._replace(reads=from_zero(join.reads)) for join in self.joins])
        return Map(self.inputs, joins, from_zero(self.results), self.transposed)

    def _turned(self) -> "Map":
        return Map(self.inputs, self.joins, self.results, not self.transposed)

    def linear(self, sources: Sequence[int], outputs: Sequence[int]) -> "Map":
        """Between these alone, with zeros for the other sources, for fills, and for what passes as integers."""
        inputs, results = (outputs, sources) if self.transposed else (sources, outputs)
        if self.ragged:
            return self._ragged_linear(inputs)
        numbers = {old: new for new, old in enumerate(inputs)}
        numbers |= {len(self.inputs) + i: len(inputs) + i for i in range(len(self.joins))}
        first = self.inputs[inputs[0]]

        def linear(read: Read) -> Read:
            m = read.index_map
            if read.source in numbers and (has_gradient(m.input_dtype) or m.input_dtype == m.dtype):
                return Read(numbers[read.source], m.without_fills())
            return Read(0, replace(zeros(first.cast(str(first.dtype), str(m.dtype)), m.shape), format=m.format))

        return Map(
            tuple([self.inputs[number] for number in inputs]),
            tuple([join._replace(reads=tuple(map(linear, join.reads))) for join in self.joins]),
            tuple([linear(self.results[number]) for number in results]),
            self.transposed,
        )

    def _ragged_linear(self, inputs: Sequence[int]) -> "Map":
        """A padded stack needs a piece for each slot, so it keeps an empty input in the place of each other one."""
        if not isinstance(stack := self.joins[0], PaddedStack):
            return self
        return Map(
            _emptied(self.inputs, inputs), (PaddedStack(stack.slot, stack.align),), self.results, self.transposed
        )

    def batched(self, size: int) -> "Map":
        """This map, which is not ragged, for each entry of a new first axis."""

        def batched(reads: Sequence[Read]) -> tuple[Read, ...]:
            return tuple([Read(source, m.batched(size)) for source, m in reads])

        joins = tuple([Join(batched(reads), axis + 1, stacked) for reads, axis, stacked in self.joins])
        return Map(tuple([m.batched(size) for m in self.inputs]), joins, batched(self.results), self.transposed)

    @cached
    def assembly(self) -> Assembly:
        return Assembly(self.inputs, self.joins, self.results)

    @cached
    def parts(self) -> tuple[Part, ...]:
        """What each pass over memory does, in running order. The last gives all the outputs."""
        if path := self.path:
            return tuple(Part.in_turn(path, 0, 1))
        if self.ragged or (len(self.inputs) > _FEW_PIECES and not self.transposed and self.plain):
            return (Part(range(len(self.sources)), self.outputs, (), self.transposed, ragged=self),)
        return gradient_parts(self.assembly) if self.transposed else self.assembly.parts()

    @property
    def splits(self) -> tuple[str, ...]:
        """Where and why a pass ends, in plain words. The gradient of a join retraces the forward passes."""
        kind = "gradient pass" if self.transposed else "pass"
        return tuple(
            f"after {kind} {number}, whose result is {list(part.results[0].shape)}: {part.why}"
            for number, part in enumerate(self.parts, 1)
            if part.why
        )


def differentiable(tensors: Sequence[IndexMap]) -> list[int]:
    """The numbers of those whose dtype has a gradient."""
    return [number for number, m in enumerate(tensors) if has_gradient(m.dtype)]


def _only_converts(m: IndexMap) -> bool:
    """Whether it only converts, or is of shape (0,), which torch lets fit anywhere."""
    return (m.input_shape == (0,) and 0 in m.shape) or all(isinstance(s, Cast) for s in m.stages)


def _emptied(inputs: tuple[IndexMap, ...], kept: Sequence[int]) -> tuple[IndexMap, ...]:
    if len(kept) == len(inputs) or inputs[0].rank == 0:
        return inputs
    empty, wanted = IndexMap.identity((0, *inputs[0].shape[1:]), inputs[0].dtype), set(kept)
    return tuple([m if number in wanted else empty for number, m in enumerate(inputs)])
