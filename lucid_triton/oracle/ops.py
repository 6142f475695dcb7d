"""Each op as a list of moves. The functions take the input's shape, or a list of shapes, then the op's arguments."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import einops.array_api
import numpy as np

from .moves import FILL, Convert, Keep, Move, Negate, Regroup, Select, Shape, SideBySide, Transpose

F = TypeVar("F", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}


def answer(function: F) -> F:
    """Makes this the oracle of the op that has its name."""
    OPS[function.__name__.removesuffix("_")] = function
    return function


@answer
def pad(dims: Shape, /, pad_width: Any, mode: Any = "constant", value: Any = 0, axes: Any = None) -> list[Move]:
    axes = _axes(axes, dims)
    modes = [mode] * len(axes) if isinstance(mode, str) else mode
    if isinstance(pad_width, dict):
        named = dict(zip(_axes(list(pad_width), dims), pad_width.values(), strict=True))
        pad_width = [_each(named.get(axis, 0), 2) for axis in axes] or 0
    widths, fills = _pairs(pad_width, len(axes)), _pairs(value if "constant" in modes else 0, len(axes))
    moves: list[Move] = []
    for axis, (before, after), axis_mode, (first, last) in sorted(zip(axes, widths, modes, fills, strict=True)):
        if before or after:
            sources = _padded(dims[axis], before, after, axis_mode)
            moves.append(Select(axis, sources, last))
            if axis_mode == "constant" and before > 0 and first is not last:
                moves.append(Select(axis, np.where((at := np.arange(len(sources))) < before, FILL, at), first))
    return moves


@answer
def pad_to(
    dims: Shape, /, shape: Any = None, multiple: Any = None, axes: Any = None, align: str = "start", **padding: Any
) -> list[Move]:
    axes = _axes(axes, dims)
    sizes = [dims[axis] for axis in axes]
    targets = sizes if shape is None else _each(shape, len(axes))
    pairs = []
    for size, target, unit in zip(sizes, targets, _each(1 if multiple is None else multiple, len(axes)), strict=True):
        extra = target + -target % unit - size
        before = {"start": 0, "center": abs(extra) // 2 * (-1 if extra < 0 else 1), "end": extra}[align]
        pairs.append((before, extra - before))
    return pad(dims, pairs, axes=axes, **padding) if pairs else []


@answer
def padding_nd(dims: Shape, /, pre_padding: Any, post_padding: Any) -> list[Move]:
    return pad(dims, list(zip(pre_padding, post_padding, strict=True)), axes=(-2, -1))


@answer
def tile(dims: Shape, /, reps: Any, interleave: bool = True) -> list[Move]:
    if interleave:
        counts = _each(reps, len(dims))
    else:
        counts = _listed(reps)
        counts, dims = [1] * (len(dims) - len(counts)) + counts, (1,) * (len(counts) - len(dims)) + dims
    spread: Callable[[np.ndarray, int], np.ndarray] = np.repeat if interleave else np.tile
    counts = [count if size else 1 for size, count in zip(dims, counts, strict=True)]  # however large the count
    copies = [Select(axis, spread(np.arange(dims[axis]), count)) for axis, count in enumerate(counts) if count != 1]
    return [Regroup(dims), *copies]


@answer
def repeat(dims: Shape, /, repeats: Any, axis: Any = None) -> list[Move]:
    if axis is None or not dims:
        dims, axis = (math.prod(dims),), 0
    counts = np.asarray(repeats if dims[axis] else 0, np.int64)
    return [Regroup(dims), Select(axis % len(dims), np.repeat(np.arange(dims[axis]), counts))]


@answer
def tril(dims: Shape, /, diagonal: Any = 0, value: Any = 0) -> list[Move]:
    return [Keep(_lower(dims, int(diagonal)), value)]


@answer
def triu(dims: Shape, /, diagonal: Any = 0, value: Any = 0) -> list[Move]:
    return [Keep(~_lower(dims, int(diagonal) - 1), value)]


@answer
def slice_(
    dims: Shape, /, start: Any, shape: Any, stride: Any, mode: str = "strict_bounds", fill: Any = 0, axes: Any = None
) -> list[Move]:
    return [
        Select(axis, _bounded(_progression(first, step, count), dims[axis], mode.lower()), fill)
        for axis, first, count, step in zip(_axes(axes, dims), *map(_listed, (start, shape, stride)), strict=True)
    ]


@answer
def roll(dims: Shape, /, shift: Any, axis: Any = None) -> list[Move]:
    if axis is None:
        flat = (math.prod(dims),)
        return [Regroup(flat), *roll(flat, shift, 0), Regroup(dims)]
    pairs = zip(*np.broadcast_arrays(np.array(_listed(shift), object), _axes(axis, dims)), strict=True)
    return [Select(int(along), np.roll(np.arange(dims[along]), by % (dims[along] or 1))) for by, along in pairs]


@answer
def flip(dims: Shape, /, axis: Any = None) -> list[Move]:
    return [Select(along, np.flip(np.arange(dims[along]))) for along in _axes(axis, dims)]


@answer
def unfold(dims: Shape, /, axis: int, size: int, step: int = 1) -> list[Move]:
    if not dims:
        return [Regroup((1,)), Select(0, np.zeros(size, int))]
    (along,) = _axes(axis, dims)
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(dims[along]), size)[::step]
    split = (*dims[:along], *windows.shape, *dims[along + 1 :])
    order = (*(other for other in range(len(split)) if other != along + 1), along + 1)
    return [Select(along, windows.ravel()), Regroup(split), Transpose(order)]


@answer
def negative(dims: Shape, /) -> list[Move]:
    return [Negate()]


@answer
def transpose(dims: Shape, /, axes: Any = None) -> list[Move]:
    order, named = _axes(None, dims), _axes(axes, dims)
    if axes is not None and len(named) == 2 < len(dims):
        order[named[0]], order[named[1]] = named[1], named[0]
        return [Transpose(tuple(order))]
    return [Transpose(tuple(order[::-1] if axes is None else named))]


@answer
def reshape(dims: Shape, /, shape: Any) -> list[Move]:
    return [Regroup(_outline(dims).reshape(shape).shape)]


@answer
def copy(dims: Shape, /, dtype: Any = None, memory_format: Any = None) -> list[Move]:
    return [] if dtype is None else [Convert(_name(dtype))]


@answer
def rearrange(dims: Shape, /, pattern: str, **sizes: Any) -> list[Move]:
    try:
        return einops.array_api.repeat(_Noted(dims, []), pattern, **sizes).moves
    except einops.EinopsError as error:
        raise ValueError(str(error)) from None


@answer
def concatenate(shapes: list[Shape], /, axis: Any = 0, dtype: Any = None) -> SideBySide:
    if axis is None:
        return SideBySide([[Regroup((math.prod(dims),))] for dims in shapes], 0, _name(dtype))
    return SideBySide([[] for _ in shapes], _axes(axis, shapes[0])[0], _name(dtype))


@answer
def stack(shapes: list[Shape], /, axis: Any = 0, dtype: Any = None) -> SideBySide:
    (axis,) = _axes(np.ravel(axis), (*shapes[0], 1))
    moves: list[list[Move]] = [[Regroup(np.expand_dims(_outline(dims), axis).shape)] for dims in shapes]
    return SideBySide(moves, axis, _name(dtype))


@answer
def pad_stack(shapes: list[Shape], /, **args: Any) -> SideBySide:
    args = {"shape": [max(sizes) for sizes in zip(*shapes, strict=True)], **args}
    slot = shapes[0]
    for move in pad_to(slot, **args):
        slot = move.result_shape(slot)
    return SideBySide([[*pad_to(dims, **args), Regroup((1, *slot))] for dims in shapes], 0)


class _Noted:
    """An array, and its own namespace in the array API, that only notes what einops does to it."""

    def __init__(self, shape: Shape, moves: list[Move]) -> None:
        self.shape, self.ndim, self.moves = shape, len(shape), moves

    def __array_namespace__(self) -> type:
        return _Noted

    def _then(self, move: Move) -> "_Noted":
        return _Noted(move.result_shape(self.shape), [*self.moves, move])

    def reshape(self, shape: Shape) -> "_Noted":
        return self._then(Regroup(tuple(shape)))

    def permute_dims(self, axes: Shape) -> "_Noted":
        return self._then(Transpose(tuple(axes)))

    def expand_dims(self, axis: int) -> "_Noted":
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def broadcast_to(self, shape: Shape) -> "_Noted":
        grown = [Select(axis, np.zeros(size, int)) for axis, size in enumerate(shape) if size != self.shape[axis]]
        return _Noted(tuple(shape), [*self.moves, *grown])


def _outline(dims: Shape) -> np.ndarray:
    """An array of this shape in no memory."""
    return np.broadcast_to(np.False_, dims)


def _name(dtype: Any) -> str:
    return "" if dtype is None else str(dtype).removeprefix("torch.")


def _listed(value: Any) -> list[Any]:
    """As Python's integers, which cannot overflow."""
    return np.atleast_1d(np.array(value, object)).tolist()


