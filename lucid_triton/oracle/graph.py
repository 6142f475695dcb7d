"""A chain applied to any number of inputs, and the way back for their gradients."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..base.chains import Chain, Link
from .formats import converted, encode, has_gradient, negated, promoted, widened
from .moves import Convert, Move, Negate, Shape, SideBySide, fill_of, sums
from .ops import OPS

Arrays = Any  # an array, or a tuple with one for each of several results


class _Node(NamedTuple):
    """A tensor: an input, one `move` of its only operand, or its operands concatenated along `axis`."""

    shape: Shape
    dtype: str
    operands: tuple[int, ...] = ()
    move: Move | None = None
    axis: int = 0


class Graph:
    """`inputs` are shapes with the names of their dtypes. `results` are as in a `Chain`, and `shape` and `dtype` are
    those of the last.

    >>> joined = Graph([((2,), "int8"), ((1,), "float16")], [Link("concatenate", {}, (1, 0, 1))])
    >>> joined.values([np.int8([1, 2]), np.float16([3])])
    array([3., 1., 2., 3.], dtype=float16)
    """

    def __init__(
        self, inputs: Sequence[tuple[Sequence[int], str]], links: Iterable[Link], results: Sequence[int] = (-1,)
    ) -> None:
        self._nodes = [_Node(tuple(shape), dtype) for shape, dtype in inputs]
        self._inputs = len(inputs)
        made = Chain(len(inputs), tuple(links)).follow(range(len(inputs)), self._node_after)
        self._results = [made[number] for number in results]
        self._readers = Counter([*self._results, *(operand for node in self._nodes for operand in node.operands)])
        self.shape, self.dtype = self._nodes[self._results[-1]][:2]
        self.dtypes = [self._nodes[number].dtype for number in self._results]

    def ones(self, dtype: Any) -> Arrays:
        """In the shape of each result."""
        return _packed([np.ones(self._nodes[number].shape, dtype) for number in self._results])

    def _node_after(self, link: Link, taken: Any) -> int:
        if link.joins:
            return self._join(taken, OPS[link.op]([self._nodes[node].shape for node in taken], **link.args))
        return self._follow(taken, OPS[link.op](self._nodes[taken].shape, **link.args))

    def _follow(self, number: int, moves: Iterable[Move]) -> int:
        for move in moves:
            shape, dtype = self._nodes[number][:2]
            dtype = move.dtype if isinstance(move, Convert) else dtype
            self._nodes.append(_Node(move.result_shape(shape), dtype, (number,), move))
            number = len(self._nodes) - 1
        return number

    def _join(self, numbers: list[int], joined: SideBySide) -> int:
        dtype, axis = joined.dtype or promoted([self._nodes[number].dtype for number in numbers]), joined.axis
        numbers = [self._follow(n, [Convert(dtype), *moves]) for n, moves in zip(numbers, joined.moves, strict=True)]
        shapes = [self._nodes[number].shape for number in numbers]
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            raise ValueError(f"the shapes {shapes} do not fit side by side along axis {axis}")
        shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
        self._nodes.append(_Node(shape, dtype, tuple(numbers), axis=axis))
        return len(self._nodes) - 1

    def values(self, arrays: Sequence[np.ndarray]) -> Arrays:
        """The result. A dtype that NumPy lacks, such as bfloat16, travels as unsigned integers of its size."""
        return self._forward(arrays, bare=False)

    def gradients(self, upstream: Arrays) -> list[np.ndarray]:
        """For each input, in its dtype. Sums take float32 or wider, and no cast between two of them rounds."""
        wide = [widened(x, self._nodes[n].dtype) for x, n in zip(_listed(upstream), self._results, strict=True)]
        totals = self._backward(wide, bare=False)
        return [
            converted(total, total.dtype.name, node.dtype) for total, node in zip(totals, self._nodes, strict=False)
        ]

    def moved(self, arrays: Sequence[np.ndarray]) -> Arrays:
        """Where the links take these arrays, which may have any one dtype: nothing is cast, and every fill is 0."""
        return self._forward(arrays, bare=True)

    def sums(self, upstream: Arrays) -> list[np.ndarray]:
        """The transpose of `moved`."""
        return self._backward(_listed(upstream), bare=True)

    def _forward(self, arrays: Sequence[np.ndarray], bare: bool) -> Arrays:
        last_use = {operand: number for number, node in enumerate(self._nodes) for operand in node.operands}
        made = dict(enumerate(arrays))
        for number, (_, dtype, operands, move, axis) in enumerate(self._nodes[len(arrays) :], len(arrays)):
            x = made[operands[0]]
            if move is None:
                made[number] = np.concatenate([made[operand] for operand in operands], axis)
            elif bare and isinstance(move, Negate):
                made[number] = _subtracted(x)
            elif bare:
                made[number] = move.forward(x, np.zeros((), x.dtype))
            elif isinstance(move, Negate):
                made[number] = negated(x, dtype)
            else:
                x = converted(x, self._nodes[operands[0]].dtype, dtype)
                made[number] = move.forward(x, encode(fill_of(move), dtype))
            for operand in operands:
                if last_use[operand] == number and operand not in self._results:
                    made.pop(operand, None)
        return _packed([made[number] for number in self._results])

    def _backward(self, upstream: Sequence[np.ndarray], bare: bool) -> list[np.ndarray]:
        totals: dict[int, np.ndarray] = {}
        for number, given in zip(self._results, upstream, strict=True):
            if given.shape != (shape := self._nodes[number].shape):
                raise ValueError(f"the upstream gradient has shape {given.shape}, but the result has shape {shape}")
            totals[number] = np.asarray(totals[number] + given if number in totals else given)
        for number in reversed(range(self._inputs, len(self._nodes))):
            if number not in totals:
                continue
            total, (_, dtype, operands, move, axis) = totals.pop(number), self._nodes[number]
            sources = [self._nodes[operand] for operand in operands]
            if move is None:
                terms = np.split(total, np.cumsum([source.shape[axis] for source in sources[:-1]], dtype=int), axis)
            elif isinstance(move, Negate):
                terms = [_subtracted(total)]
            elif bare or sources[0].dtype == dtype:
                terms = [move.backward(total, sources[0].shape)]
            else:
                terms = [self._cast_back(total, dtype, operands[0])]
            for operand, term in zip(operands, terms, strict=True):
                totals[operand] = np.asarray(totals[operand] + term if operand in totals else term)
        inputs = enumerate(self._nodes[: self._inputs])
        return [
            totals[number] if number in totals else np.zeros(node.shape, upstream[0].dtype) for number, node in inputs
        ]

    def _cast_back(self, total: np.ndarray, dtype: str, operand: int) -> np.ndarray:
        """The gradient of the tensor numbered `operand`, from that of its cast to `dtype`."""
        source = self._nodes[operand].dtype
        if not (has_gradient(source) and has_gradient(dtype)):
            return np.zeros_like(total)
        if "float8" not in source + dtype and self._sums_remain(operand):
            return total if "complex" in source else total.real
        return widened(converted(converted(total, total.dtype.name, dtype), dtype, source), source)

    def _sums_remain(self, number: int) -> bool:
        """Whether the gradient of this tensor is yet to be added to another, or to itself."""
        waiting = [number]
        while waiting:
            node = self._nodes[number := waiting.pop()]
            if self._readers[number] > 1 or (node.move is not None and sums(node.move)):
                return True
            waiting += node.operands
        return False


def _packed(arrays: Sequence[np.ndarray]) -> Arrays:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _listed(arrays: Arrays) -> Sequence[np.ndarray]:
    return arrays if isinstance(arrays, tuple) else [arrays]


def _subtracted(x: np.ndarray) -> np.ndarray:
    """From 0, so that an empty sum stays 0.0. That loses the sign of an upstream zero, so checks draw none.

    Booleans and unsigned integers mark or count cells, and stay as they are.
    """
    return x if x.dtype.kind in "bu" else np.asarray(0 - x)
