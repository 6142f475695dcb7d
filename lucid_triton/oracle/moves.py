"""The ways in which the oracle moves data, each with its adjoint."""

from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
FILL = -1


class Select(NamedTuple):
    """Position `i` of one axis takes position `sources[i]`, or `fill` where that is `FILL`."""

    axis: int
    sources: np.ndarray
    fill: Any = 0

    def result_shape(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], len(self.sources), *shape[self.axis + 1 :])

    def forward(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        if x.size == 0:
            return np.full(self.result_shape(x.shape), fill, x.dtype)
        result = np.take(x, self.sources, self.axis)
        result[self._at(np.flatnonzero(self.sources == FILL))] = fill
        return result

    def backward(self, upstream: np.ndarray, shape: Shape) -> np.ndarray:
        # Most positions have one reader. Copy one reader's term to each, then add those of the others in groups.
        readers = np.flatnonzero(self.sources != FILL)
        read = self.sources[readers]
        one_reader = np.full(shape[self.axis], FILL)
        one_reader[read] = readers
        result = Select(self.axis, one_reader).forward(upstream, np.zeros((), upstream.dtype))
        others = readers[one_reader[read] != readers]
        others = others[np.argsort(self.sources[others], kind="stable")]
        targets, starts, counts = np.unique(self.sources[others], return_index=True, return_counts=True)
        for count in np.unique(counts):
            group = counts == count
            terms = np.take(upstream, others[starts[group] + np.arange(count)[:, None]], self.axis)
            result[self._at(targets[group])] += terms.sum(self.axis, dtype=upstream.dtype)
        return result

    def _at(self, positions: np.ndarray) -> tuple[slice | np.ndarray, ...]:
        return (*[slice(None)] * self.axis, positions)


class Keep(NamedTuple):
    """Keeps the cells of the last two axes where `mask` is set, and fills the rest."""

    mask: np.ndarray
    fill: Any = 0

    def result_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return np.where(self.mask, x, fill)

    def backward(self, upstream: np.ndarray, shape: Shape) -> np.ndarray:
        return self.forward(upstream, np.zeros((), upstream.dtype))


class Regroup(NamedTuple):
    shape: Shape

    def result_shape(self, shape: Shape) -> Shape:
        return self.shape

    def forward(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)

    def backward(self, upstream: np.ndarray, shape: Shape) -> np.ndarray:
        return upstream.reshape(shape)


class Transpose(NamedTuple):
    axes: Shape

    def result_shape(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.axes)

    def forward(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return x.transpose(self.axes)

    def backward(self, upstream: np.ndarray, shape: Shape) -> np.ndarray:
        return upstream.transpose(np.argsort(self.axes).tolist())


class Convert(NamedTuple):
    """A cast. It moves nothing; `Graph` converts the values."""

    dtype: str

    def result_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return x

    def backward(self, upstream: np.ndarray, shape: Shape) -> np.ndarray:
        return upstream


class Negate(NamedTuple):
    """It moves nothing; `Graph` changes the signs."""

    def result_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return x

    def backward(self, upstream: np.ndarray, shape: Shape) -> np.ndarray:
        return upstream


Move = Select | Keep | Regroup | Transpose | Convert | Negate


class SideBySide(NamedTuple):
    """What an op on a list does: each tensor makes its own moves, and the results are concatenated along `axis`."""

    moves: list[list[Move]]
    axis: int
    dtype: str = ""  # to which each is converted first; by default the one that they promote to


def fill_of(move: Move) -> Any:
    """0 where no position takes the fill, which may then be anything."""
    if isinstance(move, Select):
        return move.fill if (move.sources == FILL).any() else 0
    return move.fill if isinstance(move, Keep) and not move.mask.all() else 0


def sums(move: Move) -> bool:
    """Whether any position is read twice."""
    return isinstance(move, Select) and np.bincount(move.sources[move.sources != FILL]).max(initial=0) > 1
