"""Stages in torch's own ops. Each takes the ops of its usual spelling, which Inductor knows best.

The ops also decide what the backward pass gets. torch may compute views and `index` again there, but never a pad or a
`gathered`: it saves their result or a later one.
"""

import itertools
import sys
from collections.abc import Sequence

import torch

from ...base.dtypes import fill_bits
from ...compat.inductor import gathered
from ...maps import Band, Cast, Lift, Negate, Permute, Repeat, Resample, Reshape, Shape, Unfold
from ...maps.stages import Stage, shape_after, shapes_through, with_shapes
from .places import Places, changes_nothing, is_fixed, is_inside, is_tiling, known, last_of, lies_in, period_of, resized
from .values import constant, converted, negated

Tensor = torch.Tensor


def forward(stages: Sequence[Stage], x: Tensor) -> Tensor:
    """The result has any strides, and may be a view of `x`."""
    stages = _pads_first(stages, tuple(x.shape))
    overlapping = [stage for stage in stages if isinstance(stage, Unfold) and not known(stage.size <= stage.step)]
    for fill, run in itertools.groupby(stages, _fill_of):
        if fill is None:
            for stage in run:
                if overlapping and stage is overlapping[0]:
                    # A gradient reads an element once for each window. Were it costly, Inductor would store them all.
                    x = not_recomputed(x, stage.axis)
                x = _applied(stage, x)
        else:
            x = _sliced_and_padded(list(run), x)  # type: ignore[arg-type]
    return x


def _pads_first(stages: Sequence[Stage], shape: Shape) -> list[Stage]:
    """With each pad before the windows and repeats of other axes, so that what torch saves has not grown yet."""
    steps: list[tuple[Stage, Shape]] = []
    for stage, before in with_shapes(stages, shape):
        place = len(steps)
        if isinstance(stage, Resample) and not _is_view(stage, before):
            while place and _spares(stage.axis, *steps[place - 1]):
                place -= 1
            while place < len(steps) and isinstance(steps[place][0], Resample):  # a slice only shrinks it
                place += 1
        steps.insert(place, (stage, before))
    return [stage for stage, _ in steps]


def _spares(axis: int, stage: Stage, shape: Shape) -> bool:
    """Whether the stage has no fill, and leaves this axis as it is."""
    if isinstance(stage, Resample):
        return stage.axis != axis and _is_view(stage, shape)
    return isinstance(stage, Repeat | Unfold) and stage.axis != axis and axis < len(shape)


def _is_view(stage: Resample, shape: Shape) -> bool:
    return changes_nothing(stage, shape[stage.axis]) or is_slice(stage, shape[stage.axis])


def not_recomputed(x: Tensor, axis: int) -> Tensor:
    """The same values, which the backward pass cannot compute again."""
    return gathered(x, [*[None] * axis, torch.arange(x.shape[axis], device=x.device)])


def _fill_of(stage: Stage) -> str | None:
    """As text, which tells 0.0 from -0.0."""
    return repr(stage.fill) if isinstance(stage, Resample) and stage.rule == "fill" else None


