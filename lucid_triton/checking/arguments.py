"""Random valid arguments for each op, in every form that the op takes."""

import math
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, NamedTuple

from ..workloads import TensorSpec

Shape = tuple[int, ...]
Args = dict[str, Any]
Arguments = Callable[[Random, Shape, str], Args]  # for an input of this shape and dtype

PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
PROMOTED = ("bool", "uint8", "int8", "int16", "int32", "int64", *_FLOATS, "complex64", "complex128")  # by torch


class Draws(NamedTuple):
    """How the fuzzer calls an op."""

    arguments: Arguments
    rank: int = 0  # the least that the input may have
    dtypes: tuple[str, ...] = ()  # those that it takes, unless it takes all
    weight: int = 1  # how often it is drawn
    fuses: bool = True
    in_place: bool = False
    # For an op on a list: the shape of a further tensor, from the first one's and the arguments.
    other: Callable[[Random, Shape, Mapping[str, Any]], Shape] = lambda rng, shape, args: shape
    promotes: bool = False  # its tensors may differ in dtype

    def fits(self, tensor: TensorSpec) -> bool:
        return len(tensor.shape) >= self.rank and (not self.dtypes or tensor.dtype in self.dtypes)


DRAWS: dict[str, Draws] = {}


def draws(*names: str, **needs: Any) -> Callable[[Arguments], Arguments]:
    """Makes a function give the arguments of these ops, or of the one that has its name."""

    def add(arguments: Arguments) -> Arguments:
        DRAWS.update(dict.fromkeys(names or [arguments.__name__], Draws(arguments, **needs)))
        return arguments

    return add


@draws(weight=3)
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
    forms.append([[rng.randint(0, 3)] for _ in axes])
    args["pad_width"] = rng.choices(forms, weights=[8, 3, 1, 1, 1, 1, 1])[0] if axes else before
    if "axes" in args and modes == ["constant"] * len(axes) and rng.random() < 0.3:
        args, axes = {"pad_width": dict(zip(axes, pairs, strict=True))}, list(range(len(shape)))
    if "constant" in modes and rng.random() < 0.15:
        fills = [[_fill(rng, dtype).get("value", 0) for _ in range(rng.randint(1, 2))] for _ in axes]
        return args | {"value": rng.choice([fills, fills[0]])}
    return args | (_fill(rng, dtype) if "constant" in modes else {})


@draws(rank=1)
def pad_to(rng: Random, shape: Shape, dtype: str) -> Args:
    axes, args = _axes(rng, shape)
    if rng.random() < 0.5:
        args["shape"] = [max(shape[axis] + rng.randint(-4, 6), 0) for axis in axes]
    else:
        args["multiple"] = rng.choice([rng.randint(1, 5), [rng.choice([1, 2, 7, 8, 16]) for _ in axes]])
    args |= {"align": _align(rng), "mode": _mode(rng, [shape[axis] for axis in axes])}
    return args | (_fill(rng, dtype) if args["mode"] == "constant" else {})


@draws(rank=2, fuses=False)
def pad_stack(rng: Random, shape: Shape, dtype: str) -> Args:
    multiple = {"multiple": rng.choice([2, 3, 8])} if rng.random() < 0.3 else {}
    return {"align": _align(rng), **multiple, **_fill(rng, dtype)}


@draws(rank=4, dtypes=("int8", "int32", "float16", "float32"))
def padding_nd(rng: Random, shape: Shape, dtype: str) -> Args:
    before, after = zip(*(_widths(rng, size, "constant") for size in shape[-2:]), strict=True)
    return {"pre_padding": list(before), "post_padding": list(after)}


@draws(weight=2)
def tile(rng: Random, shape: Shape, dtype: str) -> Args:
    interleave = rng.random() < 0.5
    count = len(shape) if interleave else max(len(shape) + rng.choice([0, 0, 0, -1, 1, 2]), 1)
    reps = [_count(rng) if rng.random() < 0.6 else 1 for _ in range(count)]
    return {"reps": reps if reps and rng.random() < 0.85 else rng.randint(1, 3), "interleave": interleave}


@draws()
def repeat(rng: Random, shape: Shape, dtype: str) -> Args:
    axis = {"axis": rng.randrange(-len(shape), len(shape))} if shape and rng.random() < 0.85 else {}
    size = shape[axis["axis"]] if axis else math.prod(shape)
    per_element = size > 1 and rng.random() < 0.25
    return {"repeats": [_count(rng) for _ in range(min(size, 7))] if per_element else _count(rng), **axis}


@draws("triu", "tril", rank=2, in_place=True)
def triangle(rng: Random, shape: Shape, dtype: str) -> Args:
    diagonal = rng.choice([0, 1, -1, rng.randint(-shape[-2] - 1, shape[-1] + 1)])
    return {"diagonal": diagonal, **_fill(rng, dtype)}


@draws("slice", rank=1)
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


@draws()
def roll(rng: Random, shape: Shape, dtype: str) -> Args:
    def shift(size: int) -> int:
        return rng.choice([rng.randint(-4, 4), rng.randint(-2 * size, 2 * size)])

    if not shape or rng.random() < 0.2:
        return {"shift": shift(math.prod(shape))}
    axes = [rng.randrange(-len(shape), len(shape)) for _ in range(rng.randint(1, 3))]
    shifts = [shift(shape[axis]) for axis in axes]
    forms = [(shifts, axes), (shifts[0], axes), (shifts[0], axes[0])]
    return dict(zip(("shift", "axis"), rng.choice(forms), strict=True))


