"""Ops that take torch's arguments, and lay out their results as torch does."""

import math
import operator
from typing import Any

import torch

from .. import ops
from ..engine.library import constant
from ..maps import IndexMap, Number
from ..ops.arguments import integer, integers, is_sequence, number, one_of

_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def pad(m: IndexMap, pad: Any, mode: Any, value: Any, dtype: str, on_cuda: bool) -> IndexMap:
    widths = _integers("pad", pad)
    count = len(widths) // 2
    if len(widths) % 2 or count > m.rank:
        raise ValueError(f"pad must hold a before and an after for at most {m.rank} axes, last axis first, not {pad!r}")
    mode = one_of("mode", mode, tuple(_MODES))
    value = 0 if value is None else number("value", constant(_single(value)))
    if mode != "constant" and value != 0:
        raise ValueError(f"mode {mode!r} takes no value, but it is {value!r}")
    only_trims = mode == "constant" and all(width <= 0 for width in widths)
    fill = 0 if only_trims else _fill(value, getattr(torch, dtype.removeprefix("torch.")))
    pairs = [(widths[2 * i], widths[2 * i + 1]) for i in range(count)]
    for i, (before, after) in enumerate(pairs):
        if (size := m.shape[-1 - i] + before + after) < 0:
            raise ValueError(f"pad {pad!r} gives axis {m.rank - 1 - i} a negative size, {size}")
    result = ops.pad(m, pairs, _MODES[mode], fill, [-1 - i for i in range(count)])
    # torch clones what is only trimmed. Its reflect and replicate keep channels-last on the CPU alone.
    keeps_format = mode == "constant" or (mode != "circular" and not on_cuda)
    first = len(m.stages) == 0
    return IndexMap(
        m.input_shape, result.shape, result.stages, first and keeps_format, first and only_trims, dtype=m.dtype
    )


def _fill(value: Any, dtype: torch.dtype) -> Number:
    """torch's fill passes through a double, is cut toward zero for integers, and narrows by way of float32."""
    if isinstance(value, complex):
        return value
    value = float(value)
    if dtype == torch.bool:
        return value != 0
    if not math.isfinite(value) or value == 0:
        return value
    if not (dtype.is_floating_point or dtype.is_complex):
        return math.trunc(value)
    if dtype.itemsize >= (8 if dtype.is_complex else 4):
        return value
    spacing = math.ldexp(1, max(math.frexp(value)[1], -125) - 24)
    return math.copysign(round(value / spacing) * spacing, value)


def tile(m: IndexMap, dims: Any) -> IndexMap:
    return ops.tile(m, _integers("dims", dims, least=0), interleave=False)


def repeat(m: IndexMap, sizes: Any) -> IndexMap:
    counts = _integers("sizes", sizes, least=0)
    if len(counts) < m.rank:
        raise ValueError(f"sizes must have at least {m.rank} entries, one per axis, not {sizes!r}; tile takes fewer")
    return ops.tile(m, counts, interleave=False)


def repeat_interleave(m: IndexMap, repeats: Any, dim: Any, output_size: Any) -> IndexMap:
    dim = dimension(dim, m.shape)
    result = ops.repeat(m, _integers("repeats", repeats), dim)
    size = result.shape[0 if dim is None else dim]
    if output_size is not None and integer("output_size", index(output_size)) != size:
        raise ValueError(f"output_size is {output_size!r}, and repeats={repeats!r} gives {size}")
    return result


def dimension(dim: Any, shape: tuple[int, ...]) -> int | None:
    """`dim`, if the shape has it."""
    rank = max(len(shape), 1)
    if dim is not None and not -rank <= (dim := integer("dim", index(dim))) < rank:
        raise IndexError(f"repeat_interleave: dim {dim} is out of range (input shape {tuple(shape)})")
    return dim


def triu(m: IndexMap, diagonal: Any) -> IndexMap:
    return ops.triu(m, index(diagonal))


def tril(m: IndexMap, diagonal: Any) -> IndexMap:
    return ops.tril(m, index(diagonal))


def _integers(name: str, values: Any, least: int | None = None) -> tuple[int, ...]:
    if not is_sequence(values):
        return integers(name, index(values), least)
    # torch checks the type of the first entry alone, so a later one may be a bool.
    return integers(name, [int(v) if i and isinstance(v, bool) else index(v) for i, v in enumerate(values)], least)


def index(value: Any) -> Any:
    """torch reads as an integer whatever has `__index__`. Anything else is left for the op to refuse."""
    value = _single(value)
    return value if isinstance(value, (int, torch.SymInt)) or not hasattr(value, "__index__") else operator.index(value)


def _single(value: Any) -> Any:
    """A tensor of one element arrives as nested tuples."""
    return _single(value[0]) if isinstance(value, tuple) and len(value) == 1 else value
