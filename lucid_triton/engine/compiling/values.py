"""Fills, casts and negation, written so that Inductor gives the bits that a kernel of ours does."""

import functools
from collections.abc import Sequence

import torch

from ...base.dtypes import fill_bits, name_of
from ...maps import Number
from ...maps.casts import widens

Tensor = torch.Tensor
_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def constant(fill: Number, like: Tensor) -> Tensor:
    """With no axes. It is made from its bits, since a literal can lose the sign of a zero or the payload of a NaN."""
    dtype = like.dtype
    bits = fill_bits(fill, dtype).to_bytes(dtype.itemsize, "little")
    number = int.from_bytes(bits, "little", signed=dtype.is_signed)
    if number and dtype.is_floating_point:
        return like.new_full((), number, dtype=_WORDS[dtype.itemsize]).view(dtype)
    return like.new_full((), number)


def converted(x: Tensor, dtype: torch.dtype, shape: Sequence[int] | None = None) -> Tensor:
    """Inductor skips a rounding whose result stays in registers, unless its bits are asked for.

    With `shape`, it is reshaped right after the cast, which is where `store_before_reshape` looks for that.
    """
    result = x.to(dtype) if shape is None else x.to(dtype).reshape(shape)
    if x.dtype == dtype or not dtype.is_floating_point or widens(name_of(x.dtype), name_of(dtype)):
        return result
    return result.view(_WORDS[dtype.itemsize]).view(dtype)


def negated(x: Tensor, from_zero: bool = False) -> Tensor:
    """Triton's minus subtracts from 0, and torch's flips the sign, so neither is used to negate floats."""
    if not x.is_floating_point():
        return -x
    return 0.0 - x if from_zero else x * -1


def merged(terms: Sequence[Tensor]) -> Tensor:
    """Of tensors that are each 0.0 where another has a value. A plain sum would turn a -0.0 into 0.0."""
    return negated(functools.reduce(torch.add, [negated(term) for term in terms]))


def summable(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x
