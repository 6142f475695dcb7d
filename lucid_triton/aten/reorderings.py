"""Triangles, flips, rolls and shuffles."""

import math
from typing import Any

import torch

from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, KEEP_ORDER, Format, IndexMap, Permute
from ..ops import reordering, triangles
from ..ops.arguments import distinct_axes, index, indices, integer, integers
from . import verdicts
from .refusals import INVALID, dimension, is_channels_last, require, require_dtype, usual_dtype
from .table import Operator, add, always, on_cpu_only, operator
from .views import transpose, with_axes

# Triangles


def _accept_triangle(tensor: torch.Tensor, diagonal: int = 0, out: torch.Tensor | None = None) -> tuple[Any, ...]:
    require(out is None or (out.shape, out.dtype) == (tensor.shape, tensor.dtype), "out has another shape or dtype")
    require_dtype(tensor)
    return (diagonal,)


def _add_triangle(name: str, keep: Any) -> None:
    def stages(m: IndexMap, diagonal: Any = 0) -> IndexMap:
        return keep(m, index(diagonal))

    triangle = Operator(name, stages, kind="triangle", accept=_accept_triangle, is_fast=verdicts.elementwise)
    add(triangle, spellings=(name,), has_our_gradient=True)
    add(triangle, name=f"{name}.out")
    add(triangle, name=f"{name}_", operands=lambda tensor, *_: ((tensor,), tensor))


_add_triangle("triu", triangles.triu)
_add_triangle("tril", triangles.tril)


# Flips and rolls


def _check_flip(m: IndexMap, dims: Any) -> None:
    for dim in indices("dims", dims):
        dimension("flip", dim, m.shape)


@operator(format=always(KEEP_ORDER), check=_check_flip, kind="flip", accept=usual_dtype, is_fast=verdicts.flip)
def flip(m: IndexMap, dims: Any = None) -> IndexMap:
    axes = distinct_axes("dims", None if dims is None else indices("dims", dims), max(m.rank, 1))
    return reordering.flip(m, None if dims is None else axes if m.rank else ())


def _check_roll(m: IndexMap, shifts: Any, dims: Any = ()) -> None:
    if len(indices("shifts", shifts)) != max(len(indices("dims", dims)), 1):
        raise ValueError(f"shifts {shifts!r} must have one entry for each of dims {dims!r}, or just one without dims")
    for dim in indices("dims", dims):
        dimension("roll", dim, m.shape)


def _roll_format(m: IndexMap, on_cpu: bool, shifts: Any, dims: Any = ()) -> Format:
    """On the CPU torch joins two slices for each axis, and so keeps channels-last unless one of them is empty."""
    amounts, axes = indices("shifts", shifts), () if dims is None else indices("dims", dims)
    if not on_cpu or len(axes) == 0:
        return CONTIGUOUS
    if math.prod(m.shape) == 0:
        return KEEP_ORDER
    moves_each = m.rank in (4, 5) and all(n % m.shape[axis] != 0 for n, axis in zip(amounts, axes, strict=False))
    return KEEP_CHANNELS_LAST if moves_each else CONTIGUOUS


@operator(format=_roll_format, check=_check_roll, kind="roll", accept=usual_dtype, is_fast=verdicts.roll)
def roll(m: IndexMap, shifts: Any, dims: Any = ()) -> IndexMap:
    axes = () if dims is None else indices("dims", dims)
    return reordering.roll(m, indices("shifts", shifts), axes if len(axes) > 0 else None)


# Shuffles

_SHUFFLE: dict[str, Any] = {"kind": "shuffle", "format": on_cpu_only(KEEP_CHANNELS_LAST)}


def _factor(name: str, value: Any, m: IndexMap) -> int:
    if m.rank < 3:
        raise ValueError(f"the input must have at least 3 axes, not {m.rank}")
    (factor,) = integers(name, integer(name, index(value)), least=1)
    return factor


def _reordered(m: IndexMap, first: int, split: tuple[int, ...], order: tuple[int, ...]) -> IndexMap:
    """The axes from `first` on, split into these sizes and put in this order."""
    return with_axes(m, first, m.rank, split).then(Permute((*range(first), *(first + axis for axis in order))))


def _accept_pixels(tensor: torch.Tensor, factor: int) -> None:
    require(tensor.ndim == 4 or not (tensor.is_cpu and is_channels_last(tensor)), INVALID)
    require_dtype(tensor)


@operator(accept=_accept_pixels, is_fast=verdicts.pixel_shuffle, **_SHUFFLE)
def pixel_shuffle(m: IndexMap, upscale_factor: Any) -> IndexMap:
    n, first = _factor("upscale_factor", upscale_factor, m), m.rank - 3
    channels, height, width = m.shape[first:]
    if channels % (n * n) != 0:
        raise ValueError(f"the square of upscale_factor {n} must divide the {channels} channels")
    m = _reordered(m, first, (channels // (n * n), n, n, height, width), (0, 3, 1, 4, 2))
    return with_axes(m, first + 1, m.rank, (height * n, width * n))


@operator(accept=_accept_pixels, is_fast=verdicts.pixel_shuffle, **_SHUFFLE)
def pixel_unshuffle(m: IndexMap, downscale_factor: Any) -> IndexMap:
    n, first = _factor("downscale_factor", downscale_factor, m), m.rank - 3
    channels, height, width = m.shape[first:]
    if height % n != 0 or width % n != 0:
        raise ValueError(f"downscale_factor {n} must divide the height {height} and the width {width}")
    m = _reordered(m, first, (channels, height // n, n, width // n, n), (0, 2, 4, 1, 3))
    return with_axes(m, first, first + 3, (channels * n * n,))


def _accept_channels(tensor: torch.Tensor, groups: int) -> None:
    """On a GPU torch goes through views, which then may fail, or be the whole answer."""
    require(tensor.ndim > 2 and 1 < groups < tensor.shape[1] and math.prod(tensor.shape[2:]) > 1, "it moves nothing")
    dense = tensor.movedim(1, -1).is_contiguous() if is_channels_last(tensor) else tensor.is_contiguous()
    require(dense or tensor.is_cpu, "its input is not dense")
    require_dtype(tensor)


@operator(
    "channel_shuffle", "native_channel_shuffle", accept=_accept_channels, is_fast=verdicts.channel_shuffle, **_SHUFFLE
)
def channel_shuffle(m: IndexMap, groups: Any) -> IndexMap:
    n = _factor("groups", groups, m)
    if m.shape[1] % n != 0:
        raise ValueError(f"groups {n} must divide the {m.shape[1]} channels")
    return transpose(with_axes(m, 1, 2, (n, m.shape[1] // n)), 1, 2).reshape(m.shape)
