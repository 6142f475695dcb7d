"""torch's operators that only move data, as stages of an index map.

`RULES[name](index_map, *arguments)` goes by the name and the arguments of ATen's schema. The rules give values and
shapes, and leave memory formats to their callers.
"""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import torch

from ..base.dtypes import name_of
from ..compat.rounding import ROUNDED_ONCE_ON_HOST
from ..maps import IndexMap, Lift, Number, Permute, Repeat
from . import padding, reordering, repetition, triangles
from .arguments import axis_index, distinct_axes, integer, integers, is_sequence, number, one_of
from .types import Mode

Rule = Callable[..., IndexMap]

RULES: dict[str, Rule] = {}
VIEWS: set[str] = set()  # the operators whose result shares its input's memory where it can

PAD_MODES: dict[str, Mode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
_PARTS = {dtype: dtype.to_real() for dtype in (torch.complex32, torch.complex64, torch.complex128)}
_FLOAT_INDICES = 2**22  # up to here, an index times a float32 reciprocal stays within half a step of the quotient


def _rule(*names: str, view: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names or [rule.__name__], rule))
        VIEWS.update((names or [rule.__name__]) if view else ())
        return rule

    return register


def index(value: Any) -> Any:
    """torch reads as an integer whatever has `__index__`. Anything else is left for the op to refuse."""
    value = single(value)
    known = isinstance(value, (int, torch.SymInt)) or not hasattr(value, "__index__")
    return value if known else operator.index(value)


def single(value: Any) -> Any:
    """A tensor of one element arrives as nested tuples."""
    return single(value[0]) if isinstance(value, tuple) and len(value) == 1 else value


def indices(name: str, values: Any, least: int | None = None) -> tuple[int, ...]:
    if not is_sequence(values):
        return integers(name, index(values), least)
    # torch checks the type of the first entry alone, so a later one may be a bool.
    return integers(name, [int(v) if i and isinstance(v, bool) else index(v) for i, v in enumerate(values)], least)


def axis_of(m: IndexMap, dim: Any) -> int:
    """torch lets a tensor of rank 0 pass for one of rank 1."""
    return axis_index("dim", index(dim), max(m.rank, 1))


def _with_axes(m: IndexMap, first: int, end: int, sizes: tuple[int, ...]) -> IndexMap:
    return m.reshape((*m.shape[:first], *sizes, *m.shape[end:]))


