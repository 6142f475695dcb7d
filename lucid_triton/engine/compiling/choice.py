"""Which calls of the operator stay in a graph. These rules see the sizes that were traced, and add no guard."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch.fx import Node

from ...base.dtypes import fill_bits
from ...compat.inductor import example
from ...compat.loops import has_loops
from ...maps import Band, Cast, IndexMap, Lift, Map, Permute, Repeat, Resample, Reshape, Unfold
from ...maps.index_map import has_gradient
from ...maps.ragged import PaddedStack, RepeatEach
from ...maps.stages import shape_after, with_shapes
from ...runtime.launch import runs_kernels
from .neighbours import is_boundary, is_product, maker_of, readers_of
from .places import last_of, lies_in
from .transposed import steps_of, sums

LEAST_BYTES = 16 << 20  # of a result or a source. A smaller move takes the host longer to call than the GPU to run.

_HALVES = {"float16", "bfloat16"}
_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64", *_HALVES}
_FEWEST_FOR_A_COUNT = 2  # elements; with fewer, Inductor's loops would read more indices than values
_SPARSEST = 8  # positions that the gradient of a strided slice may look at, for each that exists


def can_dissolve(linear_map: Map, device: torch.device) -> bool:
    """Whether Inductor would give the operator's bits, with work that follows the sizes of the tensors."""
    join, paths = linear_map.ragged, _paths(linear_map)
    casts = [stage for path in paths for stage in path.stages if isinstance(stage, Cast)]
    dtypes = {*(m.dtype for m in linear_map.inputs), *(cast.target for cast in casts)}
    if not dtypes <= _DTYPES or (casts and "float64" in dtypes and dtypes & _HALVES):  # it would round those twice
        return False
    if isinstance(join, RepeatEach):
        has_elements = bool(join.counts.total) and 0 not in linear_map.inputs[0].shape
        can_sum = has_loops(device) and has_gradient(linear_map.inputs[0].dtype)
        return has_elements and join.counts.given.device == device and (can_sum or not linear_map.transposed)
    if isinstance(join, PaddedStack):
        return _holds(join.fill, linear_map.inputs[0].dtype)
    if max(number for path in paths for number in _reaches(path)) >= 2**31 > _largest(linear_map):
        return False  # Inductor picks 32-bit indices by the sizes of the tensors
    return all(_holds_fills(path) and not (linear_map.transposed and _is_sparse(path)) for path in paths)


def _paths(linear_map: Map) -> list[IndexMap]:
    joins = () if linear_map.ragged else linear_map.joins
    return [m for reads in (*(join.reads for join in joins), linear_map.results) for _, m in reads]


def _largest(linear_map: Map) -> int:
    return max(math.prod(m.shape) for m in (*linear_map.sources, *linear_map.outputs))


def _reaches(path: IndexMap) -> Iterator[int]:
    """The largest numbers that its indices may meet."""
    yield math.prod(path.input_shape)
    for stage, shape in with_shapes(path.stages, path.input_shape):
        yield math.prod(shape_after(stage, shape))
        if isinstance(stage, Resample):
            yield abs(stage.start) + stage.size * abs(stage.stride) + 2 * shape[stage.axis]
        elif isinstance(stage, Band | Unfold):
            yield abs(stage.diagonal) if isinstance(stage, Band) else stage.step


def _holds(fill: complex, dtype: str | None) -> bool:
    """The operator raises the error for a fill that the dtype cannot hold."""
    try:
        fill_bits(fill, getattr(torch, str(dtype)))
    except ValueError:
        return False
    return True


def _holds_fills(path: IndexMap) -> bool:
    dtype = path.input_dtype
    for stage in path.stages:
        dtype = stage.target if isinstance(stage, Cast) else dtype
        if isinstance(stage, Resample | Band) and not _holds(stage.fill, dtype):
            return False
    return True


def _is_sparse(path: IndexMap) -> bool:
    return any(
        isinstance(stage, Resample)
        and stage.rule != "fill"
        and not lies_in(stage, 0, shape[stage.axis])
        and abs(last_of(stage) - stage.start) > _SPARSEST * max(stage.size, shape[stage.axis])
        for stage, shape in with_shapes(path.stages, path.input_shape)
    )


def is_better_kept(linear_map: Map, call: Node, sources: Sequence[Node]) -> bool:
    """Whether our kernel does better than Inductor's, which it mostly can only if the call stands alone."""
    if linear_map.transposed and isinstance(join := linear_map.ragged, RepeatEach):
        (x,) = linear_map.inputs
        if join.axis is None or math.prod(x.shape) < _FEWEST_FOR_A_COUNT * x.shape[join.axis]:
            return True
    makers, readers = [maker_of(source) for source in sources], list(readers_of(call))
    others = [reader for maker in makers for reader in readers_of(maker) if reader is not call]
    if not all(is_boundary(node) or is_product(node) for node in (*makers, *readers, *others)):
        return False
    if not _moves_everything(linear_map, makers) or len(linear_map.parts) > 1:
        return False
    paths = _paths(linear_map)
    # Inductor has a product write straight into a join or a padded tensor, and read straight from a view.
    if any(map(is_product, makers)) and (linear_map.joins or any(map(_only_pads, paths))):
        return False
    if any(map(is_product, readers)) and any(map(_may_be_a_view, paths)):
        return False
    tensors = (*linear_map.sources, *linear_map.outputs)
    moves_halves = not linear_map.transposed and all(m.dtype in _HALVES for m in tensors)
    if moves_halves and all(map(is_boundary, makers + readers)):
        return True  # Inductor takes these through float32, which can change the bits of a NaN
    size = max(math.prod(m.shape) * getattr(torch, str(m.dtype)).itemsize for m in tensors)
    return runs_kernels(sources[0].meta["val"].device) and size >= LEAST_BYTES


def _moves_everything(linear_map: Map, makers: Sequence[Node]) -> bool:
    """A crop is at the speed of a copy in Inductor too, and often a view."""
    values = [maker.meta.get("val") for maker in makers]
    sizes = [math.prod(m.shape) for m in linear_map.sources]
    if any(isinstance(v, torch.Tensor) and example(v.numel()) != size for v, size in zip(values, sizes, strict=True)):
        return False
    steps = (step for path in _paths(linear_map) for step in steps_of(path))
    if linear_map.transposed and (isinstance(linear_map.ragged, RepeatEach) or any(sums(*step) for step in steps)):
        return True
    return sum(sizes) <= sum(math.prod(m.shape) for m in linear_map.outputs)


def _only_pads(path: IndexMap) -> bool:
    fills = [isinstance(stage, Resample) and stage.rule == "fill" and stage.stride == 1 for stage in path.stages]
    return len(fills) > 0 and all(fills)


def _may_be_a_view(path: IndexMap) -> bool:
    def is_view(stage: object, shape: Sequence[int]) -> bool:
        if isinstance(stage, Resample):
            return (stage.stride > 0 and lies_in(stage, 0, shape[stage.axis])) or shape[stage.axis] == 1
        return isinstance(stage, Permute | Reshape | Lift) or (isinstance(stage, Repeat) and shape[stage.axis] == 1)

    return all(is_view(*step) for step in with_shapes(path.stages, path.input_shape))
