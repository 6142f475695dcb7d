"""From an index map and two memory layouts to a transfer."""

import math
from dataclasses import replace
from itertools import groupby

import torch

from ..base.dtypes import fill_bits, name_of
from .casts import around_sum, cast_bits, is_whole, negated_bits, shortest, widens
from .cuts import may_sum
from .index_map import IndexMap
from .layouts import Layout
from .simplify import simplify, unpack
from .stages import Band, Cast, Negate, Repeat, Resample, Reshape, Shape, Stage, shapes_through
from .steps import LONGEST
from .tracks import Tracks, merged_factors
from .transfer import Axis, Junction, Transfer

_COMPONENTS = {"bcomplex32": "bfloat16", "complex32": "float16", "complex64": "float32", "complex128": "float64"}


def lower(index_map: IndexMap, src: Layout, dst: Layout, src_dtype: torch.dtype, as_sum: bool = False) -> Transfer:
    """The simplified transfer for one of `IndexMap.sections`. A gradient among several is lowered `as_sum`."""
    tracks, path = _tracks(index_map, src), _dtypes(index_map, name_of(src_dtype))
    axes, casts = tuple(tracks.loops(dst.shape, dst.strides)), shortest(path)
    negated = _negated(index_map)
    transfer = Transfer(
        axes,
        src_dtype.itemsize,
        src_offset=src.offset + tracks.offsets[None],
        dst_offset=dst.offset,
        src_span=src.span,
        junctions=tuple(Junction(joined, tracks.offsets[i]) for i, joined in enumerate(tracks.junctions)),
        casts=casts if len(casts) > 1 or negated else (),
        negated=negated,
    )
    transfer = _with_fills(simplify(transfer), _fills(index_map, path))
    lengths = [n for step in transfer.steps() for n in (step.size, step.length)]
    if any(n >= LONGEST for n in (*lengths, *(junction.size for junction in transfer.junctions))):
        raise ValueError("a tensor along the way is too large to address")
    if not index_map.transposed or not (as_sum or any(step.sums for step in transfer.steps())):
        return transfer
    if path[0] in _COMPONENTS:
        return simplify(_as_real(transfer, _COMPONENTS[path[0]]))
    dtype, casts, summed_at = around_sum(path, *_summed(index_map, path)) if len(path) > 1 else (path[0], (), 0)
    if negated and not casts:
        dtype, casts, summed_at = "float64" if dtype == "float64" else "float32", (dtype, dtype), 1
    return replace(transfer, dtype=dtype, casts=casts, summed_at=summed_at)


def as_view(index_map: IndexMap, src: Layout) -> Layout | None:
    """The result's layout, if strides that torch allows can show it in the source's memory.

    For a reshape, that is wherever torch's `view` takes it.
    """
    casts = [stage for stage in index_map.stages if isinstance(stage, Cast)]
    if casts and len(shortest(_dtypes(index_map, casts[-1].target if index_map.transposed else casts[0].source))) > 1:
        return None
    if _negated(index_map):
        return None
    tracks, shape = _tracks(index_map, src), index_map.result_shape
    axes = [[part for factor in axis for part in unpack(factor, tracks.offsets)] for axis in tracks.factors()]
    empty, strides, dense = math.prod(shape) == 0, list[int](), 1
    if not empty and (tracks.junctions or any(f.steps for axis in (tracks.loose, *axes) for f in axis)):
        return None
    for size, axis in zip(reversed(shape), reversed(axes), strict=True):
        factors = [] if empty else merged_factors([factor for factor in axis if factor.size != 1])
        if len(factors) > 1 or (factors and factors[0].src_stride < 0):
            return None
        strides.append(factors[0].src_stride if factors else dense)
        dense = strides[-1] * max(size, 1)
    return Layout(shape, tuple(reversed(strides)), src.offset + (0 if empty else tracks.offsets[None]))


def _tracks(index_map: IndexMap, src: Layout) -> Tracks:
    stages, shape = index_map.stages, index_map.input_shape
    return Tracks(src.shape, src.strides, index_map.transposed).follow(_flatten_first(shape, stages), shape)


