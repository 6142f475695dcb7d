"""The values of small meta tensors, which models use as sizes and indices."""

import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..compat import modes
from ..torch.running import tensors_in
from .forms import tensors_of

MOST_BYTES = 1024
_NEEDS_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}  # as `nonzero` and `equal` do


class SmallValues:
    """Runs operators. One whose tensors are all small and known also runs on copies of them on the CPU."""

    def __init__(self) -> None:
        self._copies: weakref.WeakKeyDictionary[Any, torch.Tensor] = weakref.WeakKeyDictionary()  # by meta storage

    def run(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Whoever reads a meta tensor whose values are not known gets zeros, where torch would raise."""
        to_host = operator is modes.CONVERT and str(kwargs.get("device")) == "cpu"
        if (to_host or operator is modes.READ_NUMBER) and args[0].is_meta:
            with modes.without_modes():
                known = self._is_known(args[0])
                stand_in = self._on_host(args[0]) if known else torch.zeros_like(args[0], device="cpu")
                return operator(stand_in, **kwargs)
        try:
            result = operator(*args, **kwargs)
        except RuntimeError:
            inputs = tensors_in(args, kwargs)
            if _NEEDS_VALUES.isdisjoint(operator.tags) or not all(t.is_meta and self._is_known(t) for t in inputs):
                raise
            with modes.without_modes():
                result = _on_meta(self._run_on_host(operator, args, kwargs))
        made = tensors_of(result)
        if not operator.is_view and made and all(tensor.is_meta and tensor.layout == torch.strided for tensor in made):
            with modes.without_modes():
                self._follow(operator, args, kwargs, made)
        return result

    def _follow(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], made: list[torch.Tensor]) -> None:
        inputs = tensors_in(args, kwargs)
        if all(map(_is_small, made)) and all(map(self._is_known, inputs)) and "empty" not in operator.__name__:
            with contextlib.suppress(RuntimeError, IndexError):  # the CPU lacks the operator, or a zero stood in
                values = self._run_on_host(operator, args, kwargs)
                for tensor, value in zip(made, tensors_of(values), strict=True):
                    storage = tensor.untyped_storage()
                    self._copies.setdefault(storage, torch.zeros(storage.nbytes(), dtype=torch.uint8, device="cpu"))
                    self._on_host(tensor).copy_(value)
                return
        for tensor in made:
            self._copies.pop(tensor.untyped_storage(), None)

    def _run_on_host(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return operator(*map(self._on_host, args), **{name: self._on_host(value) for name, value in kwargs.items()})

    def of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """A meta tensor's values on the CPU, if they are known."""
        return self._on_host(tensor) if self._is_known(tensor) else None

    def _is_known(self, tensor: torch.Tensor) -> bool:
        return tensor.layout == torch.strided and (
            tensor.untyped_storage() in self._copies if tensor.is_meta else _is_small(tensor)
        )

    def _on_host(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._on_host, value))
        if isinstance(value, torch.Tensor) and value.is_meta:
            storage = self._copies[value.untyped_storage()].untyped_storage()
            like = torch.empty(0, dtype=value.dtype, device="cpu")
            return like.set_(storage, value.storage_offset(), value.shape, value.stride())
        return torch.device("cpu") if isinstance(value, torch.device) else value


def _on_meta(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_on_meta, result))
    return result.to("meta") if isinstance(result, torch.Tensor) else result


def _is_small(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().nbytes() <= MOST_BYTES
