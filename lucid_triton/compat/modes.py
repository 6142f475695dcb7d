"""What it takes to watch a model's operators go by. Checked on torch 2.11 and 2.16."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes

_aten = torch.ops.aten
READ_NUMBER, CONVERT = _aten._local_scalar_dense.default, _aten._to_copy.default
transforms_active = torch._C._are_functorch_transforms_active
# With the places of the arguments that their kernels make contiguous, by a copy that no mode sees.
COPY_INSIDE = {
    _aten.native_layer_norm.default: (0,),
    _aten.native_layer_norm_backward.default: (0, 1),
    _aten._softmax.default: (0,),
    _aten._log_softmax.default: (0,),
    _aten._softmax_backward_data.default: (0,),
    _aten._log_softmax_backward_data.default: (0,),
}


def has_no_data(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or tensor.is_meta


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


@functools.cache
def is_composite(operator: Any) -> bool:
    """Whether a device runs it as other operators. A mode meets such a one only where autograd is off.

    The decompositions that torch has in Python do not count: they serve its compilers, and make other moves.
    """
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    own = ("CPU", "CUDA", "CompositeExplicitAutograd")
    return has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, own))


def run_parts(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Of an operator that `is_composite`."""
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def named_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that were left at their defaults."""
    return dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | dict(kwargs)


def written_arguments(operator: Any) -> list[str]:
    return [each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]


def is_inside_compiled() -> bool:
    """Whether a function that `torch.compile` returned is running in this thread, even if it runs eagerly."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "compile_wrapper" and "_dynamo" in frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


def newest_node() -> int:
    """The number of the autograd node that this thread made last."""
    return int(torch.autograd._get_sequence_nr()) - 1  # type: ignore[attr-defined]


def running_node() -> int | None:
    """The number of the autograd node whose gradient this thread is computing, if any."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def fused_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any) -> torch.Tensor:
    """For meta tensors: the operator that a GPU would use. The meta device's own route adds copies."""
    if mask is not None and mask.requires_grad:
        bias = mask.expand(*query.shape[:-1], key.shape[-2])
        return _aten._scaled_dot_product_efficient_attention(query, key, value, bias, True)[0]
    if value.shape[-1] != query.shape[-1]:
        return _aten._scaled_dot_product_efficient_attention(query, key, value, None, True)[0]
    return _aten._scaled_dot_product_flash_attention(query, key, value)[0]
