"""The moves that `accelerate` never takes: those that follow an index or a mask."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..torch.moves import Move
from ..torch.running import tensors_in
from .forms import tensors_of

_BY_INDEX = "it follows an index or a mask"
_GATHERS = ("index", "_unsafe_index", "index_select", "gather", "take", "embedding", "masked_select")
_SCATTERS = (
    "index_put", "_index_put_impl", "_unsafe_index_put", "index_copy", "index_add", "put", "scatter", "scatter_add",
    "masked_scatter", "embedding_dense_backward",
)  # fmt: skip
_KINDS = dict.fromkeys(_GATHERS, "gather") | dict.fromkeys(_SCATTERS, "scatter")


def is_listed(operator: Any) -> bool:
    return operator.namespace == "aten" and _name(operator).removesuffix("_") in _KINDS


def move_of(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Move:
    """One that works in place writes as many elements as its last tensor has."""
    name = _name(operator)
    (written,) = tensors_of(result)
    counted = tensors_in(args, kwargs)[-1] if name.endswith("_") else written
    return Move(_KINDS[name.removesuffix("_")], counted.numel() * written.itemsize, None, _BY_INDEX)


def indices_among(tensors: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
    """By their place among an operator's tensors. The first tensor holds the data."""
    return {place: each for place, each in enumerate(tensors) if place and each.dtype in (torch.int32, torch.int64)}


def _name(operator: Any) -> str:
    return str(operator.__name__).partition(".")[0]
