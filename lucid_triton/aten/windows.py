"""Sliding windows along one axis or over an image, and the sums that undo them."""

import math
from typing import Any

import torch

from ..maps import IndexMap, Permute, Unfold
from ..ops import windows
from ..ops.arguments import index, indices, is_sequence
from .refusals import INEXACT, INVALID, require, require_dtype
from .sizes import WINDOWS
from .table import Operator, add, gradient_of, operator


@operator(is_view=True)
def unfold(m: IndexMap, dimension: Any, size: Any, step: Any = 1) -> IndexMap:
    return windows.unfold(m, index(dimension), index(size), index(step))


def _pair(name: str, value: Any, least: int) -> tuple[int, ...]:
    numbers = indices(name, value, least=least)
    if is_sequence(value) and len(numbers) != 2:
        raise ValueError(f"{name} must be one number, or one each for the height and the width, not {value!r}")
    return numbers if is_sequence(value) else numbers * 2


def _accept_image(tensor: torch.Tensor, *_: Any) -> None:
    require_dtype(tensor, INEXACT)


@operator(kind="windows", accept=_accept_image, size=WINDOWS)
def im2col(m: IndexMap, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> IndexMap:
    """`F.unfold`: a row for each channel and place in the kernel, and a column for each window."""
    if m.rank not in (3, 4) or 0 in m.shape[-3:]:
        raise ValueError(f"the input must be an image or a batch of them, with no other axis empty, not {m.shape}")
    kernel, gaps = _pair("kernel_size", kernel_size, 1), _pair("dilation", dilation, 1)
    widths, hops = _pair("padding", padding, 0), _pair("stride", stride, 1)
    first, within, between = m.rank - 2, [], []
    for side in range(2):
        m, place, window = _windows(m, first + side, kernel[side], gaps[side], widths[side], hops[side])
        within.append(place)
        between.append(window)
    m = m.then(Permute((*range(first), *within, *between)))
    return m.reshape((*m.shape[: first - 1], math.prod(m.shape[first - 1 : -2]), m.shape[-2] * m.shape[-1]))


def _windows(m: IndexMap, axis: int, size: int, gap: int, width: int, hop: int) -> tuple[IndexMap, int, int]:
    """With windows along `axis`. Also gives the axis that runs through each window, and the one that counts them."""
    span, length, last = (size - 1) * gap + 1, m.shape[axis] + 2 * width, m.rank
    if span > length:
        raise ValueError(f"the kernel spans {span} elements of axis {axis}, which has {length} with its padding")
    count = (length - span) // hop + 1
    starts = (count - 1) * hop + 1
    m = m.resample(axis, starts + span - 1, -width)
    if span <= size * hop:
        return m.then(Unfold(axis, span, hop)).resample(last, size, stride=gap), last, axis
    # More of these dilated windows span an element than hold it. The gradient has fewer terms to look at if each place
    # in the kernel is taken for one long window.
    return m.then(Unfold(axis, starts, gap)).resample(last, count, stride=hop), axis, last


def _accept_columns(columns: torch.Tensor, size: list[int], kernel: list[int], *others: Any) -> tuple[Any, ...]:
    require_dtype(columns, INEXACT)
    require(columns.ndim in (2, 3) and len(size) == len(kernel) == 2 and min(*size, *kernel) > 0, INVALID)
    return (*columns.shape[:-2], columns.shape[-2] // math.prod(kernel), *size), kernel, *others


def _accept_gradient(gradient: torch.Tensor, shape: list[int], *_: Any) -> None:
    require_dtype(gradient, INEXACT)
    require(min(shape, default=0) >= 0, INVALID)


add(Operator("col2im", gradient_of(im2col), kind="sum of windows", accept=_accept_columns))
add(Operator("unfold_backward", gradient_of(unfold), kind="sum of windows", accept=_accept_gradient))