@draws()
def flip(rng: Random, shape: Shape, dtype: str) -> Args:
    axes, args = _axes(rng, shape)
    return {"axis": axes[0] if len(axes) == 1 else axes} if args else {}


@draws(weight=2)
def unfold(rng: Random, shape: Shape, dtype: str) -> Args:
    axis = rng.randrange(-len(shape), len(shape)) if shape else 0
    length, unit = shape[axis] if shape else 1, rng.choice([1, 1, 4, 8])
    size = min(length, rng.choice([rng.randint(2, 5) * unit, rng.randint(0, length), length - rng.randint(0, 3)]))
    step = rng.choice([1, rng.randint(1, 3) * unit, max(1, size), rng.randint(1, length + 2)])
    return {"axis": axis, "size": max(0, size)} | ({"step": step} if step > 1 else {})


@draws(weight=2, dtypes=("uint8", "int8", "int16", "int32", "int64", *_FLOATS))
def negative(rng: Random, shape: Shape, dtype: str) -> Args:
    """Not of complex numbers, whose zeros torch negates differently on each device."""
    return {}


@draws(weight=2)
def transpose(rng: Random, shape: Shape, dtype: str) -> Args:
    return {"axes": rng.sample(range(len(shape)), len(shape))}


@draws(weight=2)
def reshape(rng: Random, shape: Shape, dtype: str) -> Args:
    """Either neighbouring axes split and merge, or the elements are cut up anew."""
    parts = [part for size in shape for part in _factors(rng, size)]
    if rng.random() < 0.4:
        rng.shuffle(parts)
    sizes = [math.prod(group) for group in _grouped(rng, parts)]
    if sizes and all(sizes) and rng.random() < 0.3:
        sizes[rng.randrange(len(sizes))] = -1
    return {"shape": sizes}


@draws(weight=2)
def rearrange(rng: Random, shape: Shape, dtype: str) -> Args:
    left, names, sizes = [], list[str](), dict[str, int]()
    for axis, size in enumerate(shape):
        parts = {f"{letter}{axis}": part for letter, part in zip("ab", _factors(rng, size), strict=False)}
        inferred = rng.choice(list(parts)) if size else next(name for name in parts if not parts[name])
        sizes |= {name: part for name, part in parts.items() if name != inferred}
        left.append(list(parts))
        names += parts
    if rng.random() < 0.3:
        sizes["copies"] = _count(rng)
        names += ["copies", *["2"] * (rng.random() < 0.3)]
    for _ in range(rng.choice([0, 1, 1, 2, len(names)]) if names else 0):
        names.insert(rng.randrange(len(names)), names.pop(rng.randrange(len(names))))
    sides = [
        " ".join(g[0] if len(g) == 1 else f"({' '.join(g)})" for g in side) for side in (left, _grouped(rng, names))
    ]
    return {"pattern": " -> ".join(sides), **sizes}


@draws(weight=3)
def copy(rng: Random, shape: Shape, dtype: str) -> Args:
    """Only casts that are defined for every value, and that torch makes without a warning."""
    rare = ["bool", "complex64", *(["int16", "uint8"] if "int" in dtype else [])]
    targets = ["complex64", "complex128"] if "complex" in dtype else _FLOATS if rng.random() < 0.85 else rare
    formats = ["preserve_format", *{4: ["channels_last"], 5: ["channels_last_3d"]}.get(len(shape), [])]
    args = {"dtype": rng.choice(targets)} if rng.random() < 0.75 else {}
    return args | ({"memory_format": rng.choice(formats)} if rng.random() < 0.3 else {})


def _other_length(rng: Random, shape: Shape, args: Mapping[str, Any]) -> Shape:
    sizes, axis = list(shape), args["axis"] or 0
    sizes[axis] = rng.choice([shape[axis], shape[axis] // 2, rng.randint(0, 3), rng.randint(0, shape[axis])])
    return tuple(sizes)


@draws(rank=1, weight=2, other=_other_length, promotes=True)
def concatenate(rng: Random, shape: Shape, dtype: str) -> Args:
    return {"axis": rng.randrange(-len(shape), len(shape)) if rng.random() < 0.95 else None} | _joined_dtype(rng, dtype)


@draws(promotes=True)
def stack(rng: Random, shape: Shape, dtype: str) -> Args:
    return {"axis": rng.randint(-len(shape) - 1, len(shape))} | _joined_dtype(rng, dtype)


def _joined_dtype(rng: Random, dtype: str) -> Args:
    return {"dtype": rng.choice(_FLOATS)} if dtype in _FLOATS and rng.random() < 0.1 else {}


def _factors(rng: Random, size: int) -> list[int]:
    """One or two, whose product is `size`."""
    divisors = [n for n in range(2, min(size, 65)) if size % n == 0] or [1]
    divisor = rng.choice(divisors)
    return rng.sample([divisor, size // divisor], 2) if rng.random() < (0.6 if divisor > 1 else 0.1) else [size]


def _grouped(rng: Random, items: list[Any]) -> list[list[Any]]:
    """In runs of neighbours. A long list has longer runs, so that ranks stay low."""
    groups: list[list[Any]] = []
    for item in items:
        if groups and rng.random() < (0.35 if len(items) < 7 else 0.6):
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups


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
