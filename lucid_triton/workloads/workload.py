"""One call, described well enough to make its input, run it and know its answer."""

import functools
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from .. import oracle
from ..base.dtypes import name_of
from ..oracle import Step
from . import calls, short_forms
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

    @property
    def written_steps(self) -> list[Step]:
        """The ops in order, with their arguments as given."""
        stages = self.args["steps"] if self.op == "fuse" else [{**self.args, "op": self.op}]
        return [Step(stage["op"], {name: value for name, value in stage.items() if name != "op"}) for stage in stages]

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        """The ops in order, each with all the arguments that this shape needs."""
        steps = self.written_steps
        later = self.result_shapes() if any(map(short_forms.needs_shape, steps[1:])) else itertools.repeat(())
        return tuple(map(short_forms.completed, steps, itertools.chain([self.shape], later)))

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
        return [self.shape, *self.result_shapes()][-1]

    def result_shapes(self) -> Iterator[Shape]:
        """The shape after each step, in a time that does not grow with the sizes."""
        x = self._allocate(self.shape[1:] if self.op == "pad_stack" else self.shape, "meta")
        for step in self.written_steps:
            if short_forms.is_pattern(step):
                x = self._stand_in(short_forms.shape_after_pattern(step, x.shape))
            elif step.op == "pad_stack":  # the largest tensor alone decides the other sizes
                x = self._stand_in((self.shape[0], *calls.one_by_one([step])([x]).shape[1:]))
            else:
                x = calls.one_by_one([short_forms.completed(step, x.shape)])(x)
            yield tuple(x.shape)

    def _stand_in(self, shape: Shape) -> torch.Tensor:
        if not is_addressable(shape, self.torch_dtype):
            raise ValueError(f"the result, of shape {shape}, is too large to address")
        return torch.empty(shape, dtype=self.torch_dtype, device="meta")

    def layout(self, shape: Shape) -> tuple[Shape, int]:
        """The strides and the storage offset of an input of this shape."""
        if self.strides is not None:
            return self.strides, self.offset
        parent = (*shape[:-1], self.row[0]) if self.row else shape
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order or range(len(shape))):
            strides[axis], step = step, step * max(parent[axis], 1)
        return tuple(strides), self.offset + (self.row[1] * strides[-1] if self.row else 0)

    def storage_size(self, shape: Shape) -> int:
        """The elements of memory that an input of this shape lies in."""
        strides, offset = self.layout(shape)
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
        return offset + span + (self.row[0] - self.row[1] - shape[-1] if self.row else 0)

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
        strides = (math.inf, *self.layout(self.shape[1:])[0]) if self.op == "pad_stack" else self.layout(self.shape)[0]
        for axis in sorted(range(len(self.shape)), key=lambda axis: -strides[axis]):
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
        storage = torch.empty(self.storage_size(shape), dtype=self.torch_dtype, device=device)
        return storage.as_strided(shape, *self.layout(shape)).detach()


def is_addressable(shape: Shape, dtype: torch.dtype) -> bool:
    return math.prod(max(size, 1) for size in shape) * dtype.itemsize < 1 << 63


def plain(value: Any) -> Any:
    """Arguments as the lists, dicts and Python numbers that a file can hold. An argument of None is left out."""
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