def _axes(axes: Any, dims: Shape) -> list[int]:
    every = range(len(dims))
    return list(every) if axes is None else [every[axis] for axis in np.atleast_1d(axes)]


def _each(value: Any, count: int) -> list[int]:
    return np.broadcast_to(np.array(value, object), count).tolist()


def _pairs(pad_width: Any, count: int) -> list[list[Any]]:
    entries = list(pad_width) if isinstance(pad_width, list | tuple) else _listed(pad_width)
    if any(np.ndim(entry) for entry in entries):
        pairs = np.array([_each(entry, 2) for entry in entries], object)
    else:
        pairs = np.array(entries * 2 if len(entries) == 1 else entries, object).reshape(-1, 2)
    return np.broadcast_to(pairs, (count, 2)).tolist()


def _padded(size: int, before: int, after: int, mode: Any) -> np.ndarray:
    def grow(positions: np.ndarray) -> np.ndarray:
        options = {"constant_values": FILL} if mode == "constant" else {}
        return np.pad(positions, (max(before, 0), max(after, 0)), mode, **options)

    def trim(positions: np.ndarray) -> np.ndarray:
        return positions[max(-before, 0) : max(len(positions) + min(after, 0), 0)]

    if size + before + after < 0:
        raise ValueError(f"widths {before, after} leave a negative size on an axis of {size}")
    if size + before + after == 0:
        return np.arange(0)
    # Whole periods that one end grows and the other trims away again change nothing.
    period = max(1, {"reflect": 2 * size - 2, "symmetric": 2 * size}.get(mode, 1))
    spare = max(0, -min(before, after) - size) // period * period if mode != "wrap" else 0
    before, after = (before - spare, after + spare) if before > after else (before + spare, after - spare)
    return grow(trim(np.arange(size))) if mode == "wrap" else trim(grow(np.arange(size)))


def _progression(first: int, step: int, count: int) -> np.ndarray:
    overflows = abs(first) + abs(step) * max(count, 1) >= 1 << 63
    return first + step * np.arange(count, dtype=object if overflows else np.int64)


def _bounded(positions: np.ndarray, size: int, mode: str) -> np.ndarray:
    outside = (positions < 0) | (positions >= size)
    if mode == "fill" or not outside.any():
        return np.where(outside, FILL, positions).astype(np.int64)
    if mode == "strict_bounds" or size == 0:
        raise ValueError(f"position {positions[outside][0]} is outside an axis of {size}")
    if mode == "clamp":
        return positions.clip(0, size - 1).astype(np.int64)
    period = {"wrap": np.arange(size), "reflect": np.r_[0:size, size - 2 : 0 : -1]}[mode]
    return period[(positions % len(period)).astype(np.int64)]


def _lower(dims: Shape, diagonal: int) -> np.ndarray:
    rows, columns = dims[-2:]
    return np.tri(rows, columns, min(max(diagonal, -rows), columns), dtype=bool)
