"""Which calls the installed torch runs at about the speed of a dense copy on a GPU, so that we have nothing to gain.

A verdict takes an operator's arguments. It is asked before they are checked, and never raises. An operator that has no
verdict is always slow. `tests/torch/test_verdicts.py` holds these rules against the latency model of torch's kernels.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..base.gpus import H100
from ..maps.layouts import channels_last_order, is_channels_last
from .copy_speed import ELEMENTWISE, HALVES, VECTOR_BYTES, View, copy_share

Verdict = Callable[..., bool]

FAST = 0.88  # of a dense copy's speed
_LAUNCH_BYTES = H100.shortest_kernel * H100.copy_speed  # what a copy moves in the time of the shortest kernel
_BLOCK_START_BYTES = 0.46  # and in the time that `cat` takes to start its blocks, for each element that they cover
# Under this, a launch outlasts any kernel's work, so speed decides nothing. Whoever sets `min_bytes` so low wants the
# kernels to run, and only dense copies, dense joins and pads by nothing stay with torch.
_TINY_BYTES = 1 << 20


def _verdict(share: Callable[..., float]) -> Verdict:
    """From a function that gives torch's share of a dense copy's speed."""

    @functools.wraps(share)
    def is_fast(*args: Any, **kwargs: Any) -> bool:
        try:
            return share(*args, **kwargs) >= FAST
        except (IndexError, ValueError, ZeroDivisionError):  # the call is invalid or empty, and is refused later
            return False

    return is_fast


def _unless_tiny(share: float, nbytes: int) -> float:
    return share if nbytes >= _TINY_BYTES else 0.0


def _in_turn(needed: float, launches: Sequence[float]) -> float:
    """The share of several launches. Each is given as the bytes that a dense copy would move in its time."""
    least = _LAUNCH_BYTES if needed >= 2 * _TINY_BYTES else 0
    return max(needed, least) / sum(max(each, least) for each in launches)


def _cost(out: View, source: View) -> float:
    return (out.nbytes + source.nbytes) / copy_share(out, source)


def _made_dense(source: View) -> float:
    return _unless_tiny(copy_share(View.new(source.shape, source.dtype), source), source.nbytes)


def _cloned(source: View) -> float:
    order = sorted(range(len(source.shape)), key=lambda axis: -source.strides[axis])
    return _unless_tiny(copy_share(View.new(source.shape, source.dtype, order), source), source.nbytes)


def _filled_and_copied(whole: View, part: View, source: View) -> float:
    return _unless_tiny(_in_turn(whole.nbytes + source.nbytes, [whole.nbytes, _cost(part, source)]), whole.nbytes)


def _format_of(*views: View) -> Sequence[int] | None:
    are_last = all(is_channels_last(view.shape, view.strides) for view in views)
    return channels_last_order(len(views[0].shape)) if are_last else None


@_verdict
def elementwise(tensor: torch.Tensor, *_: Any, **__: Any) -> float:
    """For a kernel that moves one element at a time."""
    return _unless_tiny(ELEMENTWISE[tensor.itemsize], tensor.nbytes)


# Copies and joins


@_verdict
def copy(out: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> float:
    """A tiny cast counts as a copy, unless it is of 16-bit floats. Most are of indices, and not worth a compile."""
    if out.nbytes >= _TINY_BYTES:
        return copy_share(View.of(out), View.of(source))
    dtype = source.dtype if source.dtype in HALVES else out.dtype
    return copy_share(View.of(out), View.of(source)._replace(dtype=dtype)) == 1


@_verdict
def cat(pieces: Sequence[torch.Tensor], dim: int = 0) -> float:
    return _joined([View.of(piece) for piece in pieces if piece.numel()], dim, pieces)


@_verdict
def stack(pieces: Sequence[torch.Tensor], dim: int = 0) -> float:
    """torch joins the pieces as they are and views the result, unless the new axis is the last."""
    views, rank = list(map(View.of, pieces)), pieces[0].ndim
    axis = dim % (rank + 1)
    return _joined([view.spread(rank, 1) for view in views] if axis == rank else views, axis, pieces)


def _joined(pieces: Sequence[View], axis: int, tensors: Sequence[torch.Tensor]) -> float:
    starts = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
    dtypes, shape, order = {piece.dtype for piece in pieces}, list(pieces[0].shape), _format_of(*pieces)
    shape[axis] = starts[-1]
    out = View.new(shape, max(dtypes, key=lambda dtype: (dtype.is_floating_point, dtype.itemsize)), order)
    if len(pieces) == 1 or len(dtypes) > 1 or len(shape) > 4:  # a copy for each piece
        parts = [out.narrow(axis, start, end - start) for start, end in itertools.pairwise(starts)]
        return _in_turn(out.nbytes + sum(piece.nbytes for piece in pieces), list(map(_cost, parts, pieces)))
    itemsize, runs = out.dtype.itemsize, [piece.shape[axis] * out.strides[axis] for piece in pieces]
    steps = math.gcd(*runs, *(piece.offset for piece in pieces))
    if order is None and steps * itemsize % VECTOR_BYTES == 0 and all(tensor.is_contiguous() for tensor in tensors):
        # Every piece gets as many blocks as the largest, and starting an idle one takes time too.
        covered = len(pieces) * max(piece.nbytes for piece in pieces) / itemsize
        return min(1.0, 2 * out.nbytes / (covered * _BLOCK_START_BYTES))
    # Its other kernels keep up only where an element is wide, and a piece's runs fill whole sectors.
    return _unless_tiny(float(itemsize >= 8 and min(runs) * itemsize >= 32), out.nbytes)


# Pads


@_verdict
def pad(tensor: torch.Tensor, widths: list[int], mode: str = "constant", value: Any = None) -> float:
    if mode not in ("constant", "circular"):
        return elementwise(tensor)  # even by nothing
    if not any(widths):
        return 1.0  # a copy, which is met in its turn
    source, shape, starts = View.of(tensor), list(tensor.shape), {}
    for axis, before, after in zip(itertools.count(-1, -1), widths[::2], widths[1::2]):
        source = source.narrow(axis, max(-before, 0), shape[axis] + min(before, 0) + min(after, 0))
        shape[axis], starts[axis] = shape[axis] + before + after, max(before, 0)
    if max(widths) <= 0:
        return _cloned(source)
    whole = part = View.new(shape, tensor.dtype, _format_of(View.of(tensor)) if mode == "constant" else None)
    for axis, start in starts.items():
        part = part.narrow(axis, start, source.shape[axis])
    if mode == "constant":
        return _filled_and_copied(whole, part, source)
    sides = [width for width in widths if width > 0]
    each_side = 2 * (whole.nbytes - part.nbytes) / len(sides) / copy_share(part, source)
    share = _in_turn(whole.nbytes + source.nbytes, [_cost(part, source), *[each_side] * len(sides)])
    return _unless_tiny(share, whole.nbytes)


def constant_pad(tensor: torch.Tensor, widths: list[int], value: Any = 0) -> bool:
    return pad(tensor, widths)


# Repetitions and reorderings


@_verdict
def tile(tensor: torch.Tensor, counts: list[int]) -> float:
    source = View.of(tensor)
    for axis in range(-1, -1 - len(counts), -1):
        source = source.spread(max(tensor.ndim + axis, 0), counts[axis])
    return _made_dense(source)


@_verdict
def interleave(tensor: torch.Tensor, repeats: int, dim: int | None = None, output_size: int | None = None) -> float:
    return _made_dense(View.of(tensor).spread(tensor.ndim if dim is None else dim % tensor.ndim + 1, repeats))


@_verdict
def roll(tensor: torch.Tensor, shifts: list[int], dims: Sequence[int] = ()) -> float:
    """torch makes a pass for each axis, after one that makes the input contiguous."""
    return len(dims) < 2 and tensor.is_contiguous() and elementwise(tensor)


@_verdict
def flip(tensor: torch.Tensor, dims: list[int]) -> float:
    if all(tensor.shape[axis] == 1 or tensor.stride(axis) == 0 for axis in dims):
        return _cloned(View.of(tensor))
    return elementwise(tensor)


@_verdict
def pixel_shuffle(tensor: torch.Tensor, factor: int) -> float:
    return _made_dense(View.of(tensor)) if factor == 1 else elementwise(tensor)


@_verdict
def channel_shuffle(tensor: torch.Tensor, groups: int) -> float:
    (batch, channels, *others), (outer, step, *inner) = tensor.shape, tensor.stride()
    shape, strides = (batch, channels // groups, groups, *others), (outer, step, channels // groups * step, *inner)
    return tensor.is_contiguous() and _made_dense(View.of(tensor)._replace(shape=shape, strides=strides))


# Gradients of views, and upsampling


@_verdict
def slice_backward(gradient: torch.Tensor, shape: list[int], dim: int, start: int, end: int, step: int) -> float:
    whole = View.new(shape, gradient.dtype)
    strides = list(whole.strides)
    strides[dim] *= step
    offset = slice(start, end).indices(shape[dim])[0] * whole.strides[dim]
    return _filled_and_copied(whole, View(gradient.shape, strides, gradient.dtype, offset), View.of(gradient))


@_verdict
def select_backward(gradient: torch.Tensor, shape: list[int], dim: int, index: int) -> float:
    whole = View.new(shape, gradient.dtype)
    part = whole.narrow(dim, index % shape[dim], 1)
    return _filled_and_copied(whole, part, View.of(gradient).spread(dim % len(shape), 1))


@_verdict
def upsample(tensor: torch.Tensor, size: list[int], *_: Any) -> float:
    """Of the three ranks, only images have a shortcut for a factor of 1."""
    return len(size) == 2 and list(tensor.shape[2:]) == list(size) and _cloned(View.of(tensor))


@_verdict
def upsample_backward(gradient: torch.Tensor, size: list[int], shape: list[int], *_: Any) -> float:
    return upsample(gradient, shape[2:])
