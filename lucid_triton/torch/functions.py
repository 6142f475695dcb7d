"""The functions. Each takes whatever torch's takes and returns what torch's returns."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from ..api.conversion import plain
from ..api.dispatch import call
from ..api.stand_in import StandIn
from ..api.tensor import Tensor
from ..aten import OPERATORS, Operator
from ..aten.refusals import dimension
from ..maps import Number
from ..ops import repetition
from ..ops.arguments import index

Sizes = SupportsIndex | Sequence[SupportsIndex]

_PAD, _TILE, _REPEAT, _TRIU, _TRIL = (OPERATORS[name] for name in ("pad", "tile", "repeat", "triu", "tril"))
_ROLL, _FLIP, _INTERLEAVE = (OPERATORS[name] for name in ("roll", "flip", "repeat_interleave.self_int"))


class ArgumentError(ValueError, RuntimeError):
    """torch raises `RuntimeError` for a bad argument, and the rest of this library `ValueError`."""


def pad(
    input: torch.Tensor, pad: Sequence[SupportsIndex], mode: str = "constant", value: Number | None = None
) -> torch.Tensor:
    """`torch.nn.functional.pad`, whose widths start at the last axis. Also any mode on any rank, and `symmetric`.

    >>> pad(torch.tensor([1, 2, 3]), (2, 4), "reflect").tolist()
    [3, 2, 1, 2, 3, 2, 1, 2, 3]
    """
    if _is_special(input):
        return torch.nn.functional.pad(input, pad, mode, value)  # type: ignore[arg-type]
    if value is not None and isinstance(value, (Tensor, torch.Tensor)) and value.requires_grad:
        raise TypeError(f"pad: value is a constant, so it cannot require a gradient (input shape {tuple(input.shape)})")
    if mode != "constant" and isinstance(input, torch.Tensor) and _PAD.widens(input, pad, mode):
        input = input.float()
    return _call(_PAD, input, (pad, mode, value))


def tile(input: torch.Tensor, dims: Sizes) -> torch.Tensor:
    """`torch.tile`: repeats the whole tensor, unlike `lucid_triton.tile` by default.

    >>> tile(torch.tensor([1, 2]), (2,)).tolist()
    [1, 2, 1, 2]
    """
    return input.tile(dims) if _is_special(input) else _call(_TILE, input, (dims,))  # type: ignore[arg-type]


def repeat(
    input: torch.Tensor, sizes: Sizes | None = None, *more: SupportsIndex, repeats: Sizes | None = None
) -> torch.Tensor:
    """`torch.Tensor.repeat`: `tile`, with a count for every axis.

    >>> repeat(torch.tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = either("sizes", (sizes, *more) if more else sizes, "repeats", repeats)
    return input.repeat(counts) if _is_special(input) else _call(_REPEAT, input, (counts,))


def repeat_interleave(
    input: Any = None,
    repeats: Any = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    axis: int | None = None,
) -> torch.Tensor:
    """`torch.repeat_interleave`, with one count or one for each element.

    >>> repeat_interleave(torch.tensor([4, 5, 6]), torch.tensor([2, 0, 1])).tolist()
    [4, 4, 6]

    Given one tensor alone, it takes that as the counts and repeats their indices. `axis` is another name for `dim`.
    """
    dim = either("dim", dim, "axis", axis)
    if input is None or repeats is None:
        return _repeat_indices(repeats if input is None else input, dim, output_size)
    if _is_special(input):
        return torch.repeat_interleave(input, repeats, dim, output_size=output_size)
    if type(repeats) is int or not repetition.is_per_element(repeats):
        return _call(_INTERLEAVE, input, (repeats, dim, output_size))
    try:
        dim = dimension("repeat_interleave", plain(dim), input.shape)
        counts = repetition.per_element(repeats, index(plain(output_size)))
        return call(repetition.repeat, input, (counts, dim))
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _repeat_indices(counts: Any, dim: int | None, output_size: int | None) -> Any:
    if dim is not None:
        raise TypeError(f"repeat_interleave: dim={dim!r} needs both an input and repeats")
    if _is_special(counts):
        return torch.repeat_interleave(counts, output_size=output_size)
    if counts.ndim != 1:
        raise ArgumentError(f"repeat_interleave: counts alone must be a vector (input shape {tuple(counts.shape)})")
    indices = torch.arange(counts.shape[0], dtype=counts.dtype, device=counts.device)
    return repeat_interleave(
        Tensor(indices) if isinstance(counts, Tensor) else indices, counts, output_size=output_size
    )


def triu(input: torch.Tensor, diagonal: SupportsIndex = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """`torch.triu`. `out=input` works in place.

    >>> triu(torch.ones(2, 2), 1).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    return _triangle(_TRIU, input, diagonal, out)


def tril(input: torch.Tensor, diagonal: SupportsIndex = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """`torch.tril`. `out=input` works in place.

    >>> tril(torch.ones(2, 2)).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    return _triangle(_TRIL, input, diagonal, out)


def _triangle(op: Operator, input: torch.Tensor, diagonal: SupportsIndex, out: torch.Tensor | None) -> Any:
    if _is_special(input):
        return getattr(torch, op.name)(input, diagonal, out=out)
    if not isinstance(out, torch.Tensor) or out.numel() or out.shape == input.shape:
        return _call(op, input, (diagonal,), out)
    shape = out.shape  # torch grows an empty `out`
    try:
        return _call(op, input, (diagonal,), out.resize_(input.shape))
    except (ValueError, TypeError):
        out.resize_(shape)
        raise


def roll(input: torch.Tensor, shifts: Sizes, dims: Sizes | None = None) -> torch.Tensor:
    """`torch.roll`. Without `dims` it rolls the flattened tensor.

    >>> roll(torch.tensor([[1, 2], [3, 4]]), 1).tolist()
    [[4, 1], [2, 3]]
    """
    dims = () if dims is None else dims
    if _is_special(input):
        return torch.roll(input, shifts, dims)  # type: ignore[arg-type]
    return _call(_ROLL, input, (shifts, dims))


def flip(input: torch.Tensor, dims: Sizes) -> torch.Tensor:
    """`torch.flip`. The result's axes lie in memory in the input's order.

    >>> flip(torch.tensor([[1, 2], [3, 4]]), [1]).tolist()
    [[2, 1], [4, 3]]
    """
    return torch.flip(input, dims) if _is_special(input) else _call(_FLIP, input, (dims,))  # type: ignore[arg-type]


def _call(op: Operator, input: torch.Tensor, arguments: tuple[Any, ...], out: torch.Tensor | None = None) -> Any:
    on_cpu = input.is_cpu if isinstance(input, torch.Tensor) else input.device.type == "cpu"
    try:
        return call(op, input, (on_cpu, *arguments), out)
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _is_special(input: Any) -> bool:
    """Whether this is sparse, nested, quantized, a wrapper such as `DTensor` or an FX proxy. These stay with torch."""
    if isinstance(input, torch.Tensor):
        if type(input) is not torch.Tensor and (isinstance(input, StandIn) or hasattr(input, "__tensor_flatten__")):
            return not isinstance(input, StandIn)
        return input.layout is not torch.strided or input.is_nested or input.is_quantized
    if not hasattr(type(input), "__torch_function__"):
        raise TypeError(f"input must be a tensor, not {type(input).__name__}")
    return not isinstance(input, Tensor)


def either(name: str, value: Any, alias: str, aliased: Any) -> Any:
    """An argument that torch knows by two names."""
    if value is not None and aliased is not None:
        raise TypeError(
            f"{alias} is another name for {name}, so give one, not {name}={value!r} and {alias}={aliased!r}"
        )
    return aliased if value is None else value
