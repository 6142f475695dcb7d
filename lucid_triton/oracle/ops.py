"""Each op as a list of moves. The functions take the input's shape, then the op's own arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .moves import FILL, Keep, Move, Reshape, Select, Shape, Transpose


def pad(dims: Shape, /, pad_width: Any, mode: Any = "constant", value: Any = 0, axes: Any = None) -> list[Move]:
    axes = _axes(axes, dims)
    modes = [mode] * len(axes) if isinstance(mode, str) else mode
    return [
        Select(axis, _padded(dims[axis], before, after, axis_mode))
        for axis, (before, after), axis_mode in zip(axes, _pairs(pad_width, len(axes)), modes, strict=True)
        if before or after
    ]


def pad_to(
    dims: Shape, /, shape: Any = None, multiple: Any = None, axes: Any = None, align: str = "start", **padding: Any
) -> list[Move]:
    axes = _axes(axes, dims)
    sizes = [dims[axis] for axis in axes]
    targets = sizes if shape is None else _each(shape, len(axes))
    pairs = []
    for size, target, unit in zip(sizes, targets, _each(1 if multiple is None else multiple, len(axes)), strict=True):
        extra = target + -target % unit - size
        before = {"start": 0, "center": math.trunc(extra / 2), "end": extra}[align]
        pairs.append((before, extra - before))
    return pad(dims, pairs, axes=axes, **padding) if pairs else []


def padding_nd(dims: Shape, /, pre_padding: Any, post_padding: Any) -> list[Move]:
    return pad(dims, list(zip(pre_padding, post_padding, strict=True)), axes=(-2, -1))


def tile(dims: Shape, /, reps: Any, interleave: bool = True) -> list[Move]:
    if interleave:
        counts = _each(reps, len(dims))
    else:
        counts = np.atleast_1d(reps).tolist()
        counts, dims = [1] * (len(dims) - len(counts)) + counts, (1,) * (len(counts) - len(dims)) + dims
    spread: Callable[[np.ndarray, int], np.ndarray] = np.repeat if interleave else np.tile
    copies = [Select(axis, spread(np.arange(dims[axis]), count)) for axis, count in enumerate(counts) if count != 1]
    return [Reshape(dims), *copies]


def repeat(dims: Shape, /, repeats: Any, axis: Any = None) -> list[Move]:
    if axis is None or not dims:
        dims, axis = (math.prod(dims),), 0
    return [Reshape(dims), Select(axis % len(dims), np.repeat(np.arange(dims[axis]), np.asarray(repeats, np.int64)))]


def tril(dims: Shape, /, diagonal: Any = 0, value: Any = 0) -> list[Move]:
    return [Keep(_lower(dims, int(diagonal)))]


def triu(dims: Shape, /, diagonal: Any = 0, value: Any = 0) -> list[Move]:
    return [Keep(~_lower(dims, int(diagonal) - 1))]


def slice_(
    dims: Shape, /, start: Any, shape: Any, stride: Any, mode: str = "strict_bounds", fill: Any = 0, axes: Any = None
) -> list[Move]:
    return [
        Select(axis, _bounded(first + step * np.arange(count), dims[axis], mode.lower()))
        for axis, first, count, step in zip(_axes(axes, dims), start, shape, stride, strict=True)
    ]


def roll(dims: Shape, /, shift: Any, axis: Any = None) -> list[Move]:
    if axis is None:
        flat = (math.prod(dims),)
        return [Reshape(flat), *roll(flat, shift, 0), Reshape(dims)]
    pairs = zip(*np.broadcast_arrays(np.atleast_1d(shift), _axes(axis, dims)), strict=True)
    return [Select(int(along), np.roll(np.arange(dims[along]), by)) for by, along in pairs]


def flip(dims: Shape, /, axis: Any = None) -> list[Move]:
    return [Select(along, np.flip(np.arange(dims[along]))) for along in _axes(axis, dims)]


def transpose(dims: Shape, /, axes: Any = None) -> list[Move]:
    return [Transpose(tuple(_axes(None, dims)[::-1] if axes is None else _axes(axes, dims)))]


OPS: dict[str, Callable[..., list[Move]]] = {
    "pad": pad,
    "pad_to": pad_to,
    "padding_nd": padding_nd,
    "tile": tile,
    "repeat": repeat,
    "triu": triu,
    "tril": tril,
    "slice": slice_,
    "roll": roll,
    "flip": flip,
    "transpose": transpose,
}


def _axes(axes: Any, dims: Shape) -> list[int]:
    every = range(len(dims))
    return list(every) if axes is None else [every[axis] for axis in np.atleast_1d(axes)]


def _each(value: Any, count: int) -> list[int]:
    return np.broadcast_to(value, count).tolist()


def _pairs(pad_width: Any, count: int) -> list[list[int]]:
    entries = list(pad_width) if isinstance(pad_width, list | tuple) else list(np.atleast_1d(pad_width))
    if any(np.ndim(entry) for entry in entries):
        pairs = np.array([_each(entry, 2) for entry in entries])
    else:
        pairs = np.reshape(entries * 2 if len(entries) == 1 else entries, (-1, 2))
    return np.broadcast_to(pairs, (count, 2)).tolist()


def _padded(size: int, before: int, after: int, mode: Any) -> np.ndarray:
    def grow(positions: np.ndarray) -> np.ndarray:
        options = {"constant_values": FILL} if mode == "constant" else {}
        return np.pad(positions, (max(before, 0), max(after, 0)), mode, **options)

    def trim(positions: np.ndarray) -> np.ndarray:
        return positions[max(-before, 0) : max(len(positions) + min(after, 0), 0)]

    if size + before + after < 0:
        raise ValueError(f"widths {before, after} leave a negative size on an axis of {size}")
    return grow(trim(np.arange(size))) if mode == "wrap" else trim(grow(np.arange(size)))


def _bounded(positions: np.ndarray, size: int, mode: str) -> np.ndarray:
    outside = (positions < 0) | (positions >= size)
    if mode == "fill" or not outside.any():
        return np.where(outside, FILL, positions)
    if mode == "strict_bounds" or size == 0:
        raise ValueError(f"position {positions[outside][0]} is outside an axis of {size}")
    if mode == "clamp":
        return positions.clip(0, size - 1)
    period = {"wrap": np.arange(size), "reflect": np.r_[0:size, size - 2 : 0 : -1]}[mode]
    return period[positions % len(period)]


def _lower(dims: Shape, diagonal: int) -> np.ndarray:
    rows, columns = dims[-2:]
    return np.tri(rows, columns, min(max(diagonal, -rows), columns), dtype=bool)