def _inferred(name: str, sizes: Any, count: int) -> tuple[int, ...]:
    """`sizes`, with a -1 worked out, if they hold `count` elements."""
    sizes = indices(name, sizes, least=-1)
    known, free = math.prod([size for size in sizes if size != -1]), len([size for size in sizes if size == -1])
    if free > 1 or (free == 1 and known == 0):
        raise ValueError(f"{name} {sizes} is ambiguous: a -1 can stand for one size only, and not beside a 0")
    if count % known != 0 if free else known != count:
        raise ValueError(f"{name} {sizes} does not hold {count} elements")
    return tuple(count // known if size == -1 else size for size in sizes)


# Views


@_rule("view", "_unsafe_view", view=True)
def view(m: IndexMap, size: Any) -> IndexMap:
    return m.reshape(_inferred("size", size, math.prod(m.shape)))


@_rule(view=True)
def reshape(m: IndexMap, shape: Any) -> IndexMap:
    return m.reshape(_inferred("shape", shape, math.prod(m.shape)))


@_rule("flatten", "ravel", view=True)
def flatten(m: IndexMap, start_dim: Any = 0, end_dim: Any = -1) -> IndexMap:
    first, end = axis_of(m, start_dim), axis_of(m, end_dim) + 1
    if first >= end:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return _with_axes(m, first, end, (math.prod(m.shape[first:end]),))


@_rule(view=True)
def unflatten(m: IndexMap, dim: Any, sizes: Any) -> IndexMap:
    axis = axis_index("dim", index(dim), m.rank)
    if len(indices("sizes", sizes)) == 0:
        raise ValueError("sizes must not be empty")
    return _with_axes(m, axis, axis + 1, _inferred("sizes", sizes, m.shape[axis]))


@_rule(view=True)
def squeeze(m: IndexMap, dim: Any = None) -> IndexMap:
    axes = distinct_axes("dim", None if dim is None else indices("dim", dim), max(m.rank, 1))
    return m.reshape(tuple(size for axis, size in enumerate(m.shape) if axis not in axes or size != 1))


@_rule(view=True)
def unsqueeze(m: IndexMap, dim: Any) -> IndexMap:
    axis = axis_index("dim", index(dim), m.rank + 1)
    return _with_axes(m, axis, axis, (1,))


@_rule(view=True)
def permute(m: IndexMap, dims: Any) -> IndexMap:
    order = distinct_axes("dims", indices("dims", dims), m.rank)
    if len(order) != m.rank:
        raise ValueError(f"dims must name all {m.rank} axes, not {dims!r}")
    return m.then(Permute(order))


@_rule("transpose", "swapaxes", "swapdims", view=True)
def transpose(m: IndexMap, dim0: Any, dim1: Any) -> IndexMap:
    first, second = axis_of(m, dim0), axis_of(m, dim1)
    return permute(m, [second if axis == first else first if axis == second else axis for axis in range(m.rank)])


@_rule(view=True)
def t(m: IndexMap) -> IndexMap:
    if m.rank > 2:
        raise ValueError(f"the input must have at most 2 axes, not {m.rank}")
    return transpose(m, 0, -1)


@_rule("movedim", "moveaxis", view=True)
def movedim(m: IndexMap, source: Any, destination: Any) -> IndexMap:
    moved = distinct_axes("source", indices("source", source), max(m.rank, 1))
    places = distinct_axes("destination", indices("destination", destination), max(m.rank, 1))
    if len(moved) != len(places):
        raise ValueError(f"source {source!r} and destination {destination!r} must have the same length")
    others = [axis for axis in range(m.rank) if axis not in moved]
    return permute(m, [moved[places.index(axis)] if axis in places else others.pop(0) for axis in range(m.rank)])


@_rule("expand", "broadcast_to", view=True)
def expand(m: IndexMap, size: Any, implicit: bool = False) -> IndexMap:
    sizes = indices("size", size, least=-1)
    added = len(sizes) - m.rank
    if added < 0 or -1 in sizes[:added]:
        raise ValueError(f"size {sizes} must have an entry for each of the {m.rank} axes, and no -1 for a new one")
    m = m.then(Lift(added)) if added else m
    for axis, wanted in enumerate(sizes):
        if wanted != -1 and wanted != m.shape[axis]:
            if m.shape[axis] != 1:
                raise ValueError(f"size {sizes} expands axis {axis}, whose length is {m.shape[axis]} and not 1")
            m = m.then(Repeat(axis, wanted))
    return m


@_rule("slice", view=True)
def slice_axis(m: IndexMap, dim: Any = 0, start: Any = None, end: Any = None, step: Any = 1) -> IndexMap:
    axis, step = axis_index("dim", index(dim), m.rank), integer("step", index(step))
    if step < 1:
        raise ValueError(f"a slice's step must be positive, not {step}; flip reverses an axis")
    length = m.shape[axis]

    def bound(name: str, value: Any) -> int:
        value = integer(name, index(value))
        return max(value + length, 0) if value < 0 else min(value, length)

    first, last = 0 if start is None else bound("start", start), length if end is None else bound("end", end)
    return m.resample(axis, (max(last - first, 0) + step - 1) // step, first, step)


@_rule(view=True)
def narrow(m: IndexMap, dim: Any, start: Any, length: Any) -> IndexMap:
    axis, start = axis_index("dim", index(dim), m.rank), integer("start", index(start))
    first, length = start + m.shape[axis] if start < 0 else start, integer("length", index(length))
    if first < 0 or length < 0 or first + length > m.shape[axis]:
        raise ValueError(f"start {start} and length {length} do not fit axis {axis}, whose length is {m.shape[axis]}")
    return m.resample(axis, length, first)


_as_index = index  # `select` has an argument of this name


@_rule(view=True)
def select(m: IndexMap, dim: Any, index: Any) -> IndexMap:
    axis, place = axis_index("dim", _as_index(dim), m.rank), integer("index", _as_index(index))
    if not -m.shape[axis] <= place < m.shape[axis]:
        raise ValueError(f"index {place} is out of range for axis {axis}, whose length is {m.shape[axis]}")
    return _with_axes(narrow(m, axis, place, 1), axis, axis + 1, ())


# Copies


@_rule()
def pad(m: IndexMap, pad: Any, mode: Any = "constant", value: Any = None) -> IndexMap:
    """`m` must know its dtype."""
    widths = indices("pad", pad)
    count = len(widths) // 2
    if len(widths) % 2 or count > m.rank:
        raise ValueError(f"pad must hold a before and an after for at most {m.rank} axes, last axis first, not {pad!r}")
    mode = one_of("mode", mode, tuple(PAD_MODES))
    value = 0 if value is None else number("value", single(value))
    if mode != "constant" and value != 0:
        raise ValueError(f"mode {mode!r} takes no value, but it is {value!r}")
    fill = 0 if all(width <= 0 for width in widths) else _fill(value, getattr(torch, str(m.dtype)))
    pairs = [(widths[2 * i], widths[2 * i + 1]) for i in range(count)]
    for i, (before, after) in enumerate(pairs):
        if (size := m.shape[-1 - i] + before + after) < 0:
            raise ValueError(f"pad {pad!r} gives axis {m.rank - 1 - i} a negative size, {size}")
    return padding.pad(m, pairs, PAD_MODES[mode], fill, axes=[-1 - i for i in range(count)])


def _fill(value: Any, dtype: torch.dtype) -> Number:
    """torch's fill passes through a double, is cut toward zero for integers, and may narrow by way of float32."""
    part = _PARTS.get(dtype, dtype)
    if isinstance(value, complex):
        return complex(_fill(value.real, part), _fill(value.imag, part)) if dtype.is_complex else value
    value = float(value)
    if dtype == torch.bool:
        return value != 0
    if not math.isfinite(value) or value == 0:
        return value
    if not (dtype.is_floating_point or dtype.is_complex):
        return math.trunc(value)
    if part.itemsize >= 4 or name_of(part) in ROUNDED_ONCE_ON_HOST:
        return value
    spacing = math.ldexp(1, max(math.frexp(value)[1], -125) - 24)
    return math.copysign(round(value / spacing) * spacing, value)


@_rule()
def constant_pad_nd(m: IndexMap, pad: Any, value: Any = 0) -> IndexMap:
    return RULES["pad"](m, pad, "constant", value)


@_rule()
def tile(m: IndexMap, dims: Any) -> IndexMap:
    return repetition.tile(m, indices("dims", dims, least=0), interleave=False)


@_rule()
def repeat(m: IndexMap, repeats: Any) -> IndexMap:
    counts = indices("sizes", repeats, least=0)
    if len(counts) < m.rank:
        raise ValueError(f"sizes must have at least {m.rank} entries, one per axis, not {repeats!r}; tile takes fewer")
    return repetition.tile(m, counts, interleave=False)


@_rule()
def repeat_interleave(m: IndexMap, repeats: Any, dim: Any = None, output_size: Any = None) -> IndexMap:
    axis = None if dim is None else axis_of(m, dim)
    result = repetition.repeat(m, indices("repeats", repeats), axis)
    size = result.shape[axis or 0]
    if output_size is not None and integer("output_size", index(output_size)) != size:
        raise ValueError(f"output_size is {output_size!r}, and repeats={repeats!r} gives {size}")
    return result


@_rule()
def triu(m: IndexMap, diagonal: Any = 0) -> IndexMap:
    return triangles.triu(m, index(diagonal))


@_rule()
def tril(m: IndexMap, diagonal: Any = 0) -> IndexMap:
    return triangles.tril(m, index(diagonal))


@_rule()
def flip(m: IndexMap, dims: Any = None) -> IndexMap:
    axes = distinct_axes("dims", None if dims is None else indices("dims", dims), max(m.rank, 1))
    return reordering.flip(m, None if dims is None else axes if m.rank else ())


@_rule()
def roll(m: IndexMap, shifts: Any, dims: Any = ()) -> IndexMap:
    axes = () if dims is None else indices("dims", dims)
    return reordering.roll(m, indices("shifts", shifts), axes if len(axes) > 0 else None)


def _factor(name: str, value: Any, m: IndexMap) -> int:
    if m.rank < 3:
        raise ValueError(f"the input must have at least 3 axes, not {m.rank}")
    (factor,) = integers(name, integer(name, index(value)), least=1)
    return factor


def _reordered(m: IndexMap, first: int, split: tuple[int, ...], order: tuple[int, ...]) -> IndexMap:
    """The axes from `first` on, split into these sizes and put in this order."""
    return _with_axes(m, first, m.rank, split).then(Permute((*range(first), *(first + axis for axis in order))))


@_rule()
def pixel_shuffle(m: IndexMap, upscale_factor: Any) -> IndexMap:
    n, first = _factor("upscale_factor", upscale_factor, m), m.rank - 3
    channels, height, width = m.shape[first:]
    if channels % (n * n) != 0:
        raise ValueError(f"the square of upscale_factor {n} must divide the {channels} channels")
    m = _reordered(m, first, (channels // (n * n), n, n, height, width), (0, 3, 1, 4, 2))
    return _with_axes(m, first + 1, m.rank, (height * n, width * n))


@_rule()
def pixel_unshuffle(m: IndexMap, downscale_factor: Any) -> IndexMap:
    n, first = _factor("downscale_factor", downscale_factor, m), m.rank - 3
    channels, height, width = m.shape[first:]
    if height % n != 0 or width % n != 0:
        raise ValueError(f"downscale_factor {n} must divide the height {height} and the width {width}")
    m = _reordered(m, first, (channels, height // n, n, width // n, n), (0, 2, 4, 1, 3))
    return _with_axes(m, first, first + 3, (channels * n * n,))


@_rule("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(m: IndexMap, groups: Any) -> IndexMap:
    n = _factor("groups", groups, m)
    if m.shape[1] % n != 0:
        raise ValueError(f"groups {n} must divide the {m.shape[1]} channels")
    return transpose(_with_axes(m, 1, 2, (n, m.shape[1] // n)), 1, 2).reshape(m.shape)


def upsample(m: IndexMap, size: Any, scales: Any, exact: bool) -> IndexMap:
    """Nearest upsampling of the axes after the first two. A scale decides what is read, where torch is given one."""
    count = m.rank - 2
    if not 1 <= count <= 3:
        raise ValueError(f"the input must have 3 to 5 axes, not {m.rank}")
    sizes, scales = (value if is_sequence(value) else [value] * count for value in (size, scales))
    if len(sizes) != count or len(scales) != count:
        raise ValueError(f"size {size!r} and scale_factor {scales!r} must have {count} entries, one per spatial axis")
    for axis, wanted, scale in zip(range(2, m.rank), sizes, scales, strict=True):
        length = m.shape[axis]
        factor = int(scale) if scale else integer("size", wanted) // max(length, 1)
        whole = factor >= 1 and length > 0 and (not scale or scale == factor)
        if not whole or (wanted is not None and wanted != length * factor):
            raise ValueError(
                f"only nearest upsampling by whole factors is an index map, and axis {axis} goes from {length} "
                + (f"by {scale}" if wanted is None else f"to {wanted}")
            )
        if factor > 2 and (length * factor > _FLOAT_INDICES or (not exact and _rounds_down(factor))):
            raise ValueError(
                f"torch's float32 indices are off by one in places when axis {axis} goes from {length} by {factor}; "
                "repeat_interleave is exact"
            )
        m = m.then(Repeat(axis, factor))
    return m


def _rounds_down(factor: int) -> bool:
    """Whether some multiple of `factor`, times its reciprocal in float32, falls short. The first such factor is 41."""
    return factor > 40 and struct.unpack("f", struct.pack("f", 1 / int(factor)))[0] * int(factor) < 1 - 2**-25


def _upsampling(exact: bool) -> Rule:
    """Takes both of ATen's forms: a scale for each axis, or one list of them."""
    return lambda m, size, *scales: upsample(
        m, size, scales[0] if len(scales) == 1 else (*scales, None, None, None)[: m.rank - 2], exact
    )


_rule(*(f"upsample_nearest{rank}d" for rank in (1, 2, 3)))(_upsampling(exact=False))
_rule(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)))(_upsampling(exact=True))
