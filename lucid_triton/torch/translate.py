"""Ops that take torch's arguments, and lay out their results as torch does."""

import math
from dataclasses import replace
from typing import Any

from ..compat.operators import constant
from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, KEEP_ORDER, IndexMap, Map, Shape
from ..maps.ragged import PerElement, RepeatEach
from ..ops import aten
from ..ops.arguments import integer
from ..ops.aten import index as index
from ..ops.aten import repeat as repeat
from ..ops.aten import tile as tile
from ..ops.aten import tril as tril
from ..ops.aten import triu as triu


def pad(m: IndexMap, pad: Any, mode: Any, value: Any, dtype: str, on_cuda: bool) -> IndexMap:
    result = aten.pad(replace(m, dtype=dtype.removeprefix("torch.")), pad, mode, constant(aten.single(value)))
    # torch clones what is only trimmed. Its reflect and replicate keep channels-last on the CPU alone.
    only_trims = mode == "constant" and all(width <= 0 for width in aten.indices("pad", pad))
    keeps_format = mode == "constant" or (mode != "circular" and not on_cuda)
    if m.format is not None or not keeps_format:
        return result.laid_out(CONTIGUOUS)
    return result.laid_out(KEEP_ORDER if only_trims else KEEP_CHANNELS_LAST)


def repeat_interleave(m: IndexMap, repeats: Any, dim: Any, output_size: Any) -> IndexMap:
    return aten.repeat_interleave(m, repeats, dimension("repeat_interleave", dim, m.shape), output_size)


def repeat_each(m: IndexMap, counts: PerElement, axis: int | None) -> Map:
    return Map.of([m], RepeatEach(None if axis is None else axis % m.rank, counts))


def dimension(op: str, dim: Any, shape: tuple[int, ...]) -> int | None:
    """`dim`, if the shape has it."""
    rank = max(len(shape), 1)
    if dim is not None and not -rank <= (dim := integer("dim", index(dim))) < rank:
        raise IndexError(f"{op}: dim {dim} is out of range (input shape {tuple(shape)})")
    return dim


def untrimmed(m: IndexMap, pad: Any) -> IndexMap:
    """A constant pad whose transpose is laid out as torch's gradient is: that pads by the negated widths."""
    return aten.pad(m, pad).laid_out(KEEP_ORDER if all(width >= 0 for width in pad) else KEEP_CHANNELS_LAST)


def roll(m: IndexMap, shifts: Any, dims: Any, on_cpu: bool) -> IndexMap:
    """On the CPU torch joins two slices for each axis, and so keeps channels-last unless one of them is empty."""
    amounts, axes = aten.indices("shifts", shifts), aten.indices("dims", dims)
    if len(amounts) != max(len(axes), 1):
        raise ValueError(f"shifts {shifts!r} must have one entry for each of dims {dims!r}, or just one without dims")
    result = aten.roll(m, amounts, [dimension("roll", axis, m.shape) for axis in axes])
    if m.format is not None or math.prod(m.shape) == 0:
        return result.laid_out(KEEP_ORDER if m.format is None and on_cpu and len(axes) > 0 else CONTIGUOUS)
    joins = on_cpu and m.rank in (4, 5) and len(axes) > 0
    keeps_format = joins and all(n % m.shape[a] != 0 for n, a in zip(amounts, axes, strict=True))
    return result.laid_out(KEEP_CHANNELS_LAST if keeps_format else CONTIGUOUS)


def flip(m: IndexMap, dims: Any) -> IndexMap:
    axes = [dimension("flip", axis, m.shape) for axis in aten.indices("dims", dims)]
    return aten.flip(m, axes).laid_out(KEEP_ORDER if m.format is None else CONTIGUOUS)


def copy(m: IndexMap, shape: Shape, dtype: str) -> IndexMap:
    """What `copy_` writes into a tensor of this shape and dtype."""
    return aten.expand(m, shape).cast(str(m.dtype), dtype.removeprefix("torch."))


def by_rule(m: IndexMap, name: str, arguments: tuple[Any, ...], keeps_format: bool) -> IndexMap:
    """An operator whose result is contiguous, or with `keeps_format` channels-last where its input is."""
    return aten.RULES[name](m, *arguments).laid_out(KEEP_CHANNELS_LAST if keeps_format else CONTIGUOUS)


def gradient(m: IndexMap, name: str, shape: Shape, arguments: tuple[Any, ...], keeps_format: bool) -> IndexMap:
    """The gradient of `by_rule` on an input of this shape. `m` stands for the upstream gradient."""
    forward = by_rule(IndexMap.identity(shape, m.dtype), name, arguments, keeps_format)
    if forward.shape != m.shape:
        raise ValueError(f"the gradient has shape {m.shape}, and the result of {name} has shape {forward.shape}")
    return forward.transpose
