"""One call, described well enough to make its input, run it and know its answer."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch

from ..api.functions import FUNCTIONS
from ..api.fusion import fuse
from ..base.caches import cached
from ..base.chains import Chain, Link
from ..base.dtypes import name_of
from ..ops import OPS
from ..oracle import Graph
from ..oracle.formats import has_gradient
from . import short_forms, wiring
from .specs import Shape, TensorSpec, is_addressable
from .tensors import Input, Output, for_each, leaves, randomize, to_numpy, to_torch

_SMALL_ELEMENTS = 1 << 19  # about what the emulator runs whole in a second


@dataclass(frozen=True, eq=False)
class Workload:
    """An op, its keyword arguments, and the shape, dtype and layout of its input.

    The op `fuse` is a chain: `args["steps"]` lists the arguments of each op, with the keys of `wiring`. For
    `pad_stack`, `shape` is the number of tensors followed by the largest one's shape. Two workloads are equal when they
    make the same call, whatever their names.
    """

    name: str
    op: str
    shape: Shape
    dtype: str
    args: Mapping[str, Any] = field(default_factory=dict)
    small: Shape | None = None  # the shape of `reduced()`; derived if None
    order: Shape | None = None  # this and the next three lay the input out, as in a `TensorSpec`
    row: Shape | None = None
    strides: Shape | None = None
    offset: int = 0
    smallest: Shape | None = None  # for pad_stack, the least size on each axis
    group: str = ""
    others: tuple[TensorSpec, ...] = ()  # the inputs after the first
    out: Mapping[str, Any] | Literal["input"] | None = None  # the layout of `out=`; such a call has no gradient
    upstream: Any = None  # where only the gradient matters: the upstream one's layout, or one for each result
    gradient: bool = True  # whether the call's gradient is wanted, if it has one
    count: int = 0  # how often a recorded run made the call
    source: tuple[str, ...] = ()  # from which lines, the most frequent first

    @classmethod
    def of(cls, x: torch.Tensor, op: str, args: Mapping[str, Any], name: str = "") -> Self:
        """The workload that repeats a call on `x`, with its strides and its alignment to 16 bytes."""
        spec = TensorSpec.of(x.shape, x.stride(), x.dtype, int(x.storage_offset()))
        return cls.on([spec], op, {key: value for key, value in args.items() if value is not None}, name)

    @classmethod
    def on(cls, inputs: list[TensorSpec], op: str, args: Mapping[str, Any], name: str = "") -> Self:
        first = inputs[0]
        others = tuple(replace(spec, count=len(list(same))) for spec, same in itertools.groupby(inputs[1:]))
        return cls(name or op, op, first.shape, first.dtype, plain(args), others=others, **first.layout_fields)

    @cached
    def key(self) -> str:
        """Text that is the same for exactly those workloads that make the same call."""
        inputs = [(spec.shape, spec.dtype, spec.layout, spec.count) for spec in self.written_inputs]
        call = [self.op, self.args, inputs, self.smallest, self.out, self.upstream, self.gradient]
        return json.dumps(call, sort_keys=True, default=repr)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    # The inputs

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    @property
    def takes_list(self) -> bool:
        return bool(self.others) or (self.op != "fuse" and OPS[self.op].listed)

    @property
    def written_inputs(self) -> list[TensorSpec]:
        """As a file has them, where one may stand for many."""
        count, shape = (self.shape[0], self.shape[1:]) if short_forms.is_batch(self.op) else (1, self.shape)
        return [TensorSpec(shape, self.dtype, self.order, self.row, self.strides, self.offset, count), *self.others]

    @cached
    def inputs(self) -> list[TensorSpec]:
        """One for each tensor."""
        if short_forms.is_batch(self.op):
            return short_forms.batch(self.written_inputs[0], self.smallest)
        return [one for spec in self.written_inputs for one in [replace(spec, count=1)] * spec.count]

    @property
    def input_shapes(self) -> list[Shape]:
        return [spec.shape for spec in self.inputs]

    def empty(self, device: torch.device | str = "cpu") -> Any:
        """An uninitialised input in the workload's layout: a tensor, or a list of them."""
        tensors = [spec.empty(device) for spec in self.inputs]
        return tensors if self.takes_list else tensors[0]

    def random(self, device: torch.device | str = "cpu", seed: int = 0) -> Any:
        """Like `empty`, filled with finite random values that are the same on every device."""
        x = self.empty(device)
        for i, tensor in enumerate(leaves(x)):
            randomize(tensor, seed + i)
        return x

    # The chain

    @property
    def file_steps(self) -> list[Mapping[str, Any]]:
        """The steps as a file has them. A single op is a chain of one."""
        return self.args["steps"] if self.op == "fuse" else [{**self.args, "op": self.op}]

    @cached
    def written_chain(self) -> Chain:
        """With the arguments as given."""
        return wiring.chain_of(self.file_steps, sum(spec.count for spec in self.written_inputs))

    @cached
    def chain(self) -> Chain:
        """With all the arguments that this shape needs."""
        (inputs, links, results), shapes = self.written_chain, self.input_shapes
        if any(map(short_forms.needs_shape, links[1:])):
            shapes += [spec.shape for spec in self.results]
        completed = [short_forms.completed(x, x.picked(shapes) if short_forms.needs_shape(x) else ()) for x in links]
        return Chain(inputs, tuple(completed), results)

    def each_result(self) -> Iterator[TensorSpec]:
        """The shape and dtype after each link, in a time that does not grow with the sizes."""
        made = [x for spec in self.written_inputs for x in [spec.empty("meta")] * spec.count]
        for link in self.written_chain.links:
            x = link.picked(made)
            if short_forms.is_pattern(link):
                x = _on_meta(short_forms.shape_after_pattern(link, x.shape), x.dtype)
            elif short_forms.is_batch(self.op):  # the largest tensor alone decides the other sizes
                x = _on_meta((len(x), *_bound(link)(x[:1]).shape[1:]), x[0].dtype)
            else:
                x = _bound(link if link.joins else short_forms.completed(link, x.shape))(x)
            made.append(x)
            yield TensorSpec(tuple(x.shape), name_of(x.dtype))

    @cached
    def results(self) -> list[TensorSpec]:
        """Found without data. Raises what the call would raise, if the library refuses it."""
        return list(self.each_result())

    @property
    def outputs(self) -> list[TensorSpec]:
        """Those of `results` that the call gives."""
        inputs, _, numbers = self.written_chain
        return [self.results[number - inputs] for number in numbers[:-1]] + self.results[-1:]

    @property
    def output_shape(self) -> Shape:
        """Of the last, if there are several."""
        return self.results[-1].shape

    @property
    def result_dtype(self) -> torch.dtype:
        return self.results[-1].torch_dtype

    @property
    def differentiable(self) -> bool:
        """Whether every input has a gradient that is wanted."""
        wanted = self.gradient and self.out is None
        return wanted and all(has_gradient(spec.dtype) for spec in self.written_inputs + self.results)

    @property
    def converts(self) -> bool:
        return len({spec.dtype for spec in self.written_inputs + self.results}) > 1

    def laid_out(self, layout: Mapping[str, Any]) -> TensorSpec:
        """A tensor like the result, with these fields of a layout."""
        return replace(self.results[-1], **layout)

    @property
    def upstream_specs(self) -> list[TensorSpec]:
        """For a workload that has an `upstream`."""
        return [replace(spec, **layout) for spec, layout in zip(self.outputs, leaves(self.upstream), strict=True)]

    def empty_upstream(self, result: Output) -> Output:
        """An uninitialised upstream gradient, which by default is laid out like the result."""
        if self.upstream is None:
            return for_each(torch.empty_like, result)
        return for_each(lambda y, spec: spec.empty(y.device), result, self.upstream_specs)

    # The call and its answer

    def call(self, fused: bool = True) -> Callable[..., Output]:
        """The library's call, as a function of the input. Unless `fused`, a chain runs op by op."""
        call: Any = _bound(self.chain.links[0])
        if self.op == "fuse":
            call = self.chain.connected(list(map(_bound, self.chain.links)))
            call = fuse(call) if fused else call
            call = functools.partial(_spread, call) if self.takes_list else call
        if self.out is None:
            return call
        if self.out == "input":
            return lambda x: call(x, out=x)
        out = self.laid_out(self.out)
        return lambda x: call(x, out=out.empty(leaves(x)[0].device))

    @property
    def oracle(self) -> Graph:
        return Graph([(spec.shape, spec.dtype) for spec in self.inputs], self.chain.links, self.chain.results)

    def expected(self, x: Input) -> Output:
        """The oracle's result for this input, on the CPU."""
        graph = self.oracle
        dtypes = [getattr(torch, dtype) for dtype in graph.dtypes]
        return for_each(to_torch, graph.values(list(map(to_numpy, leaves(x)))), dtypes)

    def expected_gradients(self, upstream: Output) -> list[torch.Tensor]:
        """The oracle's gradient of each input tensor, on the CPU: summed in float32 or wider, and rounded once."""
        gradients = self.oracle.gradients(for_each(to_numpy, upstream))
        return [to_torch(each, spec.torch_dtype) for each, spec in zip(gradients, self.inputs, strict=True)]

    # Smaller forms

    def reduced(self, most_elements: int | None = None) -> Self:
        """The same call on the `small` shape, which the emulator can run whole; or on one cut down further."""
        workload = self if self.small is None else self.resized(self.small)
        if self.small is not None and most_elements is None:
            return workload
        strides = [math.inf] * short_forms.is_batch(self.op) + list(workload.written_inputs[0].layout[0])
        for axis in sorted(range(len(self.shape)), key=lambda axis: -strides[axis]):
            while workload._elements() > (most_elements or _SMALL_ELEMENTS) and (smaller := workload._halved(axis)):
                workload = smaller
        return replace(workload, small=workload.shape)

    def resized(self, shape: Shape) -> Self:
        """With this shape for the first input. On each axis that changes, the others change in proportion."""

        def scaled(size: int, old: int, new: int) -> int:
            return new if size == old else -(-size * new // old) if old else size

        others = tuple(
            replace(spec, shape=tuple(map(scaled, spec.shape, self.shape, shape)))
            if len(spec.shape) == len(shape)
            else spec
            for spec in self.others
        )
        return replace(self, shape=shape, others=others)

    def _elements(self) -> int:
        given = sum(math.prod(spec.shape) * spec.count for spec in self.written_inputs)
        return max(given, sum(math.prod(spec.shape) for spec in self.outputs))

    def _halved(self, axis: int) -> Self | None:
        """With one axis about half as long, if the call stays valid. A long one tries to keep its remainder by 16."""
        size = self.shape[axis]
        for half in (size // 32 * 16 + size % 16,) * (size >= 32) + (size // 2,):
            smaller = self.resized((*self.shape[:axis], half, *self.shape[axis + 1 :]))
            try:
                if half > 1 and all(all(spec.shape) for spec in smaller.outputs):
                    return smaller
            except ValueError:
                continue
        return None


def _bound(link: Link) -> Callable[..., Any]:
    return functools.partial(FUNCTIONS[link.op], **link.args)


def _spread(call: Callable[..., torch.Tensor], tensors: list[torch.Tensor], **out: Any) -> torch.Tensor:
    return call(*tensors, **out)


def _on_meta(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    if not is_addressable(shape, dtype):
        raise ValueError(f"the result, of shape {shape}, is too large to address")
    return torch.empty(shape, dtype=dtype, device="meta")


def plain(value: Any) -> Any:
    """Arguments as the lists, dicts and Python numbers that a file can hold."""
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
