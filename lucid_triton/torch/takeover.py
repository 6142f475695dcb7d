"""Which of a model's calls are taken over. Each function has torch's signature, and gives None to decline.

A call is taken only if torch would accept it and give the same result, so a model works alike with and without us.
"""

from typing import Any

import torch

from .. import ragged
from ..api.autograd import is_eager, run
from ..api.dispatch import Op, call, plan_of
from ..maps import IndexMap
from . import functions, translate

Result = torch.Tensor | None

_NUMBERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.complex64, torch.complex128)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
DTYPES = {dtype: str(dtype) for dtype in (torch.bool, *_NUMBERS, *_FLOATS)}  # torch's support for the rest varies


def pad(input: torch.Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Result:
    if not isinstance(pad, (list, tuple)):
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
    return _run(translate.tile, input, (dims,)) if isinstance(dims, (list, tuple)) else None


def tile_method(self: torch.Tensor, *sizes: Any, dims: Any = None) -> Result:
    return tile(self, _joined(sizes, dims))


def repeat(self: torch.Tensor, *sizes: Any, repeats: Any = None) -> Result:
    sizes = _joined(sizes, repeats)
    return _run(translate.repeat, self, (sizes,)) if isinstance(sizes, (list, tuple)) else None


def _joined(positional: tuple[Any, ...], keyword: Any) -> Any:
    """The sizes of `f(1, 2)`, `f((1, 2))` or `f(keyword=(1, 2))`."""
    if keyword is not None or not positional:
        return None if positional else keyword
    return positional[0] if len(positional) == 1 and isinstance(positional[0], (list, tuple)) else positional


def repeat_interleave(input: torch.Tensor, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Result:
    if isinstance(repeats, (list, tuple)) or (dim is not None and input.dim() == 0):
        return None
    if isinstance(repeats, torch.Tensor):
        usual = is_eager(repeats) and repeats.dtype in (torch.int32, torch.int64) and repeats.dim() <= 1
        if not usual or repeats.device != input.device or _saves_through_hooks(input):
            return None
        if ragged.is_per_element(repeats):
            return functions.repeat_interleave(input, repeats, dim, output_size=output_size)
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
    if isinstance(diagonal, (list, tuple)):
        return None
    if out is None:
        return _run(op, input, (diagonal,))
    return call(op, input, (diagonal,), out) if is_eager(out) else None


def _run(op: Op, input: torch.Tensor, arguments: tuple[Any, ...]) -> Result:
    plan = plan_of(op, input, arguments)
    return None if plan is None or (plan.choice and plan.choice.torch_is_faster) else run(plan, input)


def _saves_through_hooks(input: torch.Tensor) -> bool:
    """Whether a checkpoint may be counting saved tensors, for an op where torch saves one and we do not.

    It pairs them by position with those of a second run, and that run may come after `accelerate` has ended.
    """
    return input.requires_grad and torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
