"""Views, and the gradients of those that slice."""

import math
from typing import Any

import torch

from ..maps import IndexMap, Lift, Permute, Repeat
from ..ops import layout
from ..ops.arguments import axis_index, distinct_axes, index, indices, inferred, integer
from . import verdicts
from .refusals import INEXACT, axis_of, require_dtype
from .sizes import SHAPED
from .table import Operator, add, gradient_of, operator


def with_axes(m: IndexMap, first: int, end: int, sizes: tuple[int, ...]) -> IndexMap:
    return m.reshape((*m.shape[:first], *sizes, *m.shape[end:]))


@operator("view", "_unsafe_view", is_view=True)
def view(m: IndexMap, size: Any) -> IndexMap:
    return m.reshape(inferred("size", size, math.prod(m.shape)))


@operator(is_view=True)
def reshape(m: IndexMap, shape: Any) -> IndexMap:
    return layout.reshape(m, shape)


@operator(is_view=True)
def flatten(m: IndexMap, start_dim: Any = 0, end_dim: Any = -1) -> IndexMap:
    first, end = axis_of(m, start_dim), axis_of(m, end_dim) + 1
    if first >= end:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return with_axes(m, first, end, (math.prod(m.shape[first:end]),))


@operator(is_view=True)
def unflatten(m: IndexMap, dim: Any, sizes: Any) -> IndexMap:
    axis = axis_index("dim", index(dim), m.rank)
    if len(indices("sizes", sizes)) == 0:
        raise ValueError("sizes must not be empty")
    return with_axes(m, axis, axis + 1, inferred("sizes", sizes, m.shape[axis]))


@operator(is_view=True)
def squeeze(m: IndexMap, dim: Any = None) -> IndexMap:
    axes = distinct_axes("dim", None if dim is None else indices("dim", dim), max(m.rank, 1))
    return m.reshape(tuple(size for axis, size in enumerate(m.shape) if axis not in axes or size != 1))


@operator(is_view=True)
def unsqueeze(m: IndexMap, dim: Any) -> IndexMap:
    axis = axis_index("dim", index(dim), m.rank + 1)
    return with_axes(m, axis, axis, (1,))


@operator(is_view=True)
def permute(m: IndexMap, dims: Any) -> IndexMap:
    order = distinct_axes("dims", indices("dims", dims), m.rank)
    if len(order) != m.rank:
        raise ValueError(f"dims must name all {m.rank} axes, not {dims!r}")
    return m.then(Permute(order))


@operator("transpose", "swapaxes", "swapdims", is_view=True)
def transpose(m: IndexMap, dim0: Any, dim1: Any) -> IndexMap:
    first, second = axis_of(m, dim0), axis_of(m, dim1)
    return permute(m, [second if axis == first else first if axis == second else axis for axis in range(m.rank)])


@operator(is_view=True)
def t(m: IndexMap) -> IndexMap:
    if m.rank > 2:
        raise ValueError(f"the input must have at most 2 axes, not {m.rank}")
    return transpose(m, 0, -1)


@operator("movedim", "moveaxis", is_view=True)
def movedim(m: IndexMap, source: Any, destination: Any) -> IndexMap:
    moved = distinct_axes("source", indices("source", source), max(m.rank, 1))
    places = distinct_axes("destination", indices("destination", destination), max(m.rank, 1))
    if len(moved) != len(places):
        raise ValueError(f"source {source!r} and destination {destination!r} must have the same length")
    others = [axis for axis in range(m.rank) if axis not in moved]
    return permute(m, [moved[places.index(axis)] if axis in places else others.pop(0) for axis in range(m.rank)])


@operator("expand", "broadcast_to", is_view=True)
def expand(m: IndexMap, size: Any, implicit: bool = False) -> IndexMap:
    sizes = indices("size", size, least=-1)
    added = len(sizes) - m.rank
    if added < 0 or -1 in sizes[:added]:
        raise ValueError(f"size {sizes} must have an entry for each of the {m.rank} axes, and no -1 for a new one")
    m = m.then(Lift(added)) if added else m
    for axis, wanted in enumerate(sizes):
        if wanted != -1 and wanted != m.shape[axis]:
            if m.shape[axis] != 1:
                raise ValueError(f"size {sizes} expands axis {axis}, whose length is {m.shape[axis]} and not 1")
            m = m.then(Repeat(axis, wanted))
    return m


@operator("slice", is_view=True)
def slice_axis(m: IndexMap, dim: Any = 0, start: Any = None, end: Any = None, step: Any = 1) -> IndexMap:
    axis, step = axis_index("dim", index(dim), m.rank), integer("step", index(step))
    if step < 1:
        raise ValueError(f"a slice's step must be positive, not {step}; flip reverses an axis")
    length = m.shape[axis]

    def bound(name: str, value: Any) -> int:
        value = integer(name, index(value))
        value = value + length if value < 0 else value
        # Branches, as in torch. A symbolic `min` would hide from Inductor which sizes are equal.
        return 0 if value < 0 else length if value > length else value

    first, last = 0 if start is None else bound("start", start), length if end is None else bound("end", end)
    return m.slice(axis, 0 if last < first else (last - first + step - 1) // step, first, step)


@operator(is_view=True)
def narrow(m: IndexMap, dim: Any, start: Any, length: Any) -> IndexMap:
    axis, start = axis_index("dim", index(dim), m.rank), integer("start", index(start))
    first, length = start + m.shape[axis] if start < 0 else start, integer("length", index(length))
    if first < 0 or length < 0 or first + length > m.shape[axis]:
        raise ValueError(f"start {start} and length {length} do not fit axis {axis}, whose length is {m.shape[axis]}")
    return m.slice(axis, length, first)


@operator(is_view=True)
def detach(m: IndexMap) -> IndexMap:
    return m


_as_index = index  # `select` has an argument of this name


@operator(is_view=True)
def select(m: IndexMap, dim: Any, index: Any) -> IndexMap:
    axis, place = axis_index("dim", _as_index(dim), m.rank), integer("index", _as_index(index))
    if not -m.shape[axis] <= place < m.shape[axis]:
        raise ValueError(f"index {place} is out of range for axis {axis}, whose length is {m.shape[axis]}")
    return with_axes(narrow(m, axis, place, 1), axis, axis + 1, ())


def _accept_gradient(gradient: torch.Tensor, *_: Any) -> None:
    require_dtype(gradient, INEXACT)


_GRADIENT: dict[str, Any] = {"kind": "slice gradient", "size": SHAPED, "accept": _accept_gradient}
add(Operator("slice_backward", gradient_of(slice_axis), is_fast=verdicts.slice_backward, **_GRADIENT))
add(Operator("select_backward", gradient_of(select), is_fast=verdicts.select_backward, **_GRADIENT))
