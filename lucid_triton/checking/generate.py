"""Random cases: an op or a chain, on an input of any rank, shape, layout and dtype."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from ..oracle import Step, result_shape
from ..workloads import Workload
from ..workloads.tensors import DTYPES
from .arguments import ARGUMENTS, Shape
from .case import LAYOUTS, Case

_MOST_ELEMENTS = 300_000
_CHAINED = ("pad", "pad", "pad_to", "tile", "repeat", "triu", "tril", "slice", "roll", "flip")
OPS = (*_CHAINED, "pad", "tile", "padding_nd", "pad_stack", "fuse", "fuse", "fuse")  # each as often as it is drawn
_LEAST_RANK = {"triu": 2, "tril": 2, "padding_nd": 4, "pad_stack": 2, "pad_to": 1, "slice": 1}
_COMMON_DTYPES = ("float32", "float16", "bfloat16", "int8")


def draw(rng: Random, ops: Sequence[str] = OPS, large: bool | None = None) -> Case:
    """A valid case. Large ones have the long rows and many planes that the vectorised strategies need."""
    op = rng.choice(ops)
    large = rng.random() < 0.65 if large is None else large
    dtype = rng.choice(("int8", "int32", "float16", "float32") if op == "padding_nd" else _dtypes(rng))
    shape = _large_shape(rng) if large else _tiny_shape(rng)
    shape = (*(rng.randint(1, 2) for _ in range(_LEAST_RANK.get(op, 0) - len(shape))), *shape)
    workload = Workload("fuzz", op, shape, dtype, **_layout(rng, shape[op == "pad_stack" :]))
    if op == "pad_stack":
        smallest = tuple(rng.choice([size, rng.randint(0, size)]) for size in shape[1:])
        args = ARGUMENTS[op](rng, shape, dtype)
        workload = replace(workload, shape=(min(max(shape[0], 1), 40), *shape[1:]), smallest=smallest, args=args)
    else:
        steps = [{"op": step.op, **step.args} for step in _chain(rng, shape, dtype)] if op == "fuse" else None
        workload = replace(workload, args={"steps": steps} if steps else _step(rng, op, shape, dtype)[0].args)
    out = None
    if rng.random() < 0.3:
        out = (
            "input" if op.startswith("tri") and workload.strides is None and rng.random() < 0.5 else rng.choice(LAYOUTS)
        )
    upstream = rng.choice((*LAYOUTS, "expanded")) if rng.random() < 0.3 else None
    return Case(workload, out, upstream)


def _dtypes(rng: Random) -> Sequence[str]:
    return _COMMON_DTYPES if rng.random() < 0.6 else DTYPES


def _tiny_shape(rng: Random) -> Shape:
    rank = rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 0, 8])
    sizes = [1, 2, 3, 4, 5, 8] if rank < 5 else [1, 1, 2, 3]
    return tuple(rng.choice(sizes) if rng.random() < 0.97 else 0 for _ in range(rank))


def _large_shape(rng: Random) -> Shape:
    def length(low: int, high: int) -> int:
        return rng.choice([rng.randint(low, high), 16 * rng.randint(-(-low // 16), high // 16)])

    kinds = [
        (rng.randint(1, 3), rng.randint(2, 24), length(100, 1000)),  # rows
        (rng.randint(1, 6), length(1000, 6000)),  # long rows
        (length(1000, 30_000),),
        (rng.randint(1, 3), length(16, 100), *[rng.choice([7, 14, rng.randint(2, 20)])] * 2),  # many small planes
        (rng.randint(1, 2), rng.randint(2, 20), rng.randint(2, 20), rng.choice([3, 8, 16, 24, 96])),  # pixels
        (rng.randint(1, 3), *[length(20, 160)] * 2),  # squares
        (length(100, 3000), rng.randint(1, 9)),  # narrow rows
    ]
    return rng.choice(kinds)


def _layout(rng: Random, shape: Shape) -> dict[str, Any]:
    rank = len(shape)
    layout: dict[str, Any] = {"offset": rng.choice([0, 0, 0, 1, rng.randint(2, 17)])}
    kind = rng.choices(["contiguous", "order", "row", "strides"], weights=[5, 2, 1, 2])[0] if rank else "contiguous"
    if kind == "order":
        layout["order"] = rng.choice([tuple(rng.sample(range(rank), rank)), (0, *range(2, rank), 1)[:rank]])
    elif kind == "row":
        first = rng.choice([0, 1, 8, 16])
        layout["row"] = (first + shape[-1] + rng.choice([0, 1, -shape[-1] % 16]), first)
    elif kind == "strides":  # with steps, gaps, expanded axes and overlapping windows
        strides, extent = [0] * rank, 1
        for axis in rng.choice([range(rank)[::-1], rng.sample(range(rank), rank)]):
            strides[axis] = rng.choice([extent, extent, extent + rng.randint(1, 3), 2 * extent, 0, extent // 2])
            extent = max(extent, strides[axis] * shape[axis])
        layout["strides"] = tuple(strides)
    return layout


def _chain(rng: Random, shape: Shape, dtype: str) -> list[Step]:
    steps: list[Step] = []
    count = rng.choice([2, 2, 3, 4])
    while len(steps) < count:
        op = rng.choice([op for op in (*_CHAINED, "transpose") if len(shape) >= _LEAST_RANK.get(op, 0)])
        step, result = _step(rng, op, shape, dtype)
        if not isinstance(step.args.get("repeats"), list):  # a count for each element is no index map
            steps.append(step)
            shape = result
    return steps


def _step(rng: Random, op: str, shape: Shape, dtype: str) -> tuple[Step, Shape]:
    """A step and the shape of its result. The bound on that result is eased until some arguments meet it."""
    for attempt in itertools.count():
        step = Step(op, ARGUMENTS[op](rng, shape, dtype))
        result = result_shape(shape, Workload("", op, shape, dtype, step.args).steps)
        if math.prod(max(size, 1) for size in result) <= _MOST_ELEMENTS * (1 + attempt // 20):
            break
    return step, result
