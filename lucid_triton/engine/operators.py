"""The maps as torch operators, for tensors that something traces, batches or intercepts.

Saved exports name these operators, so their names and schemas stay as they are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..compat.operators import define_linear, for_older_vmap, suggested_format
from ..maps import IndexMap, Layout, Number, Shape, encoding
from ..maps.ragged import PaddedStack, PerElement, RepeatEach, resized
from ..ops.padding import share
from .autograd import apply_traced, run_without_gradient
from .calls import Call, Op, key_of

Tensor = torch.Tensor
Shapes = Sequence[Sequence[int]]


def _run(op: Op, arguments: tuple[Any, ...], tensors: Sequence[Tensor], listed: bool = False) -> Sequence[Tensor]:
    inputs = tuple([(tensor.shape, tensor.dtype) for tensor in tensors])
    return run_without_gradient(Call(op, arguments, inputs, key_of(op, arguments), listed), tensors)


def recipe(m: IndexMap, text: str, numbers: Sequence[int]) -> IndexMap:
    """The op that a `move` stands for."""
    index_map = encoding.decode(text, numbers)
    if m.shape != (expected := index_map.transpose.result_shape):
        raise ValueError(f"this call was traced for the shape {expected}, and the input's is {m.shape}")
    return index_map if index_map.dtype else replace(index_map, dtype=m.dtype)


def traced_strides(index_map: IndexMap, tensors: Sequence[Tensor]) -> Shape:
    """Those of the result, for sizes that may be symbolic."""
    sources = [Layout(tensor.shape, tensor.stride()) for tensor in tensors]
    return index_map.result_format.strides(
        index_map.result_shape,
        sources,
        lambda *_: all(suggested_format(tensor) != torch.contiguous_format for tensor in tensors),
    )


def _fake_move(tensor: Tensor, text: str, numbers: list[int]) -> Tensor:
    index_map = encoding.decode(text, numbers)
    strides = traced_strides(index_map, [tensor])
    return tensor.new_empty_strided(index_map.result_shape, strides, dtype=index_map.result_dtype(tensor.dtype))


def _moved(index_map: IndexMap, tensor: Tensor) -> Tensor:
    return apply_traced(index_map, [tensor])[0]


define_linear(
    "move",
    "(Tensor input, str stages, SymInt[] numbers) -> Tensor",
    lambda tensor, text, numbers: _run(recipe, (text, numbers), [tensor])[0],
    _fake_move,
    lambda tensor, *words: _moved(encoding.decode(*words).batched(tensor.shape[0]), tensor),
    lambda gradient, shape, *words: _moved(encoding.decode(*words).transpose, gradient),
    lambda direction, *words: _moved(encoding.decode(*words).transpose.transpose, direction),  # which fills with 0
)


def _repeat(tensor: Tensor, counts: Tensor, axis: int | None, total: int | None) -> Tensor:
    repeat = RepeatEach(tuple(tensor.shape), axis, PerElement(counts, total))
    return run_without_gradient(Call.of(repeat), [tensor])[0]


def _fake_repeat(tensor: Tensor, counts: Tensor, axis: int | None, total: Any) -> Tensor:
    total = torch.library.get_ctx().new_dynamic_size() if total is None else total
    return tensor.new_empty(resized(tensor.shape, axis, total))


def _sum_repeats(gradient: Tensor, counts: Tensor, axis: int) -> Tensor:
    repeat = RepeatEach(resized(gradient.shape, axis, len(counts)), axis, PerElement(counts, gradient.shape[axis]))
    return run_without_gradient(Call.of(repeat.transpose), [gradient])[0]


def _define_repeats(suffix: str, capturable: bool) -> None:
    """A repeat with a count for each element, and its transpose."""

    def batch(tensor: Tensor, counts: Tensor, axis: int | None, total: int | None) -> Tensor:
        return repeat(tensor.unsqueeze(-1).flatten(1) if axis is None else tensor, counts, (axis or 0) + 1, total)

    repeat: Any = define_linear(
        f"repeat{suffix}",
        "(Tensor input, Tensor counts, int? axis, SymInt? total) -> Tensor",
        _repeat,
        _fake_repeat,
        batch,
        lambda gradient, shape, counts, axis, total: sum_repeats(gradient, counts, axis or 0).reshape(shape),
        lambda direction, *others: repeat(direction, *others),
        capturable,
    )
    sum_repeats: Any = define_linear(
        f"sum_repeats{suffix}",
        "(Tensor input, Tensor counts, int axis) -> Tensor",
        _sum_repeats,
        lambda gradient, counts, axis: gradient.new_empty(resized(gradient.shape, axis, counts.shape[0])),
        lambda gradient, counts, axis: sum_repeats(gradient, counts, axis + 1),
        lambda tensor, shape, counts, axis: repeat(tensor, counts, axis, shape[axis]),
        lambda direction, *others: sum_repeats(direction, *others),
        capturable,
    )


# The host may read the counts, which a CUDA graph's replay would not do again.
_define_repeats("", capturable=False)
_define_repeats("_on_gpu", capturable=True)


def _slots(tensors: Sequence[Tensor], shape: Sequence[int], *_: object) -> Tensor:
    return tensors[0].new_empty((len(tensors), *shape))


def _pad_stack(tensors: Sequence[Tensor], shape: Sequence[int], value: Number, align: str) -> Tensor:
    kind = tensors[0].dtype, tensors[0].device, len(shape)
    if any((tensor.dtype, tensor.device, tensor.ndim) != kind for tensor in tensors):
        raise ValueError(f"pad_stack: this call was traced for tensors of one dtype, device and rank: {kind}")
    return _run(_into_slots, (shape, value, align), tensors, listed=True)[0]


def _into_slots(maps: Sequence[IndexMap], slot: Sequence[int], value: Number, align: str) -> PaddedStack:
    return _fitted([m.shape for m in maps], tuple(slot), align, value)


def _out_of_slots(m: IndexMap, sizes: Sequence[int], align: str) -> PaddedStack:
    return _fitted(list(map(tuple, _shapes(sizes, m.shape[0], m.rank - 1))), m.shape[1:], align).transpose


def _fitted(shapes: Sequence[Shape], slot: Shape, align: str, value: Number = 0) -> PaddedStack:
    """A traced graph can be called with other sizes than it was traced for."""
    largest = tuple(map(max, zip(*shapes, strict=True)))
    if any(size > room for size, room in zip(largest, slot, strict=True)):
        raise ValueError(f"pad_stack: this call was traced for the shape {slot}, and the tensors need {largest}")
    return PaddedStack(shapes, slot, align, value)


def _batch_pad_stack(tensors: Sequence[Tensor], shape: Sequence[int], value: Number, align: str) -> Tensor:
    return pad_stack(tensors, (tensors[0].shape[0], *shape), value, align).movedim(1, 0)


pad_stack: Any = define_linear(
    "pad_stack",
    "(Tensor[] tensors, SymInt[] shape, Scalar value, str align) -> Tensor",
    _pad_stack,
    _slots,
    _batch_pad_stack,
    lambda gradient, shapes, shape, value, align: unstack_shapes(gradient, shapes, align),
    lambda directions, shape, value, align: pad_stack(directions, shape, 0, align),
)


def unstack_shapes(padded: Tensor, shapes: Shapes, align: str) -> Sequence[Tensor]:
    return _unstack(padded, [size for shape in shapes for size in shape], align)


def _shapes(sizes: Sequence[int], count: int, rank: int) -> Shapes:
    return [sizes[i * rank : (i + 1) * rank] for i in range(count)]


def _batch_unstack(padded: Tensor, sizes: Sequence[int], align: str) -> Sequence[Tensor]:
    shapes = [(padded.shape[0], *shape) for shape in _shapes(sizes, padded.shape[1], padded.ndim - 2)]
    return unstack_shapes(padded.movedim(0, 1), shapes, align)


_unstack: Any = define_linear(
    "unstack",
    "(Tensor input, SymInt[] sizes, str align) -> Tensor[]",
    lambda padded, sizes, align: list(_run(_out_of_slots, (sizes, align), [padded])),
    lambda padded, sizes, align: list(map(padded.new_empty, _shapes(sizes, padded.shape[0], padded.ndim - 1))),
    _batch_unstack,
    lambda tensors, shape, sizes, align: pad_stack(tensors, shape[1:], 0, align),
    lambda direction, *others: _unstack(direction, *others),
)


@for_older_vmap("pad_stack")
def _pad_each(tensors: Sequence[Tensor], shape: Sequence[int], value: Any, align: str) -> Tensor:
    padded = [torch.constant_pad_nd(tensor, _widths(tensor.shape, shape, align), value) for tensor in tensors]
    return torch.stack(padded)


@for_older_vmap("unstack")
def _trim_each(padded: Tensor, sizes: Sequence[int], align: str) -> list[Tensor]:
    widths = (_widths(shape, padded.shape[1:], align) for shape in _shapes(sizes, len(padded), padded.ndim - 1))
    return [torch.constant_pad_nd(padded[i], [-width for width in each]) for i, each in enumerate(widths)]


def _widths(shape: Sequence[int], slot: Sequence[int], align: str) -> list[int]:
    return [width for size, room in zip(shape[::-1], slot[::-1], strict=True) for width in share(room - size, align)]
