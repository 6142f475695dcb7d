"""Runs a script that was written for a real device on the meta device, where tensors take no memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..compat import modes
from ..torch.running import tensors_in
from .watching import MoveWatcher

_META = torch.device("meta")
_ATTENTION = ("query", "key", "value", "attn_mask")
_READERS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__format__)


class Functions(torch.overrides.TorchFunctionMode):
    """Hands torch's functions to a watcher. With `to_meta`, every device that the script names is the meta device."""

    def __init__(self, watcher: MoveWatcher, to_meta: bool) -> None:
        super().__init__()
        self._watcher, self._to_meta = watcher, to_meta

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.scaled_dot_product_attention:
            query, key, value, mask = map((dict(zip(_ATTENTION, args, strict=False)) | kwargs).get, _ATTENTION)
            if query is not None and query.is_meta and query.ndim == 4:
                return modes.fused_attention(query, key, value, mask)  # type: ignore[arg-type]
        if self._to_meta and func in (torch.tensor, torch.as_tensor) and args and not tensors_in(args, {}):
            made = func(*args, **kwargs | {"device": "cpu"})  # the meta device would drop the values
            return made.detach().to(_META).requires_grad_(made.requires_grad)
        if not self._to_meta:
            return self._watcher.call(func, args, kwargs)
        func, args, kwargs = _on_meta(func, args, kwargs)
        try:
            return self._watcher.call(func, args, kwargs)
        except RuntimeError:
            if {tensor.is_meta for tensor in tensors_in(args, kwargs)} != {False, True}:
                raise
        # Data from NumPy, a file or a loader's worker is on the CPU, where a script for the CPU leaves it.
        return self._watcher.call(func, _joining_meta(args), {k: _joining_meta(v) for k, v in kwargs.items()})


def _joining_meta(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_joining_meta, value))
    return value.to(_META) if isinstance(value, torch.Tensor) else value


def _on_meta(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Sequence[Any], Mapping[str, Any]]:
    if func is torch.Tensor.cuda:
        return torch.Tensor.to, (args[0], _META), {}
    if func is torch.Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        return func, (args[0], _META, *args[2:]), kwargs
    if func in _READERS and args[0].is_meta:
        return func, (args[0].detach().cpu(), *args[1:]), kwargs
    if func is torch.empty and args == ((0,),):  # unpickling starts so, and then hands the tensor its real storage
        return func, args, kwargs
    return func, args, {**kwargs, "device": _META} if kwargs.get("device") is not None else kwargs
