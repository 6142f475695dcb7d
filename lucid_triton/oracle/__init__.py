"""The right answers, values and gradients, worked out by NumPy alone.

Nothing here shares index logic with the kernels. Where NumPy has the op, it is applied to the positions of one axis at
a time, and the data follows those positions. Arguments are taken to be valid: refusing bad ones is the library's job.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .formats import encode
from .moves import Move, Shape, fills
from .ops import OPS

__all__ = ["Step", "gradient", "result_shape", "stack", "stack_gradient", "values"]


class Step(NamedTuple):
    """One op and its keyword arguments."""

    op: str
    args: Mapping[str, Any]


def values(x: np.ndarray, steps: Iterable[Step], dtype: str | None = None) -> np.ndarray:
    """The result of applying each step in turn.

    A dtype that NumPy lacks, such as bfloat16, travels as unsigned integers of its size and is named by `dtype`.

    >>> values(np.array([1, 2, 3]), [Step("pad", {"pad_width": (2, 1), "mode": "wrap"})]).tolist()
    [2, 3, 1, 2, 3, 1]
    """
    for op, args in steps:
        for move in OPS[op](x.shape, **args):
            value = args.get("value", args.get("fill", 0)) if fills(move) else 0  # an unused one may be anything
            x = move.forward(x, encode(value, dtype or x.dtype.name))
    return x


def gradient(upstream: np.ndarray, shape: Sequence[int], steps: Iterable[Step]) -> np.ndarray:
    """The gradient of an input of this shape, summed in `upstream`'s dtype.

    >>> gradient(np.ones(6), (3,), [Step("pad", {"pad_width": (3, 0), "mode": "edge"})]).tolist()
    [4.0, 1.0, 1.0]
    """
    trail, result = _trail(shape, steps)
    if upstream.shape != result:
        raise ValueError(f"the upstream gradient has shape {upstream.shape}, but the result has shape {result}")
    for move, before in reversed(trail):
        upstream = move.backward(upstream, before)
    return upstream


def result_shape(shape: Sequence[int], steps: Iterable[Step]) -> Shape:
    """The shape that `values` gives for an input of this shape."""
    return _trail(shape, steps)[1]


def stack(arrays: Sequence[np.ndarray], dtype: str | None = None, **args: Any) -> np.ndarray:
    """The result of `pad_stack`."""
    steps = _to_common_shape([x.shape for x in arrays], args)
    return np.stack([values(x, steps, dtype) for x in arrays])


def stack_gradient(upstream: np.ndarray, shapes: Sequence[Sequence[int]], **args: Any) -> list[np.ndarray]:
    """The gradient of each input of `pad_stack`."""
    steps = _to_common_shape(shapes, args)
    return [gradient(upstream[i, ...], shape, steps) for i, shape in enumerate(shapes)]


def _to_common_shape(shapes: Sequence[Sequence[int]], args: Mapping[str, Any]) -> list[Step]:
    return [Step("pad_to", {"shape": [max(sizes) for sizes in zip(*shapes, strict=True)], **args})]


def _trail(shape: Sequence[int], steps: Iterable[Step]) -> tuple[list[tuple[Move, Shape]], Shape]:
    """Every move with the shape that it starts from, and the shape at the end."""
    trail, shape = [], tuple(shape)
    for op, args in steps:
        for move in OPS[op](shape, **args):
            trail.append((move, shape))
            shape = move.result_shape(shape)
    return trail, shape
