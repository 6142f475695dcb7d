"""Test data, and its passage between torch and the oracle."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base.dtypes import name_of
from ..oracle.formats import FORMATS

Input = torch.Tensor | list[torch.Tensor]  # a list for an op that takes one, or a chain of several inputs
Output = Any  # a tensor, or a tuple of them for a chain with several results

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", *FORMATS),
)
_PERIOD = 1_000_003  # Random data repeats, to be quick to make. The period is prime, so no stride lines up with it.


def leaves(x: Input | Output) -> list[Any]:
    """The tensors in a workload's input or output, as a list."""
    return list(x) if isinstance(x, list | tuple) else [x]


def for_each(function: Callable[..., Any], first: Output, *others: Any) -> Output:
    """Like `map`, over one result or a tuple of them. `others` have an entry for each."""
    made = [function(*each) for each in zip(leaves(first), *map(leaves, others), strict=True)]
    return tuple(made) if isinstance(first, tuple) else made[0]


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """The tensor on the host, as its bits where NumPy lacks the dtype."""
    form = FORMATS.get(name_of(tensor.dtype))
    tensor = tensor.detach().resolve_neg()
    return (tensor.view(getattr(torch, form.carrier)) if form else tensor).numpy(force=True)


def to_torch(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """The inverse of `to_numpy`."""
    return torch.from_numpy(np.asarray(array)).view(dtype)


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    """A flat view of all the memory that the tensor is a part of."""
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def duplicate(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and offset, in memory of its own."""
    return whole_storage(tensor).clone().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def randomize(tensor: torch.Tensor, seed: int, whole_up_to: int | None = None) -> torch.Tensor:
    """Fills the tensor's whole storage with finite random values; with `whole_up_to`, small whole numbers but 0."""
    dtype, rng = tensor.dtype, np.random.default_rng(seed)
    storage = whole_storage(tensor)
    count = min(len(storage), _PERIOD)
    if count == 0:
        return tensor
    if dtype.is_floating_point or dtype.is_complex:
        size = 2 * count if dtype.is_complex else count
        parts = rng.integers(-whole_up_to, whole_up_to, size) if whole_up_to else rng.standard_normal(size)
        parts = parts + (parts >= 0) if whole_up_to else parts
        block = torch.from_numpy(parts.astype(float).view(complex if dtype.is_complex else float)).to(dtype)
    else:
        limit = 2 if dtype == torch.bool else 256
        block = torch.from_numpy(rng.integers(limit, size=count * dtype.itemsize, dtype=np.uint8)).view(dtype)
    block = block.to(tensor.device)
    for piece in storage.split(count):
        piece.copy_(block[: len(piece)])
    return tensor


def random_like(result: torch.Tensor, seed: int = 1) -> torch.Tensor:
    """An upstream gradient for `result`. It holds small whole numbers, whose sums are exact in any order."""
    return random_whole(torch.empty_like(result), seed)


def random_whole(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    return randomize(tensor, seed, whole_up_to=2 if tensor.element_size() == 1 else 7)
