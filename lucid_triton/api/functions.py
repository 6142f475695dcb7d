"""The ops as users call them. Each takes a `Tensor` or a `torch.Tensor` and returns the same kind."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from .. import ops, ragged
from ..maps import Number
from .dispatch import call
from .tensor import Tensor, ops_as_methods
from .tracer import Tracer

Integers = SupportsIndex | Sequence[SupportsIndex]


def pad(
    a: Any,
    /,
    pad_width: Integers | Sequence[Integers],
    mode: str | Sequence[str] = "constant",
    value: Number = 0,
    *,
    axes: Integers | None = None,
    out: Any = None,
) -> Any:
    """Grow each axis at both ends, first axis first. A negative width trims.

    >>> pad([1, 2, 3], (2, 3)).tolist()
    [0, 0, 1, 2, 3, 0, 0, 0]
    >>> pad([[1, 2], [3, 4]], ((1, 0), (0, 1)), mode=("constant", "wrap")).tolist()
    [[0, 0, 0], [1, 2, 1], [3, 4, 3]]

    `pad_width` is one width, one `(before, after)` pair, a flat before and after for each axis, or an entry per axis.
    `mode` is `constant`, `reflect`, `symmetric`, `edge` or `wrap`, or one of them per axis. `axes` limits the axes.
    """
    return call(ops.pad, a, (pad_width, mode, value, axes), out)


def pad_to(
    a: Any,
    /,
    shape: Integers | None = None,
    *,
    multiple: Integers | None = None,
    axes: Integers | None = None,
    align: str = "start",
    mode: str | Sequence[str] = "constant",
    value: Number = 0,
    out: Any = None,
) -> Any:
    """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`.

    >>> pad_to([1, 2, 3], multiple=4).tolist()
    [1, 2, 3, 0]
    >>> pad_to([1, 2, 3, 4, 5], 3, align="center").tolist()
    [2, 3, 4]
    """
    return call(ops.pad_to, a, (shape, multiple, axes, align, mode, value), out)


def tile(a: Any, /, reps: Integers, *, interleave: bool = True, out: Any = None) -> Any:
    """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does.

    >>> tile([1, 2, 3], 2).tolist()
    [1, 1, 2, 2, 3, 3]
    >>> tile([1, 2, 3], 2, interleave=False).tolist()
    [1, 2, 3, 1, 2, 3]

    By default an integer applies to every axis, and a sequence must match the rank.
    """
    return call(ops.tile, a, (reps, interleave), out)


def repeat(a: Any, /, repeats: Integers, axis: SupportsIndex | None = None, *, out: Any = None) -> Any:
    """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does.

    >>> repeat([[1, 2], [3, 4]], 2, axis=1).tolist()
    [[1, 1, 2, 2], [3, 3, 4, 4]]
    >>> repeat([4, 5, 6], [2, 0, 1]).tolist()
    [4, 4, 6]
    """
    if type(repeats) is not int and ragged.is_per_element(repeats):
        return ragged.repeat(a, repeats, axis, out=out)
    return call(ops.repeat, a, (repeats, axis), out)


def triu(a: Any, /, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Any = None) -> Any:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    return call(ops.triu, a, (diagonal, value), out)


def tril(a: Any, /, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Any = None) -> Any:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> tril([[1, 2], [3, 4]], value=9).tolist()
    [[1, 9], [3, 4]]
    """
    return call(ops.tril, a, (diagonal, value), out)


def roll(a: Any, /, shift: Integers, axis: Integers | None = None, *, out: Any = None) -> Any:
    """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does.

    >>> roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    return call(ops.roll, a, (shift, axis), out)


def flip(a: Any, /, axis: Integers | None = None, *, out: Any = None) -> Any:
    """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor.

    >>> flip([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """
    return call(ops.flip, a, (axis,), out)


def transpose(a: Any, /, axes: Integers | None = None) -> Any:
    """Permute the axes, or reverse them. The result is a view, except in a fused function, which moves the data.

    >>> transpose([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]
    """
    if isinstance(a, Tracer):
        return Tracer.transpose(a, axes=axes)
    result = Tensor(a).transpose(axes=axes)
    return result._torch if isinstance(a, torch.Tensor) else result


ops_as_methods(pad, pad_to, tile, repeat, triu, tril, roll, flip)
