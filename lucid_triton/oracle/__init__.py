"""The right answers, values and gradients, worked out by NumPy, and by einops for its patterns.

Nothing here shares index logic with the kernels. Where NumPy has the op, it is applied to the positions of one axis at
a time, and the data follows those positions. Arguments are taken to be valid: the library refuses bad ones.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..base.chains import Link
from .graph import Graph
from .moves import Shape

__all__ = ["Graph", "Link", "gradient", "result_shape", "values"]


def values(x: np.ndarray, links: Iterable[Link], dtype: str | None = None) -> np.ndarray:
    """The result of applying each link in turn.

    A dtype that NumPy lacks, such as bfloat16, travels as unsigned integers of its size and is named by `dtype`.

    >>> values(np.array([1, 2, 3]), [Link("pad", {"pad_width": (2, 1), "mode": "wrap"})]).tolist()
    [2, 3, 1, 2, 3, 1]
    """
    return Graph([(x.shape, dtype or x.dtype.name)], links).values([x])


def gradient(upstream: np.ndarray, shape: Sequence[int], links: Iterable[Link]) -> np.ndarray:
    """The gradient of an input of this shape, summed in `upstream`'s dtype.

    >>> gradient(np.ones(6), (3,), [Link("pad", {"pad_width": (3, 0), "mode": "edge"})]).tolist()
    [4.0, 1.0, 1.0]
    """
    return Graph([(shape, upstream.dtype.name)], links).sums(upstream)[0]


def result_shape(shape: Sequence[int], links: Iterable[Link]) -> Shape:
    """The shape that `values` gives for an input of this shape."""
    return Graph([(shape, "float32")], links).shape
