"""The two ops as users call them: checks first, then the way that suits the tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..api.conversion import plain
from ..api.errors import explained, require_dense
from ..api.tensor import Tensor
from ..api.tracer import Tracer
from ..base.dtypes import fill_bits
from ..engine.outputs import check_memory, check_out
from ..maps import Number
from ..ops.arguments import axis_index, integer, number, one_of, per_axis
from ..ops.padding import ALIGNMENTS
from . import counts as checks
from . import library
from .autograd import Repeat, Stack, are_eager
from .counts import Counts
from .repeating import check_size, repeated, resized
from .stacking import stacked

_fill_bits = functools.lru_cache(256)(lambda spelling, value, dtype: fill_bits(value, dtype))  # 0.0 == -0.0


def is_per_element(repeats: Any) -> bool:
    """Whether these counts need a table. One count is an index map, unless reading it would wait for a device."""
    if isinstance(repeats, (list, tuple, range)):
        return len(repeats) != 1
    repeats = _unwrapped(repeats)
    if isinstance(repeats, torch.Tensor):
        return repeats.numel() != 1 or not repeats.is_cpu or not are_eager([repeats])
    return isinstance(repeats, np.ndarray) and repeats.size != 1


def repeat(a: Any, repeats: Any, axis: Any = None, *, output_size: Any = None, out: Any = None) -> Any:
    """`numpy.repeat` with a count for each element. `output_size`, their sum, spares counts on a GPU a sync."""
    if isinstance(a, Tracer):
        raise TypeError("repeat: a count per element cannot be fused; repeat before or after the fused function")
    tensor = _as_torch(a)
    try:
        require_dense(tensor)
        axis = None if axis is None else axis_index("axis", plain(axis), max(tensor.ndim, 1))
        if output_size is not None and integer("output_size", output_size := plain(output_size)) < 0:
            raise ValueError(f"output_size must be at least 0, not {output_size}")
        result = _repeat(tensor, _unwrapped(repeats), axis if tensor.ndim else None, output_size, _unwrapped(out))
    except (ValueError, TypeError) as error:
        raise explained(error, "repeat", tensor.shape) from None
    return _returned(result, a, out)


def _repeat(tensor: torch.Tensor, repeats: Any, axis: int | None, total: int | None, out: Any) -> torch.Tensor:
    length = tensor.numel() if axis is None else tensor.shape[axis]
    if not are_eager([t for t in (tensor, repeats, out) if isinstance(t, torch.Tensor)]):
        repeats, total = checks.traceable(repeats, length, total)
        return _copied(library.repeat(tensor, repeats, axis, total), out, [tensor])
    counts = Counts(repeats, length, total, tensor.device)
    shape = resized(tensor.shape, axis, counts.total)
    if out is not None:
        check_memory(check_out(out, shape, [tensor]), [tensor])
        torch.autograd.graph.increment_version(out)
    elif tensor.requires_grad and torch.is_grad_enabled():
        return Repeat.apply(tensor, counts, axis)
    return repeated(tensor, counts, axis, out)


def pad_stack(
    tensors: Sequence[Any],
    *,
    value: Number = 0,
    multiple: int | Sequence[int] | None = None,
    align: str = "start",
    out: Any = None,
) -> Any:
    """Pad tensors of one rank to the largest size on each axis, and stack them on a new first axis, in one launch.

    >>> pad_stack([[1, 2, 3], [4]]).tolist()
    [[1, 2, 3], [4, 0, 0]]
    >>> pad_stack([[1, 2, 3], [4]], value=-1, multiple=4, align="end").tolist()
    [[-1, 1, 2, 3], [-1, -1, -1, 4]]

    `multiple` rounds the sizes up: one integer for every axis, or one each. `align` puts the data at the `start`,
    `center` or `end`. The result is a `torch.Tensor` if the first of `tensors` is one, and otherwise a `Tensor`.
    """
    if isinstance(tensors, Tracer):
        _refuse_fusing()
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"pad_stack: tensors must be a list or a tuple of tensors, not one {type(tensors).__name__}")
    if not tensors:
        raise ValueError("pad_stack: tensors is empty, so there is no dtype or rank to give the result")
    sources = _sources(tensors)
    try:
        arguments = number("value", plain(value)), plain(multiple), one_of("align", align, ALIGNMENTS)
        result = _pad_stack(sources, *arguments, _unwrapped(out))
    except (ValueError, TypeError) as error:
        raise explained(error, "pad_stack", sources[0].shape, "first input") from None
    return _returned(result, tensors[0], out)


def _pad_stack(tensors: list[torch.Tensor], value: Number, multiple: Any, align: str, out: Any) -> torch.Tensor:
    eager, first = are_eager([*tensors, out] if isinstance(out, torch.Tensor) else tensors), tensors[0]
    shapes = _shapes_if_alike(tensors) if eager else None
    if shapes is None:
        _check_alike(tensors)
        shapes = [tensor.shape for tensor in tensors]
    builtin = eager or torch.compiler.is_dynamo_compiling()  # which makes `max` symbolic by itself
    shape = [max(sizes) if builtin else functools.reduce(torch.sym_max, sizes) for sizes in zip(*shapes, strict=True)]
    if multiple is not None:
        multiples = per_axis("multiple", multiple, len(shape), least=1)
        shape = [(size + step - 1) // step * step for size, step in zip(shape, multiples, strict=True)]
    if not eager:
        return _copied(library.pad_stack(tensors, shape, value, align), out, tensors)

    fill, whole = _fill_bits(repr(value), value, first.dtype), (len(tensors), *shape)
    check_size(whole, first.element_size())
    if out is not None:
        check_memory(check_out(out, whole, tensors), tensors)
        torch.autograd.graph.increment_version(out)
    elif torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return Stack.apply(shapes, whole, fill, align, *tensors)
    return stacked(tensors, shapes, fill, align, first.new_empty(whole) if out is None else out)


def _shapes_if_alike(tensors: list[torch.Tensor]) -> list[torch.Size] | None:
    """`_check_alike` for eager tensors, with the fewest reads of each."""
    dtype, device, rank = tensors[0].dtype, tensors[0].device, tensors[0].ndim
    require_dense(tensors[0])
    try:
        shapes = [tensor.shape for tensor in tensors if tensor.dtype is dtype and tensor.device == device]
    except RuntimeError:  # a nested tensor has no shape
        return None
    return shapes if list(map(len, shapes)).count(rank) == len(tensors) else None


def _check_alike(tensors: list[torch.Tensor]) -> None:
    first = tensors[0]
    for i, tensor in enumerate(tensors):
        require_dense(tensor)
        if tensor.dtype != first.dtype:
            raise TypeError(f"tensors[{i}] has dtype {tensor.dtype}, and tensors[0] has dtype {first.dtype}")
        if tensor.device != first.device:
            raise ValueError(f"tensors[{i}] is on device {tensor.device}, and tensors[0] is on {first.device}")
        if tensor.ndim != first.ndim:
            raise ValueError(f"tensors[{i}] has shape {tuple(tensor.shape)}, and all must have {first.ndim} axes")


def _sources(tensors: Sequence[Any]) -> list[torch.Tensor]:
    """Bare lists have no dtype of their own, so they take one that suits all that is not empty."""
    sources = [t if type(t) is torch.Tensor else _as_torch(t) for t in tensors]
    if all(isinstance(t, (list, tuple)) for t in tensors):
        dtypes = {source.dtype for source in sources if source.numel()} or {sources[0].dtype}
        sources = [source.to(functools.reduce(torch.promote_types, dtypes)) for source in sources]
    return sources


def _as_torch(a: Any) -> torch.Tensor:
    if isinstance(a, Tracer):
        _refuse_fusing()
    return a if isinstance(a, torch.Tensor) else (a if isinstance(a, Tensor) else Tensor(a)).torch()


def _refuse_fusing() -> None:
    raise TypeError("pad_stack cannot be fused: a fused function takes one tensor; stack before or after it")


def _unwrapped(value: Any) -> Any:
    return value.torch() if isinstance(value, Tensor) else value


def _copied(result: torch.Tensor, out: Any, sources: Sequence[torch.Tensor]) -> torch.Tensor:
    return result if out is None else check_out(out, tuple(result.shape), sources).copy_(result)


def _returned(result: torch.Tensor, like: Any, out: Any) -> Any:
    if isinstance(like, torch.Tensor):
        return result if out is None else out
    return out if isinstance(out, Tensor) else Tensor.wrap(result)
