"""From an index map and two memory layouts to a transfer."""

import math
from dataclasses import dataclass, field, replace
from itertools import groupby

import torch

from ..base.dtypes import fill_bits, name_of
from . import steps as rules
from .index_map import Band, Cast, IndexMap, Lift, Permute, Repeat, Resample, Reshape, Shape, shape_after
from .simplify import simplify
from .steps import Step
from .transfer import Axis, Digits, Transfer

_COMPONENTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie. `offset` is the first one's distance, in elements, from the pointer passed."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def span(self) -> tuple[int, int]:
        reach = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset, self.offset + (reach if math.prod(self.shape) else 0)


@dataclass
class _Track:
    """One axis on its way through the stages."""

    stride: int  # in the map's input
    length: int
    steps: list[Step] = field(default_factory=list)  # output side first


def lower(index_map: IndexMap, src: Layout, dst: Layout, src_dtype: torch.dtype) -> Transfer:
    """The simplified transfer for a map that is one of `IndexMap.parts`."""
    dtype, itemsize = name_of(src_dtype), src_dtype.itemsize
    first, last = (dst, src) if index_map.transposed else (src, dst)
    stages, shape = list(index_map.stages), index_map.input_shape
    if stages and isinstance(stages[0], Reshape):
        shape = shape_after(stages.pop(0), shape)
    input_strides, input_digits = _view(first, shape)
    tracks = [_Track(stride, length) for stride, length in zip(input_strides, shape, strict=True)]
    fills: list[int] = []
    for stage in stages:
        if isinstance(stage, Reshape):
            break
        tracks = _advance(tracks, stage, shape, len(fills))
        shape = shape_after(stage, shape)
        if isinstance(stage, Resample | Band):
            fills.append(0 if index_map.transposed else fill_bits(stage.fill, src_dtype))
    output_strides, output_digits = _view(last, shape)

    outputs = zip(tracks, shape, output_strides, strict=True)
    if index_map.transposed:
        axes = [Axis(t.length, t.stride, stride, _transposed(t.steps)) for t, _, stride in outputs]
        src_digits, dst_digits = output_digits, input_digits
    else:
        axes = [Axis(size, stride, t.stride, tuple(t.steps)) for t, size, stride in outputs]
        src_digits, dst_digits = input_digits, output_digits
    transfer = Transfer(
        tuple(axes),
        itemsize,
        fills=tuple(fills) or (0,),
        src_offset=0 if src_digits else src.offset,
        dst_offset=0 if dst_digits else dst.offset,
        src_span=src.span,
        src_digits=src_digits,
        dst_digits=dst_digits,
        src_skew=src.offset if src_digits else 0,
        dst_skew=dst.offset if dst_digits else 0,
    )
    transfer = _merge_layers(simplify(transfer))
    if not any(step.sums for step in transfer.steps()):
        return transfer
    return simplify(_as_real(transfer, _COMPONENTS[dtype])) if dtype in _COMPONENTS else replace(transfer, dtype=dtype)


def _advance(
    tracks: list[_Track], stage: Resample | Repeat | Band | Permute | Lift | Cast, shape: Shape, layer: int
) -> list[_Track]:
    match stage:
        case Permute(order):
            return [tracks[axis] for axis in order]
        case Lift(count):
            return [_Track(0, 1) for _ in range(count)] + tracks
        case Repeat(axis, count):
            tracks[axis].steps[:0] = rules.repetition(shape[axis], count)
        case Resample(axis):
            tracks[axis].steps[:0] = [replace(step, layer=layer) for step in rules.resampling(stage, shape[axis])]
        case Band(upper, diagonal):
            rows, columns = shape[-2:]
            sign, diagonal = (1 if upper else -1), max(-rows, min(diagonal, columns))
            tracks[-2].steps.insert(0, Step("band", rows, rows, 0, -sign, layer, layer))
            tracks[-1].steps.insert(0, Step("band", columns, columns, -sign * diagonal, sign, layer, layer))
    return tracks


def _transposed(steps: list[Step]) -> tuple[Step, ...]:
    return tuple(part for step in reversed(steps) for part in rules.transpose(step))


def _view(layout: Layout, shape: Shape) -> tuple[Shape, Digits]:
    """Strides that show `layout` in `shape`. Failing that, contiguous strides and the digits to go through."""
    if shape == layout.shape:
        return layout.strides, ()
    digits: list[tuple[int, int]] = []
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if size != 1 and digits and digits[-1][1] == size * stride:
            digits[-1] = (digits[-1][0] * size, stride)
        elif size != 1:
            digits.append((size, stride))
    unit = digits[0][1] if len(digits) == 1 else 1
    strides = tuple(unit * math.prod(shape[i + 1 :]) for i in range(len(shape)))
    return strides, tuple(digits) if len(digits) > 1 and all(shape) else ()


def _merge_layers(transfer: Transfer) -> Transfer:
    """Drop unused fills, and make one layer of neighbours with the same bits."""
    used = sorted({step.layer for step in transfer.steps() if step.fills})
    groups = [(bits, list(layers)) for bits, layers in groupby(used, transfer.fills.__getitem__)]
    renamed = {layer: new for new, (_, layers) in enumerate(groups) for layer in layers}
    axes = tuple(
        replace(axis, steps=tuple(replace(s, layer=renamed[s.layer] if s.fills else 0) for s in axis.steps))
        for axis in transfer.axes
    )
    return replace(transfer, axes=axes, fills=tuple(bits for bits, _ in groups) or (0,))


def _as_real(transfer: Transfer, dtype: str) -> Transfer:
    """Complex numbers sum as pairs of reals, so everything is measured in halves of an element."""
    axes = [replace(a, dst_stride=2 * a.dst_stride, src_stride=2 * a.src_stride) for a in transfer.axes]
    src_digits, dst_digits = (
        (*((size, 2 * stride) for size, stride in digits), (2, 1)) if digits else ()
        for digits in (transfer.src_digits, transfer.dst_digits)
    )
    return Transfer(
        (*axes, Axis(2, 1, 1)),
        transfer.itemsize // 2,
        dtype,
        src_offset=2 * transfer.src_offset,
        dst_offset=2 * transfer.dst_offset,
        src_span=(2 * transfer.src_span[0], 2 * transfer.src_span[1]),
        src_digits=src_digits,
        dst_digits=dst_digits,
        src_skew=2 * transfer.src_skew,
        dst_skew=2 * transfer.dst_skew,
    )
