"""One call, described well enough to make its input, run it and know its answer."""

import functools
import json
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from .. import oracle
from ..base.dtypes import name_of
from ..oracle import Step
from . import calls
from .tensors import Input, leaves, randomize, to_numpy, to_torch

Shape = tuple[int, ...]
_SMALL_ELEMENTS = 1 << 19  # about what the emulator runs whole in a second


@dataclass(frozen=True, eq=False)
class Workload:
    """An op, its keyword arguments, and the shape, dtype and layout of its input.

    The op `fuse` is a chain: `args["steps"]` lists the arguments of each op, with its name under `"op"`. For
    `pad_stack`, `shape` is the number of tensors followed by the largest one's shape. Two workloads are equal when they
    make the same call, whatever their names.
    """

    name: str
    op: str
    shape: Shape
    dtype: str
    args: Mapping[str, Any] = field(default_factory=dict)
    small: Shape | None = None  # the shape of `reduced()`; derived if None
    order: Shape | None = None  # the axes from outermost to innermost in memory
    row: Shape | None = None  # (n, k): a view that starts at column k of rows n long
    strides: Shape | None = None  # any other layout, in elements
    offset: int = 0  # elements of storage before the input
    smallest: Shape | None = None  # for pad_stack, the least size on each axis
    group: str = ""

    @classmethod
    def of(cls, x: torch.Tensor, op: str, args: Mapping[str, Any], name: str = "") -> Self:
        """The workload that repeats a call on `x`, with its strides and its alignment to 16 bytes."""
        offset = int(x.storage_offset()) * x.element_size() % 16 // x.element_size()
        workload = cls(name or op, op, tuple(x.shape), name_of(x.dtype), plain(args), offset=offset)
        if x.is_contiguous():
            return workload
        order = tuple(sorted(range(x.ndim), key=lambda axis: -x.stride()[axis]))
        if x.permute(order).is_contiguous():
            return replace(workload, order=order)
        return replace(workload, strides=tuple(x.stride()))

    @functools.cached_property
    def key(self) -> str:
        """Text that is the same for exactly those workloads that make the same call."""
        call = [self.op, self.shape, self.dtype, self.args, *self.layout(self.shape), self.smallest]
        return json.dumps(call, sort_keys=True, default=repr)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    @property
    def differentiable(self) -> bool:
        return self.torch_dtype.is_floating_point or self.torch_dtype.is_complex

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        """The ops in order, each with all the arguments that this shape needs."""
        steps: list[Step] = []
        for stage in self.args["steps"] if self.op == "fuse" else [{**self.args, "op": self.op}]:
            step = Step(stage["op"], {name: value for name, value in stage.items() if name != "op"})
            if (step.op == "slice" and "shape" not in step.args) or isinstance(step.args.get("repeats"), list):
                step = _fitted(step, calls.one_by_one(steps)(self.empty("meta")).shape if steps else self.shape)
            steps.append(step)
        return tuple(steps)

    @functools.cached_property
    def input_shapes(self) -> list[Shape]:
        """The shape of each input tensor. Those of `pad_stack` are spread evenly between the least and the largest."""
        if self.op != "pad_stack":
            return [self.shape]
        count, *largest = self.shape
        least, rng = self.smallest or (1, *largest[1:]), random.Random(0)
        bounds = [(min(low, high), high) for low, high in zip(least, largest, strict=False)]
        return [tuple(rng.randint(low, high) if i else high for low, high in bounds) for i in range(count)]

    @functools.cached_property
    def output_shape(self) -> Shape:
        """Found without data. Raises what the call would raise, if the library refuses it."""
        return tuple(calls.one_by_one(self.steps)(self.empty("meta")).shape)

    def layout(self, shape: Shape) -> tuple[Shape, int]:
        """The strides and the storage offset of an input of this shape."""
        if self.strides is not None:
            return self.strides, self.offset
        parent = (*shape[:-1], self.row[0]) if self.row else shape
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order or range(len(shape))):
            strides[axis], step = step, step * max(parent[axis], 1)
        return tuple(strides), self.offset + (self.row[1] * strides[-1] if self.row else 0)

    def empty(self, device: torch.device | str = "cpu") -> Any:
        """An uninitialised input in the workload's layout: a tensor, or for `pad_stack` a list of them."""
        tensors = [self._allocate(shape, device) for shape in self.input_shapes]
        return tensors if self.op == "pad_stack" else tensors[0]

    def random(self, device: torch.device | str = "cpu", seed: int = 0) -> Any:
        """Like `empty`, filled with finite random values that are the same on every device."""
        x = self.empty(device)
        for i, tensor in enumerate(leaves(x)):
            randomize(tensor, seed + i)
        return x

    def call(self) -> Callable[..., torch.Tensor]:
        """The library's call, as a function of the input."""
        call = calls.one_by_one(self.steps)
        return calls.function("fuse")(call) if self.op == "fuse" else call

    def expected(self, x: Input) -> torch.Tensor:
        """The oracle's result for this input, on the CPU."""
        if isinstance(x, list):
            return to_torch(oracle.stack([to_numpy(t) for t in x], self.dtype, **self.args), self.torch_dtype)
        return to_torch(oracle.values(to_numpy(x), self.steps, self.dtype), self.torch_dtype)

    def expected_gradients(self, upstream: torch.Tensor) -> list[torch.Tensor]:
        """The oracle's gradient of each input tensor, on the CPU: summed in float32 or wider, and rounded once."""
        wide = to_numpy(upstream.float() if upstream.element_size() < 4 else upstream)
        if self.op == "pad_stack":
            sums = oracle.stack_gradient(wide, self.input_shapes, **self.args)
        else:
            sums = [oracle.gradient(wide, self.shape, self.steps)]
        return [torch.from_numpy(np.asarray(total)).to(self.torch_dtype) for total in sums]

    def reduced(self) -> Self:
        """The same call on the `small` shape, which the emulator can run whole."""
        if self.small is not None:
            return replace(self, shape=self.small)
        workload = self
        for axis in sorted(range(len(self.shape)), key=lambda axis: -self.layout(self.shape)[0][axis]):
            while workload._elements() > _SMALL_ELEMENTS and (smaller := workload._halved(axis)):
                workload = smaller
        return replace(workload, small=workload.shape)

    def _elements(self) -> int:
        return max(math.prod(self.shape), math.prod(self.output_shape))

    def _halved(self, axis: int) -> Self | None:
        """With one axis about half as long, if the call stays valid. A long axis keeps its remainder by 16."""
        size = self.shape[axis]
        half = size // 32 * 16 + size % 16 if size >= 32 else size // 2
        smaller = replace(self, shape=(*self.shape[:axis], half, *self.shape[axis + 1 :]))
        try:
            return smaller if half > 1 and all(smaller.output_shape) else None
        except ValueError:
            return None

    def _allocate(self, shape: Shape, device: torch.device | str) -> torch.Tensor:
        strides, offset = self.layout(shape)
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
        rest_of_row = self.row[0] - self.row[1] - shape[-1] if self.row else 0
        storage = torch.empty(offset + span + rest_of_row, dtype=self.torch_dtype, device=device)
        return storage.as_strided(shape, strides, offset).detach()


def plain(value: Any) -> Any:
    """Arguments as the lists, dicts and Python numbers that a file can hold. An argument of None is left out."""
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _fitted(step: Step, shape: Sequence[int]) -> Step:
    """Completes what follows from the input's shape: a slice runs to the end, and a pattern of counts repeats."""
    op, args = step
    if op == "slice":
        if 0 in args["stride"]:
            raise ValueError("a slice with a stride of 0 has no end to run to, so it needs a shape")
        ends = zip(args["start"], args["stride"], args.get("axes", range(len(shape))), strict=True)
        counts = [len(range(start, shape[axis] if stride > 0 else -1, stride)) for start, stride, axis in ends]
        return Step(op, {**args, "shape": counts})
    if len(args["repeats"]) > 1:
        size = shape[args["axis"]] if args.get("axis") is not None else math.prod(shape)
        return Step(op, {**args, "repeats": np.resize(args["repeats"], size).tolist()})
    return step