def _applied(stage: Stage, x: Tensor) -> Tensor:
    match stage:
        case Resample():
            return _resampled(stage, x)
        case Repeat(axis, count) if known(x.shape[axis] == 1):
            return x.expand(resized(x.shape, axis, count))
        case Repeat(axis, count) if is_fixed(count):
            return x if count == 1 else x.repeat_interleave(count, axis)
        case Repeat(axis, count):
            return x.index_select(axis, torch.arange(x.shape[axis] * count, device=x.device) // count)
        case Unfold():
            return _unfolded(stage, x)
        case Band(upper, diagonal, fill):
            row, column = Places.of(x.shape[-2:], x.device).coordinates
            return torch.where(column - row >= diagonal if upper else column - row <= diagonal, x, constant(fill, x))
        case Permute(order):
            return x.permute(order)
        case Lift() | Reshape():
            return x.reshape(shape_after(stage, tuple(x.shape)))
        case Cast(_, target):
            return converted(x, getattr(torch, target))
        case Negate(_, from_zero):
            return negated(x, from_zero)


def _unfolded(stage: Unfold, x: Tensor) -> Tensor:
    shape = shape_after(stage, tuple(x.shape))
    if 0 in shape:
        return x.new_zeros(shape)
    window, within = Places.of((shape[stage.axis], stage.size), x.device).coordinates
    windows = torch.ops.aten.index(x, [*[None] * stage.axis, window * stage.step + within])
    return windows.movedim(stage.axis + 1, -1)


def is_slice(stage: Resample, length: int) -> bool:
    return is_fixed(stage.stride) and stage.stride != 0 and is_inside(stage, length) and bool(stage.size > 0)


def _sliced(stage: Resample, x: Tensor) -> Tensor:
    if changes_nothing(stage, x.shape[stage.axis]):
        return x
    first, last = (stage.start, last_of(stage)) if stage.stride > 0 else (last_of(stage), stage.start)
    # An end that is left open keeps the length a symbol that Inductor can match with others.
    end = sys.maxsize if known(last + 1 == x.shape[stage.axis]) else last + 1
    view = torch.ops.aten.slice(x, stage.axis, first, end, abs(int(stage.stride)))
    return view if stage.stride > 0 else view.flip(stage.axis)


def _sliced_and_padded(run: list[Resample], x: Tensor) -> Tensor:
    """Slices and pads with one fill. The pads are one op, since Inductor may write any op's result to memory."""
    while run and _is_view(run[0], tuple(x.shape)):
        x = _sliced(run.pop(0), x)
    if not run:
        return x
    fill, shapes = run[0].fill, shapes_through(run, tuple(x.shape))
    if any(0 in shape for shape in shapes):
        return constant(fill, x).expand(shapes[-1])
    places = Places.of(shapes[-1], x.device)
    for stage, shape in zip(reversed(run), reversed(shapes[:-1]), strict=True):
        if not changes_nothing(stage, shape[stage.axis]):
            position = _stepped(stage.start, stage.stride, places.coordinates[stage.axis])
            places = places.bounded(stage.axis, position, shape[stage.axis])
    widths = _widths(run, shapes[0])
    padded = places.read(x) if widths is None else torch.constant_pad_nd(x, widths)
    assert places.mask is not None
    return torch.where(places.mask, padded, constant(fill, x)) if fill_bits(fill, x.dtype) else padded


def _widths(run: list[Resample], shape: Shape) -> list[int] | None:
    """For torch's pad. None where it would add a guard on the sign of a width, or would have to trim past the end."""
    pairs = {}
    for stage in run:
        length = shape[stage.axis]
        before, after = -stage.start, stage.start + stage.size - length
        fits = is_fixed(before, after) and known(stage.stride == 1, length + before > 0, length + after > 0)
        if stage.axis in pairs or not fits:
            return None
        pairs[stage.axis] = int(before), int(after)
    return [width for axis in reversed(range(min(pairs), len(shape))) for width in pairs.get(axis, (0, 0))]


def _resampled(stage: Resample, x: Tensor) -> Tensor:
    """Under a rule other than `fill`."""
    axis, length = stage.axis, x.shape[stage.axis]
    shape = resized(x.shape, axis, stage.size)
    if _is_view(stage, tuple(x.shape)):
        return _sliced(stage, x)
    if 0 in shape:
        return x.new_zeros(shape)
    if known(length == 1):
        return x.expand(shape)
    if is_tiling(stage, length):
        return x.repeat(resized([1] * x.ndim, axis, stage.size // length))
    index = _folded(stage, length, torch.arange(stage.size, device=x.device))
    # As in torch's spelling, a roll may be computed again and a pad is saved.
    return x.index_select(axis, index) if known(stage.size == length) else gathered(x, [*[None] * axis, index])


def _folded(stage: Resample, length: int, index: Tensor) -> Tensor:
    """The element that each index reads. It takes few ops, since Inductor stores whatever takes over 30."""
    if stage.rule == "edge":
        return _stepped(stage.start, stage.stride, index).clamp(0, length - 1)
    period, gap = period_of(stage.rule, length), int(stage.rule == "symmetric")
    if stage.rule != "wrap" and lies_in(stage, -period, period):  # which spares a division
        position = _stepped(stage.start, stage.stride, index)
        position = torch.maximum(position, -gap - position)
    else:
        stride = stage.stride if known(stage.stride == 1) else stage.stride % period
        position = _stepped(stage.start % period, stride, index).fmod(period)
    return position if stage.rule == "wrap" else torch.minimum(position, period - gap - position)


def _stepped(start: int, stride: int, index: Tensor) -> Tensor:
    return start + (index if known(stride == 1) else stride * index)
