"""Which of a model's calls are taken over. Each function has torch's signature, and gives None to decline.

A call is taken only if torch would accept it and give the same result, so a model works alike with and without us.
"""

from typing import Any, TypeGuard

import numpy as np
import torch

from .. import ragged
from ..api.dispatch import Op, plan_of
from ..compat.eager import is_eager
from ..engine.autograd import run
from ..engine.outputs import write
from ..engine.passes import Plan, SinglePass
from ..maps import IndexMap
from . import functions, translate

Result = torch.Tensor | None

_NUMBERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.complex64, torch.complex128)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
DTYPES = {dtype: str(dtype) for dtype in (torch.bool, *_NUMBERS, *_FLOATS)}  # torch's support for the rest varies


def pad(input: torch.Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Result:
    if not _are_integers(pad) or not (value is None or isinstance(value, (int, float)) or _is_scalar(value)):
        return None
    if mode != "constant":
        if mode != "circular" and _saves_through_hooks(input):
            return None
        if functions.casts_to_float32(input, pad, mode):
            input = input.float()
    return _run(_pad, input, (pad, mode, value, DTYPES[input.dtype], input.is_cuda))


def _pad(m: IndexMap, pad: Any, mode: Any, value: Any, dtype: str, on_cuda: bool) -> IndexMap:
    """`translate.pad`, within torch's limits."""
    result = translate.pad(m, pad, mode, value, dtype, on_cuda)
    sides = [(int(width), m.shape[-1 - i // 2]) for i, width in enumerate(pad)]
    if mode == "constant":
        within = all(min(a, 0) + min(b, 0) >= -size for (a, size), (b, _) in zip(sides[::2], sides[1::2], strict=True))
        within &= not isinstance(value, complex) and (value is None or _holds(dtype, value))
    else:
        within = mode != "symmetric" and dtype != "torch.bool" and 0 not in m.shape
        within &= 1 <= len(pad) // 2 <= 3 and m.rank - len(pad) // 2 in (1, 2)
        within &= all(w >= 0 and (mode == "replicate" or w < size + (mode == "circular")) for w, size in sides)
    if not within:
        raise ValueError("torch refuses this, or has an answer of its own")
    return result


def _holds(dtype: str, value: float) -> bool:
    """torch checks the range before it rounds."""
    kind = getattr(torch, dtype.removeprefix("torch."))
    if kind == torch.bool or abs(value) == float("inf") or value != value:
        return True
    limits = torch.finfo(kind) if kind.is_floating_point or kind.is_complex else torch.iinfo(kind)
    return limits.min <= value <= limits.max


def tile(input: torch.Tensor, dims: Any) -> Result:
    return _run(translate.tile, input, (dims,)) if _are_integers(dims) else None


def tile_method(self: torch.Tensor, *sizes: Any, dims: Any = None) -> Result:
    return tile(self, _joined(sizes, dims))


def repeat(self: torch.Tensor, *sizes: Any, repeats: Any = None) -> Result:
    sizes = _joined(sizes, repeats)
    return _run(translate.repeat, self, (sizes,)) if _are_integers(sizes) else None


def _joined(positional: tuple[Any, ...], keyword: Any) -> Any:
    """The sizes of `f(1, 2)`, `f((1, 2))` or `f(keyword=(1, 2))`."""
    if keyword is not None or not positional:
        return None if positional else keyword
    return positional[0] if len(positional) == 1 and isinstance(positional[0], (list, tuple)) else positional


def repeat_interleave(
    input: torch.Tensor, repeats: Any, dim: Any = None, *, output_size: Any = None, axis: Any = None
) -> Result:
    dim = functions.either("dim", dim, "axis", axis)
    if dim is not None and not (_is_integer(dim) and input.dim()):
        return None
    if output_size is not None and not _is_integer(output_size):
        return None
    if isinstance(repeats, torch.Tensor):
        usual = is_eager(repeats) and repeats.dtype in (torch.int32, torch.int64) and repeats.dim() <= 1
        if not usual or repeats.device != input.device or _saves_through_hooks(input):
            return None
        if ragged.is_per_element(repeats):
            return functions.repeat_interleave(input, repeats, dim, output_size=output_size)
    elif not _is_integer(repeats):
        return None
    return _run(translate.repeat_interleave, input, (repeats, dim, output_size))


def triu(input: torch.Tensor, diagonal: Any = 0, *, out: Any = None) -> Result:
    return _triangle(translate.triu, input, diagonal, out)


def tril(input: torch.Tensor, diagonal: Any = 0, *, out: Any = None) -> Result:
    return _triangle(translate.tril, input, diagonal, out)


def triu_(self: torch.Tensor, diagonal: Any = 0) -> Result:
    return _triangle(translate.triu, self, diagonal, self)


def tril_(self: torch.Tensor, diagonal: Any = 0) -> Result:
    return _triangle(translate.tril, self, diagonal, self)


def _triangle(op: Op, input: torch.Tensor, diagonal: Any, out: Any) -> Result:
    if not _is_integer(diagonal):
        return None
    if out is None:
        return _run(op, input, (diagonal,))
    if not is_eager(out) or not (plan := plan_of(op, input, (diagonal,))):
        return None
    if not _is_worth(plan_of(op, input, (diagonal,), out)):
        return None
    write(plan.call, [input], out)
    return out


def _run(op: Op, input: torch.Tensor, arguments: tuple[Any, ...]) -> Result:
    plan = plan_of(op, input, arguments)
    return run(plan, [input])[0] if _is_worth(plan) else None


def _is_worth(plan: Plan | None) -> TypeGuard[Plan]:
    """Whether one plan does the whole call, and no sweep timed torch ahead of it."""
    return isinstance(plan, SinglePass) and not (plan.choice and plan.choice.torch_is_faster)


def _are_integers(values: Any) -> bool:
    return isinstance(values, (list, tuple)) and all(map(_is_integer, values))


def _is_integer(value: Any) -> bool:
    """The op refuses a scalar of another kind."""
    return -(2**63) <= value < 2**63 if type(value) is int else _is_scalar(value)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, np.number) or (is_eager(value) and value.dim() == 0 and not value.requires_grad)


def _saves_through_hooks(input: torch.Tensor) -> bool:
    """Whether a checkpoint may be counting saved tensors, for an op where torch saves one and we do not.

    It pairs them by position with those of a second run, and that run may come after `accelerate` has ended.
    """
    return input.requires_grad and torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
