"""An operator's call without its tensors, which can be made again on any device and in any process."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..base.dtypes import name_of
from ..torch.running import tensors_in
from ..workloads import TensorSpec


class Form(NamedTuple):
    """A `TensorSpec` stands for each tensor."""

    name: str  # in `torch.ops.aten`, with the overload
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def operator(self) -> Any:
        return functools.reduce(getattr, self.name.split("."), torch.ops.aten)

    def arguments(self, device: torch.device | str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With uninitialised tensors on `device`."""

        def made(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(made, value))
            return value.empty(device) if isinstance(value, TensorSpec) else value

        return tuple(map(made, self.args)), {name: made(value) for name, value in self.kwargs.items()}


def form_of(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Form | None:
    """None unless every tensor is dense, with plain sizes."""
    for tensor in tensors_in(args, kwargs):
        if tensor.layout != torch.strided or tensor.is_nested or any(type(size) is not int for size in tensor.shape):
            return None

    def spec(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(spec, value))
        if isinstance(value, torch.Tensor):
            offset = int(value.storage_offset()) * value.itemsize % 16 // value.itemsize
            return TensorSpec(tuple(value.shape), name_of(value.dtype), strides=value.stride(), offset=offset)
        return value

    kept = {name: spec(value) for name, value in kwargs.items() if name not in ("device", "pin_memory")}
    return Form(operator.__name__, tuple(map(spec, args)), kept)


def tensors_of(result: Any) -> list[torch.Tensor]:
    """Those that an operator returned."""
    return tensors_in(result if isinstance(result, tuple) else [result], {})
