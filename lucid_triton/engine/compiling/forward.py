"""Stages in torch's own ops. Each takes the ops of its usual spelling, which Inductor knows best."""

import itertools
from collections.abc import Sequence

import torch

from ...base.dtypes import fill_bits
from ...compat.inductor import gathered
from ...maps import Band, Cast, Lift, Negate, Permute, Repeat, Resample, Reshape, Shape, Unfold
from ...maps.stages import Stage, shape_after, shapes_through
from .places import Places, changes_nothing, is_fixed, is_tiling, known, last_of, lies_in, period_of, resized
from .values import constant, converted, negated

Tensor = torch.Tensor


def forward(stages: Sequence[Stage], x: Tensor) -> Tensor:
    """The result has any strides, and may be a view of `x`."""
    for fill, run in itertools.groupby(stages, _fill_of):
        if fill is None:
            for stage in run:
                x = _applied(stage, x)
        else:
            x = _sliced_and_padded(list(run), x)  # type: ignore[arg-type]
    return x


def _fill_of(stage: Stage) -> str | None:
    """As text, which tells 0.0 from -0.0."""
    return repr(stage.fill) if isinstance(stage, Resample) and stage.rule == "fill" else None


def _applied(stage: Stage, x: Tensor) -> Tensor:
    match stage:
        case Resample():
            return _resampled(stage, x)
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
        case Negate():
            return negated(x)


def _unfolded(stage: Unfold, x: Tensor) -> Tensor:
    shape = shape_after(stage, tuple(x.shape))
    if 0 in shape:
        return x.new_zeros(shape)
    *outer, inner = Places.of(shape, x.device).coordinates
    return Places(tuple(outer)).moved(stage.axis, outer[stage.axis] * stage.step + inner).read(x)


def _is_slice(stage: Resample, length: int) -> bool:
    return is_fixed(stage.stride) and stage.stride != 0 and known(stage.size > 0) and lies_in(stage, 0, length)


def _sliced(stage: Resample, x: Tensor) -> Tensor:
    if changes_nothing(stage, x.shape[stage.axis]):
        return x
    first, last = (stage.start, last_of(stage)) if stage.stride > 0 else (last_of(stage), stage.start)
    view = torch.ops.aten.slice(x, stage.axis, first, last + 1, abs(int(stage.stride)))
    return view if stage.stride > 0 else view.flip(stage.axis)


def _sliced_and_padded(run: list[Resample], x: Tensor) -> Tensor:
    """Slices and pads with one fill. The pads are one op, since Inductor may write any op's result to memory."""
    while run and (changes_nothing(run[0], x.shape[run[0].axis]) or _is_slice(run[0], x.shape[run[0].axis])):
        x = _sliced(run.pop(0), x)
    if not run:
        return x
    fill, shapes = run[0].fill, shapes_through(run, tuple(x.shape))
    if any(0 in shape for shape in shapes):
        return constant(fill, x).expand(shapes[-1])
    places = Places.of(shapes[-1], x.device)
    for stage, shape in zip(reversed(run), reversed(shapes[:-1]), strict=True):
        if not changes_nothing(stage, shape[stage.axis]):
            position = stage.start + stage.stride * places.coordinates[stage.axis]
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
    if changes_nothing(stage, length) or _is_slice(stage, length):
        return _sliced(stage, x)
    if 0 in shape:
        return x.new_zeros(shape)
    if known(length == 1):
        return x.expand(shape)
    if is_tiling(stage, length):
        return x.repeat(resized([1] * x.ndim, axis, stage.size // length))
    index = _folded(stage, length, torch.arange(stage.size, device=x.device))
    # torch may compute a roll again in the backward pass, but it saves a pad. It tells them apart by these ops.
    return x.index_select(axis, index) if known(stage.size == length) else gathered(x, [*[None] * axis, index])


def _folded(stage: Resample, length: int, index: Tensor) -> Tensor:
    """The element that each index reads."""
    if stage.rule == "edge":
        return (stage.start + stage.stride * index).clamp(0, length - 1)
    period, gap = period_of(stage.rule, length), int(stage.rule == "symmetric")
    if stage.rule != "wrap" and lies_in(stage, -period, period):  # which spares a division
        position = stage.start + stage.stride * index
        position = torch.maximum(position, -gap - position)
    else:
        stride = stage.stride if known(stage.stride == 1) else stage.stride % period
        position = (stage.start % period + stride * index) % period
    return position if stage.rule == "wrap" else torch.minimum(position, period - gap - position)
