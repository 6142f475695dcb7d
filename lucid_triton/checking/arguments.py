"""Random valid arguments for each op, in every form that the op takes."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

Shape = tuple[int, ...]
Args = dict[str, Any]
PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


def pad(rng: Random, shape: Shape, dtype: str) -> Args:
    axes, args = _axes(rng, shape)
    if rng.random() < 0.2:
        modes = args["mode"] = [_mode(rng, [shape[axis]]) for axis in axes]
    else:
        args["mode"] = _mode(rng, [shape[axis] for axis in axes])
        modes = [args["mode"]] * len(axes)
    pairs = [_widths(rng, shape[axis], mode) for axis, mode in zip(axes, modes, strict=True)]
    before, after = rng.randint(0, 3), rng.randint(0, 3)
    forms = [pairs, [width for pair in pairs for width in pair], before, [before], [before, after], [[before, after]]]
    args["pad_width"] = rng.choices(forms, weights=[8, 3, 1, 1, 1, 1])[0] if axes else before
    return args | (_fill(rng, dtype) if "constant" in modes else {})


def pad_to(rng: Random, shape: Shape, dtype: str) -> Args:
    axes, args = _axes(rng, shape)
    if rng.random() < 0.5:
        args["shape"] = [max(shape[axis] + rng.randint(-4, 6), 0) for axis in axes]
    else:
        args["multiple"] = rng.choice([rng.randint(1, 5), [rng.choice([1, 2, 7, 8, 16]) for _ in axes]])
    args |= {"align": _align(rng), "mode": _mode(rng, [shape[axis] for axis in axes])}
    return args | (_fill(rng, dtype) if args["mode"] == "constant" else {})


def pad_stack(rng: Random, shape: Shape, dtype: str) -> Args:
    multiple = {"multiple": rng.choice([2, 3, 8])} if rng.random() < 0.3 else {}
    return {"align": _align(rng), **multiple, **_fill(rng, dtype)}


def padding_nd(rng: Random, shape: Shape, dtype: str) -> Args:
    before, after = zip(*(_widths(rng, size, "constant") for size in shape[-2:]), strict=True)
    return {"pre_padding": list(before), "post_padding": list(after)}


def tile(rng: Random, shape: Shape, dtype: str) -> Args:
    interleave = rng.random() < 0.5
    count = len(shape) if interleave else max(len(shape) + rng.choice([0, 0, 0, -1, 1, 2]), 1)
    reps = [_count(rng) if rng.random() < 0.6 else 1 for _ in range(count)]
    return {"reps": reps if reps and rng.random() < 0.85 else rng.randint(1, 3), "interleave": interleave}


def repeat(rng: Random, shape: Shape, dtype: str) -> Args:
    axis = {"axis": rng.randrange(-len(shape), len(shape))} if shape and rng.random() < 0.85 else {}
    size = shape[axis["axis"]] if axis else math.prod(shape)
    per_element = size > 1 and rng.random() < 0.25
    return {"repeats": [_count(rng) for _ in range(min(size, 7))] if per_element else _count(rng), **axis}


def triangle(rng: Random, shape: Shape, dtype: str) -> Args:
    diagonal = rng.choice([0, 1, -1, rng.randint(-shape[-2] - 1, shape[-1] + 1)])
    return {"diagonal": diagonal, **_fill(rng, dtype)}


def slice_(rng: Random, shape: Shape, dtype: str) -> Args:
    axes, args = _axes(rng, shape)
    modes = ["strict_bounds", "fill", "clamp", "wrap", "reflect"] if all(shape[axis] for axis in axes) else ["fill"]
    args |= {"mode": rng.choice(modes), "start": [], "shape": [], "stride": []}
    for axis in axes:
        size, stride = shape[axis], rng.choice([1, 1, 1, 2, 2, 3, -1, -2, 0])
        if args["mode"] == "strict_bounds":
            margin = min(rng.choice([0, 1, rng.randrange(size)]), size - 1)
            start = margin if stride >= 0 else size - 1 - margin
            most = (size - 1 - margin) // abs(stride) + 1 if stride else 4
        else:
            start = rng.choice([rng.randint(-3, 3), rng.randint(-2 * size, 3 * size)])
            most = rng.choice([size + 4, 3 * size])
        args["start"].append(start)
        args["stride"].append(stride)
        args["shape"].append(rng.choice([most, rng.randint(0, most)]))
    return args | (_fill(rng, dtype, "fill") if args["mode"] == "fill" else {})


def roll(rng: Random, shape: Shape, dtype: str) -> Args:
    def shift(size: int) -> int:
        return rng.choice([rng.randint(-4, 4), rng.randint(-2 * size, 2 * size)])

    if not shape or rng.random() < 0.2:
        return {"shift": shift(math.prod(shape))}
    axes = [rng.randrange(-len(shape), len(shape)) for _ in range(rng.randint(1, 3))]
    shifts = [shift(shape[axis]) for axis in axes]
    forms = [(shifts, axes), (shifts[0], axes), (shifts[0], axes[0])]
    return dict(zip(("shift", "axis"), rng.choice(forms), strict=True))


def flip(rng: Random, shape: Shape, dtype: str) -> Args:
    axes, args = _axes(rng, shape)
    return {"axis": axes[0] if len(axes) == 1 else axes} if args else {}


def transpose(rng: Random, shape: Shape, dtype: str) -> Args:
    return {"axes": rng.sample(range(len(shape)), len(shape))}


ARGUMENTS: dict[str, Callable[[Random, Shape, str], Args]] = {
    "pad": pad,
    "pad_to": pad_to,
    "pad_stack": pad_stack,
    "padding_nd": padding_nd,
    "tile": tile,
    "repeat": repeat,
    "triu": triangle,
    "tril": triangle,
    "slice": slice_,
    "roll": roll,
    "flip": flip,
    "transpose": transpose,
}


def _axes(rng: Random, shape: Shape) -> tuple[list[int], Args]:
    """The axes to work on, and the argument that names them unless they are all."""
    rank = len(shape)
    if rank == 0 or rng.random() < 0.35:
        return list(range(rank)), {}
    count = rng.randint(1, min(rank, 3))
    axes = list(range(rank - count, rank)) if rng.random() < 0.5 else rng.sample(range(rank), count)
    axes = [axis - rng.choice([0, rank]) for axis in axes]
    return axes, {"axes": axes}


def _mode(rng: Random, sizes: list[int]) -> str:
    return rng.choice(("constant", *PAD_MODES)) if all(sizes) else "constant"


def _widths(rng: Random, size: int, mode: str) -> list[int]:
    def width() -> int:
        choices = [0, rng.randint(1, 3), rng.choice([4, 8, 16]), rng.randint(0, 3 * size), -rng.randint(0, size + 1)]
        return rng.choices(choices, weights=[5, 8, 2, 2, 3])[0]

    before, after = width(), width()
    left = size + min(before, 0) + min(after, 0) - 1 if mode == "wrap" else size + before + after
    return [before, after] if left >= 0 else [max(before, 0), max(after, 0)]


def _count(rng: Random) -> int:
    choices = [rng.randint(1, 4), 2, rng.randint(5, 20), rng.randint(21, 3000), 0]
    return rng.choices(choices, weights=[16, 6, 4, 2, 1])[0]


def _align(rng: Random) -> str:
    return rng.choice(["start", "center", "end"])


def _fill(rng: Random, dtype: str, name: str = "value") -> Args:
    if rng.random() < 0.4:
        return {}
    fills: list[Any]
    if dtype == "bool":
        fills = [True]
    elif "int" in dtype:
        bits, signed = int(dtype.partition("int")[2]), dtype.startswith("int")
        fills = [1, 77, -(1 << (bits - 1)) if signed else 1 << (bits - 1), (1 << (bits - signed)) - 2]
    else:
        fills = [1, -2.5, 0.1, -0.0, math.nan, *([] if "fn" in dtype else [-math.inf])]
        fills += [1.5 - 2j] if "complex" in dtype else []
    return {name: rng.choice(fills)}