def _flatten_first(shape: Shape, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """Repeating the last axis commutes with flattening, which saves the gradient a junction when more stages follow."""
    match stages:
        case (Repeat(axis, count), Reshape((_,)), _, *_) if axis == len(shape) - 1:
            return (Reshape((math.prod(shape),)), Repeat(0, count), *stages[2:])
    return stages


def _dtypes(index_map: IndexMap, source: str) -> list[str]:
    """Those that a value takes in turn, in the map's own direction."""
    casts = [stage for stage in index_map.stages if isinstance(stage, Cast)]
    if index_map.transposed:
        expected, later = [cast.target for cast in casts[-1:]], [cast.source for cast in reversed(casts)]
    else:
        expected, later = [cast.source for cast in casts[:1]], [cast.target for cast in casts]
    if expected not in ([], [source]):
        raise TypeError(f"this map converts from {expected[0]}, and the tensor has dtype {source}")
    return [source, *later]


def _negated(index_map: IndexMap) -> tuple[str, ...]:
    """For `Transfer.negated`. Two negations of a kind cancel."""
    negations = [stage for stage in index_map.stages if isinstance(stage, Negate)]
    floats = "gradients" if any(stage.from_zero for stage in negations) else "floats"
    kinds = ["integers" if is_whole(stage.dtype) else floats for stage in negations]
    return tuple(kind for kind in ("integers", floats) if kinds.count(kind) % 2)


def _summed(gradient: IndexMap, path: list[str]) -> tuple[int, int]:
    """How many casts the gradient has been through at its first sum, and at its last.

    One with no sum of its own is added to others at its end, or before a last cast that would round it.
    """
    shapes, casts, places = shapes_through(gradient.stages, gradient.input_shape), 0, []
    for stage, shape in zip(reversed(gradient.stages), reversed(shapes[:-1]), strict=True):
        casts += isinstance(stage, Cast)
        places += [casts] if may_sum(stage, shape) else []
    places = places or [casts - widens(path[-1], path[-2])]
    return places[0], places[-1]


def _fills(index_map: IndexMap, path: list[str]) -> list[int]:
    """Each layer's bits in the destination: rounded in the dtype of its own stage, and then changed like any value."""
    fills, dtype = list[int](), path[0]
    for stage in () if index_map.transposed else index_map.stages:
        if isinstance(stage, Resample | Band):
            fills.append(fill_bits(stage.fill, getattr(torch, dtype)))
        elif isinstance(stage, Cast):
            fills, dtype = [cast_bits(bits, (dtype, stage.target)) for bits in fills], stage.target
        elif isinstance(stage, Negate):
            fills = [negated_bits(bits, dtype) for bits in fills]
    return fills


def _with_fills(transfer: Transfer, fills: list[int]) -> Transfer:
    """Drop unused fills, and make one layer of neighbours with the same bits. With no `fills`, all are 0."""
    used = sorted({step.layer for step in transfer.steps() if step.fills})
    groups = [(bits, list(layers)) for bits, layers in groupby(used, lambda layer: fills[layer] if fills else 0)]
    renamed = {layer: new for new, (_, layers) in enumerate(groups) for layer in layers}
    if any(old != new for old, new in renamed.items()):
        transfer = transfer.with_all_axes(
            axis.with_steps(tuple(s.in_layer(renamed[s.layer]) if s.fills else s for s in axis.steps))
            for axis in transfer.all_axes
        )
    kept = tuple(bits for bits, _ in groups) or (0,)
    return transfer if kept == transfer.fills else replace(transfer, fills=kept)


def _as_real(transfer: Transfer, dtype: str) -> Transfer:
    """Complex numbers sum as pairs of reals, so memory is measured in halves of an element."""
    halves = transfer.with_all_axes(
        replace(a, dst_stride=2 * a.dst_stride, src_stride=a.src_stride * (2 if a.junction is None else 1))
        for a in transfer.all_axes
    )
    return Transfer(
        (*halves.axes, Axis(2, 1, 1)),
        transfer.itemsize // 2,
        dtype,
        src_offset=2 * transfer.src_offset,
        dst_offset=2 * transfer.dst_offset,
        src_span=(2 * transfer.src_span[0], 2 * transfer.src_span[1]),
        junctions=halves.junctions,
    )
