"""Random cases: an op or a chain, on inputs of any rank, shape, layout and dtype."""

import itertools
import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from .. import ops
from ..base.chains import Chain, Link
from ..workloads import TensorSpec, Workload, short_forms, wiring
from ..workloads.tensors import DTYPES
from .arguments import DRAWS, PROMOTED, Shape
from .case import LAYOUTS, Case

_MOST_ELEMENTS = 300_000
_MOST_EXACT_TERMS = 36  # whole numbers up to 7, whose sum bfloat16 then holds exactly
_COMMON_DTYPES = ("float32", "float16", "bfloat16", "int8")
_NAMES = [name for name in ops.OPS for _ in range(DRAWS[name].weight)]
OPS = (*(name for name in _NAMES if not ops.OPS[name].view), *["fuse"] * 6)  # each as often as it is drawn


def draw(rng: Random, choices: Sequence[str] = OPS, large: bool | None = None) -> Case:
    """A valid case. Large ones have the long rows and many planes that the vectorised strategies need."""
    op = rng.choice(choices)
    large = rng.random() < 0.65 if large is None else large
    needs = DRAWS.get(op)
    dtype = rng.choice((needs and needs.dtypes) or (_COMMON_DTYPES if rng.random() < 0.6 else DTYPES))
    shape = _large_shape(rng) if large else _tiny_shape(rng)
    shape = (*(rng.randint(1, 2) for _ in range((needs.rank if needs else 0) - len(shape))), *shape)
    if short_forms.is_batch(op):
        smallest = tuple(rng.choice([size, rng.randint(0, size)]) for size in shape[1:])
        shape, args = (min(max(shape[0], 1), 40), *shape[1:]), DRAWS[op].arguments(rng, shape, dtype)
        workload = Workload("fuzz", op, shape, dtype, args, smallest=smallest, **_layout(rng, shape[1:]))
    else:
        workload = _call(rng, op, TensorSpec(shape, dtype, **_layout(rng, shape)))
    out = None
    if rng.random() < 0.3 and len(workload.written_chain.results) == 1:
        in_place = needs and needs.in_place and workload.strides is None
        out = "input" if in_place and rng.random() < 0.5 else rng.choice(LAYOUTS)
    upstream = rng.choice((*LAYOUTS, "expanded")) if rng.random() < 0.3 else None
    return Case(workload, out, upstream)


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


def _call(rng: Random, op: str, first: TensorSpec) -> Workload:
    drawn = _Drawing(rng, first)
    if op != "fuse":
        drawn.add(op, alone=True)
        return Workload.on(drawn.inputs, op, drawn.chain.links[0].args, "fuzz")
    while True:
        branches = rng.random() < 0.25
        for step in range(rng.choice([2, 2, 3, 4])):
            if branches and step and rng.random() < 0.7:
                drawn.branch()
            drawn.add(rng.choice([name for name in _NAMES if DRAWS[name].fuses and DRAWS[name].fits(drawn.last)]))
        workload = Workload.on(drawn.inputs, op, {"steps": wiring.steps_of(drawn.chain)}, "fuzz")
        if _has_one_gradient(workload):
            return workload
        drawn = _Drawing(rng, first)


def _has_one_gradient(workload: Workload) -> bool:
    """Within a chain, a cast or a tensor that is stored between passes may round a sum. Short sums stay exact."""
    inner = {spec.dtype for spec in workload.results}
    joins = any(link.joins for link in workload.chain.links)
    if len(inner) == 1 and not joins and len(workload.outputs) == 1:
        return True
    narrow = any("float8" in spec.dtype for spec in workload.inputs + workload.results)
    graph = workload.oracle
    terms = max(each.max(initial=0) for each in graph.sums(graph.ones(np.uint64)))
    return terms <= (1 if narrow else _MOST_EXACT_TERMS)


class _Drawing:
    """A chain that is drawn link by link, with further inputs as its links need them."""

    def __init__(self, rng: Random, first: TensorSpec) -> None:
        self._rng, self._specs, self._links = rng, [first], list[Link | None]([None])
        self._last, self._results = 0, list[int]()  # what the next link takes, and the results before the last

    @property
    def chain(self) -> Chain:
        return Chain.of(dict(enumerate(self._links)), [*self._results, self._last])

    @property
    def inputs(self) -> list[TensorSpec]:
        return [spec for spec, link in zip(self._specs, self._links, strict=True) if link is None]

    @property
    def last(self) -> TensorSpec:
        return self._specs[self._last]

    def branch(self) -> None:
        """Makes the last tensor a result, and goes on from any so far."""
        self._results.append(self._last)
        self._last = self._rng.randrange(len(self._specs))

    def add(self, op: str, alone: bool = False) -> None:
        """The bound on the result is eased until some arguments meet it."""
        rng, draws, last = self._rng, DRAWS[op], self.last
        for attempt in itertools.count():
            link = Link(op, draws.arguments(rng, last.shape, last.dtype))
            counts = rng.choices([0, 1, 2, 3, 9, 70], weights=[2, 12, 6, 3, 2, 1] if alone else [0, 2, 1, 0, 0, 0])
            count = counts[0] if ops.OPS[op].listed else 0
            others = [self._other(link) for _ in range(count)]
            result = _result(link, [last, *others])
            small = math.prod(max(size, 1) for size in result.shape) <= _MOST_ELEMENTS * (1 + attempt // 20)
            if small and (alone or not short_forms.is_pattern(link)):
                break
        taken = [self._last]
        taken += [self._input(spec) if alone or rng.random() < 0.5 else self._like(spec) for spec in others]
        if not alone:
            rng.shuffle(taken)
        self._last = self._append(link._replace(takes=tuple(taken) if ops.OPS[op].listed else taken[0]))

    def _other(self, link: Link) -> TensorSpec:
        rng, last = self._rng, self.last
        shape = DRAWS[link.op].other(rng, last.shape, link.args)
        mixes = DRAWS[link.op].promotes and "dtype" not in link.args and last.dtype in PROMOTED and rng.random() < 0.15
        return TensorSpec(shape, rng.choice(PROMOTED) if mixes else last.dtype, **_layout(rng, shape))

    def _input(self, spec: TensorSpec) -> int:
        self._specs.append(spec)
        self._links.append(None)
        return len(self._specs) - 1

    def _like(self, spec: TensorSpec) -> int:
        """A tensor of this shape and dtype, made from one of those so far."""
        rng, rank = self._rng, len(spec.shape)
        alike = [n for n, made in enumerate(self._specs) if (len(made.shape), made.dtype) == (rank, spec.dtype)]
        if not alike:
            return self._input(spec)
        number = rng.choice(alike)
        if self._specs[number].shape != spec.shape:
            align = rng.choice(["start", "center", "end"])
            return self._append(Link("pad_to", {"shape": list(spec.shape), "align": align}, number))
        if rank and rng.random() < 0.3:
            return self._append(Link("flip", {"axis": rng.randrange(rank)}, number))
        return number

    def _append(self, link: Link) -> int:
        self._specs.append(_result(link, [self._specs[number] for number in link.taken]))
        self._links.append(link)
        return len(self._specs) - 1


def _result(link: Link, operands: list[TensorSpec]) -> TensorSpec:
    """By the oracle, so that a valid call which the library refuses is drawn all the same."""
    graph = Workload.on(operands, link.op, link.args).oracle
    return TensorSpec(graph.shape, graph.dtype)
