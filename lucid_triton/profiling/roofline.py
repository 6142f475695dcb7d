"""The least time that an H100 needs for an operator: its traffic at copy speed, or its arithmetic if that is longer."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ..base.gpus import H100
from ..compat import modes
from ..maps.traffic import held_bytes
from ..torch.running import tensors_in
from . import convolutions
from .forms import tensors_of

COPY_SPEED = H100.copy_speed * 1e9  # bytes a second
SHORTEST = H100.shortest_kernel * 1e-9  # seconds
HALF_FLOPS, TF32_FLOPS, FULL_FLOPS = 989e12, 495e12, 67e12  # NVIDIA's ratings of the SXM model, without sparsity


def copying_seconds(traffic: float) -> float:
    return max(traffic / COPY_SPEED, SHORTEST)


def least_seconds(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> float:
    if operator.is_view or "empty" in operator.__name__ or operator.__name__.startswith(("_unsafe_view", "detach")):
        return 0.0
    named = modes.named_arguments(operator, args, kwargs)
    read = tensors_in(args, kwargs)
    written = tensors_of(result) or tensors_in([named[name] for name in modes.written_arguments(operator)], {})
    if not written:
        return 0.0
    if "_like" in operator.__name__ or operator.__name__.startswith(("new_", "zero_", "fill_")):
        read = []
    traffic = sum(held_bytes(t.shape, t.stride(), t.itemsize) for t in (*read, *written) if t.layout == torch.strided)
    count = flop_registry.get(operator.overloadpacket)
    if count is None:
        return copying_seconds(traffic)
    flops = count(*args, **kwargs, out_val=result) / (2 if named.get("is_causal") else 1)
    return max(copying_seconds(traffic), flops / _rated_flops(operator, read[0]))


def _rated_flops(operator: Any, operand: torch.Tensor) -> float:
    if operand.itemsize <= 2:
        return HALF_FLOPS
    is_convolution = operator in (convolutions.FORWARD, convolutions.BACKWARD)
    return TF32_FLOPS if is_convolution or torch.backends.cuda.matmul.fp32_precision == "tf32" else FULL_FLOPS
